import csv

import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import stats
from studies import LINE_FIT, command, write_study

import calibra
from calibra.cli.commands import parse_duration

AWKWARD = """
def simulate(p):
    if p["status"] > 0.8:
        raise ValueError
    time = [0, 0.1 + 0.2, 1e-7] if {ragged} == 0 else [0, p["status"], 2, 3][: p["n"] + 1]
    return {{"time": time, "NA": [t * p["status"] for t in time], "1e5": 1e20, "=cmd": 1e-300, "n": 16777217.0,
             "a,b": float("nan")}}
"""


@pytest.mark.parametrize("ragged", [0, 1])
@pytest.mark.parametrize("conditions", ["", "[conditions]\n010 = { dose = 1 }\nNO = { dose = 2 }\n"])
def test_runs_survive_export_and_import_bit_for_bit(tmp_path, ragged, conditions):
    parameters = "status = { bounds = [0, 1] }\nn = { bounds = [1, 3], integer = true }\nfixed = 0.1"
    options = {"model": AWKWARD.format(ragged=ragged), "parameters": parameters, "data": None}
    here, there = (write_study(tmp_path / name, conditions + "[sample]\nruns = 20", **options) for name in "ab")
    original = calibra.run(here, workers=1)
    assert command("export", original.store, tmp_path / "runs.csv").status == 0
    header, *rows = csv.reader((tmp_path / "runs.csv").read_text().splitlines())
    assert header[:5] == ["run", "status", "parameter:status", "n", "fixed"]
    assert not any(name.startswith("=") for name in header)
    assert [row[1] for row in rows].count("failed") == 4
    assert {"1e+20", "1e-300", "16777217"} <= {cell for row in rows for cell in row}
    assert "Added 20 runs" in command("import", there, tmp_path / "runs.csv").out
    assert "Added 0 runs" in command("import", there, tmp_path / "runs.csv").out
    copy = calibra.run(there, workers=1)
    xarray.testing.assert_identical(copy.runs.reset_coords(drop=True), original.runs.reset_coords(drop=True))


def test_import_fills_in_fixed_inputs_and_names_what_is_wrong(tmp_path):
    study, file = write_study(tmp_path, parameters="a = { bounds = [0, 5] }\nb = 2"), tmp_path / "runs.csv"
    file.write_text("y@0,y@1\n1,3\n")
    assert "no column a" in command("import", study, file).err
    file.write_text("a,y@0,y@1,y@2,y@3\n1,1,3,5,7\nx,1,3,5,7\n")
    assert "row 3" in command("import", study, file).err
    file.write_text("a,y@0,y@1,y@2,y@3\n1,1,3,5,7\n9,9,11,13,15\n")
    assert "cannot use 1" in command("import", study, file).out
    assert calibra.open(tmp_path / "study.zarr").runs["b"].values.tolist() == [2, 2]


def test_import_takes_any_letter_case_and_remarks_but_not_an_empty_table(tmp_path):
    study, file = write_study(tmp_path, parameters="a = { bounds = [0, 5] }\nb = 2"), tmp_path / "runs.csv"
    file.write_text("A,B,y@0,y@1,Remarks\n")
    assert "no runs" in command("import", study, file).err
    file.write_text("A,B,y@0,y@1,Remarks\n1,3,1,4,checked\n")
    assert command("import", study, file).status == 0
    runs = calibra.open(tmp_path / "study.zarr").runs
    assert (set(runs.data_vars), runs["a"].item(), runs["b"].item()) == ({"status", "a", "b", "y"}, 1, 3)


def test_export_overwrites_nothing_but_an_export(tmp_path):
    store = calibra.run(write_study(tmp_path, "[sample]\nruns = 2"), workers=1).store
    assert [command("export", store, tmp_path / name).status for name in ("x.csv", "x.csv", "data.csv")] == [0, 0, 2]


def test_simulate_gives_the_outputs_and_the_likelihood(tmp_path):
    study = write_study(tmp_path, parameters="a = { bounds = [-5, 5], default = 1 }\nb = 9")
    printed = command("simulate", study, "--set", "b=2", "--json").json
    assert printed["outputs"][3] == {"output": "y", "condition": None, "time": 3, "value": 7}
    assert printed["neg_log_likelihood"] == pytest.approx(-4 * stats.norm.logpdf(0.1, scale=0.1))
    for wrong in ("bb=2", "b", "b=nan"):
        assert command("simulate", study, "--set", wrong).status == 2


