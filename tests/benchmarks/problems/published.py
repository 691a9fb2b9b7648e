"""Published PEtab problems, from the folder that CALIBRA_TEST_DATA names."""

import os
from pathlib import Path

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
