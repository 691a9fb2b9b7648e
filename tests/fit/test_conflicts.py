"""Checks of data that contradict a prior, say next to nothing, or were entered twice. All are synthetic."""

import numpy as np
import pytest
from fit.curves import DATA, DECAY, TIME, decay, failed_checks, fit_curve, measured

import calibra


@pytest.mark.parametrize(("apart", "fails"), [(1, False), (6, True)])
def test_a_prior_conflicts_by_its_distance_from_the_fit_without_it(tmp_path, apart, fails):
    data, sd = measured(2 * TIME), 0.05
    slope, error = TIME @ data / (TIME @ TIME), sd / np.linalg.norm(TIME)
    prior = {"kind": "normal", "mean": slope + apart * np.sqrt(2) * error, "sd": error}
    result = fit_curve(tmp_path, lambda p: p["a"] * TIME, {"a": {"bounds": [0, 5], "prior": prior}}, data, sd=sd)
    assert ("of a (by 6.0 sds)" in failed_checks(result).get("priors", "")) == fails


@pytest.mark.parametrize(
    "prior",
    [
        {"kind": "cauchy", "location": 0.1, "scale": 0.001},
        {"kind": "laplace", "mean": 0.6, "scale": 1e-4},
        {"kind": "lognormal", "median": 0.1, "sd_log": 3},
    ],
)
def test_a_prior_that_gives_way_or_agrees_is_no_conflict(tmp_path, prior):
    result = fit_curve(tmp_path, decay, DECAY | {"k": DECAY["k"] | {"prior": prior}}, sd=0.05)
    assert "priors" not in failed_checks(result)


def test_an_interval_from_bound_to_bound_is_no_answer(tmp_path):
    parameters = DECAY | {"b": {"bounds": [1, 2]}}
    data = decay({"a": 5, "k": 0.6}) + 0.015 * np.sin(3 * TIME) + 0.05 * (-1) ** np.arange(len(TIME))
    result = fit_curve(tmp_path, lambda p: decay(p) + 0.01 * p["b"] * np.sin(3 * TIME), parameters, data)
    assert "next to nothing of b:" in failed_checks(result)["undetermined"]


@pytest.mark.parametrize(("second", "fails"), [(DATA, True), (measured(decay({"a": 5, "k": 0.6}), seed=2), False)])
def test_a_table_that_was_pasted_twice_is_named_and_replicates_are_not(tmp_path, second, fails):
    study = calibra.Study(
        simulator=lambda p: {"time": TIME, "y": decay(p)},
        parameters=DECAY,
        data={"table": {"time": np.tile(TIME, 2).tolist(), "y": [*DATA, *second]}},
        fit={},
    )
    found = failed_checks(calibra.run(study, store=tmp_path / "study.zarr", workers=1))
    assert found.get("copies", "").startswith("25 of the 50 values of y are exact copies") == fails
