"""Stores of format 1, written by release 0.1.0, are read as they are and migrated by their first job.

`finished.tar.gz` is a synthetic study of two conditions with all five stages. Its folder `expected` holds what that
release showed and exported. `study.tar.gz` is the killed store of test_format_1.py.
"""

import json
import shutil
import signal
import subprocess
import sys
from collections import Counter

import pytest
import xarray
from cluster.jobs import results, stored, stored_runs
from report.pages import Page
from store.stores import assert_within, unpacked
from studies import command

import calibra
from calibra.store.root import Root
from calibra.store.writer import Store


@pytest.fixture
def store(tmp_path):
    return unpacked("format-1/finished.tar.gz", tmp_path)


def files_of(store):
    return {file: (file.stat().st_mtime_ns, file.is_file() and file.read_bytes()) for file in store.rglob("*")}


def go_on(store):
    """How often the job simulated each condition."""
    log = store.with_name("calls.log")
    log.write_text("")
    finished = command("run", store.with_suffix(".toml"), "--workers", 1, "--no-report")
    assert finished.status == 0, finished.err
    return Counter(log.read_text().split())


def edit(store, old, new):
    study = store.with_suffix(".toml")
    assert old in study.read_text()
    study.write_text(study.read_text().replace(old, new))


def test_reading_gives_what_the_first_release_gave_and_changes_nothing(store, tmp_path):
    expected, before = tmp_path / "expected", files_of(store)
    assert_within(json.loads((expected / "show.json").read_text()), command("show", store, "--json").json)
    assert command("export", store, tmp_path / "runs.csv").status == 0
    assert (tmp_path / "runs.csv").read_text() == (expected / "runs.csv").read_text()
    result = calibra.open(store)
    page, figures = Page.of(result), json.loads((expected / "figures.json").read_text())
    assert set(figures) <= set(result.figures) and set(figures) <= set(page.figures)
    assert {"sensitivity", "fit", "posterior", "validation"} <= page.text.keys()
    assert files_of(store) == before


def assert_same_answers(expected, store):
    before, now = json.loads((expected / "show.json").read_text()), calibra.open(store).summary()
    assert now["progress"]["unfinished"] == [] and now["posterior"]["verified"]
    for name, value in before["fit"]["parameters"].items():
        then, marginal = before["posterior"]["parameters"][name], now["posterior"]["parameters"][name]
        assert now["fit"]["parameters"][name] == pytest.approx(value, abs=0.1 * then["sd"])
        assert marginal["q50"] == pytest.approx(then["q50"], abs=0.3 * then["sd"])


def test_the_first_job_keeps_every_run_and_answers_again_from_them(store, tmp_path):
    runs = stored_runs(store)
    assert max(go_on(store).values()) < len(runs)
    assert Root.read(store).format == 2 and runs.items() <= stored_runs(store).items()
    assert_same_answers(tmp_path / "expected", store)
    assert xarray.open_datatree(store, engine="zarr")["runs"].sizes["run"] == len(stored_runs(store))
    assert not go_on(store)


def test_the_first_job_may_reorder_conditions_and_add_one(store, tmp_path):
    runs = stored_runs(store)
    edit(
        store,
        "low = { dose = 1 }\nhigh = { dose = 2 }",
        "less = { dose = 0.5 }\nhigh = { dose = 2 }\nlow = { dose = 1 }",
    )
    calls = go_on(store)
    assert max(calls["low"], calls["high"]) < len(runs) and calls["less"]
    assert_same_answers(tmp_path / "expected", store)


def test_an_interrupted_stage_drops_its_saved_state(store, tmp_path):
    with Store(store) as opened:
        opened.save_document("fit", None)
        for line in (name for name in stored(store).checkpoints if name.startswith("fit/")):
            opened.save_checkpoint(line, opened.checkpoint(line) | {"finished": False, "state": {"of": "old"}})
    runs = stored_runs(store)
    go_on(store)
    assert runs.items() <= stored_runs(store).items()
    assert_same_answers(tmp_path / "expected", store)


KILLED_JOB = """
import itertools, os, signal, sys
import calibra
from calibra.store.journal import Segment

steps = itertools.count()
def or_die(step):
    def counted(*arguments):
        step(*arguments)
        if next(steps) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
    return counted
Segment.append, os.replace = or_die(Segment.append), or_die(os.replace)
if len(sys.argv) > 3:
    calibra.run(sys.argv[1], workers=1)
else:
    import pathlib
    from calibra.store.writer import Store
    Store(pathlib.Path(sys.argv[1])).__exit__(None, None, None)
"""


def is_killed(path, step, *whole_job):
    status = subprocess.run([sys.executable, "-c", KILLED_JOB, path, str(step), *whole_job], check=False).returncode
    assert status in (0, -signal.SIGKILL)
    return status != 0


def test_a_kill_while_a_killed_store_is_migrated_loses_nothing(tmp_path):
    original = unpacked("format-1/study.tar.gz", tmp_path)
    runs, found = stored_runs(original), results(original)
    for step in (0, 1, 2, 20):
        store = shutil.copytree(original, tmp_path / f"{step}.zarr")
        assert is_killed(store, step)
        assert (stored_runs(store), results(store)) == (runs, found)
        Store(store).__exit__(None, None, None)
        assert (Root.read(store).format, stored_runs(store), results(store)) == (2, runs, found)


def test_kills_all_through_the_first_job_lose_no_run(store, tmp_path):
    runs = stored_runs(store)
    for step in (0, 1, 3, 6):  # Each job takes over from the killed one.
        assert is_killed(store.with_suffix(".toml"), step, "job")
        assert runs.items() <= stored_runs(store).items()
    go_on(store)
    assert_same_answers(tmp_path / "expected", store)
