"""A posterior's profiles, against closed forms and brute force on the real model."""

from unittest import mock

import cloudpickle
import numpy as np
import pytest
from benchmarks import posterior_cases
from benchmarks.posterior_cases import TOYS, Toy, box
from scipy.optimize import minimize, minimize_scalar

import calibra
from calibra_posterior import summaries

cloudpickle.register_pickle_by_value(posterior_cases)
Z = 1.96


@pytest.fixture
def profiles(tmp_path):
    def run(toy, **settings):
        result = calibra.run(toy.study(**settings), store=tmp_path / "s.zarr", workers=1)
        stored = result.dataset("posterior")
        curves = zip(stored["profile_grid"].to_numpy(), stored["profile_rise"].to_numpy(), strict=True)
        drawn = [(grid[np.isfinite(rise)], rise[np.isfinite(rise)]) for grid, rise in curves]
        return result.summary()["posterior"]["intervals"], drawn, result

    return run


def test_an_end_that_only_anothers_bound_closes_names_that_parameter(profiles):
    toy = Toy(lambda v: [v[0] * v[1]], {"a": box(1, 30), "b": box(6, 10)}, [60], 2)
    intervals, _, result = profiles(toy)
    ends = {"low": pytest.approx((60 - 2 * Z) / 10, rel=0.01), "high": pytest.approx((60 + 2 * Z) / 6, rel=0.01)}
    limits = {"low_limit": "bound", "high_limit": "bound", "low_bound_of": "b", "high_bound_of": "b"}
    assert intervals["a"] == ends | limits
    assert intervals["b"] == {"low": 6, "high": 10, "low_limit": "bound", "high_limit": "bound"}
    assert "(bound of b)" in str(result)


def test_a_bound_that_only_narrows_an_interval_leaves_it_to_the_data(profiles):
    times = np.arange(1.0, 7)
    toy = Toy(lambda v: list(v[0] + v[1] * times), {"a": box(0, 5), "b": box(0, 5)}, list(2 * times - 0.1), 0.2)
    slope = profiles(toy)[0]["b"]
    through_origin = times @ toy.data / (times @ times)
    assert slope["high"] == pytest.approx(through_origin + Z * 0.2 / np.linalg.norm(times), abs=0.002)
    assert (slope["low_limit"], slope["high_limit"]) == ("data", "data")


def test_a_curve_follows_a_bent_ridge_into_its_tails(profiles):
    intervals, (a, b), _ = profiles(TOYS["banana"])
    fine = np.linspace(-4, 4, 4001)
    exact = np.min(fine**2 / 2 + (b[0][:, None] - fine**2) ** 2 / 0.02, axis=1)
    assert b[1] == pytest.approx(exact, abs=0.15, rel=0.05)
    assert a[1] == pytest.approx(a[0] ** 2 / 2 + np.maximum(a[0] ** 2 - 12, 0) ** 2 / 0.02, abs=0.15, rel=0.05)
    assert (intervals["a"]["low"], intervals["a"]["high"]) == pytest.approx((-Z, Z), abs=0.05)


def test_failed_runs_close_no_end(profiles):
    a = profiles(TOYS["failing"])[0]["a"]
    assert (a["low_limit"], a["high_limit"]) == ("data", "explored")
    assert a["low"] == pytest.approx(1 - 0.1 * Z, abs=0.005)
    assert a["high"] < 1 + 0.1 * Z


def test_the_line_breaks_between_modes_and_the_interval_spans_them(profiles):
    intervals, (a, _), _ = profiles(TOYS["two modes"])
    reach = np.sqrt(4 + 0.2 * Z)
    assert (intervals["a"]["low"], intervals["a"]["high"]) == pytest.approx((1 - reach, 1 + reach), abs=0.005)
    assert a[1] == pytest.approx(((a[0] - 1) ** 2 - 4) ** 2 / 0.08, abs=0.1, rel=0.05)


def test_an_integer_ends_at_its_last_whole_value(profiles):
    toy = Toy(lambda v: [v[0] + v[1], v[1]], {"n": box(1, 20, integer=True), "a": box(-9, 9)}, [9.2, 0], 1)
    intervals, _, _ = profiles(toy)
    assert intervals["n"] == {"low": 7, "high": 11, "low_limit": "data", "high_limit": "data"}


def test_the_noise_is_refitted_beside_a_stochastic_simulator(profiles):
    data = np.array([0.2, 2.9, 1.4, -0.9, 3.3, 0.6])
    toy = Toy(lambda v: [v[0]] * 6, {"a": box(-6, 8)}, list(data), None, lambda _, rng: 0.3 * rng.normal(size=6))
    a = profiles(toy)[0]["a"]

    def rise(value):
        return 3 * np.log(np.mean((data - value) ** 2) / data.var())

    half = minimize_scalar(lambda h: (rise(data.mean() + h) - 1.92) ** 2, bounds=(0, 5)).x
    assert (a["high"] - a["low"]) / 2 == pytest.approx(half, rel=0.025)


def test_a_discrepancy_is_refitted_too(profiles):
    times, rng = np.linspace(0, 1, 20), np.random.default_rng(0)
    data = 2 * times + 0.5 * np.sin(5 * times) + 0.05 * rng.normal(size=20)
    with mock.patch.object(summaries, "profile", wraps=summaries.profile) as spy:
        intervals, [(grid, rise)], _ = profiles(
            Toy(lambda v: v[0] * times, {"a": box(0, 5)}, list(data), 0.05), discrepancy=True
        )
    posterior, draws = spy.call_args.args
    target = posterior.target

    def least(slope):
        def cost(u):
            return target.marginalise(slope * times[None], u[None], None).value[0] - target.own.log_priors(u).sum()

        return minimize(cost, draws[:, 1:].mean(0), bounds=[(0, 1)] * len(target.own), method="Nelder-Mead").fun

    rows = [
        rise.argmin(),
        np.abs(grid - intervals["a"]["low"]).argmin(),
        np.abs(grid - intervals["a"]["high"]).argmin(),
    ]
    exact = np.array([least(slope) for slope in grid[rows]])
    assert rise[rows] == pytest.approx(exact - exact[0], abs=0.25)
    assert intervals["a"]["low_limit"] == intervals["a"]["high_limit"] == "data"
