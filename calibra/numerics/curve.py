"""The bend of a ridge: a regression spline of points v (k, D) on one of their columns."""

from dataclasses import dataclass

import numpy as np

from calibra.core.values import Array


@dataclass(frozen=True)
class _CurveTuning:
    least_gain: float = 0.15
    """In log density. A slighter bend is within reach of a proposal's own tails."""
    by_chance: float = 3.0
    """Each term must also gain this many times what it would on normal points."""
    knots: tuple[int, ...] = (0, 1, 2, 4, 7)
    """The numbers to choose from. One cubic strays from a thin ridge at its ends, which are then lost."""
    points_per_term: int = 5
    farthest: float = 20.0
    """In sds. Beyond, a curve is level, lest one of another overflow."""


_TUNING = _CurveTuning()


def _terms(t: Array, knots: Array) -> Array:
    """(..., 2 + knots) the basis of a cubic spline, without its straight line."""
    t = t[..., None]
    beyond = np.maximum((t - knots) * np.where(knots < 0, -1, 1), 0)  # Each points outwards, so that they differ.
    return np.concatenate([t * t, t * t * t, beyond * beyond * beyond], axis=-1)


def _cubic_gains(t: Array) -> Array:
    """(D,) how much a cubic in each standardised column would thin the points, in log density."""
    terms = _terms(t, np.empty(0))
    terms -= terms.mean(0)
    given_own = terms - t[..., None] * (terms * t[..., None]).mean(0)
    basis = np.linalg.qr(t)[0]
    given_all = terms - (basis @ (basis.T @ terms.reshape(len(t), -1))).reshape(terms.shape)
    # The terms tell as much of the other columns as those tell of the terms, which takes only 2 × 2 matrices.
    before, after = (np.einsum("kdi,kdj->dij", each, each) + 1e-12 * np.eye(2) for each in (given_own, given_all))
    return np.asarray((np.linalg.slogdet(before)[1] - np.linalg.slogdet(after)[1]) / 2)


@dataclass(frozen=True, eq=False)
class Curve:
    """How the other columns bend along `column`, once that is standardised by `mean` and `sd`."""

    column: int
    mean: float
    sd: float
    knots: Array
    coefficients: Array
    """(2 + knots, D), and 0 for the column itself, so that subtracting the curve can be undone."""

    def at(self, v: Array) -> Array:
        along = np.clip((v[:, self.column] - self.mean) / self.sd, -_TUNING.farthest, _TUNING.farthest)
        return np.asarray(_terms(along, self.knots) @ self.coefficients)

    @classmethod
    def best(cls, v: Array) -> "Curve | None":
        """The one that thins the points most, if that is worth while."""
        v = v[np.unique(v[:, 0], return_index=True)[1]]  # Chains repeat their points, and a repeat is no evidence.
        count, size = v.shape
        if size < 2 or count < _TUNING.points_per_term * (size + 2) or not np.ptp(v, axis=0).all():
            return None
        means, sds = v.mean(0), v.std(0)
        t = (v - means) / sds
        cost_of_term = _TUNING.by_chance * (size - 1) / (2 * count)
        gains = _cubic_gains(t)
        column = int(gains.argmax())
        if gains[column] < _TUNING.least_gain + 2 * cost_of_term:
            return None

        along, others = t[:, column], np.arange(size) != column
        fits = []
        for number in (each for each in _TUNING.knots if _TUNING.points_per_term * (each + 4) <= count):
            knots = np.linspace(along.min(), along.max(), number + 2)[1:-1]
            design = np.c_[np.ones(count), along, _terms(along, knots)]
            coefficients = np.linalg.lstsq(design, t, rcond=1e-8)[0] * others
            left = (t - design @ coefficients)[:, others]
            cost = np.linalg.slogdet(left.T @ left)[1] / 2 + number * cost_of_term
            fits.append((cost, cls(column, means[column], sds[column], knots, coefficients[2:] * sds)))
        return min(fits, key=lambda fit: fit[0])[1]
