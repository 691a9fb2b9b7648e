"""How far the best fit moves without some observations, to first order."""

from dataclasses import dataclass

import numpy as np

from calibra import Array, FittedEmulator, Indices, InputError, Likelihood, Objective, Prediction, listed, number
from calibra.numerics import UNIFORM_PRECISION
from calibra_fit.residuals.scores import inverse_root
from calibra_fit.residuals.tuning import TUNING
from calibra_fit.validation.refit import Split

_MOST_NAMED = 3


class _Tangent(FittedEmulator):
    """The outputs as a plane through one point."""

    def __init__(self, x: Array, y: Array, jacobian: Array) -> None:
        """It has no runs, and no learner."""
        self._x, self._y, self._jacobian = x, y, jacobian

    def mean(self, x: Array) -> Array:
        return self._y + (x - self._x) @ self._jacobian.T

    def predict(self, x: Array) -> Prediction:
        mean = self.mean(x)
        return Prediction(mean, np.zeros_like(mean))

    def jacobian(self, x: Array) -> Array:
        return np.broadcast_to(self._jacobian, (len(x), *self._jacobian.shape))


@dataclass(frozen=True)
class Influence:
    matters: bool
    text: str
    """What follows "Without them, "."""


def _errors(objective: Objective, x: Array, y: Array, jacobian: Array) -> Array:
    matrix = objective.quadratic(x, y, jacobian)[2] + UNIFORM_PRECISION * np.eye(len(x))
    return np.asarray(np.linalg.norm(inverse_root(matrix), axis=1))


def influence(
    whole: Objective, likelihood: Likelihood, x: Array, y: Array, jacobian: Array, rows: Indices
) -> Influence:
    """That of these rows on the best fit x (d,), with its y (m,) and dy/dx (m, d)."""
    space = whole.space
    try:
        split = Split(whole, likelihood, np.isin(np.arange(len(whole.loss.observations)), rows))
    except InputError:
        return Influence(True, "the other values cannot be fitted by themselves")
    tangent = _Tangent(x, y, jacobian)
    moved, _ = split.refit(tangent, x[None], np.ones(len(x)))
    errors = _errors(split.objective, moved, tangent.mean(moved[None])[0, split.columns], jacobian[split.columns])
    moves, shrinkage = np.abs(moved - x) / errors, _errors(whole, x, y, jacobian) / errors
    before, after = space.decode(x), space.decode(moved)
    changes: list[str] = []
    for j in np.argsort(-moves)[:_MOST_NAMED]:
        if not changes or moves[j] > TUNING.least_move:
            digits = _digits(before[j], after[j])
            span = f"from {number(before[j], digits)} to {number(after[j], digits)}"
            changes.append(f"{space.names[j]} {span} ({number(float(f'{moves[j]:.2g}'), 6)} standard errors)")
    text = f"the fit moves, to first order, {listed(changes)}"
    if are_swollen := shrinkage.max() > TUNING.least_error_change:
        text += f"; its errors shrink by a factor of up to {number(shrinkage.max(), 3)}"
    return Influence(bool(are_swollen or not moves.max() <= TUNING.least_move), text)


def _digits(before: float, after: float) -> int:
    """Enough to tell them apart."""
    return next((digits + 1 for digits in range(2, 15) if number(before, digits) != number(after, digits)), 4)
