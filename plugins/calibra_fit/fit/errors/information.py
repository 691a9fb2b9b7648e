"""The curvature at the best fit, split into the directions that the data fix and those that they do not."""

from collections.abc import Collection

import numpy as np

from calibra import Array, Loss, Mask, Space
from calibra.numerics import UNIFORM_PRECISION
from calibra_fit.fit.errors.tuning import TUNING
from calibra_fit.fit.slopes.scales import Slopes, natural_slopes


class Information:
    def __init__(self, space: Space, held: Collection[str], loss: Loss, x: Array, y: Array, slopes: Slopes) -> None:
        self.space, self.loss, self.x, self.y, self.slopes = space, loss, x, y, slopes
        self.held: Mask = np.isin(space.names, list(held))
        self.nuisance = loss.profile(y)
        self.data = loss.profiled_curvature(y, self.nuisance, slopes.jacobian)
        """H"""
        # A held parameter was not fitted, and may be anywhere in its range.
        self.prior = np.diag(np.maximum(prior_curvature(space, x), self.held * UNIFORM_PRECISION))
        """P"""
        gross = np.diag(loss.curvature(y, self.nuisance, slopes.jacobian))
        self.effects = np.sqrt(np.abs(gross))
        """(d,) each parameter's response across its range, if the others stay."""
        floor = TUNING.arithmetic * gross + TUNING.absorbed * np.abs(gross - np.diag(self.data))
        self._error = TUNING.clear**2 * slopes.error + np.diag(floor)
        self.idle = np.zeros(len(x), dtype=bool)
        """(d,) parameters without an effect of their own."""
        self.pinned = np.zeros(len(x), dtype=bool)
        """(d,) integers that the data fix."""
        self._split()
        # A parameter that hardly acts is no partner of those that could make up for it.
        own = self.effects * slopes.lengths
        while (weak := self.on_ridge & (own < 1 / TUNING.flat_factor)).any():
            self.idle[np.where(weak, own, np.inf).argmin()] = True
            self._split()
        steps = np.sqrt(np.diag(self.inverse(self.data))) * natural_slopes(space, x)
        self.pinned = space.integer & ~self.held & ~self.idle & ~self.on_ridge & (steps < TUNING.pinned_sd)
        if self.pinned.any():
            self._split()

    def _split(self) -> None:
        """The generalised eigenvectors of the curvature, against the least that would count."""
        from scipy.linalg import eigh

        matrix, d = self.data + self.prior, len(self.x)
        value = np.abs(self.space.decode(self.x) / natural_slopes(self.space, self.x))
        flat_sd = np.clip(TUNING.flat_factor * value, TUNING.flat_sd, TUNING.surely_flat_sd)
        least = self._error + np.diag(flat_sd**-2)
        # An error in the slopes cannot take away what a prior says.
        has_prior = np.diag(self.prior) > flat_sd**-2
        shrink = np.sqrt(np.where(has_prior, np.minimum(np.diag(self.prior) / np.diag(least) / d / 2, 1), 1))
        least = least * np.outer(shrink, shrink)
        self.idle |= np.diag(matrix) < np.diag(least)
        rest = np.flatnonzero(~self.idle & ~self.pinned)
        scale = 1 / np.sqrt(np.diag(least)[rest])
        ratio, axes = np.empty(0), np.zeros((d, len(rest)))
        if len(rest):
            ratio, unit = eigh(*(each[np.ix_(rest, rest)] * np.outer(scale, scale) for each in (matrix, least)))
            axes[rest] = scale[:, None] * unit
        self.fixed: Array = axes[:, ratio >= 1] / np.sqrt(ratio[ratio >= 1])
        """(d, r) directions that the data fix, each one sd long."""
        flat = axes[:, ratio < 1]
        self.ridges: Array = flat / np.abs(flat).max(0, initial=0)
        """(d, k) directions that they do not, each one range long."""

    def inverse(self, data: Array) -> Array:
        """(d, d) a generalised inverse of `data` + P, which is right for all that the ridges leave unchanged."""
        return np.asarray(self.fixed @ np.linalg.solve(self.fixed.T @ (data + self.prior) @ self.fixed, self.fixed.T))

    @property
    def clean_jacobian(self) -> Array:
        """(m, d) dy/dx, without the errors that it has in place of 0 along ridges and idle axes."""
        jacobian = self.slopes.jacobian
        if not self.known:
            return jacobian
        # A ridge that scales or offsets make does change y.
        along = self.along(self.ridges[:, self._responses(self.ridges) < self._doubts(self.ridges)])
        return np.asarray((jacobian - jacobian @ along) * (self.effects > self._doubts(np.eye(len(self.x)))))

    def along(self, directions: Array) -> Array:
        """(d, d) the projection on these (d, k), with each parameter in units of its effect."""
        return np.asarray(directions @ np.linalg.pinv(directions * self.effects[:, None]) * self.effects)

    @property
    def tangents(self) -> Array:
        """(d, k) the `ridges`, without the tilt that long steps along a curved one give them."""
        if self.slopes.nearest is None:
            return self.ridges
        data = self.loss.profiled_curvature(self.y, self.nuisance, self.slopes.nearest)
        return np.asarray(self.ridges - self.inverse(data) @ (data + self.prior) @ self.ridges)

    def _responses(self, directions: Array) -> Array:
        return np.sqrt(np.abs(np.diag(self.loss.curvature(self.y, self.nuisance, self.slopes.jacobian @ directions))))

    def _doubts(self, directions: Array) -> Array:
        """(k,) the largest response along each of (d, k) that the slopes' errors could hide."""
        return np.asarray(np.sqrt(np.abs(np.sum(directions * (self._error @ directions), axis=0))))

    def _is_flat_to(self, cancelled: float) -> bool:
        """Whether each direction without a seen response has a wide sd, or has effects that cancel to this share."""
        flat = np.hstack([np.eye(len(self.x))[:, self.idle], self.ridges])
        flat = flat / np.abs(flat / self.slopes.lengths[:, None]).max(0, initial=0)
        gross = np.linalg.norm(self.effects[:, None] * flat, axis=0)
        return bool((self._doubts(flat) < np.maximum(1 / TUNING.wide_sd, cancelled * gross)).all())

    @property
    def known(self) -> bool:
        """Whether the slopes are sure enough to go by."""
        return self._is_flat_to(TUNING.nearly_cancelled)

    @property
    def surely_flat(self) -> bool:
        """Whether no ridge could be a narrow valley that the slopes' errors hide."""
        return self._is_flat_to(TUNING.cancelled)

    @property
    def roughest(self) -> float:
        """The slopes' largest error, as a share of a response that is seen."""
        return float(np.sqrt(np.linalg.eigvalsh(self.fixed.T @ self.slopes.error @ self.fixed).max(initial=0)))

    @property
    def on_ridge(self) -> Mask:
        """(d,) the parameters that a ridge moves by more than their sd, and more than its own error would."""
        sd = np.linalg.norm(self.fixed, axis=1)
        moves = np.abs(self.ridges) > sd[:, None] * np.maximum(self._doubts(self.ridges), 1)
        effects = self.effects[:, None] * np.abs(self.ridges)
        return np.asarray((moves | (effects > TUNING.member_share * effects.max(0, initial=0))).any(1))


def prior_curvature(space: Space, x: Array) -> Array:
    """(d,) of each stated prior: in the value or in its logarithm, whichever the prior is a density of by nature."""
    curvature, values, slopes = np.zeros(len(x)), space.decode(x), natural_slopes(space, x)
    for j, parameter in enumerate(space.parameters.values()):
        if parameter.prior is None:
            continue
        in_log = parameter.prior.kind.startswith("log") and values[j] > 0
        unit = slopes[j] / values[j] if in_log else slopes[j]
        reach = np.geomspace(1e-12, 1, 121)
        offsets = np.array([[-1.0], [0.0], [1.0]]) * reach * unit
        with np.errstate(all="ignore"):
            below, at, above = parameter.prior.log_density(
                values[j] * np.exp(offsets) if in_log else values[j] + offsets
            )
            rise = np.nan_to_num(2 * at - below - above)
        wide = int(np.argmax(rise >= TUNING.prior_rise)) if (rise >= TUNING.prior_rise).any() else len(reach) - 1
        local, secant = (rise / reach**2)[[max(wide - 20, 0), wide]]
        is_smooth = secant / TUNING.smooth_prior < local < secant * TUNING.smooth_prior
        curvature[j] = max(local if is_smooth else secant, 0)
    return curvature