def test_check_tries_a_run_and_stores_nothing(tmp_path):
    finished = command("check", write_study(tmp_path, "[sample]\nruns = 77\n[sensitivity]\n[fit]\n[validation]"))
    assert (finished.status, "2 free parameters, 4 observations" in finished.out, "77" in finished.out) == (0, 1, 1)
    assert not (tmp_path / "study.zarr").exists()
    finished = command("check", write_study(tmp_path, model="import no_such_library"))
    assert (finished.status, "model.py, line 1" in finished.err, "Traceback" in finished.err) == (2, True, False)


def test_an_example_is_copied_run_and_shown(tmp_path):
    assert command("init", tmp_path, "--example", "onion").status == 2
    assert command("init", tmp_path).status == 0
    assert command("init", tmp_path).status == 2
    finished = command("run", tmp_path / "study.toml")
    assert (finished.status, "fit: done" in finished.err, "fit: done" in finished.out) == (0, True, False)
    assert command("show", tmp_path / "study.zarr").out in finished.out
    assert command("show", tmp_path / "study.zarr", "--json").json == calibra.open(tmp_path / "study.zarr").summary()
    assert command("show", tmp_path).status == 2


def test_the_report_is_written_again_only_when_the_store_has_changed(tmp_path):
    def written(runs):
        assert command("run", write_study(tmp_path, f"[sample]\nruns = {runs}"), "--workers", 1).status == 0
        return (tmp_path / "study.html").stat().st_mtime_ns

    assert written(3) == written(3) < written(4)


def test_plugins_are_listed():
    assert {"trust-region", "student-t", "renal-fibrosis"} <= set(command("plugins").out.split())


def test_durations():
    assert [parse_duration(each) for each in ("90s", "1h30m", "0.5d", "1-00:01:02")] == [90, 5400, 43200, 86462]
    with pytest.raises(calibra.InputError, match="units"):
        parse_duration("23")


def test_a_study_from_a_function_and_a_data_frame_resumes_in_its_own_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    time = np.arange(4.0)
    study = calibra.Study(
        simulator=lambda p: {"time": time, "y": p["a"] + p["b"] * time},
        parameters={"a": {"bounds": (-5, 5)}, "b": calibra.Parameter(bounds=(0, 5))},
        data=pd.DataFrame({"time": time, "y": [1.1, 2.9, 5.1, 6.9]}),
        fit={},
    )
    result = calibra.run(study, workers=1)
    assert result.fit[["a", "b"]].to_dict() == pytest.approx(LINE_FIT, abs=0.005)
    assert result.runs["y"].dims == ("run", "time")
    assert calibra.run(study, workers=1).summary() == result.summary()


def test_emulate_works_in_the_units_and_shapes_of_its_data():
    x = np.linspace(1e3, 4e3, 25)
    model, new = calibra.emulate(x, np.sin(x / 1e3)), np.array([1234.0, 3456.0])
    low, high = model.predict(new).interval(0.999)
    assert model.mean(new) == pytest.approx(np.sin(new / 1e3), abs=1e-3)
    assert ((low < np.sin(new / 1e3)) & (np.sin(new / 1e3) < high)).all()
    assert model.draw(new, 3).shape == (3, 2)
    assert calibra.emulate(np.c_[x, x**2], np.c_[x, x, x]).mean([2e3, 4e6]) == pytest.approx(np.full((1, 3), 2e3), 1e-3)
    with pytest.raises(calibra.InputError, match="Row 1"):
        calibra.emulate([0, 1, 2], [0, np.nan, 2])


@pytest.mark.parametrize("optimizer", ["pisaa", "multistart", "bayesian", "trust-region"])
def test_minimize_counts_its_calls_and_keeps_to_the_box(optimizer):
    calls = []

    def bowl(x):
        calls.append(x)
        return (x[0] - 30) ** 2 / 100 + (x[1] + 1) ** 2

    budget = 40 if optimizer in ("bayesian", "trust-region") else 500
    best = calibra.minimize(bowl, [(0, 100), (0, 1)], optimizer, budget)
    assert best.x == pytest.approx([30, 0], abs=0.5)
    assert best.nfev == len(calls) <= budget
    assert best.fun == bowl(best.x)
    with pytest.raises(calibra.InputError, match="reversed"):
        calibra.minimize(bowl, [(1, 0)], optimizer)
