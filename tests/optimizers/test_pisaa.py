import copy
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest
from benchmarks.multimodal import TUNED, branin, hartmann_6
from pydantic import ValidationError

from calibra import Problem, SearchContext, Space
from calibra_pisaa import Pisaa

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
    resumed = optimizer.start(HARTMANN, SearchContext(state=states[len(states) // 2]))
    assert best.shape == (1, 6)
    assert np.array_equal(resumed.ask(4, none), best)
    assert resumed.conclude().evaluations == whole.conclude().evaluations == HARTMANN.budget - 1
    assert not len(whole.ask(4, none))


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
