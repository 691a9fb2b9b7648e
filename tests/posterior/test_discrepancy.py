from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import optimize, special, stats

import calibra
from calibra_likelihoods import Gaussian, Poisson, RandomEffects
from calibra_posterior import Posterior
from calibra_posterior.discrepancy import DiscrepancyModel, cells_interact
from calibra_posterior.settings import Discrepancy
from calibra_posterior.target import TargetDensity

quick = settings(max_examples=15, deadline=None, derandomize=True)
VALUES = {"": 0.7, "length_": 0.4, "rough_": 0.3, "rough_length_": 0.1}


def observations(cells, values, sd=np.nan, groups=None):
    count = len(cells)
    rest = np.full(count, sd), groups or (None,) * count, np.zeros(count, np.intp), np.arange(count)
    return calibra.Observations(tuple(cells), np.array(values, dtype=float), *rest)


def series(count):
    return [calibra.Cell("y", time=t) for t in np.linspace(0, 1, count).tolist()]


def shuffled_cells(rng):
    """Two conditions of a long output at uneven times, a short one with a steady state, and one without times."""
    cells = [calibra.Cell("y", condition, t) for condition in "ab" for t in rng.uniform(0, 5, 11).tolist()]
    cells += [calibra.Cell("short", "a", t) for t in (1.0, 2.0, 7.0, np.inf)]
    cells += [calibra.Cell("one", "a"), calibra.Cell("one", "b")]
    return [cells[i] for i in rng.permutation(len(cells))]


def dense_covariance(cells, names):
    size, length, rough_size, rough_length = VALUES.values()
    covariance = size**2 * np.eye(len(cells))
    timed = [(i, cell) for i, cell in enumerate(cells) if cell.time not in (None, np.inf)]
    for i, first in timed:
        span = np.ptp([cell.time for _, cell in timed if cell.output == first.output])
        rough = rough_size**2 if f"discrepancy_rough_{first.output}" in names else 0
        for j, second in timed:
            if first[:2] == second[:2]:
                gap = abs(first.time - second.time) / span
                smooth = (1 + 3**0.5 * gap / length) * np.exp(-(3**0.5) * gap / length)
                covariance[i, j] = size**2 * smooth + rough * np.exp(-gap / rough_length)
    return covariance


def target_at(loss, y, nuisance=(), multiplicative=False):
    """The density, its u at `VALUES`, and the additive discrepancy's covariance there."""
    model = DiscrepancyModel(Discrepancy(additive=0.5, multiplicative=multiplicative), loss, y)
    target = TargetDensity(calibra.Space.cube(2), loss, model)
    values = [
        VALUES[name.removeprefix("discrepancy_").rpartition("_")[0] + "_" * (name.count("_") > 1)]
        for name in model.parameters
    ]
    return target, target.own.encode(np.array([[*nuisance, *values]])), dense_covariance(loss.cells, model.parameters)


@quick
@given(st.integers(0, 10**6), st.sampled_from([1e-5, 0.1, 10]), st.booleans(), st.booleans())
def test_the_filter_gives_the_dense_density_slope_and_curvature(seed, sd, factor, stochastic):
    rng = np.random.default_rng(seed)
    cells = shuffled_cells(rng)
    data, y = rng.normal(size=(2, len(cells)))
    root, jacobian = rng.normal(size=(1, len(y), 3)), rng.normal(size=(len(y), 2))
    target, u, covariance = target_at(Gaussian().bind(observations(cells, data, sd)), y, multiplicative=factor and 0.3)
    same_series = np.array([[first[:2] == second[:2] for first in cells] for second in cells])
    covariance += (
        sd**2 * np.eye(len(y)) + factor * 0.09 * np.outer(y, y) * same_series + stochastic * root[0] @ root[0].T
    )
    marginal = target.marginalise(y[None], u, root if stochastic else None)
    assert -marginal.value[0] == pytest.approx(stats.multivariate_normal(y, covariance).logpdf(data), rel=1e-5)
    slope = np.linalg.solve(covariance, y - data)
    np.testing.assert_allclose(target.slope(marginal)[0], slope, atol=1e-4 * np.abs(slope).max())
    curvature = jacobian.T @ np.linalg.solve(covariance, jacobian)
    np.testing.assert_allclose(target.curvature(marginal, jacobian[None])[0], curvature, atol=1e-5 * curvature.max())


