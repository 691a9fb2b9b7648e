import numpy as np
import pytest
from fit.curves import (
    DATA,
    DECAY,
    QUICK,
    TIME,
    decay,
    failed_checks,
    fit_curve,
    jittered,
    measured,
    printed,
    textbook_covariance,
    textbook_errors,
)
from scipy import optimize, stats
from studies import LINE_DATA, write_study

import calibra


def test_errors_intervals_and_scores_are_the_textbooks(tmp_path):
    result = fit_curve(tmp_path, decay, DECAY)
    fit = result.summary()["fit"]
    values, n = fit["parameters"], len(TIME)
    covariance = textbook_covariance(decay, values)
    a, k = np.sqrt(np.diag(covariance))
    assert result.standard_errors.to_dict() == fit["standard_errors"] == pytest.approx({"a": a, "k": k}, rel=0.005)
    assert fit["correlations"]["a"]["k"] == pytest.approx(covariance[0, 1] / a / k, abs=0.005)
    ends = stats.t.ppf([0.025, 0.975], n - 2)
    assert fit["intervals"]["a"] == pytest.approx(values["a"] + ends * a, abs=0.01 * a)
    assert fit["intervals"]["k"] == pytest.approx(values["k"] * np.exp(ends * k / values["k"]), abs=0.01 * k)

    model = decay(values)
    squares = np.mean((model - DATA) ** 2)
    deviance = n * (np.log(2 * np.pi * squares) + 1)
    assert (fit["aic"], fit["bic"]) == pytest.approx((deviance + 6, deviance + 3 * np.log(n)))
    ratios = np.array([stats.pearsonr(model, DATA)[0], model.std() / DATA.std(), model.mean() / DATA.mean()])
    scores = {"rmse": squares**0.5, "bias": np.mean(model - DATA), "nse": 1 - squares / DATA.var()}
    scores |= {"kge": 1 - np.linalg.norm(ratios - 1), "output": "y", "condition": None, "values": n}
    assert fit["scores"] == [pytest.approx(scores)]
    assert not failed_checks(result) and {"estimates", "correlations"} <= set(result.figures)


def test_the_slopes_cost_two_runs_a_parameter_once(tmp_path):
    before = fit_curve(tmp_path, decay, DECAY).summary()
    lines = calibra.open(tmp_path / "study.zarr")._stored.runs.facts["line"].tolist()
    assert 0 < sum(not line.startswith(("search", "repeat")) for line in lines) <= 4
    again = fit_curve(tmp_path, decay, DECAY, fit=QUICK | {"batch": 2})
    lines_again = again._stored.runs.facts["line"].tolist()
    assert sum(line.startswith("slopes") for line in lines_again[len(lines) :]) == 0
    assert again.standard_errors.to_dict() == pytest.approx(before["fit"]["standard_errors"], rel=0.005)


def _sporadic(p):
    if hash((p["a"], p["k"])) % 4 == 0:
        raise ValueError("by chance")
    return decay(p)


ROUGH = {
    "four digits": (lambda p: printed(decay(p), 4), {}, {}),
    "jitter": (lambda p: jittered(decay(p), 1e-4), {}, {}),
    "failures": (_sporadic, {}, {}),
    "a corner": (decay, {"a": {"bounds": [0.1, 4.9]}, "k": {"bounds": [0.62, 2]}}, {}),
    "no runs": (
        decay,
        {"a": {"bounds": [4, 6]}, "k": {"bounds": [0.5, 0.7]}},
        {"sample": {"runs": 40}, "fit": {"max_runs": 0}},
    ),
}


@pytest.mark.parametrize(("model", "bounds", "tables"), ROUGH.values(), ids=ROUGH)
def test_awkward_simulators_get_the_errors_of_the_smooth_one(tmp_path, model, bounds, tables):
    fit = fit_curve(tmp_path, model, DECAY | bounds, **tables).summary()["fit"]
    assert fit["standard_errors"] == pytest.approx(textbook_errors(decay, fit["parameters"]), rel=0.04)


def test_an_ill_conditioned_fit_is_imprecise_but_determined(tmp_path):
    def model(p):
        return p["a"] * np.exp(-p["k"] * TIME) + p["b"] * np.exp(-p["l"] * TIME)

    true = {"a": 1.0, "k": 0.8, "b": 2.0, "l": 1.2}
    data, bounds = measured(model(true), 1e-4), {name: {"bounds": [0.7 * v, 1.4 * v]} for name, v in true.items()}
    fit = fit_curve(tmp_path, model, bounds, data).summary()["fit"]
    assert fit["standard_errors"] == pytest.approx(textbook_errors(model, fit["parameters"], data), rel=0.02)


