"""PISAA's `auto` preset beside dual annealing, differential evolution and CMA-ES, on synthetic functions."""

import time
from contextlib import suppress

import numpy as np
from multimodal import TUNED, UNSEEN
from rows import Row
from scipy import optimize, stats

import calibra

SOLVED = 1e-5


class Spent(Exception):
    pass


class Counted:
    def __init__(self, function, budget):
        self.function, self.left, self.best = function, budget, np.inf

    def __call__(self, x):
        values = self.function(x[: self.left])
        self.left -= len(values)
        self.best = min(self.best, values.min(initial=np.inf))
        if len(values) < len(x):
            raise Spent
        return values


def pisaa(function, dimensions, rng):
    bounds, seed = [(0, 1)] * dimensions, int(rng.integers(2**31))
    calibra.minimize(function, bounds, optimizer="pisaa", max_evaluations=function.left, seed=seed, vectorized=True)


def dual_annealing(function, dimensions, rng):
    while True:
        optimize.dual_annealing(lambda x: function(x[None])[0], [(0, 1)] * dimensions, rng=rng)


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
        strategy = cma.CMAEvolutionStrategy(rng.uniform(0.2, 0.8, dimensions), 0.25, options)
        while not strategy.stop():
            points = strategy.ask()
            strategy.tell(points, function(np.array(points)).tolist())
        size *= 2


PEERS = {"dual annealing": dual_annealing, "differential evolution": differential_evolution, "CMA-ES": cma_es}


def trial(method, make, dimensions, seed):
    """The gap to the optimum, and the CPU seconds for each evaluation, the function's own included."""
    function = Counted(make(seed), 2000 * dimensions)
    start = time.process_time()
    with suppress(Spent):
        method(function, dimensions, np.random.default_rng([seed, 1]))
    return max(function.best, SOLVED), (time.process_time() - start) / (2000 * dimensions)


def measure(quick):
    seeds = range(3 if quick else 5)
    ranks, costs = [], []
    for name, (dimensions, make, bar) in (UNSEEN | TUNED).items():
        if quick and dimensions > 10:
            continue
        methods = (pisaa, *PEERS.values())
        results = np.array([[trial(method, make, dimensions, seed) for seed in seeds] for method in methods])
        gaps, cost = np.median(results, axis=1).T
        costs.append(cost)
        print(f"| {name} |", " | ".join(f"{gap:.3g}" for gap in gaps), "|", flush=True)
        if bar:
            yield Row(f"median gap, {name}", gaps[0], target=f"below {bar:g}", met=gaps[0] < bar)
        else:
            ranks.append(stats.rankdata([float(f"{gap:.3g}") for gap in gaps]))
    rank, cost = np.mean(ranks, axis=0), 1e6 * stats.gmean(costs, axis=0)
    for column, peer in enumerate(PEERS, 1):
        target, met = ("", None) if peer == "CMA-ES" else ("ahead", rank[0] < rank[column])
        yield Row("mean rank of 4 on the unseen functions", rank[0], peer, rank[column], target, met)
    for column, peer in enumerate(PEERS, 1):
        yield Row("CPU for an evaluation, µs", cost[0], peer, cost[column])
