"""Normal scores, against scipy's distributions and dense algebra. All data are synthetic."""

from dataclasses import replace

import numpy as np
import pytest
from benchmarks.faulty import LeastSquares
from benchmarks.sound import Design
from scipy import stats

import calibra
from calibra import testing
from calibra_likelihoods import Gaussian, NegativeBinomial, Poisson, RandomEffects

DESIGN = Design(200, groups=4)


def bound(likelihood, value, **fields):
    loss = likelihood.bind(replace(DESIGN.blank, value=1.0 * value, **fields))
    return loss, loss.transform(DESIGN.truth)


def by_default(loss, y, nuisance, seed=0):
    """The scores that the loss would have if it were an outsider's."""
    return calibra.Loss.standardised(loss, y, nuisance, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("likelihood", "law"),
    [
        (Poisson(), stats.poisson(DESIGN.truth)),
        (NegativeBinomial(dispersion=0.5), stats.nbinom(2, 2 / (2 + DESIGN.truth))),
    ],
)
def test_a_count_takes_a_random_place_within_its_share_of_the_distribution(likelihood, law):
    counts = law.rvs(random_state=1)
    loss, y = bound(likelihood, counts)
    scores = loss.standardised(y, np.empty(0), np.random.default_rng(0))
    place = (stats.norm.cdf(scores) - law.cdf(counts - 1)) / law.pmf(counts)
    assert (place > 0).all() and (place < 1).all() and stats.kstest(place, "uniform").pvalue > 1e-4
    assert np.corrcoef(scores, by_default(loss, y, np.empty(0)))[0, 1] > 0.95


def test_a_count_far_beyond_floating_point_keeps_its_score():
    loss, y = bound(Poisson(), np.full(200, 5000))
    deviance = 2 * (5000 * np.log(5000 / DESIGN.truth) - 5000 + DESIGN.truth)
    assert np.allclose(loss.standardised(y, np.empty(0), np.random.default_rng(0)), np.sqrt(deviance), rtol=1e-3)


def test_random_effects_are_whitened():
    sd, shares = np.linspace(0.1, 0.5, 200), np.array([0.0, 0.3, 0.6, 0.9])
    loss, y = bound(RandomEffects(), DESIGN.truth, sd=sd)
    whitening = np.array([loss.standardised(y - each, shares, None) for each in np.eye(200)]).T
    effects = shares / (1 - shares) * 50 / np.bincount(DESIGN.group, sd**-2)
    covariance = np.diag(sd**2) + (DESIGN.group[:, None] == DESIGN.group) * effects[DESIGN.group]
    assert np.allclose(whitening @ covariance @ whitening.T, np.eye(200))
    assert by_default(loss, y, shares) is None  # Draws that depend on one another are not taken as independent.


def test_scores_from_draws_match_the_exact_ones_and_go_on_beyond_the_last_draw():
    exact = np.r_[np.linspace(-2, 2, 197), 4, 30, -1000]
    loss, y = bound(Gaussian(sd=2), DESIGN.truth + 2 * exact)
    scores = by_default(loss, y, np.empty(0))
    assert np.abs(scores - exact)[:197].max() < 0.25
    assert 2.3 < scores[-3] < 4 < scores[-2] < -scores[-1]


def test_a_limit_scores_on_its_own_side():
    loss, y = bound(Gaussian(sd=1), DESIGN.truth + 1, censored=np.ones(200, np.intp))
    assert stats.kstest(by_default(loss, y, np.empty(0)), stats.truncnorm(1, np.inf).cdf).pvalue > 1e-4


def test_a_loss_without_draws_is_scored_by_its_weights():
    design = Design(20, replicates=2)
    residuals = np.random.default_rng(0).normal(size=20)
    loss = LeastSquares().bind(replace(design.blank, value=design.truth + residuals))
    assert np.allclose(by_default(loss, design.truth[design.first], np.array([0.5])), 2 * residuals)


def test_the_contract_refuses_scores_of_the_wrong_size():
    class Halved(Gaussian):
        def bind(self, observations):
            loss = super().bind(observations)
            right = loss.standardised
            loss.standardised = lambda *arguments: right(*arguments) / 2
            return loss

    with pytest.raises(AssertionError, match="standard normal"):
        testing.check_likelihood(Halved())
