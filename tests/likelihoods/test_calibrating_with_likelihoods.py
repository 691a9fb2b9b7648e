import numpy as np
import pytest
from scipy import optimize, stats

import calibra

TIMES = np.repeat(np.arange(8.0), 3)


def growth(top, rate, times=TIMES):
    return top * (1 - np.exp(-rate * times))  # Exactly 0 at the start.


def simulate(parameters, context):
    return {"time": context.times, "size": growth(parameters["top"], parameters["rate"], context.times)}


def negative_binomial(mean, dispersion):
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))


# Each likelihood's density from the mean and its level of noise, and the level of the synthetic data.
CASES = {
    "student-t": (lambda mean, level: stats.t(4, mean, level), 3.0),
    "poisson": (lambda mean, level: stats.poisson(mean), 1.0),
    "negative-binomial": (negative_binomial, 0.1),
}


@pytest.mark.parametrize("name", CASES)
def test_the_default_fit_and_posterior_agree_with_scipy_and_quadrature(tmp_path, name):
    density, level = CASES[name]
    values = density(growth(80, 0.3), level).rvs(random_state=1)

    def cost(logs):
        top, rate, level = np.exp(logs)
        found = density(growth(top, rate), level)
        return -(found.logpdf if name == "student-t" else found.logpmf)(values).sum(-1)

    best = optimize.minimize(cost, np.log([80, 0.3, level]), method="L-BFGS-B").fun
    study = calibra.Study(
        simulator=simulate,
        parameters={"top": {"bounds": [1, 1000], "scale": "log"}, "rate": {"bounds": [0.01, 10], "scale": "log"}},
        data={"table": {"time": TIMES, "size": values}},
        likelihood=name,
        fit={"max_runs": 60},
        posterior={},
    )
    summary = calibra.run(study, store=tmp_path / "study.zarr", workers=1).summary()
    assert summary["fit"]["neg_log_likelihood"] == pytest.approx(best, abs=0.01)

    rates = np.geomspace(0.01, 2, 70)
    axes = np.geomspace(30, 1000, 90), rates, level * np.geomspace(0.2, 5, 9)
    mass = np.exp(best - cost(np.log(np.meshgrid(*axes, indexing="ij"))[..., None])).sum((0, 2))
    mean = np.average(rates, weights=mass)
    sd = np.sqrt(np.average((rates - mean) ** 2, weights=mass))
    found = summary["posterior"]["parameters"]["rate"]
    assert summary["posterior"]["verified"]
    assert (found["mean"], found["sd"]) == pytest.approx((mean, sd), abs=0.15 * sd)
