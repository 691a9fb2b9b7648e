import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from posterior.test_discrepancy import observations, series
from scipy import stats

import calibra
from calibra.numerics import in_blocks
from calibra_gp import StudentT
from calibra_likelihoods import Gaussian
from calibra_posterior.components import PrincipalComponents
from calibra_posterior.estimate import PREDICTIONS, PosteriorEstimate
from calibra_posterior.polynomial import Polynomial
from calibra_posterior.repeats import repeat_experiment
from calibra_posterior.target import TargetDensity

quick = settings(max_examples=15, deadline=None, derandomize=True)


@quick
@given(st.integers(0, 40), st.sampled_from([0, 1, 5000, 10**6]))
def test_blocks_give_what_one_call_would(count, width):
    x = np.arange(3.0 * count).reshape(count, 3)
    np.testing.assert_array_equal(in_blocks(lambda a, b, none: a * b, x, x + 1, None, width=width), x * (x + 1))


def test_components_emulate_outputs_and_slopes_within_their_stated_errors():
    rng, times = np.random.default_rng(0), np.linspace(0, 3, 3000)

    def simulate(x):
        return (1 + x[:, :1]) * np.exp(-x[:, 1:] * times)

    x, new = rng.random((40, 2)), rng.uniform(0.1, 0.9, (30, 2))
    context = calibra.FitContext(noisy=False, quick=True, weights=simulate(x).std(0) / 0.01)
    model = PrincipalComponents(StudentT()).fit(x, simulate(x), context)
    prediction = model.predict(new)
    np.testing.assert_allclose(prediction.mean, simulate(new), atol=3e-3)
    assert 0.1 < np.std(prediction.mean - simulate(new)) / np.sqrt(np.mean(prediction.sd**2)) < 2
    np.testing.assert_allclose(model.jacobian(new)[..., 1], -times * simulate(new), atol=0.05)
    assert model.condition(new[:1]).predict(new[:1]).sd.max() < prediction.sd[0].max() / 3


@quick
@given(st.integers(0, 10**6))
def test_a_polynomial_stands_in_for_a_near_normal_density_but_not_for_a_kinked_one(seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=5000)

    def draw(count):
        return 0.03 * rng.standard_t(7, (count, 2))

    def density(z):
        squares = data.var() + (data.mean() - z[:, 0]) ** 2
        return -len(data) * (z[:, 1] + squares * np.exp(-2 * z[:, 1]) / 2)

    polynomial, z = Polynomial.fit(density, draw, 2), draw(200) / 2
    covered = z[polynomial.covers(z)]
    assert len(covered) > 190 and not polynomial.covers(np.array([[0.6, 0.0]]))[0]
    errors = polynomial(covered) - density(covered)
    assert np.sqrt(np.mean(errors**2)) < 0.03 and np.abs(errors).max() < 0.2
    assert Polynomial.fit(lambda z: density(z) - 50 * np.abs(z[:, 0]), draw, 2) is None


def test_bands_hold_95_percent_of_an_exact_model_s_values_without_keeping_every_repeat():
    rng, count = np.random.default_rng(1), 30_000
    target = TargetDensity(
        calibra.Space.cube(1), Gaussian().bind(observations(series(count), rng.normal(size=count), 1))
    )
    blocks = ((np.zeros((1, 1)), np.zeros((1, count)), None) for _ in range(PREDICTIONS))
    found = repeat_experiment(target, PosteriorEstimate(None, predictions=blocks), rng)
    assert stats.binomtest(found["outside"], count, 0.05).pvalue > 0.001
    assert np.diff(stats.norm.cdf(found["predictive_band"]), axis=0).mean() == pytest.approx(0.95, abs=0.001)
    assert found["predictive"].shape == (66, count)


def test_a_long_record_gives_the_posterior_of_least_squares(tmp_path):
    times = np.linspace(0, 1, 10_000)
    data = 1 + 2 * times + 0.3 * np.random.default_rng(2).normal(size=len(times))
    study = calibra.Study(
        simulator=lambda p: {"time": times, "y": p["level"] + p["slope"] * times},
        parameters={"level": {"bounds": [0, 5]}, "slope": {"bounds": [0, 4]}},
        data={"table": {"time": times.tolist(), "y": data.tolist()}},
        posterior={},
    )
    found = calibra.run(study, store=tmp_path / "s.zarr", workers=1).summary()["posterior"]
    line = stats.linregress(times, data)
    assert found["verified"]
    assert found["parameters"]["slope"]["mean"] == pytest.approx(line.slope, abs=0.15 * line.stderr)
    assert found["parameters"]["slope"]["sd"] == pytest.approx(line.stderr, rel=0.08)
