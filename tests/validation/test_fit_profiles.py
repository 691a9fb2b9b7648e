"""A fit's profiles from given runs, against closed forms and brute force. All data are synthetic."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq, least_squares, minimize_scalar

import calibra
from calibra_fit.profiles.local import fit_profiles
from calibra_gp import StudentT
from calibra_likelihoods import Gaussian

TIME = np.linspace(0.2, 6, 12)
FREEDOM = len(TIME) - 2
QUANTILE = stats.t.ppf(0.975, FREEDOM)


def line(x):
    return 10 * x[0] + 3 * x[1] * TIME


def decay(x):
    return 10 * x[0] * np.exp(-3 * x[1] * TIME)


def profiled(model, seed, spread, inflation=1):
    """The data, best fit and standard errors, and the intervals from 30 runs `spread` standard errors about it."""
    rng = np.random.default_rng(seed)
    data = model([0.5, 0.3]) + 0.25 * rng.normal(size=len(TIME))
    fit = least_squares(lambda x: model(x) - data, [0.5, 0.3], jac="3-point")
    covariance = inflation * 2 * fit.cost / FREEDOM * np.linalg.inv(fit.jac.T @ fit.jac)
    x = rng.multivariate_normal(fit.x, spread**2 * covariance, 30).clip(0, 1)
    no, rows = np.zeros(30, bool), np.arange(30)
    pool = calibra.Pool(rows, x, x, np.array([model(each) for each in x]), no, no, rows, no, rows)
    cells, blanks = tuple(calibra.Cell("y", time=time) for time in TIME), np.full(len(TIME), np.nan)
    seen = calibra.Observations(cells, data, blanks, (None,) * len(TIME), np.zeros(len(TIME), int), rows[: len(TIME)])
    context = SimpleNamespace(
        space=calibra.Space.cube(2),
        loss=Gaussian().bind(seen),
        emulator=StudentT(),
        noisy=False,
        pool=lambda: pool,
        seed=lambda _: seed,
        rng=lambda _: rng,
    )
    found = fit_profiles(context, fit.x, model(fit.x), fit.jac, covariance, FREEDOM)
    return data, fit.x, np.sqrt(np.diag(covariance)), list(found["profile_intervals"].values())


@pytest.mark.parametrize("inflation", [1, 9])
def test_a_linear_model_gets_the_t_intervals_of_its_standard_errors(inflation):
    _, best, errors, intervals = profiled(line, 0, 2, inflation)
    for x, error, ends in zip(best, errors, intervals, strict=True):
        assert (x - ends["low"], ends["high"] - x) == pytest.approx([QUANTILE * error] * 2, rel=0.025)
        assert ends["low_limit"] == ends["high_limit"] == "data"


@pytest.mark.parametrize("seed", range(4))
def test_a_curved_model_gets_the_lopsided_intervals_of_the_f_test(seed):
    data, best, errors, intervals = profiled(decay, seed, 2)
    allowed = np.sum((decay(best) - data) ** 2) * (1 + QUANTILE**2 / FREEDOM)

    def excess(rate):
        return minimize_scalar(lambda level: np.sum((decay([level, rate]) - data) ** 2), (0.3, 0.7)).fun - allowed

    exact = brentq(excess, 0.05, best[1]), brentq(excess, best[1], 1)
    assert exact[1] - best[1] > 1.1 * (best[1] - exact[0])
    assert (intervals[1]["low"], intervals[1]["high"]) == pytest.approx(exact, abs=0.06 * errors[1])


def test_ends_beyond_the_runs_are_not_put_down_to_the_data():
    _, best, errors, intervals = profiled(decay, 0, 0.1)
    for x, error, ends in zip(best, errors, intervals, strict=True):
        assert ends["low_limit"] == ends["high_limit"] == "explored"
        assert x - QUANTILE * error < ends["low"] < x < ends["high"] < x + QUANTILE * error
