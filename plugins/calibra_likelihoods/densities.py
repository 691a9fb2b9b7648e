"""Symmetric densities of a standardised residual t. A cost is a negative log; a pull is its derivative."""

import math
from dataclasses import dataclass

import numpy as np

from calibra import Array


class NormalDensity:
    """The standard normal density."""

    def cost(self, t: Array) -> Array:
        return 0.5 * (t * t + math.log(2 * math.pi))

    def weight(self, t: Array) -> Array:
        """The cost's derivative, divided by t."""
        return np.ones_like(t)

    def tail_cost(self, t: Array) -> Array:
        """The cost of lying anywhere below t."""
        from scipy.special import log_ndtr

        return np.asarray(-log_ndtr(t))

    def tail_slope(self, t: Array) -> tuple[Array, Array]:
        """The tail cost's derivative and Gauss-Newton weight."""
        from scipy.special import erfcx

        hazard = math.sqrt(2 / math.pi) / erfcx(-t / math.sqrt(2))
        return -hazard, np.where(t < -1e4, 1.0, hazard * (hazard + t))  # The sum cancels far out.

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.standard_normal(shape)

    def normal_score(self, t: Array) -> Array:
        """The standard normal value with as much mass below it."""
        return t


@dataclass(frozen=True)
class StudentDensity:
    """Student's density, with the methods of `NormalDensity`."""

    dof: float | Array
    """One number, or (..., 1)."""

    def cost(self, t: Array) -> Array:
        from scipy.special import betaln

        constant = betaln(self.dof / 2, 0.5) + 0.5 * np.log(self.dof)
        return np.asarray((self.dof + 1) / 2 * np.log1p(t * t / self.dof) + constant)

    def weight(self, t: Array) -> Array:
        return (self.dof + 1) / (self.dof + t * t)

    def tail_cost(self, t: Array) -> Array:
        from scipy.special import stdtr

        mass = stdtr(self.dof, t)
        # Where the mass underflows, it is the density over the hazard's limit.
        limit = self.cost(t) + np.log(self.weight(t) * np.maximum(-t, 1))
        return np.where(mass > 1e-300, -np.log(np.maximum(mass, 1e-300)), limit)

    def tail_slope(self, t: Array) -> tuple[Array, Array]:
        hazard = np.exp(self.tail_cost(t) - self.cost(t))
        # The second derivative turns negative far out. This one keeps a step from crossing the limit by much.
        return -hazard, hazard / (1 + np.abs(t))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.standard_t(self.dof, shape)

    def normal_score(self, t: Array) -> Array:
        from scipy.special import ndtri_exp

        return np.asarray(-np.sign(t) * ndtri_exp(-self.tail_cost(-np.abs(t))))
