"""Boehm's PEtab problem, from its bounds alone: simulations to reach a negative log-likelihood of 138.7."""

import os

import numpy as np
from fit_methods import cost
from problems.published import BOEHM
from rows import Row

BUDGET = 1500
PEERS = ("scipy, centre", "DFO-LS, centre")


def measure(quick):
    if "CALIBRA_TEST_DATA" not in os.environ:
        print("Set CALIBRA_TEST_DATA to a folder with petab/benchmarks/, from Benchmark-Models-PEtab.")
        return
    seeds = range(2 if quick else 15)
    costs = {each: np.array([cost(each, BOEHM, seed, BUDGET) for seed in seeds]) for each in ("calibra", *PEERS)}
    print(*(f"{each}: {np.sort(runs).tolist()}" for each, runs in costs.items()), sep="\n", flush=True)
    ours, *others = (float(np.median(np.minimum(runs, BUDGET))) for runs in costs.values())
    for peer, theirs in zip(PEERS, others, strict=True):
        yield Row("Boehm: simulations", ours, peer, theirs, "2×", theirs >= 2 * ours)
    share = float(np.isfinite(costs["calibra"]).mean())
    yield Row("Boehm: share of seeds that reach 138.7", share, target="most", met=share > 0.5)
