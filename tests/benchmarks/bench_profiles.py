"""Profiles through an emulator, against profiles of the real simulator."""

import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from problems import HELD_OUT, TUNING, case
from rows import Row
from scipy import stats

import calibra
from calibra.engine.direct import Direct
from calibra.engine.pool import Restriction
from calibra.numerics import levenberg_marquardt
from calibra.study.calibration import Calibration

STEP = 1e-6


class Real:
    """Descents on the simulator itself, with finite differences, from a study's best fit."""

    def __init__(self, study, best):
        calibration = Calibration(study)
        self.space = calibration.space
        self.objective = calibra.Objective(self.space, calibration.loss)
        self.simulate = Direct(calibration, Restriction(self.space, {}))
        start = self.space.encode(np.array([best[name] for name in self.space.names]))
        (self.best,), (self.least,) = levenberg_marquardt(self.quadratics, start[None], tolerance=1e-5)

    def quadratics(self, points):
        x = points[0]
        steps, y = np.where(x < 0.5, STEP, -STEP), self.simulate(x, 0)
        jacobian = np.array([self.simulate(x + move, 0) - y for move in np.diag(steps)]).T / steps
        if not np.isfinite(jacobian).all():
            return np.array([np.inf]), 0 * points, np.eye(len(x))[None]
        return [np.array([each]) for each in self.objective.quadratic(x, y, jacobian)]

    def profile(self, j, grid):
        """The rise at each of a sorted grid in the unit cube, followed outwards from the best fit."""
        rise, free, middle = np.empty(len(grid)), np.arange(len(self.best)) != j, np.searchsorted(grid, self.best[j])
        for side in (range(middle, len(grid)), range(middle - 1, -1, -1)):
            x = self.best.copy()
            for i in side:
                x[j] = grid[i]
                (x,), (value,) = levenberg_marquardt(self.quadratics, x[None], free=free, tolerance=1e-3)
                rise[i] = value - self.least
        return rise


def run(study):
    with tempfile.TemporaryDirectory() as folder:
        result = calibra.run(study, store=Path(folder) / "s.zarr", workers=1)
        summary = result.summary()
        return summary, result.dataset("posterior").load() if "posterior" in summary else None


def curve_errors(study):
    """Of every drawn point of a posterior's profiles that is, or should be, under 5."""
    summary, stored = run(study)
    real, errors = Real(study, summary["fit"]["parameters"]), []
    grids = real.space.encode(stored["profile_grid"].to_numpy().T).T
    for j, (grid, rise) in enumerate(zip(grids, stored["profile_rise"].to_numpy(), strict=True)):
        drawn = np.isfinite(rise)
        exact = real.profile(j, grid[drawn])
        errors.extend((rise[drawn] - exact)[np.minimum(exact, rise[drawn]) < 5])
    return np.array(errors)


def study_of(problem):
    names, time, simulate = problem.space.names, np.arange(len(problem.data)), problem.simulate
    table = {"output": ["y"] * len(time), "time": time.tolist(), "value": problem.data.tolist()}
    return calibra.Study(
        simulator=lambda p: {"time": time, "y": simulate(np.array([p[name] for name in names]))},
        parameters=problem.space.parameters,
        data={"table": table | ({} if problem.sd is None else {"sd": problem.sd.tolist()})},
        likelihood={"plugin": "gaussian", "scale": problem.scale},
        fit={},
    )


def end_errors(problem, limits):
    """For each end that a fit puts down to the data: its error, and the standard error's, over the true distance."""
    study = study_of(problem)
    fit = run(study)[0]["fit"]
    real, count = Real(study, fit["parameters"]), len(problem.data)
    freedom = count - len(real.best)
    by_f_test = count / 2 * np.log1p(stats.f.ppf(0.95, 1, freedom) / freedom)
    threshold = by_f_test if problem.sd is None else 1.92
    for j, name in enumerate(real.space.names):
        interval = fit["profile_intervals"].get(name, {})
        for side, key in enumerate(("low", "high")):
            limits[limit := interval.get(f"{key}_limit", "none")] += 1
            if limit != "data" or name not in fit["intervals"]:
                continue
            ends = [interval[key], fit["intervals"][name][side]]
            offsets = real.space.encode(np.outer(ends, np.ones(len(real.best))).clip(real.space.low, None))[:, j]
            offsets -= real.best[j]
            shares = np.linspace(0, min(2, (side - real.best[j]) / offsets[0]), 17)
            order = slice(None, None, 1 if side else -1)
            rise = real.profile(j, (real.best[j] + shares * offsets[0]).clip(0, 1)[order])[order]
            exact = np.interp(threshold**0.5, np.maximum.accumulate(rise.clip(0)) ** 0.5, shares) * offsets[0]
            yield np.abs(offsets / exact - 1)


def measure(quick):
    for label, names in (("tuning", TUNING), ("held-out", HELD_OUT)):
        limits = Counter()
        errors = np.array([each for name in names[: 3 if quick else 8] for each in end_errors(case(name, 2), limits)])
        print(label, dict(limits), flush=True)
        for what, level in (("median", 0.5), ("worst", 1)):
            ours, theirs = np.quantile(errors, level, axis=0)
            yield Row(f"{label} fits: {what} error of an end labelled data", ours, "standard errors", theirs)
    if "CALIBRA_TEST_DATA" in os.environ:
        problem = Path(os.environ["CALIBRA_TEST_DATA"]) / "petab/benchmarks/Bertozzi_PNAS2020/problem.yaml"
        simulator = {"plugin": "petab", "problem": problem}
        studies = [
            calibra.Study(simulator=simulator, seed=seed, fit={}, posterior={})
            for seed in range(11, 13 if quick else 16)
        ]
        errors = np.concatenate([curve_errors(study) for study in studies])
        yield Row("Bertozzi: root mean square error of the posterior's profiles", np.sqrt(np.mean(errors**2)))
        yield Row("Bertozzi: the most that they are too low", -errors.min())
        yield Row("Bertozzi: the most that they are too high", errors.max())
