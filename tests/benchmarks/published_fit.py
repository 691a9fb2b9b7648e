"""calibra's default fit of one PEtab problem, on one worker: `python published_fit.py YAML SEED GOAL SECONDS`.

It prints how the fit ended, and the CPU seconds of all its processes, start-up included: to the goal, and in all.
"""

import json
import math
import os
import signal
import sys
import tempfile
from contextlib import suppress

import psutil

import calibra
from calibra.engine.search import _Driver

LOOK_EVERY = 50
"""Runs. Finding the processes takes about as long as one."""


class Watch:
    """Sees the value of each run that the search is told of."""

    def __init__(self, goal, seconds):
        self._goal, self._limit, self._workers = goal, seconds, 0.0
        self.record = {"hit": math.inf, "best": math.inf, "runs": 0, "stopped": "out of time"}

    def seconds(self):
        with suppress(psutil.NoSuchProcess):
            now = sum(sum(each.cpu_times()[:4]) for each in psutil.Process().children(recursive=True))
            self._workers = max(self._workers, now)
        return sum(os.times()[:2]) + self._workers

    def see(self, value):
        record = self.record
        record["runs"] += 1
        if value <= self._goal < record["best"]:
            record["hit"] = self.seconds()
        record["best"] = min(record["best"], value)
        if record["runs"] % LOOK_EVERY == 0 and self.seconds() > self._limit:
            os.kill(os.getpid(), signal.SIGTERM)


def main(yaml, seed, goal, seconds):
    watch, evaluations = Watch(goal, seconds), _Driver._evaluations

    def watched(*arguments):
        results = evaluations(*arguments)
        for value in results.value.tolist():
            watch.see(value)
        return results

    _Driver._evaluations = watched
    study = calibra.Study(
        simulator={"plugin": "petab", "problem": yaml, "use_nominal_values": False}, fit={}, seed=seed
    )
    with tempfile.TemporaryDirectory() as folder, suppress(calibra.StoppedError):
        fit = calibra.run(study, f"{folder}/fit.zarr", workers=1).summary()["fit"]
        watch.record |= {"best": fit["neg_log_likelihood"], "runs": fit["runs"], "stopped": fit["stopped"]}
    print(json.dumps(watch.record | {"seconds": watch.seconds()}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4]))
