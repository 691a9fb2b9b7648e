import numpy as np
import pytest
from scipy import stats
from studies import LINE_DATA, LINE_FIT, LINE_MODEL, command, write_study

import calibra

IDENTITY = "def simulate(p): return {'y': p['a']}"


def run(folder, *arguments, **options):
    return calibra.run(write_study(folder, *arguments, **options), workers=1)


def points(result, *names):
    return np.array([result.runs[name].values for name in names]).T


def test_a_line_is_fitted_confirmed_and_then_costs_nothing(tmp_path):
    result = run(tmp_path)
    fit, tried = result.summary()["fit"], points(result, "a", "b")
    assert fit["parameters"] == pytest.approx(LINE_FIT, abs=0.005)
    residuals = np.array([1.1, 2.9, 5.1, 6.9]) - fit["parameters"]["a"] - fit["parameters"]["b"] * np.arange(4)
    assert fit["neg_log_likelihood"] == pytest.approx(-stats.norm.logpdf(residuals, scale=0.1).sum())
    assert tried.tolist().count(list(fit["parameters"].values())) == 2
    assert len(np.unique(tried, axis=0)) == len(tried) - 1 == fit["runs"] - 1
    assert run(tmp_path).summary() == result.summary()
    assert run(tmp_path, "[fit]\nmax_runs = 500").summary()["runs"] == result.summary()["runs"]


def test_new_data_likelihood_or_bounds_repeat_no_run(tmp_path):
    first = points(run(tmp_path), "a", "b")
    corrected = LINE_DATA.replace("6.9", "7.3")
    assert run(tmp_path, data=corrected).fit["b"] == pytest.approx(2.08, abs=0.005)
    run(tmp_path, '[likelihood]\nplugin = "student-t"\n[fit]', data=corrected)
    result = run(tmp_path, data=corrected, parameters="a = { bounds = [-9, 9] }\nb = { bounds = [0, 5] }")
    every = points(result, "a", "b")
    assert np.array_equal(every[: len(first)], first)
    assert not set(map(tuple, first)) & set(map(tuple, every[len(first) :]))
    assert result.summary()["execution"]["unused"] == 0


def test_a_result_is_not_shown_for_a_question_that_it_did_not_answer(tmp_path):
    assert "chance does not explain" in repr(run(tmp_path, data=LINE_DATA.replace("5.1", "7")))
    with pytest.raises(calibra.StoppedError):
        calibra.run(write_study(tmp_path, "[sample]\n[fit]"), workers=1, time_limit=0)
    summary = calibra.open(tmp_path / "study.zarr").summary()
    assert "fit" not in summary
    assert summary["progress"]["unfinished"] == ["sample", "fit"]


def test_the_budget_holds_across_restarts_and_can_be_raised(tmp_path):
    for budget in (0, 1, 4, 4, 7):
        summary = run(tmp_path, f'[fit]\noptimizer = "pisaa"\nmax_runs = {budget}').summary()
        assert summary["runs"]["ok"] == summary["fit"]["runs"] == budget
        assert summary["fit"]["stopped"] == "max_runs"


@pytest.mark.parametrize("optimizer", ["trust-region", "bayesian", "pisaa", "multistart"])
def test_every_optimizer_minimises_and_the_store_agrees(tmp_path, optimizer):
    stages, data = f'[fit]\noptimizer = "{optimizer}"\nmax_runs = 60', "output,value,sd\ny,0.3,0.05\n"
    result = run(tmp_path, stages, model=IDENTITY, parameters="a = { bounds = [0, 1] }", data=data)
    assert result.fit["a"] == pytest.approx(0.3, abs=0.01)
    assert result.fit["a"] == min(result.runs["y"].values, key=lambda y: abs(y - 0.3))


def test_a_prior_pulls_the_fit_to_the_closed_form(tmp_path):
    parameters = 'a = { bounds = [0.1, 9], scale = "log", prior = { kind = "normal", mean = 1, sd = 0.1 } }'
    result = run(tmp_path, model=IDENTITY, parameters=parameters, data="output,value,sd\ny,2,0.1\n")
    assert result.fit["a"] == pytest.approx(1.5, abs=0.005)


def test_a_best_fit_on_a_bound_is_exactly_there_and_says_so(tmp_path):
    parameters = 'a = { bounds = [1e-9, 0.1], scale = "log" }'
    result = run(tmp_path, model=IDENTITY, parameters=parameters, data="output,value,sd\ny,0.2,0.01\n")
    assert result.fit["a"] == 0.1
    assert "upper bound" in repr(result)


def test_a_small_integer_space_is_exhausted(tmp_path):
    model = "def simulate(p): return {'y': [10, 20, 30][p['a'] - 1]}"
    parameters, data = "a = { bounds = [1, 3], integer = true }", "output,value,sd\ny,29,1\n"
    result = run(tmp_path, "[fit]\nmax_runs = 10", model=model, parameters=parameters, data=data)
    assert sorted(result.runs["a"].values) == [1, 2, 3, 3]
    assert result.summary()["fit"]["stopped"] == "exhausted"


