"""Published PEtab problems, from their bounds alone: simulations to come within 0.5 of the published fit."""

import os

import numpy as np
from fit_methods import cost
from problems.published import BEST
from rows import Row

BUDGET = 1500
PEERS = ("scipy, centre", "DFO-LS, centre")


def measure(quick):
    if "CALIBRA_TEST_DATA" not in os.environ:
        print("Set CALIBRA_TEST_DATA to a folder with petab/benchmarks/, from Benchmark-Models-PEtab.")
        return
    for name in BEST:
        is_boehm = name.startswith("Boehm")
        seeds = 2 if quick else 15 if is_boehm else 5
        costs = {
            each: np.array([cost(each, name, seed, BUDGET) for seed in range(seeds)]) for each in ("calibra", *PEERS)
        }
        print(name, *(f"{each}: {np.sort(runs).tolist()}" for each, runs in costs.items()), sep="\n  ", flush=True)
        ours, *others = (float(np.median(np.minimum(runs, BUDGET))) for runs in costs.values())
        label = name.partition("_")[0]
        for peer, theirs in zip(PEERS, others, strict=True):
            yield Row(f"{label}: simulations", ours, peer, theirs, *(("2×", theirs >= 2 * ours) if is_boehm else ()))
        if is_boehm:
            share = float(np.isfinite(costs["calibra"]).mean())
            yield Row(f"{label}: share of seeds that reach 138.7", share, target="most", met=share > 0.5)
