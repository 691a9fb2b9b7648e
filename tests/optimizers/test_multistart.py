import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from calibra import Optimizer, Problem, SearchContext, Space
from calibra_search import Multistart


def valley(x):
    return rosen((4 * x - 2).T)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_a_curved_valley_is_followed_at_any_scale(scale):
    problem = Problem(Space.cube(4), 2000, function=lambda x: scale * valley(x))
    assert Multistart().minimize(problem, SearchContext()).x == pytest.approx(0.75, abs=1e-4)


def test_a_gradient_replaces_differences():
    problem = Problem(
        Space.cube(10), 150, starts=np.full((1, 10), 0.6), gradient=lambda x: (valley(x), 4 * rosen_der(4 * x - 2))
    )
    best = Multistart(descents=1).minimize(problem, SearchContext())
    assert best.x == pytest.approx(0.75, abs=1e-5)
    assert best.nfev < 150


def test_asking_and_telling_ends_where_the_direct_way_does():
    problem, optimizer = Problem(Space.cube(2), 1000, function=valley), Multistart(descents=2)
    direct, asked = (
        optimizer.minimize(problem, SearchContext()),
        Optimizer.minimize(optimizer, problem, SearchContext()),
    )
    assert np.array_equal(direct.optima[:1], direct.x[None])
    assert asked.x == pytest.approx(direct.x, abs=1e-7)


def test_a_large_batch_is_filled_by_several_descents():
    sizes = []
    problem = Problem(Space.cube(2), 600, function=lambda x: sizes.append(len(x)) or valley(x))
    Optimizer.minimize(Multistart(), problem, SearchContext(batch=12))
    assert np.median(sizes) == 12


def test_descents_are_counted_by_the_basin_that_they_reach():
    def two_wells(x):
        return ((x[:, 0] - 0.2) * (x[:, 0] - 0.8)) ** 2 + 0.001 * x[:, 0] + (x[:, 1] - 0.5) ** 2 / 100

    search = Multistart(descents=6).start(Problem(Space.cube(2), 2000), SearchContext())
    search.complete(two_wells)
    found = search.conclude()
    assert found.optima == pytest.approx(np.array([[0.2, 0.5], [0.8, 0.5]]), abs=0.01)
    assert len(found.ends) == 6 and found.ends == pytest.approx(two_wells(found.optima)[found.basins], abs=1e-6)
