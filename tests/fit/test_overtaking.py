import pytest
from cluster.jobs import results, stored_runs
from cluster.kills import kill_once
from cluster.test_resuming import cut_store, journal_only  # noqa: F401
from studies import write_study

import calibra

NEEDLE = """
import math, time
def simulate(p, context):
    time.sleep({seconds})
    shape = 0.3 * math.exp(-((p["a"] - 0.3) ** 2) / 0.1) + 0.7 * math.exp(-(((p["a"] - 0.9) / 0.004) ** 2))
    return {{"time": [0, 1, 2], "y": [shape * t + {noise} for t in (1, 2, 3)]}}
"""
DATA = "output,time,value,sd\ny,0,0.6,0.05\ny,1,1.2,0.05\ny,2,1.8,0.05\n"
STAGES = """
import numpy as np
import calibra
from calibra_fit import FitResult

class Seen(calibra.StageResult):
    a: float

class Visit(calibra.Stage):
    result_type = Seen
    follows = ("fit",)
    at: list[float]
    def budget(self, space):
        return len(self.at)
    def run(self, context):
        context.evaluate("visit", np.array(self.at)[:, None])
        return Seen(a=0)
    @staticmethod
    def findings(result, study):
        return calibra.Findings("Visit", summary=study.result("fit", FitResult).parameters["a"])

class Reader(Visit):
    needs = ("fit",)
    def run(self, context):
        return Seen(a=context.result("fit", FitResult).parameters["a"])
    @staticmethod
    def findings(result, study):
        return calibra.Findings("Reader", summary=result.a)

class Restless(Reader):
    def overtaken(self, result, context):
        return True
"""


def study_with_visit(folder, at, *, noise="0", reader="Reader", seconds=0):
    (folder / "own_stages.py").write_text(STAGES)
    stages = f"""
    [fit]
    optimizer = {{ plugin = "trust-region", restarts = 0 }}
    max_runs = 40
    [reader]
    plugin = "own_stages.py:{reader}"
    at = []
    [visit]
    plugin = "own_stages.py:Visit"
    at = {at}
    """
    return write_study(
        folder,
        stages,
        model=NEEDLE.format(noise=noise, seconds=seconds),
        parameters="a = { bounds = [0, 1] }",
        data=DATA,
    )


def test_a_better_later_run_improves_the_fit_and_all_that_rests_on_it(tmp_path, journal_only):  # noqa: F811
    study, whole = study_with_visit(tmp_path, [0.902]), tmp_path / "study.zarr"
    result = calibra.run(study, workers=1)
    summary = result.summary()
    best = summary["fit"]["parameters"]["a"]
    assert best == pytest.approx(0.9016, abs=0.0002) or best == pytest.approx(0.8984, abs=0.0002)
    assert summary["reader"] == summary["visit"] == best
    assert summary["fit"]["standard_errors"]["a"] < 0.001
    assert summary["execution"]["stages"]["fit"]["ok"] == summary["fit"]["runs"] <= 40
    assert "of the stage visit, beat an earlier fit" in repr(result)
    for cut, share in enumerate((0.5, 0.62, 0.9)):
        store = cut_store(whole, tmp_path / f"{cut}.zarr", share)
        calibra.run(study, store, workers=1)
        assert stored_runs(store) == stored_runs(whole) and results(store) == results(whole)
    assert calibra.run(study, workers=1).summary() == summary


def test_a_kill_while_the_fit_runs_again_changes_nothing(tmp_path):
    study, unbroken = study_with_visit(tmp_path, [0.902], seconds=0.04), tmp_path / "unbroken.zarr"
    assert kill_once(study, "everyone", after="overtaken", delay=0.05, workers=1)
    resumed = calibra.run(study, workers=1).store
    calibra.run(study, unbroken, workers=1)
    assert stored_runs(resumed) == stored_runs(unbroken) and results(resumed) == results(unbroken)


def test_a_lucky_run_overtakes_nothing_and_a_stage_that_always_says_so_still_ends(tmp_path):
    study = study_with_visit(tmp_path, [0.3] * 60, noise="context.rng.normal(0, 0.1)", reader="Restless")
    result = calibra.run(study, workers=1)
    stages = result.runs["stage"].values.tolist()
    assert stages[-60:] == ["visit"] * 60
    assert "earlier fit" not in repr(result)
    assert result.dataset("fit")["run"].max() < len(stages) - 60
