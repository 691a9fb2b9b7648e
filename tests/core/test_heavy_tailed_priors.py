"""A prior that conflicts with one measurement, against quadrature."""

import numpy as np
import pytest
from scipy import stats

import calibra


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        ({"kind": "cauchy", "location": 0, "scale": 1}, stats.cauchy()),
        ({"kind": "student-t", "location": -1, "scale": 2, "dof": 4}, stats.t(4, -1, 2)),
    ],
)
def test_the_fit_and_the_posterior_follow_the_prior(tmp_path, prior, reference):
    study = calibra.Study(
        simulator=lambda p: {"y": p["a"]},
        parameters={"a": {"bounds": [-10, 15], "prior": prior}},
        data={"table": {"output": ["y"], "value": [4.0], "sd": [1.0]}},
        fit={},
        posterior={},
    )
    summary = calibra.run(study, store=tmp_path / "s.zarr", workers=1).summary()
    grid = np.linspace(-10, 15, 25_001)
    density = reference.pdf(grid) * stats.norm.pdf(grid, 4)
    assert summary["fit"]["parameters"]["a"] == pytest.approx(grid[density.argmax()], abs=0.03)
    assert summary["posterior"]["parameters"]["a"]["mean"] == pytest.approx(np.average(grid, weights=density), abs=0.15)
