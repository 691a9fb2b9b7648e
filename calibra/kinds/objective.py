"""What a fit minimises: the loss with its nuisance parameters profiled, less the log of the stated priors."""

from dataclasses import dataclass

import numpy as np

from calibra.core.space import Space
from calibra.core.values import Array
from calibra.kinds.likelihood import Loss
from calibra.numerics.blocks import in_blocks


@dataclass(frozen=True)
class Objective:
    """A function of x (..., d) in the unit cube and of y (..., m), the outputs there on the loss's scale."""

    space: Space
    loss: Loss

    def _value(self, x: Array, y: Array, nuisance: Array) -> Array:
        own, value = self.loss.nuisance, self.loss.value(y, nuisance)
        if self.space.has_priors_in_fit:
            value = value - self.space.log_priors(x).sum(-1)
        return value - own.log_priors(own.encode(nuisance)).sum(-1) if own.has_priors_in_fit else value

    def value(self, x: Array, y: Array) -> Array:
        """(k,) for x (k, d) and y (k, m); NaN where y, or the loss there, is not finite."""
        return in_blocks(lambda x, y: self.profiled(x, y)[0], x, y, width=y.shape[-1])

    def profiled(self, x: Array, y: Array, start: Array | None = None) -> tuple[Array, Array]:
        """`value`, and the nuisance parameters (k, p) that give it. `start` (p,) are those of outputs like these."""
        valid = np.isfinite(y).all(-1)
        count = np.count_nonzero(valid)
        value, nuisance = np.full(len(y), np.nan), np.full((len(y), len(self.loss.nuisance)), np.nan)
        if count:
            x, y = (x, y) if count == len(y) else (x[valid], y[valid])
            with np.errstate(all="ignore"):
                nuisance[valid] = best = self.loss.profile(y) if start is None else self.loss.profile_from(y, start)
                value[valid] = self._value(x, y, best)
        value[np.isinf(value)] = np.nan
        return value, nuisance

    def quadratic(
        self, x: Array, y: Array, jacobian: Array, nuisance: Array | None = None
    ) -> tuple[float, Array, Array]:
        """The value, gradient (d,) and Gauss-Newton matrix (d, d) at one x, given y and dy/dx (m, d).

        `nuisance` (p,) saves profiling y again.
        """
        nuisance = self.loss.profile(y) if nuisance is None else nuisance
        gradient = self.loss.slope(y, nuisance)[0] @ jacobian
        matrix = self.loss.profiled_curvature(y, nuisance, jacobian)
        if self.space.has_priors_in_fit:
            slope, curvature = self.space.prior_slopes(x)
            gradient, matrix = gradient + slope, matrix + np.diag(curvature)
        return float(self._value(x, y, nuisance)), gradient, matrix
