import numpy as np
import pytest
from fit.curves import DATA, DECAY, TIME, decay, failed_checks, fit_curve, measured, textbook_errors

UNIT = {"bounds": [0.1, 3]}


def test_a_parameter_that_never_reaches_the_model_is_named(tmp_path):
    result = fit_curve(tmp_path, decay, DECAY | {"typo": {"bounds": [0, 1]}})
    fit = result.summary()["fit"]
    expected = textbook_errors(decay, {name: fit["parameters"][name] for name in DECAY})
    assert fit["standard_errors"].pop("typo") is None
    assert fit["standard_errors"] == pytest.approx(expected, rel=0.01)
    assert list(failed_checks(result)) == ["undetermined"]
    assert "typo never changes an output" in failed_checks(result)["undetermined"]


RIDGES = {
    "b × c / e": lambda p: p["b"] * p["c"] / p["e"],
    "b + 2 c − e": lambda p: p["b"] + 2 * p["c"] - p["e"],
}


@pytest.mark.parametrize(("words", "rate"), RIDGES.items(), ids=["product", "sum"])
def test_a_ridge_is_named_with_the_combination_that_the_data_fix(tmp_path, words, rate):
    parameters = {"a": DECAY["a"], "b": UNIT, "c": UNIT, "e": UNIT | {"scale": "log"}}
    result = fit_curve(tmp_path, lambda p: decay({"a": p["a"], "k": rate(p)}), parameters)
    fit = result.summary()["fit"]
    values = {"a": fit["parameters"]["a"], "k": rate(fit["parameters"])}
    expected = textbook_errors(decay, values)
    assert fit["undetermined"] == ["b", "c", "e"]
    assert fit["standard_errors"] == {"a": pytest.approx(expected["a"], rel=0.01), "b": None, "c": None, "e": None}
    (fixed,) = fit["ridges"][0]["fixed"]
    assert (fixed["value"], fixed["error"]) == pytest.approx((values["k"], expected["k"]), rel=0.02)
    assert f"they fix only {words} = " in failed_checks(result)["undetermined"]


@pytest.mark.parametrize(("words", "rate"), [("b × c", np.multiply), ("b + c", np.add)], ids=["product", "sum"])
def test_a_sum_and_a_product_are_told_apart_where_the_parameters_are_equal(tmp_path, words, rate):
    def model(p):
        return np.exp(-rate(p["b"], p["c"]) * TIME)

    data = measured(model({"b": 0.5, "c": 0.5}), 0.01)
    result = fit_curve(tmp_path, model, {name: {"bounds": [0, 1]} for name in "bc"}, data, fit={})
    assert result.summary()["fit"]["ridges"][0]["fixed"][0]["text"] == words


def test_a_prior_determines_what_the_data_do_not(tmp_path):
    parameters = {"a": {"bounds": [0, 9]}, "b": UNIT | {"prior": {"kind": "normal", "mean": 1, "sd": 0.1}}}
    fit = fit_curve(tmp_path, lambda p: (p["a"] + p["b"]) * TIME, parameters, measured(5 * TIME), sd=0.05).summary()[
        "fit"
    ]
    assert fit["undetermined"] == []
    assert fit["standard_errors"] == pytest.approx(
        {"a": np.hypot(0.1, 0.05 / np.linalg.norm(TIME)), "b": 0.1}, rel=0.01
    )


def test_an_error_as_large_as_the_range_is_only_imprecise(tmp_path):
    def model(p):
        return decay(p) + 0.01 * p["c"]

    fit = fit_curve(tmp_path, model, DECAY | {"c": {"bounds": [-1, 1]}}).summary()["fit"]
    assert fit["standard_errors"] == pytest.approx(textbook_errors(model, fit["parameters"]), rel=0.02)
    assert fit["standard_errors"]["c"] > 1.5


@pytest.mark.parametrize(("wall", "is_blocked"), [(4.8, True), (5.1, False)])
def test_a_wall_of_failed_runs_counts_only_if_the_fit_presses_against_it(tmp_path, wall, is_blocked):
    def model(p):
        assert p["a"] < wall
        return decay(p)

    assert ("failed runs" in failed_checks(fit_curve(tmp_path, model, DECAY))) == is_blocked


def test_as_many_parameters_as_values_is_a_caution(tmp_path):
    result = fit_curve(tmp_path, lambda p: decay(p, TIME[[0, 9]]), DECAY, DATA[[0, 9]], time=TIME[[0, 9]], sd=0.05)
    assert "2 values for 2 parameters" in failed_checks(result)["enough data"]
    assert result.standard_errors.notna().all()


def test_a_fit_at_the_edge_of_a_jump_has_not_converged(tmp_path):
    result = fit_curve(tmp_path, lambda p: decay(p) + 9 * (p["a"] > 4), DECAY, sd=0.05)
    assert "convergence" in failed_checks(result)


def test_a_parameter_on_a_plateau_gets_no_error_from_a_far_step(tmp_path):
    parameters = DECAY | {"cap": {"bounds": [0.1, 12]}}
    data = decay({"a": 5, "k": 0.6}) + 0.05 * (-1) ** np.arange(len(TIME))
    fit = fit_curve(tmp_path, lambda p: np.minimum(decay(p), p["cap"]), parameters, data).summary()["fit"]
    assert fit["undetermined"] == ["cap"]


def test_a_rate_that_has_run_down_to_nothing_takes_no_other_parameter_with_it(tmp_path):
    def model(p):
        return decay(p) + p["leak"] * np.exp(-0.5 * TIME)

    data = decay({"a": 5, "k": 0.6}) - 0.3 * np.exp(-0.3 * TIME)
    parameters = DECAY | {"leak": {"bounds": [1e-3, 1e5], "scale": "log"}}
    fit = fit_curve(tmp_path, model, parameters, data, sd=0.1).summary()["fit"]
    assert fit["undetermined"] == ["leak"]
