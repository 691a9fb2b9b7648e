"""calibra's own time, through the command line, on a usual study and on one ten times its size."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from problems.chain import write_chain
from rows import Row

CALIBRA = Path(sys.executable).with_name("calibra")
MODEL = """
import numpy as np

def simulate(parameters):
    k = np.array(list(parameters.values()))
    time = np.linspace(0, 10, {outputs})
    phase = np.arange(1, len(k) + 1)[:, None]
    return {{"time": time, "y": (np.exp(-0.2 * k[:, None] * time) * np.cos(0.7 * phase * time + k[:, None])).sum(0)}}
"""


def write_synthetic_study(folder, parameters, outputs, stages):
    folder.mkdir()
    (folder / "model.py").write_text(source := MODEL.format(outputs=outputs))
    exec(source, model := {})
    rng = np.random.default_rng(0)
    truth = model["simulate"](dict(enumerate(rng.uniform(0.5, 1.5, parameters))))
    table = np.c_[truth["time"], truth["y"] + rng.normal(0, 0.05, outputs)]
    np.savetxt(folder / "synthetic.csv", table, delimiter=",", header="time,y", comments="")
    bounds = "".join(f"k{j} = {{ bounds = [0.1, 2] }}\n" for j in range(parameters))
    (folder / "study.toml").write_text(
        f'[simulator]\nplugin = "python"\nfunction = "model.py:simulate"\n[parameters]\n{bounds}'
        f'[data]\nfile = "synthetic.csv"\n{stages}'
    )
    return folder / "study.toml"


def own_milliseconds(study, folder):
    """The master's CPU for each run of a whole default fit on one worker, its closing work and the store included.

    A short fit goes first, to load the libraries. The median of 3 seeds.
    """
    import calibra

    def fit(seed, **settings):
        started = time.process_time()
        result = calibra.run(calibra.Study(**study, fit=settings, seed=seed), folder / f"{seed}.zarr", workers=1)
        return 1000 * (time.process_time() - started) / result.summary()["fit"]["runs"]

    fit(3, max_runs=30)
    return float(np.median([fit(seed) for seed in range(3)]))


def cost_of_a_run(scratch):
    study = write_synthetic_study(scratch / "python", 20, 300, "")
    python = {
        "simulator": {"plugin": "python", "function": f"{study.with_name('model.py')}:simulate"},
        "parameters": {f"k{j}": {"bounds": [0.1, 2]} for j in range(20)},
        "data": {"file": study.with_name("synthetic.csv")},
    }
    petab = {"simulator": {"plugin": "petab", "problem": write_chain(scratch / "PEtab")}}
    for name, each in {"python": python, "PEtab": petab}.items():
        taken = own_milliseconds(each, scratch / name)
        yield Row(f"20 parameters, 300 outputs, {name}: own CPU, ms a run", taken, target="< 15", met=taken < 15)


def seconds(*command, repeats=1):
    """The least wall time, with bytecode cached as an installation has it."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, capture_output=True, env=environment)
        times.append(time.perf_counter() - started)
    return min(times)


def measure(quick):
    import calibra

    ours = seconds(CALIBRA, "--help", repeats=5)
    theirs = seconds(sys.executable, "-c", "import scipy.optimize", repeats=5)
    yield Row("`--help`, s", ours, "`import scipy.optimize`", theirs, "faster", ours < theirs)
    sizes = [(10, 100, 200)] + [(20, 1000, 2000)] * (not quick)
    with tempfile.TemporaryDirectory() as scratch:
        yield from cost_of_a_run(Path(scratch))
        for parameters, outputs, design in sizes:
            size, usual = f"{parameters} parameters, {outputs:,} outputs", outputs == 100
            study = write_synthetic_study(Path(scratch) / str(outputs), parameters, outputs, "[fit]\nbatch = 1\n")
            store = study.with_suffix(".zarr")
            each = seconds(CALIBRA, "run", study, "--no-report") / calibra.open(store).summary()["fit"]["runs"]
            yield Row(f"{size}: fit, s a run", each, target="< 0.1" * usual, met=each < 0.1 if usual else None)
            study.write_text(f"{study.read_text()}[sensitivity]\nruns = {design}\n")
            yield Row(f"{size}: sensitivity from {design:,} runs, s", seconds(CALIBRA, "run", study, "--no-report"))
            yield Row(f"{size}: `run` when finished, s", seconds(CALIBRA, "run", study, "--no-report"))
            yield Row(f"{size}: `check`, s", seconds(CALIBRA, "check", study))
            for name, limit in (("show", 1), ("report", 10)):
                taken = seconds(CALIBRA, name, store, repeats=2)
                yield Row(f"{size}: `{name}`, s", taken, target=f"< {limit}", met=taken < limit)
            yield Row(f"{size}: `export`, s", seconds(CALIBRA, "export", store, study.with_name("runs.csv")))
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            yield Row(f"{size}: peak memory, MB", peak)
