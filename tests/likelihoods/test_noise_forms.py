"""Correlated, combined and Box-Cox noise against dense algebra and scipy, on synthetic data."""

import numpy as np
import pytest
from likelihoods.test_likelihoods import COUNTS, LAYOUT, LIMITS, observe
from pydantic import ValidationError
from scipy import optimize, special, stats

from calibra import InputError
from calibra.testing import check_likelihood
from calibra_likelihoods import Auto, Gaussian, NegativeBinomial, RandomEffects, StudentTLikelihood

FORMS = {
    "ar1": Gaussian(correlation="ar1"),
    "ar1 with sd": Gaussian(correlation="ar1", sd={"a": 3.0}),
    "ar1 on a log scale": Gaussian(correlation="ar1-plus-white", scale="log"),
    "proportional ar1": Gaussian(correlation="ar1", noise="proportional"),
    "combined": Gaussian(noise="combined"),
    "box-cox": Gaussian(scale="box-cox"),
    "square root": Gaussian(scale="box-cox", power=0.5, shift=1),
    "everything": StudentTLikelihood(dof="estimated", noise="combined", correlation="ar1-plus-white"),
    "priors": Gaussian(priors={"sd_a": {"kind": "lognormal", "median": 1, "sd_log": 0.2}}),
    "auto": Auto(),
}


@pytest.mark.parametrize("censored", [0, LIMITS], ids=["values", "limits"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_keeps_the_contract(form, censored):
    check_likelihood(FORMS[form], observe(COUNTS, output=LAYOUT["output"], time=LAYOUT["time"], censored=censored))


def uneven(seed, n=30):
    rng = np.random.default_rng(seed)
    time = rng.permutation(rng.exponential(size=n).cumsum())
    y = 5 + 20 * np.exp(-time / 15)
    return time, y, y + (0.2 + 0.05 * y) * rng.multivariate_normal(np.zeros(n), correlation(time, 3))


def correlation(time, length, white=0):
    return (1 - white) * np.exp(-np.abs(time[:, None] - time) / length) + white * np.eye(len(time))


@pytest.mark.parametrize("seed", range(3))
def test_combined_ar1_is_a_dense_normal_density(seed):
    time, y, value = uneven(seed)
    loss = Gaussian(noise="combined", correlation="ar1").bind(observe(value, time=time))
    assert loss.nuisance.names == ("sd_a", "relative_sd_a", "correlation_length_a")

    def dense(nuisance):
        sd = nuisance[0] + nuisance[1] * y
        return -stats.multivariate_normal(y, np.outer(sd, sd) * correlation(time, nuisance[2])).logpdf(value)

    found = loss.profile(y)
    assert loss.value(y, found) == pytest.approx(dense(found))
    bounds = np.log([loss.nuisance.low, np.minimum(loss.nuisance.high, 100)]).T
    best = optimize.minimize(lambda log: dense(np.exp(log)), np.log([0.2, 0.05, 3]), bounds=bounds)
    assert dense(found) < best.fun + 1e-3


def test_replicates_share_the_correlated_part_or_form_series_of_their_own():
    time, rng = np.tile(np.arange(6.0), 2), np.random.default_rng(0)
    seen, y = observe(rng.normal(size=12), time=time), np.zeros(6)
    shared = Gaussian(correlation="ar1-plus-white").bind(seen).value(y, np.array([1.5, 2, 0.3]))
    assert shared == pytest.approx(-stats.multivariate_normal(cov=2.25 * correlation(time, 2, 0.3)).logpdf(seen.value))
    separate = Gaussian(correlation="ar1").bind(seen).value(y, np.array([1.5, 2]))
    each = stats.multivariate_normal(cov=2.25 * correlation(time[:6], 2))
    assert separate == pytest.approx(-each.logpdf(seen.value.reshape(2, 6)).sum())


def test_the_curvature_and_the_draws_have_the_dense_covariance():
    time, y, value = uneven(0, 8)
    loss, nuisance = Gaussian(correlation="ar1-plus-white").bind(observe(value, time=time)), np.array([2, 3, 0.2])
    covariance = 4 * correlation(time, 3, 0.2)
    assert loss.curvature(y, nuisance, np.eye(8)) == pytest.approx(np.linalg.inv(covariance))
    draws = loss.replicate(np.tile(y, (40_000, 1)), nuisance, np.random.default_rng(0))
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.15)


def test_a_box_cox_scale_has_the_density_of_scipys_whether_its_power_is_stated_or_not():
    time, y, value = uneven(1)
    seen, power, sd = observe(value, time=time), 0.3, 0.4
    expected = -stats.norm(special.boxcox(y, power), sd).logpdf(special.boxcox(value, power)).sum()
    expected -= (power - 1) * np.log(value).sum()
    stated = Gaussian(scale="box-cox", power=power, sd=sd).bind(seen)
    assert stated.value(stated.transform(y), np.empty(0)) == pytest.approx(expected)
    natural_sd = sd * stats.gmean(value) ** (1 - power)
    estimated = Gaussian(scale="box-cox").bind(seen)
    assert estimated.value(y, np.array([natural_sd, power])) == pytest.approx(expected)
    assert (estimated.replicate(np.tile(y, (99, 1)), np.array([50, power]), np.random.default_rng(0)) >= 0).all()


@pytest.mark.parametrize(
    ("kind", "name", "fields"),
    [(Gaussian, "sd_a", {}), (RandomEffects, "sd_a", {"group": "x"}), (NegativeBinomial, "dispersion_a", {})],
)
def test_a_sharp_prior_decides_a_noise_parameter(kind, name, fields):
    loss = kind(priors={name: {"kind": "normal", "mean": 7, "sd": 0.01}}).bind(observe([3, 9, 14, 30], **fields))
    assert loss.nuisance.name(loss.profile(loss.centre * 1.1))[name] == pytest.approx(7, abs=0.01)


def test_a_prior_on_the_noise_has_its_closed_form_and_stands_in_for_values():
    loss = Gaussian(priors={"sd_a": {"kind": "exponential", "rate": 2}}).bind(observe([1.0, 4.0]))
    sd = loss.profile(np.zeros(2)).item()
    assert 2 / sd - 17 / sd**3 + 2 == pytest.approx(0, abs=1e-3)
    loss.check_noise(2)


@pytest.mark.parametrize(
    ("settings", "fields", "words"),
    [
        ({"priors": {"sd_b": {"kind": "uniform"}}}, {}, "priors.sd_b: .*sd_a"),
        ({"scale": "box-cox"}, {}, "row 2: .* positive values. Set shift"),
        ({"noise": "combined"}, {"sd": 1.0}, "row 2: .* Remove the sd column"),
        ({"correlation": "ar1"}, {"time": 1}, "no series in time"),
        ({"power": 0.5}, {}, "Add scale"),
        ({"noise": "combined", "sd": 1}, {}, "both parts"),
        ({"scale": "box-cox", "sd": 1}, {}, "Add a power"),
    ],
)
def test_what_cannot_be_is_refused(settings, fields, words):
    with pytest.raises((InputError, ValidationError), match=words):
        Gaussian(**settings).bind(observe([0, 1, 2, 3, 5], **fields))
