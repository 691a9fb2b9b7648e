"""`calibra check` on calibra's own time."""

import re
import time

import numpy as np
import pytest
from studies import command, write_study

import calibra
from calibra.study.calibration import Calibration
from calibra.study.loading import load_study
from calibra_gp import StudentT


class Ponderous(calibra.Search):
    """Opens with a design that costs nothing, and then takes 20 ms of CPU for each pair of points."""

    asks = 0

    def ask(self, count, pending):
        self.asks += 1
        end = time.thread_time() + (0.02 if self.asks > 50 else 0) + (0.3 if self.asks == 51 else 0)
        while time.thread_time() < end:
            pass
        return np.random.default_rng(self.asks).random((2, 2))

    def tell(self, results):
        pass


class Pondering(calibra.Optimizer):
    def start(self, problem, context):
        return Ponderous()


def own_times(study):
    finished = command("check", study)
    assert finished.status == 0, finished.err
    table = finished.out.rpartition("─\n")[2]
    return {row[0]: row[3] for line in table.splitlines() if len(row := re.split(r"\s{2,}", line)) > 3}


def test_a_search_is_timed_without_its_design_and_its_loading(tmp_path):
    study = Calibration(load_study(write_study(tmp_path)))
    rehearsal = calibra.Rehearsal(study.space, study.loss, StudentT(), Pondering(), np.arange(1.0, 5), noisy=False)
    assert rehearsal.searching(5000) == pytest.approx(5000 * 0.011, rel=0.15)


def test_check_gives_each_stage_a_time_that_follows_its_budget(tmp_path):
    stages = """
    [sample]
    [sensitivity]
    runs = 20
    [fit]
    optimizer = { plugin = "pisaa", ship = "blocks" }
    max_runs = 100_000_000
    [posterior]
    method = "exact"
    [validation]
    """
    times = own_times(write_study(tmp_path, stages))
    assert list(times) == ["sample", "sensitivity", "fit", "posterior", "validation"]
    assert times.pop("fit").endswith((" min", " h"))
    assert all(0 < float(each.removesuffix(" s")) < 100 for each in times.values())


def test_without_valid_outputs_the_time_is_not_known(tmp_path):
    study = write_study(tmp_path, '[likelihood]\nplugin = "gaussian"\nscale = "log"\n[fit]')  # y(0) is 0.
    assert own_times(study) == {"fit": "not known"}
