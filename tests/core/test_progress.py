"""What a user sees of a study that is under way, or was killed."""

import re
import subprocess
import sys

import pytest
from scipy import stats
from studies import BIN, LINE_DATA, command, write_study

import calibra

HANGS = """
import os, pathlib, time

def simulate(parameters):
    with pathlib.Path(__file__).with_name("calls.log").open("a") as log:
        log.write("x")
        if log.tell() > 6:
            time.sleep(60)
    times = [0, 1, 2, 3]
    return {"time": times, "y": [parameters["a"] + parameters["b"] * t for t in times]}
"""

HASTY = """
import time
from calibra.cli import main, progress
from calibra_fit.fit import Fit

def run(self, context, run=Fit.run):
    context.design(5)
    end = time.monotonic() + 1.5
    while time.monotonic() < end:
        pass
    return run(self, context)

progress._LONGEST_SILENCE = 0.3
Fit.run = run
main()
"""


def best_stored(store):
    runs = calibra.open(store).runs
    scores = -stats.norm.logpdf([1.1, 2.9, 5.1, 6.9], runs["y"].values, 0.1).sum(1)
    return {name: float(runs[name][scores.argmin()]) for name in "ab"}, scores.min()


@pytest.mark.parametrize("stages", ['[fit]\noptimizer = "pisaa"', "[sample]\nruns = 20\n[fit]"])
def test_a_killed_fit_gives_its_best_run_so_far(tmp_path, stages, caplog):
    study, store = write_study(tmp_path, stages, model=HANGS), tmp_path / "study.zarr"
    arguments = [sys.executable, "-c", "from calibra.cli import main, progress as p; p._LONGEST_SILENCE = 1.5; main()"]
    with subprocess.Popen([*arguments, "run", study, "--workers", "1"], stderr=subprocess.PIPE, text=True) as job:
        line = next(line for line in job.stderr if " 6 of at most" in line and "still working" in line)
        job.kill()
    parameters, least = best_stored(store)
    assert f"best neg. log-likelihood {least:.3f}" in line
    best = command("show", store, "--json").json["progress"]["best"]
    assert best == {"parameters": parameters, "nuisance": {}, "neg_log_likelihood": pytest.approx(least)}
    result = calibra.open(store)
    assert result.fit.to_dict() == parameters
    assert "not finished" in caplog.text
    for text in (command("show", store).out, result._repr_html_()):
        assert "Best fit so far" in text
        assert f"{least:.3f}" in text


def test_the_best_so_far_is_that_of_the_present_data_and_gives_way_to_the_result(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise calibra.StoppedError("after the search")

    study, store = write_study(tmp_path), tmp_path / "study.zarr"
    with monkeypatch.context() as patch:
        patch.setattr("calibra.engine.controller.Controller.repeat", interrupt)
        assert command("run", study, "--workers", "1").status == 75
    assert calibra.open(store).fit.to_dict() == best_stored(store)[0]
    assert f"{best_stored(store)[1]:.3f}" in calibra.open(store).report().read_text()

    write_study(tmp_path, data=LINE_DATA.replace("6.9", "7.3"))
    with monkeypatch.context() as patch:
        patch.setattr("calibra.api.running.run_stages", interrupt)
        assert command("run", study, "--workers", "1").status == 75
    assert "best" not in calibra.open(store).summary()["progress"]
    assert "best" not in calibra.run(study, workers=1).summary()["progress"]


def test_a_master_that_computes_is_not_silent_under_mpi(tmp_path):
    (tmp_path / "hasty.py").write_text(HASTY)
    launch = [BIN / "mpiexec", "-n", "2", sys.executable, tmp_path / "hasty.py"]
    job = subprocess.run([*launch, "run", write_study(tmp_path), "--no-report"], capture_output=True, text=True)
    assert job.returncode == 0, job.stderr
    assert len(re.findall(r"^fit: 5 of at most .*; still working", job.stderr, re.MULTILINE)) >= 2
