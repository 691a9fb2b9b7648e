import copy
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest
from benchmarks.multimodal import TUNED, branin, hartmann_6, schaffer
from pydantic import ValidationError

from calibra import Problem, SearchContext, Space
from calibra.store.records import pack, unpack
from calibra_pisaa import Pisaa
from calibra_pisaa.covariance import AdaptiveNormal

HARTMANN = Problem(Space.cube(6), 4000, function=hartmann_6)


@pytest.mark.parametrize("name", TUNED)
def test_auto_meets_its_bar(name):
    dimensions, make, bar = TUNED[name]
    problems = [Problem(Space.cube(dimensions), 2000 * dimensions, function=make(seed)) for seed in range(5)]
    gaps = [Pisaa().minimize(problem, SearchContext(seed=seed)).fun for seed, problem in enumerate(problems)]
    assert np.median(gaps) < bar


@pytest.mark.parametrize("settings", [{}, {"ship": "blocks"}, {"preset": "classic"}])
def test_scale_and_offset_of_the_value_do_not_matter(settings):
    optimizer = Pisaa(polish_share=0, **settings)
    plain = optimizer.minimize(HARTMANN, SearchContext())
    scaled = optimizer.minimize(replace(HARTMANN, function=lambda x: 1e6 * hartmann_6(x) - 3e7), SearchContext())
    assert plain.fun < 0.3
    assert scaled.x == pytest.approx(plain.x, abs=1e-6)


def test_blocks_give_the_same_bits_in_any_order_and_place():
    def backwards_on_copies(function, payloads):
        tasks = [cloudpickle.loads(cloudpickle.dumps((function, payload))) for payload in payloads]
        return [call(payload) for call, payload in tasks[::-1]][::-1]

    here = Pisaa(ship="blocks").minimize(HARTMANN, SearchContext())
    away = Pisaa(ship="blocks").minimize(HARTMANN, SearchContext(map=backwards_on_copies))
    assert here.fun < 1e-3
    assert (here.x.tobytes(), here.nfev) == (away.x.tobytes(), away.nfev)


def test_blocks_resume_from_a_checkpoint_and_end_with_one_real_run():
    states, optimizer, none = [], Pisaa(ship="blocks"), np.empty((0, 6))
    whole = optimizer.start(HARTMANN, SearchContext(checkpoint=lambda: states.append(copy.deepcopy(whole.state()))))
    best = whole.ask(4, none)
    assert best.shape == (1, 6)
    assert not len(whole.ask(4, none))
    recombining = [state for state in states if state["course"]["recombination"]]
    for state in (states[1], recombining[len(recombining) // 2], states[-2]):
        resumed = optimizer.start(HARTMANN, SearchContext(state=unpack(pack(state))))
        assert np.array_equal(resumed.ask(4, none), best)
        assert resumed.conclude().evaluations == whole.conclude().evaluations == HARTMANN.budget - 1


@pytest.mark.parametrize("seed", range(3))
def test_the_adaptive_normal_learns_the_inverse_hessian_of_a_turned_valley(seed):
    rng = np.random.default_rng(seed)
    stiffness = np.logspace(0, 3, 5)[:, None] * np.linalg.qr(rng.normal(size=(5, 5)))[0]
    normal = AdaptiveNormal.around(np.ones(5), np.eye(5))
    for _ in range(150):
        z = rng.standard_normal((20, 5))
        normal.learn(z[np.linalg.norm(normal.points(z) @ stiffness.T, axis=1).argsort()])
    assert np.abs(normal.mean).max() < 1e-6
    assert np.linalg.cond(stiffness @ normal.root) < 4


@pytest.mark.parametrize("ship", ["evaluations", "blocks"])
def test_a_rippled_minimum_beside_failures_and_on_a_bound_is_found(ship):
    def rippled(x):
        return np.where(x[:, 1] > 0.62, np.nan, schaffer(50 * (x - [0, 0.6, 0.3, 0.8])))

    best = Pisaa(ship=ship).minimize(Problem(Space.cube(4), 6000, function=rippled), SearchContext())
    assert best.fun < 1e-3


@pytest.mark.parametrize("settings", [{}, {"ship": "blocks"}, {"preset": "classic"}])
def test_distinct_minima_are_reported(settings):
    optima = Pisaa(**settings).minimize(Problem(Space.cube(2), 3000, function=branin), SearchContext()).optima
    known = (np.array([[-np.pi, 12.275], [np.pi, 2.275], [3 * np.pi, 2.475]]) + np.array([5, 0])) / 15
    assert optima[np.argsort(optima[:, 0])] == pytest.approx(known, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chains": 10}, "Use 12"),
        ({"preset": "classic", "ship": "blocks"}, "meet after every step"),
        ({"classic": {"bins": 10}}, "only the classic preset"),
    ],
)
def test_settings_that_conflict_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Pisaa(**settings)
