"""Holding out stretches of time, groups and conditions. All data are synthetic."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.optimize import least_squares
from scipy.signal import lfilter

import calibra
from calibra_fit.validation.correlation import correlation_in_time
from calibra_fit.validation.splits import make_splits

seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def observations(cells, groups=None):
    count = len(cells)
    ones, cells = np.ones(count), tuple(calibra.Cell(*cell) for cell in cells)
    return calibra.Observations(
        cells, ones, ones, tuple(groups or [None] * count), np.zeros(count, int), np.arange(count)
    )


def series(count, outputs="y", conditions=(None,)):
    return [(output, where, float(time)) for output in outputs for where in conditions for time in range(count)]


def drift(rng, count, memory):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=count))


@seeded
@given(st.integers(2, 60), st.integers(2, 60), st.floats(0.02, 0.5))
def test_stretches_are_unbroken_take_all_outputs_and_cover_the_record_once(first, second, share):
    seen = observations(series(first, "xy", ["a"]) + series(second, "xy", ["b"]))
    held = make_splits(seen, "time", share, 100, None).held
    assert (held.sum(0) >= 1).all() and held.sum() <= len(seen) + 4
    for block in np.split(held, [2 * first], axis=1):
        x, y = np.split(block, 2, axis=1)
        assert (x == y).all()
        assert (np.abs(np.diff(x.astype(int), prepend=0, append=0)).sum(1) <= 2).all()


@seeded
@given(st.integers(2, 40), st.floats(0.01, 0.99), st.integers(1, 40))
def test_groups_go_whole_and_no_split_comes_twice(groups, share, most):
    seen = observations(series(3) * groups, [f"g{k}" for k in range(groups) for _ in range(3)])
    splits = make_splits(seen, "group", share, most, np.random.default_rng(most))
    held = splits.held.reshape(-1, groups, 3)
    assert (held.all(2) == held.any(2)).all()
    assert min(most, groups) <= len(np.unique(held, axis=0)) == len(held) <= most
    assert all(f"g{k}" in part for k, part in zip(held[:, :, 0].argmax(1), splits.parts, strict=True))


@pytest.mark.parametrize(
    ("by", "amount", "message"),
    [
        ("group", 0.2, "has no groups"),
        ("condition", 2, "has only 2 conditions"),
        ("time", 4, "has only 4 times"),
    ],
)
def test_what_cannot_be_held_out_is_refused(by, amount, message):
    with pytest.raises(calibra.InputError, match=message):
        make_splits(observations(series(4, conditions="ab")), by, amount, 5, None)


@pytest.mark.parametrize("count", [20, 400])
def test_independent_residuals_are_seldom_called_correlated(count):
    rng, seen = np.random.default_rng(count), observations(series(count, "xy", "ab"))
    spread, offset = np.tile(np.geomspace(1, 30, count), 4), np.repeat([0, 50, -9, 3], count)
    noises = offset + spread * rng.standard_t(3, (200, 4 * count))
    assert sum(correlation_in_time(seen, noise) is not None for noise in noises) <= 6


def test_the_length_of_a_correlation_is_found_in_whichever_output_has_it():
    rng, count = np.random.default_rng(0), 5000
    found = correlation_in_time(
        observations(series(count, "xy")), np.append(rng.normal(size=count), drift(rng, count, 0.9))
    )
    assert found.output == "y"
    assert found.share * count == pytest.approx(-1 / np.log(0.9), rel=0.4)


def run(tmp_path, simulate, parameters, table, **tables):
    study = calibra.Study(simulator=simulate, parameters=parameters, data={"table": table}, fit={}, **tables)
    result = calibra.run(study, store=tmp_path / "s.zarr", workers=1)
    summary = result.summary()
    failed = {check["name"] for check in summary["checks"] if check["stage"] == "validation" and not check["passed"]}
    return result, summary["validation"], failed


def test_correlated_residuals_get_stretches_whose_errors_are_those_of_real_refits(tmp_path):
    time = np.arange(300.0)

    def curve(level, rate):
        return level * np.exp(-rate * (1 + np.sin(time / 9)))

    data = curve(10, 0.6) + 0.5 * drift(np.random.default_rng(1), 300, 0.85)
    problem = (
        lambda p: {"time": time, "y": p["level"] * np.exp(-p["rate"] * (1 + np.sin(time / 9)))},
        {"level": {"bounds": [1, 30]}, "rate": {"bounds": [0.05, 3]}},
        {"output": ["y"] * 300, "time": time.tolist(), "value": data.tolist()},
    )
    result, summary, failed = run(tmp_path, *problem, validation={})
    assert (summary["by"], failed) == ("time", set())
    assert "are correlated in time" in " ".join(str(result).split())
    for held, error in zip(result.dataset("validation")["held_out"].to_numpy(), summary["held_out_rmse"], strict=True):
        best = least_squares(lambda values, kept: (data - curve(*values))[kept], [10, 0.6], args=(~held,)).x
        assert error == pytest.approx(np.sqrt(np.mean((data - curve(*best))[held] ** 2)), rel=0.01)
    assert run(tmp_path, *problem, validation={"by": "random", "splits": 3})[2] == {"held-out neighbours"}


def test_a_condition_that_alone_informs_a_parameter_is_named(tmp_path):
    time, rng = np.arange(1.0, 7), np.random.default_rng(0)
    values = np.outer([1, 2, 3], time) * 0.5 + [[0], [0], [4]] + 0.1 * rng.normal(size=(3, 6))
    result, summary, failed = run(
        tmp_path,
        lambda p: {"time": time, "y": p["slope"] * p["dose"] * time + (p["dose"] == 3) * p["jump"]},
        {"slope": {"bounds": [0, 2]}, "jump": {"bounds": [0, 9]}},
        {"output": ["y"] * 18, "condition": [*"aaaaaabbbbbbcccccc"], "time": [*time] * 3, "value": [*values.flat]},
        conditions={name: {"dose": dose} for dose, name in enumerate("abc", 1)},
        validation={"by": "condition"},
    )
    assert (summary["parts"], summary["uninformed"], failed) == (["a", "b", "c"], ["jump"], {"held-out parameters"})
    slope = (values[0] @ time + 2 * values[1] @ time) / (5 * time @ time)
    refit = result.dataset("validation")["refit"].to_numpy()[2]
    assert refit == pytest.approx([slope, result.summary()["fit"]["parameters"]["jump"]], rel=1e-3)


def test_too_few_values_for_a_refit_are_refused_before_any_run(tmp_path):
    table = {"output": ["y"] * 5, "time": [0, 1, 2, 3, 4], "value": [1.0] * 5, "sd": [1.0] * 5, "group": [*"aaaab"]}
    with pytest.raises(calibra.InputError, match=r"without a, .* has 1 value left for 2 parameters"):
        run(tmp_path, lambda p: p, {name: {"bounds": [0, 1]} for name in "uv"}, table, validation={"by": "group"})
