"""Finite differences: first along the axes, and then along the principal axes that those reveal.

The second batch measures each weak combination of parameters directly. From the first alone, it would be the small
difference of large responses, and lost in their errors.
"""

from dataclasses import dataclass

import numpy as np

from calibra import Array, Indices, Loss, Mask, Pool, Space
from calibra_fit.fit.slopes.scales import Scales, Slopes, natural_slopes, rounding
from calibra_fit.fit.slopes.tuning import TUNING


@dataclass(frozen=True, eq=False)
class Batch:
    """k steps from one run, and what they changed."""

    centre: Array
    offsets: Array
    """(k, d)"""
    changes: Array
    """(k, m)"""


class Differences:
    """The steps made so far about a best fit, which may move a little between batches."""

    def __init__(self, space: Space, loss: Loss, x: Array, y: Array, runs: Pool) -> None:
        self.space, self._loss = space, loss
        self.scales = scales = Scales.of(space, loss, x, y, runs)
        self.lengths = scales.first_lengths(x, y, runs)
        self._batches: list[Batch] = []
        self._axis_steps = np.zeros(len(x))
        rounded = np.sqrt(2) * float(scales.responses(rounding(loss, y, runs)))
        self._least_noise = self._noise = max(rounded, TUNING.least_noise * scales.size)
        # Between one sd of the fit, over which a usable model is straight, and one in each output, which beats jitter.
        share = np.clip(len(y) ** 0.25 / scales.size, *TUNING.first_share)
        rough = max(rounded, scales.jitter(x, y, runs))
        self._share = min(max(share, np.sqrt(rough / scales.size)), TUNING.longest_step)

    def _stacked(self) -> tuple[Array, Array]:
        return np.vstack([each.offsets for each in self._batches]), np.vstack([each.changes for each in self._batches])

    def steps(self, x: Array, y: Array) -> Array:
        """(d, d) the next batch, a step a row. Either sign will do."""
        whole_step = self.space.integer / natural_slopes(self.space, x)
        if not self._batches:
            self._axis_steps = np.maximum(np.maximum(self._share * self.lengths, whole_step), TUNING.shortest_step)
            return np.diag(self._axis_steps)
        slopes = self.slopes(x)
        responses = self.scales.responses(slopes.jacobian.T) * self._axis_steps
        is_lost = ~self._along_axes(self._batches[0].offsets).any(0)
        is_still = ~is_lost & (responses <= TUNING.no_response * self._share * self.scales.size)
        steps = np.diag(np.where(is_still, np.maximum(TUNING.far_step, whole_step), self._axis_steps))
        mixed = np.flatnonzero(~(self.space.integer | is_lost | is_still))
        if len(mixed):
            steps[np.ix_(mixed, mixed)] = self._principal_steps(y, slopes.jacobian[:, mixed], self.lengths[mixed])
        return steps

    def _principal_steps(self, y: Array, jacobian: Array, lengths: Array) -> Array:
        curvature, axes = np.linalg.eigh(self._loss.profiled_curvature(y, self._loss.profile(y), jacobian * lengths))
        noise, size = self._noise, self.scales.size
        share = noise / np.maximum(np.sqrt(np.abs(curvature)), noise)
        # Bending spoils a step s by s. Noise adds (share / s)² to its curvature, and share / s, less what averages out.
        balanced = np.maximum(share ** (2 / 3), np.sqrt(share / np.sqrt(len(y))))
        # A straight step leaves a curved valley by s², and the outputs' plane by the square of that.
        gross = np.linalg.norm(axes.T * self.scales.responses(jacobian.T) * lengths, axis=1)
        longest = np.minimum((noise * size) ** 0.25 / np.sqrt(np.maximum(gross, noise)), TUNING.longest_step)
        reach = np.minimum(np.maximum(balanced, 2 * TUNING.clear * share), longest)
        return np.asarray(reach[:, None] * axes.T * lengths)

    def _along_axes(self, offsets: Array) -> Mask:
        """(k, d) whether each step moves this parameter alone."""
        moves = np.abs(offsets) > TUNING.shortest_step / 100
        return np.asarray(moves & (moves.sum(1, keepdims=True) == 1))

    def add(self, x: Array, y: Array, made: Pool, stored: Pool) -> None:
        """Take the usable runs of a batch about x. `stored` are all the others."""
        batch = Batch(x, made.x - x, made.y - y)
        if self._batches and len(made):
            self._noise = max(self._noise, self._jitter(batch, x) or 0)
        if not self._batches:
            # The guess may be far off, and the weights rest on the lengths.
            step, axis = np.nonzero(self._along_axes(batch.offsets))
            secants = np.zeros((len(y), len(x)))
            secants[:, axis] = batch.changes[step].T / batch.offsets[step, axis]
            self.lengths[axis] = self.scales.lengths(secants)[axis]
        self._batches.append(batch)
        if len(self._batches) == 1:
            reach = np.linalg.norm((stored.x - x) / self.lengths, axis=1)
            rows: Indices = np.argsort(reach, kind="stable")
            rows = rows[reach[rows] > TUNING.first_share[0] / 100][: TUNING.noise_runs]
            # Without evidence, assume the noise for which the axis steps were the best choice.
            bound = assumed = self._share**2 * self.scales.size
            if len(rows):
                near = Batch(x, stored.x[rows] - x, stored.y[rows] - y)
                bound = self._jitter(near, x) or min(bound, float(np.median(self._surprises(near, x)[0])))
            self._noise = max(self._least_noise, bound, assumed / TUNING.noise_range)

    def _surprises(self, batch: Batch, x: Array) -> tuple[Array, Array]:
        """(k,) how far each run lies from the plane so far, for each run behind that; and what bending explains."""
        miss = self.scales.responses(batch.changes - batch.offsets @ self.slopes(x).jacobian.T)
        offsets, _ = self._stacked()
        # A prediction is a sum of earlier responses, with their errors.
        parts = (batch.offsets / self.lengths) @ np.linalg.pinv(offsets / self.lengths)
        count = np.sqrt(1 + (parts**2).sum(1))
        reach, earlier = (np.linalg.norm(each / self.lengths, axis=1) for each in (batch.offsets, offsets))
        moved = np.linalg.norm((batch.centre - self._batches[0].centre) / self.lengths)
        bending = self.scales.size * (reach**2 + np.abs(parts) @ earlier**2 + reach * moved)
        return miss / count, bending / count

    def _jitter(self, batch: Batch, x: Array) -> float | None:
        """The noise of a run, if most of these lie farther from the plane than bending explains."""
        miss, bending = self._surprises(batch, x)
        is_rough = miss > TUNING.clear * bending
        return float(np.median(miss[is_rough])) if is_rough.mean() >= 0.5 else None

    def slopes(self, x: Array) -> Slopes:
        """At x, by least squares over all the steps, each weighed by its error."""
        offsets, changes = self._stacked()
        centres = np.vstack([np.tile(each.centre, (len(each.offsets), 1)) for each in self._batches])
        response, alone = self.scales.responses(changes), self._along_axes(offsets)
        bending = TUNING.bending * response / self.scales.size + np.linalg.norm((centres - x) / self.lengths, axis=1)
        # Between whole numbers, the secant is the slope.
        bending[(alone & self.space.integer).any(1)] = 0
        jacobian, covariance = self._plane(offsets, changes, response * bending)
        reach = np.linalg.norm(offsets / self.lengths * ~self.space.integer, axis=1)
        nearest, _ = self._plane(offsets, changes, response * bending + self.scales.size * reach**2)
        is_still = response <= TUNING.no_response * self._share * self.scales.size
        still = (np.abs(offsets) * (alone & is_still[:, None])).max(0, initial=0)
        return Slopes(jacobian, covariance, self.lengths, self._noise, still, nearest)

    def _plane(self, offsets: Array, changes: Array, bending: Array) -> tuple[Array, Array]:
        error = np.hypot(self._noise, bending)[:, None]
        inverse, covariance = least_squares(offsets / error, self.lengths, self.scales.size)
        return (inverse @ (changes / error)).T, covariance


def least_squares(design: Array, lengths: Array, size: float) -> tuple[Array, Array]:
    """The pseudo-inverse (d, k) of a weighted design (k, d), and the covariance (d, d) of what it estimates.

    Along a direction that no row takes, the slope is 0 with a vast error.
    """
    rows = np.vstack([design / lengths, np.eye(len(lengths)) / (TUNING.unseen_slope * size)])
    orthogonal, triangle = np.linalg.qr(rows)
    root = np.linalg.inv(triangle) / lengths[:, None]
    return root @ orthogonal[: len(design)].T, root @ root.T
