import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas
import pytest
from report.pages import Page, line_study, run

import calibra
from calibra.engine.recorded import Recorded, without_folders
from calibra.store.document import Document
from calibra.store.writer import Store

AWKWARD = ["<script>alert(1)</script>", r"$\frac{a$", "_hidden", "=1+1", "速度 & {{ 7*7 }}"]
MODEL = f"""
NAMES = {AWKWARD!r}

def simulate(parameters):
    a, b = parameters[NAMES[0]], parameters[NAMES[1]]
    if a > 1.7:
        raise OSError(f"<b>cannot</b> read {{__file__}}")
    return {{NAMES[2]: a * b + parameters["dose"], NAMES[3]: a + 3 * b, NAMES[4]: 2 + b}}
"""


@pytest.fixture(scope="module")
def page(fitted_line):
    return Page.of(fitted_line)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A study whose files are gone by the time of its report."""
    folder = tmp_path_factory.mktemp("private") / "My Models"
    folder.mkdir()
    (folder / "model.py").write_text(MODEL, encoding="utf-8")
    values = ["2", "4.1", "3", "3.1", "<5", ">2"]
    data = {"output": AWKWARD[2:] * 2, "condition": ["</svg>"] * 3 + ["$"] * 3, "value": values, "sd": 0.1}
    pandas.DataFrame(data).to_csv(folder / "synthetic-assay.csv", index=False)
    study = calibra.Study(
        seed=17,
        simulator={"plugin": "python", "function": f"{folder}/model.py:simulate"},
        parameters={name: {"bounds": [0.1, 2]} for name in AWKWARD[:2]},
        conditions={"</svg>": {"dose": 1}, "$": {"dose": 2}},
        data={"file": folder / "synthetic-assay.csv"},
        likelihood={"scale": "log"},
        sensitivity={"runs": 24},
        fit={"max_runs": 10},
    )
    result = run(study, tmp_path_factory.mktemp("awkward"))
    digest = hashlib.sha256((folder / "synthetic-assay.csv").read_bytes()).hexdigest()[:16]
    shutil.rmtree(folder)
    return result, Page.of(result), digest


def test_the_page_opens_with_the_answer_and_its_checks(page, fitted_line):
    assert [name for name in page.text if not name.startswith("figure-")][:2] == ["header", "answer"]
    assert f"slope = {fitted_line.fit['slope']:.4g}" in page.text["answer"]
    assert "Every check passed" in page.text["answer"]
    assert "linear near the best fit" in page.text["answer"]
    assert page.figures == fitted_line.figures
    assert {"sobol", "leave-one-out", "fit", "residuals", "convergence", "cross-validation"} <= set(page.figures)


def test_the_page_needs_no_other_file_and_its_links_lead_somewhere(page):
    links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    links += re.findall(r"url\((.*?)\)", page.html)
    ids = Counter(value for name, value in page.attributes if name == "id")
    assert max(ids.values()) == 1
    assert {link[1:] for link in links if not link.startswith("data:")} <= ids.keys()
    assert not page.tags.keys() & {"script", "link", "iframe"}


def test_a_fit_far_outside_the_stated_noise_is_not_trusted(tmp_path):
    text = Page.of(run(line_study(sd=0.01, fit={}), tmp_path)).text["answer"]
    # The straight line's residuals have a sum of squares of 0.064, on 3 degrees of freedom.
    assert f"{np.sqrt(0.064 / 3) / 0.01:.2g} times as widely" in text
    assert "Use with care" in text


def test_the_methods_name_and_cite_only_what_was_used(page, tmp_path):
    assert all(words in page.text["methods"] for words in ("Sobol (2001)", "trust-region", "4 random splits"))
    assert not any(words in page.text["methods"] for words in ("annealing", "Chkrebtii", "synthetic", "posterior"))
    other = Page.of(run(line_study(fit={"optimizer": "pisaa", "max_runs": 60}), tmp_path)).text["methods"]
    assert "Konomi" in other
    assert not any(words in other for words in ("Sobol", "trust-region", "emulator"))


def test_the_record_has_the_seed_versions_and_hashes_but_no_folder(awkward):
    _, page, digest = awkward
    assert "seed 17" in page.text["methods"]
    assert f"numpy {np.__version__}" in page.text["record"]
    assert f"synthetic-assay.csv {digest}" in page.text["record"]
    assert "read model.py" in page.text["runs"]
    assert not any(folder in page.html for folder in ("private", "My Models", "pytest"))


def test_names_stay_text(awkward, tmp_path):
    result, page, _ = awkward
    assert not page.tags.keys() & {"script", "b"}
    assert page.html.count("</svg>") == len(page.figures)
    assert all(name in page.text["figure-parameters"] for name in AWKWARD[:2])
    assert all(name in page.text["figure-fit"] for name in [*AWKWARD[2:], "</svg>"])
    assert "_hidden" in page.text["figure-residuals"]
    notebook = Page(result._repr_html_())
    assert not notebook.tags.keys() & {"script", "b", "style"}
    assert "&lt;script&gt;" in notebook.html
    result.save_figures(tmp_path, "svg")
    assert set(pandas.read_csv(tmp_path / "fit.csv")["output"]) == {"_hidden", "'=1+1", AWKWARD[4]}
    assert "=1+1" in set(result.figure_data("fit")["output"])


def test_limits_are_not_drawn_as_measurements(awkward):
    result, page, _ = awkward
    limits = result.figure_data("fit").query("censored != 0")
    assert dict(zip(limits["observed"], limits["censored"], strict=True)) == {5: -1, 2: 1}
    assert limits["observed_low"].isna().all()
    assert "below a limit" in page.text["figure-fit"]


def test_synthetic_data_are_labelled_wherever_they_show(awkward, page):
    result, labelled, _ = awkward
    for place in ["header", *(f"figure-{name}" for name in labelled.figures)]:
        assert "Synthetic data." in labelled.text[place]
    assert "Synthetic data." in result._repr_html_()
    assert set(result.figure_data("residuals")["provenance"]) == {"Synthetic data."}
    assert "ynthetic" not in page.html


@pytest.mark.parametrize(
    ("source", "simulator", "about", "expected"),
    [
        ("photosynthetic.csv", {"function": "synthetic.py:synthetic_circuit"}, "A model.", ""),
        ("Synthetic 2.xlsx", {"forcing": "/a/synthetic-forcing.csv"}, "", "Synthetic data and forcing."),
        ("real.csv", {"forcing": "/synthetic/real.csv"}, "A reconstruction.", "A reconstruction."),
    ],
)
def test_provenance_comes_from_file_names_and_the_simulators_words(source, simulator, about, expected):
    record = Document({"study": {"simulator": simulator}, "source": source, "about": about})
    assert Recorded(record).provenance == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/a b.c/model.py", line 3', 'File "model.py", line 3'),
        ("/opt/run.sh at 3 mg/L and /tmp/x/y", "run.sh at 3 mg/L and y"),
        ("a/b/c, ./in/put, 1 / 2 and https://example.org/a/b", "a/b/c, ./in/put, 1 / 2 and https://example.org/a/b"),
    ],
)
def test_only_absolute_paths_lose_their_folders(text, expected):
    assert without_folders(text) == expected


def test_an_unfinished_study_says_so_and_shows_its_runs(tmp_path):
    run(line_study(sample={"runs": 10}), tmp_path)
    with pytest.raises(calibra.StoppedError):
        calibra.run(line_study(sample={"runs": 10}, fit={}), tmp_path / "study.zarr", workers=1, time_limit=1e-9)
    page = Page.of(calibra.open(tmp_path / "study.zarr"))
    assert "The study is not finished" in page.text["answer"]
    assert "best fit" not in page.text["answer"]
    assert "maximised" not in page.text["methods"]
    assert "outputs" in page.figures


def test_a_store_without_runs_has_a_report(tmp_path):
    with Store(tmp_path / "empty.zarr"):
        pass
    page = Page.of(calibra.open(tmp_path / "empty.zarr"))
    assert "0 runs" in page.text["answer"]
    assert not page.figures


def test_the_report_replaces_only_a_report(fitted_line, page, tmp_path):
    assert fitted_line.report() == fitted_line.store.with_name("study.html")
    assert fitted_line.report().read_text(encoding="utf-8") == page.html
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(calibra.InputError, match=r"notes\.html exists, and is not an earlier report"):
        fitted_line.report(tmp_path / "notes.html")
    assert (tmp_path / "notes.html").read_text() == "mine"
    with pytest.raises(calibra.InputError, match="folder that exists"):
        fitted_line.report(tmp_path / "missing" / "report.html")


def test_the_report_loads_no_heavy_library_and_needs_no_display(fitted_line, tmp_path):
    script = "import sys, calibra; calibra.open(sys.argv[1]).report(sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", script, fitted_line.store, tmp_path / "report.html"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | {"MPLBACKEND": "qtagg"})
    assert not {"pandas", "xarray", "scipy.stats", "matplotlib.pyplot"} & set(done.stdout.split())
    assert not done.stderr
