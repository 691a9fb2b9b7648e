"""Likelihood-ratio tests of the commonest ways in which a model errs.

A flexible noise model can absorb such an error, and leave scores that look right. Here the noise is estimated again
with the error mended, so that the two explanations compete.
"""

from collections.abc import Iterator

import numpy as np

from calibra import Array, Indices, Loss, NoiseModel
from calibra.numerics import damped_solve
from calibra_fit.residuals.layout import Layout, Sequences
from calibra_fit.residuals.scores import Scores
from calibra_fit.residuals.significance import Test
from calibra_fit.residuals.tuning import TUNING

_DELAYS = (1, 2, 4)
"""In values. A shift's slope does not describe the wait at the start."""
_DEPARTURES = (
    "lead the fit or lag it, as if their time were shifted",
    *["start to move later than the fit, as if after a delay that the model lacks"] * len(_DELAYS),
    "differ from the fit by a baseline that the model lacks",
    "differ from the fit by a factor that the model lacks",
    "differ from the fit by a trend that the model lacks",
)
_WEIGHT = 0.7
"""Together they take about as much of the level as the other tests of runs."""
_STEP = 1e-6
_DAMPING = 1e-6
"""A direction that the parameters can follow to within this share of its square adds nothing."""
_MOST_OUTPUTS = 8
"""More are tested together."""
_LEAST_PROMISE = 2.0
"""In log-likelihood. A departure that promises less is not worth estimating the noise for."""
_LOOSE_FIT = 1.5
"""Where the noise's form is estimated too, the ratio's tail is about this much longer than a chi-square's."""


class _Quadratic:
    """A loss near y, along some directions (m, k)."""

    def __init__(self, loss: Loss, y: Array, nuisance: Array, directions: Array) -> None:
        self._y, self._directions = y, directions
        self._gradient = loss.slope(y, nuisance)[0] @ directions
        self._matrix = loss.curvature(y, nuisance, directions)

    def least(self, columns: Indices) -> tuple[Array, float]:
        """The best y along these of the directions, and the gain that it promises."""
        gradient, matrix = self._gradient[columns], self._matrix[np.ix_(columns, columns)]
        step = damped_solve(matrix, -gradient[:, None], np.ones(len(columns), dtype=bool), _DAMPING)[:, 0]
        return self._y + self._directions[:, columns] @ step, float(-gradient @ step / 2)


def _directions(loss: Loss, y: Array, nuisance: Array, layout: Layout, rows: Indices) -> Array:
    """(m, k) each departure, on the scale of y. `rows` (m,) has an observation of each cell."""
    level, step = loss.fitted(y, nuisance)[rows], _STEP * (np.abs(y) + np.abs(y).mean())
    unit = (loss.fitted(y + step, nuisance)[rows] - level) / step
    time = layout.time[rows]
    first, second = Sequences.of(layout.series[rows], time).pairs()
    before, after = np.arange(len(rows)), np.arange(len(rows))
    before[second], after[first] = first, second
    rate = (level[after] - level[before]) / (time[after] - time[before])
    earlier = [before]
    while len(earlier) < max(_DELAYS):
        earlier.append(before[earlier[-1]])
    delayed = [level[earlier[delay - 1]] - level for delay in _DELAYS]
    natural = np.column_stack([rate, *delayed, np.ones_like(level), level, time - np.fmin.reduce(time)])
    return np.asarray(np.nan_to_num(natural / unit[:, None], posinf=0, neginf=0))


def _least_cost(loss: Loss, starts: list[Array], directions: Array) -> float:
    """With the noise estimated afresh: at the best start, or one step on from it along the directions (m, k)."""
    tried = [(y, loss.profile(y)) for y in starts]
    costs = np.nan_to_num([loss.value(*each) for each in tried], nan=np.inf)
    onward, _ = _Quadratic(loss, *tried[costs.argmin()], directions).least(np.arange(directions.shape[1]))
    return float(np.fmin(costs.min(), loss.value(onward, loss.profile(onward))))


def departure_tests(scores: Scores, loss: Loss, y: Array, jacobian: Array, noise: NoiseModel) -> Iterator[Test]:
    """For the loss that was fitted, at its best fit y (m,) with dy/dx (m, d)."""
    from scipy.special import chdtrc

    layout, d, nuisance = scores.layout, jacobian.shape[1], loss.profile(y)
    if loss.cells != layout.seen.cells:
        return
    scopes = list(scores.scopes())
    scopes = scopes[1:] if 1 < len(scopes) <= _MOST_OUTPUTS + 1 else scopes[:1]
    own = _directions(loss, y, nuisance, layout, np.unique(layout.seen.index, return_index=True)[1])
    is_inside = [np.isin(np.arange(len(y)), layout.seen.index[scope.rows]) for scope in scopes]
    directions = np.hstack([jacobian, *(own * inside[:, None] for inside in is_inside)])
    quadratics = [_Quadratic(loss, y, nuisance, directions)]
    if noise.loss is not loss:
        quadratics.append(_Quadratic(noise.loss, noise.y, noise.nuisance, directions))

    fitted = [each.least(np.arange(d)) for each in quadratics]
    null = None
    for number, scope in enumerate(scopes):
        count, outputs = len(scope.rows), np.unique(layout.output[scope.rows])
        name = layout.output_name(scope.rows[0]) if len(outputs) == 1 else "all outputs"
        for j, found in enumerate(_DEPARTURES):
            columns = np.r_[:d, d + number * len(_DEPARTURES) + j]
            mended = [each.least(columns) for each in quadratics]
            promise = max(new[1] - old[1] for new, old in zip(mended, fitted, strict=True))
            size, p = 2 * promise / count / TUNING.least_share, 1.0
            if promise > _LEAST_PROMISE and size > 1:
                if null is None:
                    null = _least_cost(noise.loss, [noise.y, *(each[0] for each in fitted)], jacobian)
                gain = null - _least_cost(noise.loss, [each[0] for each in mended], directions[:, columns])
                # Bartlett's correction, which for plain noise all but gives the F test.
                ratio = 2 * gain * (scope.dof - len(outputs) - 0.5) / count
                is_loose = len(noise.nuisance) > len(layout.outputs) or noise.loss is not loss
                p = float(chdtrc(1, max(ratio, 0) / (_LOOSE_FIT if is_loose else 1)))
            yield Test("departure", p, size, f"The data of {name} {found}", None, _WEIGHT / len(scopes))
