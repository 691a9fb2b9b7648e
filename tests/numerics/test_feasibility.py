"""The model of where runs fail, on regions whose edge is known."""

import numpy as np
import pytest

import calibra
from calibra.numerics import Feasibility


def test_margin_chance_and_retreat_between_one_success_and_one_failure():
    model = Feasibility(np.array([[0.0]]), np.array([[1.0]]))
    x = np.array([[0], [0.25], [0.5], [1]])
    assert model.margin(x) == pytest.approx([1, 0.5, 0, -1])
    assert model.chance(x) == pytest.approx([1, 80 / 81, 0, 0])
    assert model.retreat(x, np.array([0.2]))[:, 0] == pytest.approx([0, 0.25, 0.5, 0.4])


def test_runs_that_all_end_alike_show_no_boundary():
    x = np.array([[0.1], [0.7]])
    for model, chance in ((Feasibility(x, x[:0]), 1), (Feasibility(x[:0], x), 0)):
        assert model.chance(x).tolist() == [chance] * 2
        assert model.boundary_near(x[0], 1.0) is None


def test_a_boundary_lies_midway_between_the_successes_and_the_failures():
    x = np.array([[0.2, 0.1], [0.4, 0.2], [0.4, 0.8], [0.6, 0.5], [0.9, 0.1]])
    side = Feasibility(x[:3], x[3:]).boundary_near(x[1], 1.0)
    assert (*side.normal, side.level) == pytest.approx((1, 0, 0.5), abs=1e-6)
    assert Feasibility(x[:3], x[3:]).boundary_near(x[1], 0.3) is None


@pytest.mark.parametrize("seed", range(10))
def test_a_boundary_parts_the_nearest_runs_even_if_failures_are_at_random(seed):
    x = np.random.default_rng(seed).random((60, 3))
    side = Feasibility(x[:40], x[40:]).boundary_near(x[0], 2.0)
    nearest_failure = min(x[40:], key=lambda each: np.linalg.norm(each - x[0]))
    assert side.excess(x[0]) < 0 < side.excess(nearest_failure)


@pytest.mark.parametrize("seed", range(10))
def test_only_the_axis_that_causes_failures_is_unsafe(seed):
    x = calibra.latin_hypercube(400, 3, np.random.default_rng(seed))
    fails = np.abs(x[:, 1] - 0.5) < 0.1
    assert Feasibility(x[~fails], x[fails]).safe_axes(np.full(3, 0.5)).tolist() == [True, False, True]


@pytest.mark.parametrize("seed", range(5))
def test_an_edge_has_the_planes_that_rejection_sampling_leaves(seed):
    rng = np.random.default_rng(seed)
    x = 0.5 + 0.01 * np.vstack([np.zeros(2), rng.normal(size=(12, 2)), [[2, 1], [1, 2]]])
    fails = x.sum(axis=1) > 1.008
    edge = Feasibility(x[~fails], x[fails]).edge_near(x[0], 1.0)
    weights = rng.normal(size=(200_000, 3)) * [1, 1, np.linalg.norm(x[fails] - x[0], axis=1).min()]
    weights = weights[((weights @ np.c_[x - x[0], np.ones(len(x))].T > 0) == fails).all(axis=1)]
    tests = x[0] + 0.02 * rng.normal(size=(50, 2))
    exact = (weights @ np.c_[tests - x[0], np.ones(50)].T > 0).mean(axis=0)
    drawn = np.mean([side.excess(tests) > 0 for side in edge.draws(rng, 1000)], axis=0)
    assert np.abs(drawn - exact).mean() < 0.04
    assert (edge.pull_back(tests, 3).sum(axis=1) < 1.012).all()


def test_one_failure_makes_no_edge():
    assert Feasibility(np.array([[0.0]]), np.array([[0.1]])).edge_near(np.zeros(1), 1.0) is None
