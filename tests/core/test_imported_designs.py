"""Which imported runs count as a space-filling design."""

import itertools
from unittest import mock

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import ndtr
from scipy.stats import qmc
from studies import command, write_study

import calibra
from calibra.api import importing
from calibra.numerics.uniformity import space_filling


def trace(count, d, rng):
    points = []

    def cost(x):
        points.append(x.copy())
        return ((x - 0.3) ** 2) @ np.arange(1, d + 1)

    minimize(cost, rng.random(d), method="Nelder-Mead", bounds=[(0, 1)] * d, options={"maxfev": count})
    return np.array(points)


def chain(count, d, rng):
    x = np.full((count, d), 0.5)
    for i in range(1, count):
        x[i] = 0.5 + 0.9 * (x[i - 1] - 0.5) + 0.06 * rng.normal(size=d)
    return x


def one_at_a_time(count, d, _):
    return np.vstack([0.5 + np.outer(np.linspace(-0.5, 0.5, count // d), axis) for axis in np.eye(d)])


DESIGNS = {
    "random": lambda n, d, rng: rng.random((n, d)),
    "rounded and sorted": lambda n, d, rng: np.unique(rng.random((n, d)).round(3), axis=0),
    "latin": calibra.latin_hypercube,
    "sobol": lambda _, d, rng: qmc.Sobol(d, rng=rng).random(64),
    "plain sobol": lambda _, d, __: qmc.Sobol(d, scramble=False).random(64),
}
OTHERS = {
    "trace": trace,
    "chain": chain,
    "one at a time": one_at_a_time,
    "half of one range": lambda n, d, rng: rng.random((n, d)) * np.append(0.5, np.ones(d - 1)),
    "inner box": lambda n, d, rng: 0.1 + 0.8 * calibra.latin_hypercube(n, d, rng),
    "correlated": lambda n, d, rng: ndtr(0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, d))),
    "clusters": lambda n, d, rng: rng.choice(rng.random((6, d)), n) + 0.02 * rng.normal(size=(n, d)),
}


def found(points):
    return space_filling(calibra.Space.cube(points.shape[1]), points)


@pytest.mark.parametrize("d", [2, 5, 15])
@pytest.mark.parametrize("name", [*DESIGNS, *OTHERS])
def test_designs_pass_and_other_sets_fail(name, d):
    shares = [found((DESIGNS | OTHERS)[name](90, d, np.random.default_rng(seed))).mean() for seed in range(10)]
    assert np.mean(shares) == pytest.approx(float(name in DESIGNS), abs=0.11)


@pytest.mark.parametrize(
    ("levels", "passes"),
    [([0, 0.5, 1], True), ([0.1, 0.3, 0.5, 0.7, 0.9], True), ([0, 1], False), ([0.3, 0.5, 0.7], False)],
)
def test_a_full_grid_passes_if_it_spans_the_bounds_and_can_show_curvature(levels, passes):
    assert found(np.array(list(itertools.product(levels, repeat=4)), dtype=float)).mean() == passes


def test_evenness_is_judged_on_each_parameters_scale():
    log = {"bounds": (1, 1000), "scale": "log"}
    whole = calibra.Parameter(bounds=(1, 3), integer=True)
    space = calibra.Space({"a": calibra.Parameter(**log), "n": calibra.Parameter(**log, integer=True), "k": whole})
    x = calibra.latin_hypercube(60, 3, np.random.default_rng(0))
    assert space_filling(space, space.decode(x)).all()
    assert not space_filling(space, np.c_[1 + 999 * x[:, 0], space.decode(x)[:, 1:]]).any()


PARAMETERS = "a = { bounds = [-5, 5] }\nb = { bounds = [0, 5] }\nc = { bounds = [0, 1] }"


def made_by_sample(study):
    return int((calibra.run(study, workers=1).runs["stage"] == "sample").sum())


def test_an_export_keeps_its_design_but_not_its_search(tmp_path):
    first = write_study(tmp_path / "first", "[sample]\nruns = 40\n[fit]", parameters=PARAMETERS)
    command("export", calibra.run(first, workers=1).store, tmp_path / "runs.csv")
    second = write_study(tmp_path / "second", "[sample]\nruns = 60", parameters=PARAMETERS)
    assert command("import", second, tmp_path / "runs.csv").status == 0
    assert made_by_sample(second) == pytest.approx(20, abs=4)


@pytest.mark.parametrize("untested", [False, True])
def test_a_chain_is_no_design_even_if_it_was_stored_as_one(tmp_path, caplog, untested):
    study, rng = write_study(tmp_path, "[sample]\nruns = 50", parameters=PARAMETERS), np.random.default_rng(0)
    facts = importing.Facts

    def as_once_stored(run, stage, finished, **_):
        return facts(run, stage, design=True, finished=finished)

    for x, words in ((chain(80, 3, rng), "too uneven"), (calibra.latin_hypercube(30, 3, rng), "fill the bounds")):
        a, b, c = (x * [10, 5, 1] - [5, 0, 0]).T
        table = np.c_[a, b, c, a[:, None] + np.outer(b, range(4))]
        np.savetxt(tmp_path / "runs.csv", table, delimiter=",", header="a,b,c,y@0,y@1,y@2,y@3", comments="")
        with mock.patch.object(importing, "Facts", as_once_stored if untested else facts):
            assert words in command("import", study, tmp_path / "runs.csv").err + caplog.text
    assert made_by_sample(study) == pytest.approx(20, abs=4 * untested)
