"""The default fit beside other optimizers: runs and rounds to the first hit of the best fit."""

import os
import time

import numpy as np
import problems
from fit_methods import DESCENTS, WORKERS, cost, metered, trust_region
from problems import hard
from problems.case import Case
from rows import Row

import calibra

SERIAL = ("calibra", *(f"{peer}, {start}" for start in ("random", "centre") for peer in DESCENTS))
PARALLEL = ("calibra, 8 workers", "8 DFO-LS starts", "parallel Jacobian")
SLOW = {"cma": (3, 20, None), "PyBADS": (2, 20, 400), "BoTorch": (1, 7, 120)}
"""The seeds, the most parameters and the most runs that each of these peers is given."""


def size(name):
    return len(problems.case(name, 0).space)


def medians(method, names, seeds, most=None):
    """Each problem's median cost. A failure counts as the whole budget, which flatters the method that failed."""
    found = {}
    for name in names:
        budget = min(50 * (size(name) + 1), most or np.inf)
        ceiling = budget
        if method in PARALLEL:
            budget, ceiling = 4 * budget, 4 * budget // WORKERS
        costs = np.array([cost(method, name, seed, budget) for seed in range(seeds)])
        found[name] = np.median(np.minimum(costs, ceiling)), int(np.isinf(costs).sum())
    return found


def overall(*methods):
    """The geometric mean over the problems of the best of these methods on each."""
    return float(np.exp(np.log([[median for median, _ in each.values()] for each in methods]).min(axis=0).mean()))


def show(found):
    print("\n| problem | d |", " | ".join(found), "|\n|" + "---|" * (len(found) + 2))
    for name in next(iter(found.values())):
        cells = [each.get(name) for each in found.values()]
        texts = ["" if not cell else f"{cell[0]:g}" + (f" ({cell[1]})" if cell[1] else "") for cell in cells]
        print(f"| {name} | {size(name)} |", " | ".join(texts), "|", flush=True)


def against(measure, ours, peer, theirs, target=None):
    if target is None:
        return Row(measure, ours, peer, theirs)
    return Row(measure, ours, peer, theirs, f"{target:g}×" if target > 1 else "fewer", theirs > target * ours)


def compare(label, names, seeds, methods=SERIAL, slow=()):
    found = {method: medians(method, names, seeds) for method in methods}
    runs = overall(found["calibra"])
    for start, target in (("random", 2), ("centre", 1.5)):
        best = overall(found[f"DFO-LS, {start}"], found[f"scipy, {start}"])
        yield against(f"runs, {label}", runs, f"the better of DFO-LS and scipy, {start}", best, target)
        yield against(f"runs, {label}", runs, f"NL2SOL, {start}", overall(found[f"NL2SOL, {start}"]))
    for peer in slow:
        few, largest, most = SLOW[peer]
        small = [name for name in names if size(name) <= largest]
        found[peer] = medians(peer, small, few, most)
        ours = overall(medians("calibra", small, few, most))
        yield against(f"runs, {label}, on the peer's terms", ours, peer, overall(found[peer]), 4 if most else None)
    for peer, target in (("8 DFO-LS starts", 3), ("parallel Jacobian", 1.25)):
        if peer in found:
            rounds = overall(found["calibra, 8 workers"])
            yield against(f"rounds of 8, {label}", rounds, peer, overall(found[peer]), target)
    show(found)


def own_time():
    rng = np.random.default_rng(0)
    matrix, truth = rng.normal(size=(100, 10)), rng.random(10)
    data = np.tanh(matrix @ (truth - 0.5)) + 0.01 * rng.normal(size=100)
    case = Case(calibra.Space.cube(10), lambda b: np.tanh(matrix @ (b - 0.5)), data, truth)
    started = time.process_time()
    runs = metered(trust_region, case, 0, 2500, within=-np.inf).runs
    seconds = (time.process_time() - started) / runs
    return Row("CPU seconds a proposed run, 10 parameters, 100 outputs", seconds, target="0.1", met=seconds < 0.1)


def measure(quick):
    seeds = 1 if quick else 7
    slow = SLOW if os.environ.get("CALIBRA_SLOW_PEERS") else ()
    yield from compare("mixed", problems.SEARCH_HELD_OUT, seeds, (*SERIAL, *PARALLEL), slow)
    yield from compare("many basins", hard.MANY_HELD_OUT, seeds)
    yield from compare("large residuals", hard.LARGE_HELD_OUT, seeds)
    yield own_time()
