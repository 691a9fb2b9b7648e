"""A polynomial in place of a log-likelihood that is slow because the data are many, which also makes it near normal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from calibra import Array, Indices, Mask
from calibra.numerics import in_blocks, root_of


@dataclass(frozen=True)
class _PolynomialTuning:
    degrees: tuple[int, ...] = (3, 4, 5)
    most_terms: int = 1500
    """The fit's time goes as their cube, and is about a second here."""
    points_per_term: int = 2
    spare_points: int = 60
    tolerance: float = 0.02
    """Of the cross-validated error's root mean square: it bounds the error of a mean, in posterior sds."""
    worst: float = 0.2
    depth: float = 10.0
    """At so much log density below the best point, errors may be twice as large, and so on."""
    hopeless: float = 20.0
    """One more degree does not mend an error of so many tolerances."""
    covered: float = 0.98
    """The polynomial stands within the ellipsoid that holds this share of its points."""


_TUNING = _PolynomialTuning()


def _monomials(w: Array, factors: Indices) -> Array:
    """(k, terms) each the product of the columns of w, and of a column of ones, that a row of `factors` names."""
    padded = np.c_[np.ones(len(w)), w]
    return np.asarray(math.prod(padded[:, each] for each in factors.T))


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A function of z (k, D) within an ellipsoid, on which `(z - centre) @ whitening` has the length 1."""

    centre: Array
    whitening: Array
    factors: Indices
    coefficients: Array

    @classmethod
    def fit(cls, function: Callable[[Array], Array], draw: Callable[[int], Array], size: int) -> "Polynomial | None":
        """The lowest degree that imitates a log density at points from `draw`; None if cross-validation passes none."""
        z, values = np.empty((0, size)), np.empty(0)
        for degree in _TUNING.degrees:
            terms = math.comb(size + degree, degree)
            if terms > _TUNING.most_terms:
                break
            more = draw(_TUNING.points_per_term * terms + _TUNING.spare_points - len(z))
            z, values = np.vstack([z, more]), np.append(values, function(more))
            if not np.isfinite(values).all():
                break
            polynomial, errors = cls._least_squares(z, values, degree)
            excess = max(np.sqrt(np.mean(errors**2)) / _TUNING.tolerance, np.abs(errors).max() / _TUNING.worst)
            if excess < 1:
                return polynomial
            if not excess < _TUNING.hopeless:
                break
        return None

    @classmethod
    def _least_squares(cls, z: Array, values: Array, degree: int) -> tuple["Polynomial", Array]:
        """Also the weighted errors, with each point left out in turn, of those that it covers."""
        centre = z.mean(0)
        whitening = np.linalg.inv(root_of(np.atleast_2d(np.cov(z.T)))).T
        radii = np.linalg.norm((z - centre) @ whitening, axis=1)
        radius = np.quantile(radii, _TUNING.covered)
        whitening = whitening / radius
        factors = np.array(list(combinations_with_replacement(range(z.shape[1] + 1), degree)))
        heights = values - values.max()
        weights = 1 / (1 - heights / _TUNING.depth)
        q, r = np.linalg.qr(weights[:, None] * _monomials((z - centre) @ whitening, factors))
        along = q.T @ (weights * heights)
        errors = (weights * heights - q @ along) / np.maximum(1 - (q**2).sum(1), 1e-12)
        coefficients = np.linalg.solve(r, along)
        coefficients[0] += values.max()
        return cls(centre, whitening, factors, coefficients), errors[radii <= radius]

    def covers(self, z: Array) -> Mask:
        return np.asarray(np.linalg.norm((z - self.centre) @ self.whitening, axis=1) < 1)

    def __call__(self, z: Array) -> Array:
        w = (z - self.centre) @ self.whitening
        return in_blocks(lambda w: _monomials(w, self.factors) @ self.coefficients, w, width=len(self.factors))
