import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import integrate, stats

import calibra
from calibra import Parameter, Space

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


@seeded
@given(st.floats(-30, 30), st.floats(0.01, 20), st.sampled_from(["linear", "log"]), st.floats(0, 1))
def test_values_stay_within_the_bounds_and_map_back(exponent, decades, scale, x):
    low, high = 10**exponent, 10 ** (exponent + decades)
    space = Space({"a": Parameter(bounds=(low, high), scale=scale)})
    values = space.decode(np.array([[0.0], [x], [1.0]]))
    assert (values[0, 0], values[2, 0]) == (low, high)
    assert low <= values[1, 0] <= high
    assert space.encode(values)[1, 0] == pytest.approx(x, abs=1e-9)


def test_every_whole_value_gets_an_equal_share():
    space = Space({"n": Parameter(bounds=(1, 4), integer=True)})
    x = (np.arange(400)[:, None] + 0.5) / 400
    assert np.unique(space.decode(x), return_counts=True)[1].tolist() == [100] * 4
    assert np.array_equal(space.decode(space.snap(x)), space.decode(x))
    assert space.size == 4
    assert type(space.name(np.array([3.0]))["n"]) is int


def test_the_default_is_the_middle_of_the_scale():
    space = Space({"a": Parameter(bounds=(1, 100), scale="log"), "b": Parameter(bounds=(0, 1), default=0.2)})
    assert space.defaults == pytest.approx([10, 0.2])


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        ({"kind": "normal", "mean": 0.4, "sd": 0.2}, stats.norm(0.4, 0.2)),
        ({"kind": "lognormal", "median": 0.3, "sd_log": 0.5}, stats.lognorm(0.5, scale=0.3)),
        ({"kind": "laplace", "mean": 0.4, "scale": 0.2}, stats.laplace(0.4, 0.2)),
        ({"kind": "log-laplace", "median": 0.3, "scale_log": 0.5}, stats.loglaplace(2, scale=0.3)),
        ({"kind": "cauchy", "location": -0.1, "scale": 0.2}, stats.cauchy(-0.1, 0.2)),
        ({"kind": "student-t", "location": 0.4, "scale": 0.1, "dof": 3.5}, stats.t(3.5, 0.4, 0.1)),
        ({"kind": "exponential", "rate": 3}, stats.expon(scale=1 / 3)),
        ({"kind": "gamma", "shape": 2.5, "rate": 3}, stats.gamma(2.5, scale=1 / 3)),
        ({"kind": "chi-square", "dof": 6}, stats.chi2(6)),
        ({"kind": "beta", "a": 2, "b": 5}, stats.beta(2, 5)),
        ({"kind": "uniform"}, stats.uniform()),
    ],
)
@pytest.mark.parametrize("on_scale", [False, True])
def test_priors_are_densities_of_the_value_whatever_the_scale(prior, reference, on_scale):
    space = Space({"a": Parameter(bounds=(0.05, 0.95), scale="log", prior=prior, prior_on_scale=on_scale)})
    x = np.linspace(0, 1, 2001)[:, None]
    values = space.decode(x)
    assert space.log_priors(x) == pytest.approx(reference.logpdf(values) + on_scale * np.log(values))
    mass = integrate.cumulative_trapezoid(np.exp(space.log_densities(x)[:, 0]), initial=0)
    expected = reference.cdf(values[:, 0]) - reference.cdf(0.05)
    assert mass / mass[-1] == pytest.approx(expected / expected[-1], abs=1e-4)


@seeded
@given(st.integers(1, 40), st.integers(1, 5), st.integers(0, 100))
def test_a_latin_hypercube_has_a_point_in_every_slice(count, dimensions, seed):
    points = calibra.latin_hypercube(count, dimensions, np.random.default_rng(seed))
    assert (np.sort((points * count).astype(int), axis=0) == np.arange(count)[:, None]).all()
