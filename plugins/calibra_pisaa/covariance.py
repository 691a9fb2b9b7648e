"""A normal proposal that learns from the ranks of its draws: covariance matrix adaptation.

The rules and their constants are those of Hansen (2016), arXiv:1604.00772, with negative weights for the worse half.
n draws a generation, in d dimensions.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from calibra import Array

_FLATTEST = 1e-14
"""The least variance, over the largest. Below this an eigenvalue is rounding error."""


class _Rates:
    """The weights of the ranks, and how quickly each part of the proposal learns."""

    def __init__(self, draws: int, dimensions: int) -> None:
        preference = np.log((draws + 1) / 2) - np.log(np.arange(1, draws + 1))
        better, worse = preference.clip(min=0), preference.clip(max=0)
        self.weights = better / better.sum()
        self.mass = mass = 1 / (self.weights**2).sum()
        """The effective number of draws in the weighted mean."""
        self.step_path = (mass + 2) / (dimensions + mass + 5)
        self.damping = 1 + 2 * max(np.sqrt((mass - 1) / (dimensions + 1)) - 1, 0) + self.step_path
        self.path = (4 + mass / dimensions) / (dimensions + 4 + 2 * mass / dimensions)
        self.rank_one = 2 / ((dimensions + 1.3) ** 2 + mass)
        self.full_rank = min(1 - self.rank_one, 2 * (mass - 1.75 + 1 / mass) / ((dimensions + 2) ** 2 + mass))
        without_decay = 1 + self.rank_one / self.full_rank
        as_well_measured = 1 + 2 * worse.sum() ** 2 / (worse**2).sum() / (mass + 2)
        positive_definite = (1 - self.rank_one - self.full_rank) / (dimensions * self.full_rank)
        self.penalties = min(without_decay, as_well_measured, positive_definite) * worse / worse.sum()
        self.usual_length = np.sqrt(dimensions) * (1 - 1 / (4 * dimensions) + 1 / (21 * dimensions**2))
        """Of a standard normal vector."""


_rates = lru_cache(maxsize=16)(_Rates)


@dataclass(eq=False)
class AdaptiveNormal:
    """Draws are mean + step · root @ z, for standard normal z."""

    mean: Array
    root: Array
    """(d, d) the symmetric square root of the covariance."""
    step: float
    path: Array
    """The mean's recent movement, along which the covariance stretches."""
    step_path: Array
    """The same, whitened. If it is longer than chance would make it, the step grows."""

    @classmethod
    def around(cls, mean: Array, covariance: Array) -> "AdaptiveNormal":
        return cls(mean, _root(covariance), 1.0, np.zeros(len(mean)), np.zeros(len(mean)))

    @property
    def width(self) -> float:
        """The root mean square distance of a draw from the mean."""
        return self.step * float(np.linalg.norm(self.root))

    def points(self, z: Array) -> Array:
        """(n, d) the draws for these standard normal numbers."""
        return self.mean + self.step * z @ self.root

    def learn(self, z: Array) -> None:
        """Adapt to one generation, given as its standard normal numbers (n, d) from the best draw to the worst."""
        draws, dimensions = z.shape
        rates = _rates(draws, dimensions)
        offsets = z @ self.root
        shift = rates.weights @ offsets
        self.mean = self.mean + self.step * shift
        self.step_path = _faded(self.step_path, np.sqrt(rates.mass) * rates.weights @ z, rates.step_path)
        length = np.linalg.norm(self.step_path) / rates.usual_length
        # While the step is far too short, the path would stretch the covariance in its place.
        is_steady = length < 1.4 + 2 / (dimensions + 1)
        self.path = _faded(self.path, is_steady * np.sqrt(rates.mass) * shift, rates.path)
        self.step *= float(np.exp(min(rates.step_path / rates.damping * (length - 1), 1)))

        weights = rates.weights - rates.penalties * dimensions / (z**2).sum(1)
        kept = 1 - rates.rank_one - rates.full_rank * (1 - rates.penalties.sum())
        covariance = kept * self.root @ self.root + rates.rank_one * np.outer(self.path, self.path)
        self.root = _root(covariance + rates.full_rank * (weights * offsets.T) @ offsets)


def _faded(path: Array, latest: Array, rate: float) -> Array:
    """A moving sum that keeps the variance of its terms."""
    return np.asarray((1 - rate) * path + np.sqrt(rate * (2 - rate)) * latest)


def _root(covariance: Array) -> Array:
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray(axes * np.sqrt(variances.clip(min=_FLATTEST * variances[-1])) @ axes.T)
