import numpy as np
import pytest
from petab_problems.building import TABLES, write_problem
from scipy import optimize

import calibra

TIMES = np.arange(10) / 2


def test_a_problem_is_fitted_and_its_runs_outlive_a_correction(tmp_path):
    values = 40 * np.exp(-1.3 * TIMES) + 5 + 0.3 * np.random.default_rng(0).standard_normal(10)

    def fit():
        rows = "".join(f"\na|c|{time}|{value}" for time, value in zip(TIMES, values, strict=True))
        path = write_problem(
            tmp_path,
            parameters=TABLES["parameters"] + "".join(f"\n{name}|log10|1e-3|1e3|1|1" for name in ("s", "b", "sd")),
            observables="observableId|observableFormula|noiseFormula\na|s * A + b|sd",
            measurements="observableId|simulationConditionId|time|measurement" + rows,
        )
        summary = calibra.run(path, workers=1).summary()
        (decay, s, b), covariance = optimize.curve_fit(
            lambda t, k, s, b: s * np.exp(-k * t) + b, TIMES, values, (1, 40, 5)
        )
        sd = np.std(values - s * np.exp(-decay * TIMES) - b)
        assert summary["fit"]["parameters"] == pytest.approx({"decay": decay}, rel=5e-3)
        assert summary["fit"]["nuisance"] == pytest.approx({"s": s, "b": b, "sd": sd}, rel=5e-3)
        assert summary["fit"]["standard_errors"]["decay"] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.01)
        return summary

    first = fit()
    values[3] += 2
    second = fit()
    assert second["runs"]["ok"] == first["runs"]["ok"] + second["fit"]["runs"]
