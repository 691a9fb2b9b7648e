"""Long synthetic records: memory and time through the command line, and the coverage of intervals with discrepancy."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from rows import Row
from scipy.signal import lfilter

CALIBRA = Path(sys.executable).with_name("calibra")
MODEL = """
import numpy as np

def simulate(p, context):
    t = context.times
    return {"time": t, "y": p["a"] * np.exp(-p["k"] * t) * np.cos(p["w"] * t) + p["c"]}
"""
STUDY = """
[simulator]
plugin = "python"
function = "model.py:simulate"
[parameters]
a = { bounds = [1, 10] }
k = { bounds = [0.05, 2], scale = "log" }
w = { bounds = [0.5, 1.6] }
c = { bounds = [-2, 3] }
[data]
file = "synthetic.csv"
[fit]
[posterior]
"""


def autoregression(count, correlation, rng):
    start = [correlation * rng.normal()]
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=count), zi=start)[0]


def whole_run(count, correlation, discrepancy):
    """The peak memory in MB of the largest process, and the CPU seconds, of a fit, a posterior and the report."""
    time = np.linspace(0, 10, count)
    y = 3 * np.exp(-0.3 * time) * np.cos(1.1 * time) + 1
    y += 0.2 * autoregression(count, correlation, np.random.default_rng(1))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "model.py").write_text(MODEL)
        (folder / "study.toml").write_text(STUDY + f"discrepancy = {json.dumps(discrepancy)}\n")
        np.savetxt(folder / "synthetic.csv", np.c_[time, y], delimiter=",", header="time,y", comments="")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([CALIBRA, "run", "study.toml", "--workers", "1"], cwd=folder, **quiet) as process:
            usage = os.wait4(process.pid, 0)[2]
        shown = subprocess.run([CALIBRA, "show", "study.zarr", "--json"], cwd=folder, capture_output=True, check=False)
    assert json.loads(shown.stdout)["posterior"]["verified"]
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime


def smooth(time, rng):
    """A draw of a squared-exponential process, which is smoother than either part of the discrepancy."""
    phases = time[:, None] * rng.normal(0, 1 / 0.12, 200) + rng.uniform(0, 2 * np.pi, 200)
    return 0.3 * np.cos(phases).sum(1) / 10


MISFITS = {
    "no": lambda time, rng: 0,
    "smooth": smooth,
    "rough": lambda time, rng: 0.3 * autoregression(len(time), 0.8, rng),
    "smooth and rough": lambda time, rng: smooth(time, rng) + 0.15 * autoregression(len(time), 0.8, rng),
}


def line_intervals(misfit, seed, count=100):
    """Each parameter's 95% interval less its true value, for a line with this misfit and noise of sd 0.1."""
    import calibra

    rng, time = np.random.default_rng(seed), np.linspace(0, 1, count)
    data = 1 + 2 * (time - 0.5) + MISFITS[misfit](time, rng) + 0.1 * rng.normal(size=count)
    study = calibra.Study(
        simulator=lambda p: {"time": time, "y": p["level"] + p["slope"] * (time - 0.5)},
        parameters={"level": {"bounds": [-5, 7]}, "slope": {"bounds": [-6, 10]}},
        data={"table": {"time": time.tolist(), "y": data.tolist()}},
        posterior={"discrepancy": True},
    )
    with tempfile.TemporaryDirectory() as scratch:
        found = calibra.run(study, store=Path(scratch) / "line.zarr", workers=1).summary()["posterior"]
    figures = found["parameters"] or found["provisional"]
    ends = [[figures[name][end] - true for end in ("q025", "q975")] for name, true in (("level", 1), ("slope", 2))]
    return ends, found["verified"]


def exact_widths(misfit, count=100):
    """Those of generalised least squares, under the covariance of the misfit and the noise."""
    rng, time = np.random.default_rng(0), np.linspace(0, 1, count)
    draws = [MISFITS[misfit](time, rng) + np.zeros(count) for _ in range(3000)]
    design = np.c_[np.ones(count), time - 0.5]
    information = design.T @ np.linalg.solve(np.cov(np.transpose(draws)) + 0.01 * np.eye(count), design)
    return 2 * 1.96 * np.sqrt(np.diag(np.linalg.inv(information)))


def coverage(misfit, sets):
    ends, verified = map(np.array, zip(*(line_intervals(misfit, seed) for seed in range(sets)), strict=True))
    share = np.mean((ends[..., 0] < 0) & (ends[..., 1] > 0))
    width = np.median(np.diff(ends)[..., 0] / exact_widths(misfit))
    yield Row(f"discrepancy, {misfit} misfit: coverage", share, target="0.9 or more", met=share >= 0.9)
    yield Row(f"discrepancy, {misfit} misfit: width over the exact one", width, target="0.9 or more", met=width >= 0.9)
    yield Row(f"discrepancy, {misfit} misfit: share verified", verified.mean())


def measure(quick):
    records = [(1095, 0.9, True), (50_000, 0, False), (50_000, 0.9, False)] + [(50_000, 0.99, True)] * (not quick)
    for count, correlation, discrepancy in records:
        name = f"{count:,} values, lag-1 correlation {correlation}" + (", discrepancy" if discrepancy else "")
        memory, seconds = whole_run(count, correlation, discrepancy)
        yield Row(f"{name}: peak MB", memory, target="under 600", met=memory < 600)
        yield Row(f"{name}: CPU s", seconds)
    for misfit in MISFITS:
        yield from coverage(misfit, 5 if quick else 40)
