"""Published PEtab problems, from the folder that CALIBRA_TEST_DATA names, without their nominal values."""

import os
from pathlib import Path

import numpy as np

import calibra
from calibra.engine.direct import Direct
from calibra.engine.pool import Restriction
from calibra.study.calibration import Calibration

BOEHM = "Boehm_JProteomeRes2014"
TUNING = {
    "Bertozzi_PNAS2020": 158.86,
    BOEHM: 138.22,
    "Crauste_CellSystems2017": 190.97,
    "Armistead_CellDeathDis2024": -301.92,
    "Fiedler_BMCSystBiol2016": -58.58,
}
HELD_OUT = {
    "Blasi_CellSystems2016": -1090.56,
    "Rahman_MBS2016": 21.15,
    "Bruno_JExpBot2016": -46.69,
    "Sneyd_PNAS2002": -319.79,
    "Borghans_BiophysChem1997": -83.32,
}
"""The problems of up to 30 parameters were dealt into the two halves in turn, in order of size."""
BEST = TUNING | HELD_OUT
"""The negative log-likelihoods at the published parameters. Blasi's are no optimum, so it has the lowest known."""


def yaml_of(name):
    (problem,) = (Path(os.environ["CALIBRA_TEST_DATA"]) / "petab" / "benchmarks" / name).glob("*.yaml")
    return problem


def study(name, **tables):
    problem = yaml_of(name)
    return calibra.Study(simulator={"plugin": "petab", "problem": problem, "use_nominal_values": False}, **tables)


class Published:
    """What `Case` offers, for a problem with normal noise whose levels are all profiled."""

    def __init__(self, name):
        calibration = Calibration(study(name))
        self.space, self.best = calibration.space, BEST[name]
        self.objective = calibra.Objective(calibration.space, calibration.loss)
        self._simulate = Direct(calibration, Restriction(calibration.space, {}))
        self.run(np.full((1, len(self.space)), 0.5))  # A first run that failed would be taken for a broken model.

    def run(self, x):
        y = np.array([self._simulate(each, 0) for each in x])
        return self.objective.value(x, y), y

    def residuals(self, y):
        """Residuals over their profiled noise, times the noise's geometric mean: the same minimum, as squares."""
        loss, residuals = self.objective.loss, np.full_like(y, np.nan)
        for row in np.flatnonzero(np.isfinite(y).all(axis=1)):
            nuisance = loss.profile(y[row])
            slope, weights = loss.slope(y[row], nuisance)
            scores = slope / np.sqrt(weights + 1e-300)
            residuals[row] = (
                scores / np.linalg.norm(scores) * np.exp((loss.value(y[row], nuisance) - self.best) / len(scores))
            )
        return residuals