def test_conditions_route_parameters_and_a_fixed_one_shifts_nothing(tmp_path):
    model = "def simulate(p): return {'y': p['rate'] * p['dose'] + p['b']}"
    parameters = "slow = { bounds = [0, 1] }\nb = 7\nfast = { bounds = [100, 200] }"
    stages = '[conditions]\n010 = { rate = "slow", dose = 2 }\nNA = { rate = "fast", dose = 1 }\n[fit]'
    data = "output,condition,value,sd\ny,010,7.5,0.01\ny,NA,157,0.01\n"
    result = run(tmp_path, stages, model=model, parameters=parameters, data=data)
    assert result.fit.to_dict() == pytest.approx({"slow": 0.25, "fast": 150}, abs=1e-3)
    assert (result.runs["rate"].sel(condition="NA") == result.runs["fast"]).all()


@pytest.mark.parametrize(
    ("optimizer", "noise"),
    [("trust-region", "context.rng"), ("trust-region", "np.random"), ("pisaa", "context.rng")],
)
def test_a_stochastic_fit_is_of_the_mean_and_not_the_luckiest_draw(tmp_path, optimizer, noise):
    model = f"""
    import numpy as np
    def simulate(p, context):
        return {{"time": [0, 1, 2, 3], "y": p["a"] + p["b"] * np.arange(4) + {noise}.normal(0, 0.1, 4)}}
    """
    result = run(tmp_path, f'[fit]\noptimizer = "{optimizer}"', model=model)
    fit = result.summary()["fit"]
    assert fit["stochastic"]
    assert fit["runs"] <= 150
    assert fit["parameters"] == pytest.approx(LINE_FIT, abs=0.12)
    assert (points(result, "a", "b") == list(fit["parameters"].values())).all(1).sum() >= 2
    assert len(set(result.runs["seed"].values)) == fit["runs"]


def test_a_held_parameter_that_the_data_inform_is_freed(tmp_path):
    model = "def simulate(p): return {'u': p['a'] + 0.02 * p['b'], 'v': p['a'] - 0.02 * p['b'] + 1e-9 * p['c']}"
    parameters = "\n".join(f"{name} = {{ bounds = [0, 1] }}" for name in "abc")
    data = "output,value,sd\nu,0.518,0.001\nv,0.482,0.001\n"
    stages = "[sensitivity]\nruns = 40\nfix_below = 0.01\n[fit]"
    result = run(tmp_path, stages, model=model, parameters=parameters, data=data)
    fit = result.summary()["fit"]
    assert fit["parameters"] == pytest.approx({"a": 0.5, "b": 0.9}, abs=0.01)
    assert fit["held"] == {"c": 0.5}
    assert "Freed after screening, since the data inform them: b" in repr(result)


def test_runs_for_other_times_are_kept_but_unused(tmp_path):
    model = "def simulate(p, context): return {'time': context.times, 'y': p['a'] + p['b'] * context.times}"
    before = run(tmp_path, model=model).summary()["runs"]["ok"]
    result = run(tmp_path, model=model, data=LINE_DATA + "y,4,8.9,0.1\n")
    assert result.summary()["execution"]["unused"] == before
    assert result.fit.to_dict() == pytest.approx(LINE_FIT, abs=0.005)


def test_a_simulators_exception_is_a_failed_run(tmp_path):
    model = LINE_MODEL.replace("    time =", "    assert parameters['a'] < 2, 'too steep'\n    time =")
    result = run(tmp_path, "[sample]\nruns = 10\n[fit]", model=model)
    failed = result.runs["status"] == "failed"
    assert (failed == (result.runs["a"] >= 2)).all()
    assert "too steep" in result.runs["message"][failed].values[0]
    assert result.fit.to_dict() == pytest.approx(LINE_FIT, abs=0.005)


def test_if_every_early_run_fails_the_study_stops_with_the_error_and_can_be_mended(tmp_path):
    finished = command("run", write_study(tmp_path, model="def simulate(p):\n    return {'y': p['growth']}"))
    assert finished.status == 1
    assert 'model.py", line 2' in finished.err
    assert "KeyError: 'growth'" in finished.err
    assert 0 < calibra.open(tmp_path / "study.zarr").summary()["runs"]["failed"] < 30
    assert run(tmp_path).summary()["runs"]["failed"] == 0


def test_an_observation_that_the_simulator_lacks_names_its_row(tmp_path):
    finished = command("run", write_study(tmp_path, data=LINE_DATA.replace("y,2,", "y,2.5,")))
    assert (finished.status, "data.csv, row 4" in finished.err) == (2, True)


def test_a_changed_simulator_is_refused_until_the_store_is_set_aside(tmp_path):
    run(tmp_path, "[sample]\nruns = 3")
    study = write_study(tmp_path, "[sample]\nruns = 2", model=LINE_MODEL.replace("+", "-"))
    finished = command("run", study)
    assert (finished.status, "file model.py changed" in finished.err, "--fresh" in finished.err) == (2, True, True)
    assert calibra.run(study, workers=1, fresh=True).summary()["runs"]["ok"] == 2
    assert calibra.open(tmp_path / "study.zarr.1").summary()["runs"]["ok"] == 3


def test_a_design_grows_and_fills_widened_bounds(tmp_path):
    def design(runs, high):
        parameters = f"a = {{ bounds = [0, {high}] }}"
        return run(tmp_path, f"[sample]\nruns = {runs}", model=IDENTITY, parameters=parameters, data=None).runs["a"]

    assert len(design(30, 1)) == 30
    assert len(design(40, 1)) == 40
    assert np.histogram(design(40, 2), [0, 1, 2])[0] == pytest.approx([40, 20], abs=1)
