"""What each stage of a study may cost, judged from one run."""

import logging
from dataclasses import dataclass

import numpy as np
from pydantic import TypeAdapter

from calibra.api.running import one_thread
from calibra.api.trial import TrialRun
from calibra.kinds.rehearsal import Rehearsal
from calibra.kinds.stage import Stage
from calibra.registry.choice import OptimizerChoice


@dataclass(frozen=True)
class Cost:
    """If a stage spends its whole budget."""

    runs: int
    own_seconds: float | None
    """calibra's own time; None if that is not known."""


def costs(tried: TrialRun) -> dict[str, Cost]:
    """By stage."""
    calibration = tried.calibration
    study, space = calibration.study, calibration.space
    noisy = tried.outcome.stochastic or study.simulator.stochastic
    usual = TypeAdapter(OptimizerChoice).validate_python("trust-region")
    rehearsal = Rehearsal(space, calibration.loss, study.emulator, usual, tried.y, noisy)
    with one_thread(), np.errstate(all="ignore"):
        return {
            name: Cost(each.budget(space), _own_seconds(name, each, rehearsal)) for name, each in study.stages.items()
        }


def _own_seconds(name: str, stage: Stage, rehearsal: Rehearsal) -> float | None:
    if not (rehearsal.y.size and np.isfinite(rehearsal.y).all()):
        return None
    try:
        return stage.own_seconds(rehearsal)
    except (np.linalg.LinAlgError, ArithmeticError) as error:  # The stand-in's fault, and not the study's.
        logging.getLogger("calibra").warning(f"{name}: calibra's own time could not be measured ({error}).")
        return None