def test_a_sharp_parameter_is_shown_to_its_digits(tmp_path):
    time = 59000 + np.linspace(0, 0.25, 100)

    def model(p):
        return p["speed"] * (time - p["epoch"])

    data = measured(model({"speed": 3, "epoch": 59000.11344}), 0.01)
    result = fit_curve(
        tmp_path, model, {"epoch": {"bounds": [0, 1e5]}, "speed": {"bounds": [1, 9]}}, data, time=time, sd=0.01
    )
    values = result.fit.to_dict()
    assert result.standard_errors.to_dict() == pytest.approx(textbook_errors(model, values, data, 0.01), rel=0.01)
    assert f"epoch = {values['epoch']:.5f} ± 0.00034" in result._repr_html_()


def test_a_search_that_stops_short_is_finished_within_the_budget(tmp_path):
    fit = fit_curve(tmp_path, decay, DECAY, fit={"optimizer": "pisaa", "max_runs": 60}).summary()["fit"]
    best, covariance = optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), TIME, DATA, (5, 0.6))
    assert fit["runs"] <= 60
    assert (np.abs(list(fit["parameters"].values()) - best) < 0.3 * np.sqrt(np.diag(covariance))).all()


def test_too_few_runs_give_no_errors_and_say_so(tmp_path):
    result = fit_curve(tmp_path, decay, DECAY, fit={"max_runs": 3})
    assert result.summary()["fit"]["standard_errors"] == {"a": None, "k": None}
    assert "Raise max_runs" in failed_checks(result)["standard errors"]


def test_an_integer_that_the_data_fix_adds_nothing_to_the_others_errors(tmp_path):
    def model(p):
        return TIME ** p.get("n", 3) * np.exp(-p["k"] * TIME)

    data, parameters = (
        measured(model({"k": 1.2})),
        {"n": {"bounds": [1, 6], "integer": True}, "k": {"bounds": [0.1, 3]}},
    )
    fit = fit_curve(tmp_path, model, parameters, data, fit={}).summary()["fit"]
    expected = textbook_errors(model, {"k": fit["parameters"]["k"]}, data)
    assert fit["standard_errors"] == {"n": None, "k": pytest.approx(expected["k"], rel=0.01)}
    assert fit["undetermined"] == []


def test_each_outputs_noise_loses_the_freedom_that_its_parameters_take(tmp_path):
    rng, time = np.random.default_rng(3), np.arange(6.0)
    level, line = 2 + rng.normal(0, 0.1, 6), 1 + 0.5 * time + rng.normal(0, 1, 6)
    study = calibra.Study(
        simulator=lambda p: {"time": time, "level": p["c"] + 0 * time, "line": p["a"] + p["b"] * time},
        parameters={name: {"bounds": [-5, 5]} for name in "abc"},
        data={"table": {"time": time.tolist(), "level": level.tolist(), "line": line.tolist()}},
        likelihood={"plugin": "gaussian"},
        fit=QUICK,
    )
    regression = stats.linregress(time, line)
    expected = {"a": regression.intercept_stderr, "b": regression.stderr, "c": stats.sem(level)}
    errors = calibra.run(study, store=tmp_path / "study.zarr", workers=1).standard_errors
    assert errors.to_dict() == pytest.approx(expected, rel=0.005)


def test_heavy_tailed_noise_gets_fishers_information(tmp_path):
    time = np.linspace(0, 1, 2000)
    data = 2 * time + 0.1 * np.random.default_rng(0).standard_t(4, len(time))
    likelihood = {"plugin": "student-t", "dof": 4, "sd": 0.1}
    result = fit_curve(
        tmp_path, lambda p: p["b"] * time, {"b": {"bounds": [0, 5]}}, data, time=time, likelihood=likelihood
    )
    assert result.standard_errors["b"] == pytest.approx(0.1 * np.sqrt(7 / 5) / np.linalg.norm(time), rel=0.05)


def test_a_held_parameter_widens_the_errors_of_those_that_it_can_stand_in_for(tmp_path):
    def model(p):
        return (p["a"] + 0.1 * p["c"]) * TIME

    data, parameters = measured(5 * TIME), {"a": {"bounds": [0, 10]}, "c": {"bounds": [0, 1]}}
    screening = {"runs": 20, "fix_below": 0.01}
    fit = fit_curve(tmp_path, model, parameters, data, sd=0.05, sensitivity=screening).summary()["fit"]
    assert (list(fit["held"]), fit["undetermined"]) == (["c"], [])
    assert fit["standard_errors"]["a"] == pytest.approx(np.hypot(0.05 / np.linalg.norm(TIME), 0.1 / 12**0.5), rel=0.01)


def test_a_stochastic_simulators_noise_is_added(tmp_path):
    model = """
    def simulate(p, context):
        return {"time": range(4), "y": [p["a"] + p["b"] * t + context.rng.normal(0, 0.2) for t in range(4)]}
    """
    errors = calibra.run(write_study(tmp_path, model=model, data=LINE_DATA), workers=1).standard_errors
    one_outcome = np.hypot(0.1, 0.2) * np.sqrt([0.7, 0.2])
    assert errors.to_numpy() / one_outcome == pytest.approx([1.15, 1.15], abs=0.35)
