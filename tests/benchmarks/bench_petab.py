"""Published PEtab problems, from their bounds alone: CPU seconds to the best known fit, beside pyPESTO's.

pyPESTO's compiled models and traces are kept in the folder CALIBRA_PEER_CACHE, if that is set.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from problems.published import BEST, BOEHM, HELD_OUT, yaml_of
from rows import Row

SECONDS = 60
WITHIN = 0.5


def _script(name, *arguments, **environment):
    command = [sys.executable, Path(__file__).with_name(name), *arguments]
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, env=os.environ | environment)


def ours(name, seed, seconds=SECONDS, **environment):
    goal = BEST[name] + WITHIN
    return json.loads(_script("published_fit.py", yaml_of(name), seed, goal, seconds, **environment).stdout)


def pypesto(name, seed, cache):
    folder, goal = Path(cache) / "pypesto" / name, BEST[name] + WITHIN
    if not (folder / f"{seed}.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        _script("pypesto_fit.py", yaml_of(name), folder, seed, goal, SECONDS)
    seconds, best = json.loads((folder / f"{seed}.json").read_text())[-1]
    compiling = json.loads((folder / "compilation.json").read_text())
    return {"hit": seconds if best <= goal else np.inf, "best": best, "compiling": compiling}


def our_compilation():
    """The CPU seconds that an empty numba cache adds to a fit's first runs, once for each installation."""
    with tempfile.TemporaryDirectory() as empty:
        cold, warm = (ours(BOEHM, 0, seconds=0, NUMBA_CACHE_DIR=empty)["seconds"] for _ in range(2))
    return cold - warm


def _median(fits, key):
    return float(np.median([fit[key] for fit in fits]))


def compare(name, mine, theirs, compiling):
    """A seed that does not reach the fit counts as slower than any that does."""
    label = name.partition("_")[0] + (", held out" if name in HELD_OUT else "")
    hit, their_hit = _median(mine, "hit"), _median(theirs, "hit")
    if np.isinf(hit) and np.isinf(their_hit):
        gap, their_gap = (_median(fits, "best") - BEST[name] for fits in (mine, theirs))
        yield Row(f"{label}: gap left", gap, "pyPESTO", their_gap, "less", gap < their_gap)
        return
    their_hit = min(their_hit, SECONDS)
    peer = "pyPESTO, stopped short" if their_hit == SECONDS else "pyPESTO"
    yield Row(f"{label}: s", hit, peer, their_hit, "2×", 2 * hit <= their_hit)
    yield Row(f"{label}: s, with compilation", hit + compiling, peer, their_hit + theirs[0]["compiling"])


def measure(quick):
    if "CALIBRA_TEST_DATA" not in os.environ:
        print("Set CALIBRA_TEST_DATA to a folder with petab/benchmarks/, from Benchmark-Models-PEtab.")
        return
    seeds, wrong = range(1 if quick else 3), []
    compiling = our_compilation()
    ours(BOEHM, 0, seconds=0)  # It fills the usual cache.
    yield Row("compilation, once for each installation, s", compiling)
    with tempfile.TemporaryDirectory() as scratch:
        for name in BEST:
            mine = [ours(name, seed) for seed in seeds]
            theirs = [pypesto(name, seed, os.environ.get("CALIBRA_PEER_CACHE", scratch)) for seed in seeds]
            print(name, *mine, *theirs, sep="\n  ", flush=True)
            yield from compare(name, mine, theirs, compiling)
            wrong += [fit["stopped"] == "converged" and fit["best"] > BEST[name] + WITHIN for fit in mine]
    yield Row(f"fits of {len(wrong)} that are wrong and converged", sum(wrong), target="0", met=not any(wrong))
