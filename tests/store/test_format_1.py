"""A store of format 1, written by release 0.1.0 and never to be written again. Every release must open it.

Its synthetic study has y = a + dose × b × time. A first job made 6 runs and a fit, and published them. A second, with
a larger design, was killed with its 4 runs in the journal alone. The simulator raises where a > 4.
"""

import json
import struct
import warnings
import zlib

import numpy as np
import pytest
import xarray
from cluster.jobs import stored, stored_runs
from store.stores import unpacked
from studies import command

import calibra


@pytest.fixture
def store(tmp_path):
    return unpacked("format-1/study.tar.gz", tmp_path)


def read_as_documented(store):
    """Each run's inputs and outputs by (condition, name, position), from docs/store.md alone."""
    with warnings.catch_warnings(action="error"):
        tree = xarray.open_datatree(store, engine="zarr").load()
    table, runs = {name: each.values.tolist() for name, each in tree["runs"].variables.items()}, {}
    inputs = [(*label, -1) for label in zip(table["input_condition"], table["input_name"], strict=True)]
    outputs = list(zip(table["output_condition"], table["output_name"], table["output_position"], strict=True))
    for run, given, values, returned in zip(*map(table.get, ("run", "inputs", "outputs", "returned")), strict=True):
        found = {label: value for label, value, has in zip(outputs, values, returned, strict=True) if has}
        runs[run] = dict(zip(inputs, given, strict=True)), found
    published = len(runs)
    for file in sorted(store.glob("journal/*.wal"), key=lambda file: int(file.stem)):
        content = file.read_bytes() if int(file.stem) >= tree.attrs["journal"] else b""
        while content:
            mark, length, checksum = struct.unpack("<4sQI", content[:16])
            record, content = content[16 : 16 + length], content[16 + length :]
            assert (mark.hex(), checksum) == ("ca11b2a0", zlib.crc32(record))
            text, _, data = record.partition(b"\0")
            kind, facts, *parts = json.loads(text)
            if kind == "runs":
                both = zip(rows(*parts[:2], data), rows(*parts[2:], data), strict=True)
                runs.update(zip(facts["run"], both, strict=True))
    return published, runs


def rows(layout, array, data):
    dtype, shape, offset = array["$array"]
    labels = [(*label, at) for *label, length in json.loads(layout) for at in ([-1] if length < 0 else range(length))]
    return [dict(zip(labels, row, strict=True)) for row in np.ndarray(shape, dtype, data, offset).tolist()]


def test_the_documented_format_gives_what_the_simulator_returned(store):
    published, runs = read_as_documented(store)
    assert len(runs) == published + 4
    for inputs, outputs in runs.values():
        a, b = inputs["low", "a", -1], inputs["low", "b", -1]
        series = {(c, "y", t): a + dose * b * t for c, dose in (("low", 1), ("high", 2)) for t in range(3)}
        assert {label: value for label, value in outputs.items() if label[1] == "y"} == ({} if a > 4 else series)


def test_calibra_reads_the_same(store):
    _, expected = read_as_documented(store)
    runs = stored(store).table.view()
    for row, run in enumerate(runs.facts["run"].tolist()):
        outputs = zip(runs.output_labels, runs.outputs[row], runs.returned[row], strict=True)
        inputs = dict(zip(runs.input_labels, runs.inputs[row], strict=True))
        assert (inputs, {label: value for label, value, has in outputs if has}) == expected.pop(run)
    assert not expected
    summary = command("show", store, "--json").json
    assert summary["fit"]["parameters"] == pytest.approx({"a": 1, "b": 2}, abs=0.01)
    assert summary["execution"]["causes"].keys() == {"ValueError"} and not summary["progress"]["running"]


def test_its_study_goes_on_without_losing_a_run(store):
    before = stored_runs(store)
    assert calibra.run(store.with_suffix(".toml"), workers=1).summary()["progress"]["unfinished"] == []
    assert before.items() < stored_runs(store).items()
    assert stored(store).documents["sample"].attributes["runs"] == 12
    assert calibra.open(store).summary()["fit"]["parameters"] == pytest.approx({"a": 1, "b": 2}, abs=0.01)


def test_its_simulator_is_told_from_an_edited_one(store):
    model = store.with_name("model.py")
    model.write_text(model.read_text().replace("4", "4.5"))
    refused = command("run", store.with_suffix(".toml"), "--workers", 1, "--no-report")
    assert refused.status == 2 and "model.py changed" in refused.err
