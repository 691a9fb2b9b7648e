"""Finding outliers, though they hide one another by dragging the fit and swelling the noise."""

import math
from dataclasses import dataclass

import numpy as np

from calibra import Array, Indices, Mask, missing_codes
from calibra_fit.residuals.layout import Layout
from calibra_fit.residuals.scores import Scores, inverse_root
from calibra_fit.residuals.tuning import TUNING

_FEWEST_OTHERS = 5
"""Distinct values, beside which a repeated one stands out."""
_CONCENTRATIONS = 4
"""Steps of least trimmed squares. Gross outliers are gone after two."""
_MOST_ROUNDS = 20
_LEAST_PRECISION = 1e-6
"""Keeps a direction that only the outliers inform from being fitted to the rest."""


@dataclass(frozen=True, eq=False)
class Outliers:
    rows: Indices
    """The furthest first."""
    size: float
    """The furthest one's distance from a fit to the others, in their sds."""
    gap: float
    """The nearest one's distance, over the largest of the others. A heavy tail or a growing spread leaves no gap."""

    @property
    def are_apart(self) -> bool:
        return self.gap > TUNING.apart


def coded(layout: Layout, level: Array) -> Indices:
    """The rows that seem to hold a code for a missing value: one value, far from all others of its output."""
    seen, found = layout.seen, [np.empty(0, np.intp)]
    for rows in layout.outputs.values():
        rows = rows[seen.censored[rows] == 0]
        distinct = np.unique(seen.value[rows])
        if len(distinct) < 3:
            continue
        # A fit can bend to meet a code, so a well-known one needs no residual.
        codes = missing_codes(distinct)
        for end, others in ((distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])):
            gap, own = np.abs(others - end).min(), rows[seen.value[rows] == end]
            is_missed = np.median(np.abs(level[own] - end)) > gap / 2
            is_repeated = 1 < len(own) < len(rows) / 2 and len(others) >= _FEWEST_OTHERS
            if gap > np.ptp(others) and is_repeated and is_missed:
                codes.append(end)
        found.append(rows[np.isin(seen.value[rows], codes)])
    return np.concatenate(found)


def outliers(scores: Scores) -> Outliers | None:
    """Those among all the scores, or within any output."""
    scopes = list(scores.scopes())
    total = sum(scope.weight for scope in scopes)
    found = [each for scope in scopes if (each := _search(scope, TUNING.outlier_level * scope.weight / total))]
    return _together(found)


def _together(found: list[Outliers]) -> Outliers | None:
    if not found:
        return None
    found.sort(key=lambda each: -each.size)
    rows = np.array(list(dict.fromkeys(row for each in found for row in each.rows.tolist())))
    return Outliers(rows, found[0].size, found[0].gap)


def gross(scores: Scores) -> Outliers | None:
    """Outliers under plain noise that no noise model should be allowed to explain, though a flexible one can.

    A wide gap parts them from the other residuals, and the fit misses them by much of the other data's range.
    """
    value, found = scores.layout.seen.value, []
    for scope in scores.scopes():
        is_one_output = not np.ptp(scores.layout.output[scope.rows])
        if is_one_output and (own := _search(scope, TUNING.outlier_level)) and own.gap > TUNING.gross_gap:
            is_out = np.isin(scope.rows, own.rows)
            if np.abs(value[scope.rows] - scope.level)[is_out].min() > np.ptp(value[scope.rows[~is_out]]) / 2:
                found.append(own)
    return _together(found)


class _Refit:
    """The scores' regression on the fitted directions, without some of them."""

    def __init__(self, scores: Scores, kept: Mask) -> None:
        basis = scores.basis
        # What other outputs and the priors know of the parameters stays.
        elsewhere = np.eye(basis.shape[1]) - basis.T @ basis
        self.precision = basis[kept].T @ basis[kept] + elsewhere + _LEAST_PRECISION * np.eye(basis.shape[1])
        axes = inverse_root(self.precision)
        whitened = basis @ axes
        step = whitened[kept].T @ scores.score[kept]
        self.residual = scores.score - whitened @ step
        leverage = (whitened**2).sum(1)
        self.dof = max(float(kept.sum() - leverage[kept].sum()), 1)
        self.squares = float(self.residual[kept] @ self.residual[kept] + (axes @ step) @ elsewhere @ (axes @ step))
        # Where the noise is stated, values within it are no outliers, however closely the others fit.
        self.variance = max(self.squares / self.dof, 1.0 if scores.is_fixed.all() else 1e-100)
        self.distance = np.abs(self.residual) / np.sqrt(self.variance * np.where(kept, 1, 1 + leverage))


def _search(scores: Scores, level: float) -> Outliers | None:
    """Trim to the half that fits best, take back all that then fit, and test those that stay out as a set."""
    from scipy.special import stdtrit

    scores = scores.where(scores.score != 0)  # Values that are exact by construction, such as a series' start.
    count = len(scores.rows)
    if scores.dof < TUNING.fewest_dof:
        return None
    everything = np.ones(count, dtype=bool)
    whole = _Refit(scores, everything)
    starts = (whole.residual, scores.score - np.median(scores.score))
    refit, kept = min((_trimmed(scores, start) for start in starts), key=lambda found: found[0].squares)
    for _ in range(_MOST_ROUNDS):
        fitting = kept | (refit.distance < -stdtrit(refit.dof, level / (2 * count)))
        if np.array_equal(fitting, kept):
            break
        refit, kept = _Refit(scores, fitting), fitting
    furthest = np.abs(whole.residual) / np.sqrt(np.maximum(1 - scores.leverage, 1e-2))
    for candidate in (kept, np.arange(count) != furthest.argmax()):
        if not candidate.all() and _chance(whole, refit := _Refit(scores, candidate), candidate) < level:
            out = np.flatnonzero(~candidate)
            gap = refit.distance[out].min() / refit.distance[candidate].max()
            order = out[np.argsort(-refit.distance[out])]
            return Outliers(scores.rows[order], float(refit.distance.max()), float(gap))
    return None


def _trimmed(scores: Scores, residual: Array) -> tuple[_Refit, Mask]:
    """Least trimmed squares, by the concentration steps of Rousseeuw and Van Driessen."""
    count = len(residual)
    half = min(int((count + scores.leverage.sum()) / 2) + 1, count - 1)
    for _ in range(_CONCENTRATIONS):
        kept = np.zeros(count, dtype=bool)
        kept[np.argpartition(np.abs(residual), half)[:half]] = True
        refit = _Refit(scores, kept)
        residual = refit.residual
    return refit, kept


def _chance(whole: _Refit, without: _Refit, kept: Mask) -> float:
    """That any set of so many gains so much by being left out: an F test, times the number of such sets."""
    from scipy.special import betaln, fdtrc

    count, out = len(kept), int((~kept).sum())
    ratio = max(whole.squares - without.squares, 0) / out / without.variance
    log_sets = -math.log(count + 1) - betaln(out + 1, count - out + 1)
    log_p = math.log(p) if (p := fdtrc(out, without.dof, ratio)) > 0 else _log_far_tail(out, without.dof, ratio)
    # Sets of k get the share 1 / (k (k + 1)) of the level, which sums to 1.
    return math.exp(min(log_p + log_sets + math.log(out * (out + 1)), 0))


def _log_far_tail(first: float, second: float, ratio: float) -> float:
    """Chernoff's bound on the log of the F distribution's tail, for where that underflows."""
    return first / 2 * math.log(ratio) - (first + second) / 2 * math.log((second + first * ratio) / (second + first))
