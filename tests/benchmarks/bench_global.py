"""PISAA's `auto` preset beside differential evolution and restarted CMA-ES, on BBOB's multimodal functions."""

import os
import time
from contextlib import suppress

import ioh
import joblib
import numpy as np
from rows import Row
from scipy import optimize, stats

import calibra

HALVES = {"held-out": (16, 18, 20, 22, 24), "tuning": (15, 17, 19, 21, 23)}
DIMENSIONS = 10
BUDGET = 2000 * DIMENSIONS
SOLVED = 1e-5
"""Smaller gaps count as this one."""
SAME = 0.01
"""Gaps within this share of each other are a draw: both searches ended in one minimum."""


class Spent(Exception):
    pass


class Counted:
    """An instance of a BBOB function on the unit cube, less its least value, that keeps to a budget."""

    def __init__(self, number, instance, dimensions, budget):
        self.problem = ioh.get_problem(number, instance, dimensions)
        self.left, self.best = budget, np.inf

    def __call__(self, x):
        allowed = x[: self.left]
        values = np.array(self.problem(10 * allowed - 5) if len(allowed) else []) - self.problem.optimum.y
        self.left -= len(values)
        self.best = min(self.best, values.min(initial=np.inf))
        if len(values) < len(x):
            raise Spent
        return values


def pisaa(function, dimensions, rng):
    bounds, seed = [(0, 1)] * dimensions, int(rng.integers(2**31))
    calibra.minimize(function, bounds, optimizer="pisaa", max_evaluations=function.left, seed=seed, vectorized=True)


def differential_evolution(function, dimensions, rng):
    while True:
        optimize.differential_evolution(
            lambda x: function(np.atleast_2d(x.T)), [(0, 1)] * dimensions, rng=rng, vectorized=True, updating="deferred"
        )


def cma_es(function, dimensions, rng):
    import cma

    size = 4 + int(3 * np.log(dimensions))
    while True:
        options = {"bounds": [0, 1], "popsize": size, "seed": int(rng.integers(1, 2**31)), "verbose": -9}
        strategy = cma.CMAEvolutionStrategy(rng.uniform(0.1, 0.9, dimensions), 0.2, options)
        while not strategy.stop():
            points = strategy.ask()
            strategy.tell(points, function(np.array(points)).tolist())
        size *= 2


PEERS = {"differential evolution": differential_evolution, "CMA-ES": cma_es}
METHODS = {"pisaa": pisaa} | PEERS


def _trial(method, number, instance, dimensions, budget):
    function = Counted(number, instance, dimensions, budget)
    start = time.process_time()
    with suppress(Spent):
        METHODS[method](function, dimensions, np.random.default_rng([number, instance]))
    return max(function.best, SOLVED), (time.process_time() - start) / budget


def trial(method, number, instance, dimensions=DIMENSIONS, budget=BUDGET):
    """The gap to the optimum, and the CPU seconds for each evaluation, the function's own included.

    The peers' results are kept in the folder CALIBRA_PEER_CACHE if that is set.
    """
    folder = os.environ.get("CALIBRA_PEER_CACHE") if method in PEERS else None
    return joblib.Memory(folder, verbose=0).cache(_trial)(method, number, instance, dimensions, budget)


def share_won(ours, theirs):
    """The share of the instances (functions, instances) with our gap the smaller, and its 95% margin."""
    draws = np.isclose(ours, theirs, rtol=SAME, atol=0)
    points = np.where(draws, 0.5, ours < theirs)
    error = np.sqrt(points.var(axis=1, ddof=1).mean() / points.size)
    return points.mean(), 1.96 * error


def measure(quick):
    instances = range(1, 4 if quick else 16)
    for half, numbers in HALVES.items():
        results = [[[trial(method, number, each) for each in instances] for number in numbers] for method in METHODS]
        gaps, seconds = np.moveaxis(results, -1, 0)
        for number, own in zip(numbers, gaps.swapaxes(0, 1), strict=True):
            cells = [f"{np.median(each):.3g} ({(each <= SOLVED).sum()})" for each in own]
            print(f"| f{number} | {half} |", " | ".join(cells), "|", flush=True)
        for row, peer in enumerate(PEERS, 1):
            won, margin = share_won(gaps[0], gaps[row])
            target, met = ("level", won + margin > 0.5) if peer == "CMA-ES" else ("ahead", won - margin > 0.5)
            yield Row(f"{half}: share of instances lost, ± {margin:.2f}", 1 - won, peer, won, target, met)
            yield Row(f"{half}: geometric mean gap", stats.gmean(gaps[0], None), peer, stats.gmean(gaps[row], None))
            yield Row(f"{half}: CPU for an evaluation, µs", 1e6 * seconds[0].mean(), peer, 1e6 * seconds[row].mean())
