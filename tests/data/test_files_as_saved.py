"""Whole studies of files as instruments and programs save them. The numbers are synthetic."""

import shutil
from pathlib import Path

import pytest
from studies import command

DATED = 'origin = "2011-06-01"\ntime_unit = "days"\n'
READ = ('outputs = "log.lammps"', 'read = "reader.py:read"')
CASES = {
    "dose-rows": ([("where", "where = { MDV = 0 }\n")], {"CL": 3.002, "V": 25.05}),
    "missing-code": (
        [("missing = [-999]", "missing = [-999]\n"), ("origin", DATED)],
        {"peak": 418.7, "tau": 25.05, "base": 59.3},
    ),
    "gauge-file": ([("origin", DATED)], {"peak": 418.6, "tau": 25.07, "base": 59.3}),
    "solver-log": ([("read", READ)], {"a": 4.953, "k": 0.2989}),
}


@pytest.mark.parametrize("case", CASES)
def test_each_message_names_the_key_that_leads_to_the_right_fit(tmp_path, case):
    study = shutil.copytree(Path(__file__).with_name("cases") / case, tmp_path / case) / "study.toml"
    steps, expected = CASES[case]
    for key, edit in steps:
        refused = command("check", study)
        assert refused.status and key in " ".join(refused.err.split()) and "Traceback" not in refused.err
        old, new = edit if isinstance(edit, tuple) else ("[data]\n", f"[data]\n{edit}")
        study.write_text(study.read_text().replace(old, new))
    assert command("run", study, "--workers", 1, "--no-report").status == 0
    fit = command("show", study.with_suffix(".zarr"), "--json").json["fit"]
    assert fit["parameters"] == pytest.approx(expected, rel=1.5e-3)
    again = command("simulate", study, "--best", "--json").json
    assert again["neg_log_likelihood"] == pytest.approx(fit["neg_log_likelihood"])
