"""The residuals as normal scores, and what fitting has taken out of them.

| symbol | shape | meaning |
|---|---|---|
| score | (n,) | `Loss.standardised` at the best fit |
| basis | (n, r) | under a right model, the scores have the covariance I - basis basisᵀ |
| leverage | (n,) | the diagonal of basis basisᵀ |
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibra import Array, Indices, Mask, NoiseModel
from calibra_fit.residuals.layout import Layout
from calibra_fit.residuals.tuning import TUNING

_STEP = 0.1
"""In standard errors: far above rounding, and within the reach of a slope."""
_NUISANCE_STEP = 1e-5
"""As a share of the range."""
_LEAST_EIGENVALUE = 1e-10
"""Among columns of length 1, less is rounding."""


@dataclass(frozen=True, eq=False)
class Scores:
    """Those of some `rows` of the observations."""

    layout: Layout
    rows: Indices
    score: Array
    basis: Array
    level: Array
    """The model, in natural units."""
    is_fixed: Mask
    """Whether the noise's size was known beforehand, and not estimated."""
    weight: float = 1.0
    """Its part in a check's level, beside that of other rows."""

    @cached_property
    def leverage(self) -> Array:
        return np.asarray((self.basis**2).sum(1))

    @property
    def dof(self) -> float:
        return float(len(self.rows) - self.leverage.sum())

    def where(self, keep: Mask | Indices) -> "Scores":
        arrays = ("rows", "score", "basis", "level", "is_fixed")
        return replace(self, **{name: getattr(self, name)[keep] for name in arrays})

    def scopes(self) -> Iterator["Scores"]:
        """All of them, and then each large output's. Each has enough degrees of freedom to show a pattern."""
        if self.dof < TUNING.fewest_dof:
            return
        yield self
        output = self.layout.output[self.rows]
        if np.ptp(output):
            dofs = np.bincount(output, 1 - self.leverage)
            largest = np.argsort(-dofs, kind="stable")[: TUNING.most_outputs]
            chosen = largest[dofs[largest] >= TUNING.fewest_dof]
            for each in chosen:
                yield replace(self.where(output == each), weight=1 / len(chosen))


def inverse_root(matrix: Array) -> Array:
    """(d, r) a matrix R with Rᵀ matrix R = I, over the directions in which the matrix is not 0."""
    size = np.sqrt(np.maximum(np.diag(matrix), 0))
    scale = np.divide(1, size, out=np.zeros_like(size), where=size > 0)[:, None]
    values, vectors = np.linalg.eigh(np.nan_to_num(scale * matrix * scale.T))
    kept = values > _LEAST_EIGENVALUE
    return np.asarray(scale * vectors[:, kept] / np.sqrt(values[kept]))


class Scorer:
    """Scores near a noise model's best fit. All take the same random numbers, so that they can be differenced."""

    def __init__(self, noise: NoiseModel, seed: int) -> None:
        self._noise, self._seed = noise, seed
        self.score = self._at(noise.y, noise.nuisance)
        """(n,) NaN where there is none."""

    def _at(self, y: Array, nuisance: Array) -> Array:
        found = self._noise.loss.standardised(y, nuisance, np.random.default_rng(self._seed))
        if found is None:
            return np.full(len(self._noise.loss.observations), np.nan)
        return np.clip(found, -1e100, 1e100)  # So that their squares add up.

    def slopes(self, directions: Array) -> Array:
        """(n, k) how the scores change as y moves along each of `directions` (m, k)."""
        noise = self._noise
        columns = np.zeros((len(self.score), directions.shape[1]))
        for j, direction in enumerate(directions.T):
            if (curvature := noise.loss.curvature(noise.y, noise.nuisance, direction[:, None]).item()) > 0:
                step = _STEP / np.sqrt(curvature)
                columns[:, j] = (self._at(noise.y + step * direction, noise.nuisance) - self.score) / step
        return np.nan_to_num(columns, posinf=0, neginf=0)

    def _nudged(self, which: Mask) -> Array:
        """The nuisance parameters, with these moved a little, each by its own amount, away from their nearer bound."""
        space, nuisance = self._noise.loss.nuisance, self._noise.nuisance
        x = space.encode(nuisance)
        step = _NUISANCE_STEP * np.linspace(1, 2, len(x)) * np.where(x > 0.5, -1, 1)
        return np.where(which, space.decode(x + step), nuisance)

    @cached_property
    def _moves_model(self) -> Mask:
        """(p,) which nuisance parameters are scales or offsets, and no part of the noise."""
        noise = self._noise
        fitted, places = noise.loss.fitted(noise.y, noise.nuisance), np.arange(len(noise.nuisance))

        def moves(which: Mask) -> bool:
            return not np.array_equal(noise.loss.fitted(noise.y, self._nudged(which)), fitted)

        if not len(places) or not moves(places >= 0):
            return places < 0
        return np.array([moves(places == j) for j in places])

    @property
    def ignores_nuisance(self) -> Mask:
        """(n,) whether a score is the same, whatever was estimated of the noise."""
        if self._moves_model.all():
            return np.ones(len(self.score), dtype=bool)
        is_same = self._at(self._noise.y, self._nudged(~self._moves_model)) == self.score
        return np.asarray(is_same & (self.score != 0))  # A score of 0 is so under any noise.

    def basis(self, jacobian: Array, prior: Array) -> Array:
        """(n, r) for fitted parameters with dy/dx (m, d), and the precision (d, d) that they had before the data."""
        noise = self._noise
        # Along the curvature's own axes, or the errors of differencing would fill a narrow ridge.
        axes = inverse_root(noise.loss.curvature(noise.y, noise.nuisance, jacobian) + prior)
        nudged = [self._nudged(np.arange(len(noise.nuisance)) == j) for j in np.flatnonzero(self._moves_model)]
        own = [np.nan_to_num(self._at(noise.y, each) - self.score) for each in nudged]
        columns = np.column_stack([self.slopes(jacobian @ axes), *own])
        precision, count = columns.T @ columns, axes.shape[1]
        precision[:count, :count] += axes.T @ prior @ axes
        return np.asarray(columns @ inverse_root(precision))