def test_predictions_hold_the_discrepancy_that_the_data_point_to_and_fresh_simulator_noise():
    rng, count = np.random.default_rng(1), 20_000
    data, y, root = rng.normal(size=12), rng.normal(size=12), 0.3 * rng.normal(size=(12, 2))
    target, u, prior = target_at(Gaussian().bind(observations(series(12), data, 0.3)), y, multiplicative=0.3)
    prior += 0.09 * np.outer(y, y)
    gain = prior @ np.linalg.inv(prior + root @ root.T + 0.09 * np.eye(12))
    fitted = target.predict(np.tile(y, (count, 1)), np.tile(u, (count, 1)), np.tile(root, (count, 1, 1)), rng)[0]
    np.testing.assert_allclose(fitted.mean(0), y + gain @ (data - y), atol=0.025)
    np.testing.assert_allclose(np.cov(fitted.T), prior - gain @ prior + root @ root.T, atol=0.025)


def importance_integral(log_likelihood, y, covariance, rng):
    """log ∫ p(data | y + δ) N(δ) dδ, from a Student-t density about the integrand's top."""
    root = np.linalg.cholesky(covariance)

    def cost(e):
        return (e**2).sum(-1) / 2 + len(y) * np.log(2 * np.pi) / 2 - log_likelihood(y + e @ root.T)

    top = optimize.minimize(cost, np.zeros(len(y)))
    proposal = stats.multivariate_t(top.x, top.hess_inv, df=10)
    e = proposal.rvs(40_000, random_state=rng)
    return special.logsumexp(-cost(e) - proposal.logpdf(e)) - np.log(len(e))


def counts(truth, rng):
    data = rng.poisson(truth**2)
    return Poisson().bind(observations(series(12), data)), lambda y: stats.poisson.logpmf(data, y**2)


def logarithms(truth, rng):
    data = np.exp(rng.normal(truth, 0.2))
    loss = Gaussian(scale="log").bind(observations(series(12), data, 0.2))
    return loss, lambda y: stats.lognorm.logpdf(data, 0.2, scale=np.exp(y))


def censored(truth, rng):
    data = np.maximum(rng.normal(truth, 0.3), 5.5)
    below = data == 5.5
    loss = Gaussian().bind(replace(observations(series(12), data, 0.3), censored=-below.astype(np.intp)))
    return loss, lambda y: np.where(below, stats.norm.logcdf(data, y, 0.3), stats.norm.logpdf(data, y, 0.3))


# Laplace's approximation is worst beside a limit, where the integrand is skewed.
@pytest.mark.parametrize(("measure", "tolerance"), [(counts, 0.15), (logarithms, 0.03), (censored, 0.5)])
def test_other_likelihoods_are_integrated_as_importance_sampling_has_it(measure, tolerance):
    rng, y = np.random.default_rng(2), np.full(12, 6.0)
    loss, log_densities = measure(y + 1.5 * np.sin(np.linspace(0, 5, 12)), rng)
    target, u, covariance = target_at(loss, y)
    expected = importance_integral(lambda y: log_densities(y).sum(-1), y, covariance, rng)
    assert target.log_likelihood(y[None], u)[0] == pytest.approx(expected, abs=tolerance)


def test_random_effects_add_their_covariance_to_the_discrepancy_s():
    rng, groups = np.random.default_rng(3), ("early",) * 6 + ("late",) * 6
    data, y = rng.normal(size=(2, 12))
    loss = RandomEffects().bind(observations(series(12), data, 0.2, groups))
    assert cells_interact(loss) and not cells_interact(Gaussian().bind(loss.observations))
    target, u, covariance = target_at(loss, y, nuisance=[0.75, 0.75])
    covariance += 0.04 * (np.eye(12) + 3 * np.equal.outer(groups, groups))
    expected = stats.multivariate_normal(y, covariance).logpdf(data)
    assert target.log_likelihood(y[None], u)[0] == pytest.approx(expected, rel=1e-5)


def test_a_long_record_with_shared_noise_is_refused_before_any_run():
    long = observations(series(400), np.arange(400), 0.2, ("early",) * 200 + ("late",) * 200)
    Posterior(discrepancy=True).check(calibra.Space.cube(1), Gaussian().bind(long))
    with pytest.raises(calibra.InputError, match=r"at most 200 measured points.*Choose independent noise"):
        Posterior(discrepancy=True).check(calibra.Space.cube(1), RandomEffects().bind(long))
