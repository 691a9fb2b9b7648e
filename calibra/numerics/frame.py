"""Coordinates in which a ridge is straight.

| symbol | shape | meaning |
|---|---|---|
| z | (k, D) | points of the unit cube, whose first d columns are a space's parameters |
| w | (k, D) | the same with some parameters on their other scale: log for linear, and linear for log |
| v | (k, D) | w, sheared within the cell of each whole value |

A fixed product or ratio is a curve on linear scales, and a line on log scales. A fixed sum is the reverse.
Along an integer a ridge is a staircase, whose treads the shear tilts until they join.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibra.core.space import Space
from calibra.core.values import Array, Mask

_LEAST_SHARE = 1e-6
"""Of the upper bound. A scale that starts lower, as at 0, is logarithmic only from here."""
_LEAST_GAIN = 0.1
"""In log density, for each parameter that changes its scale. A ridge must be a tenth thinner, which chance is not."""


@dataclass(frozen=True, eq=False)
class Frame:
    """A one-to-one map of the cube. `Frame(space)` changes nothing."""

    space: Space
    rescaled: Mask | None = None
    """(d,) the parameters that are on their other scale."""
    shear: Array | None = None
    """(d, D) how the continuous columns change along the ridge, for a unit of each integer's w."""

    @cached_property
    def _spans(self) -> Array:
        """(d,) the log of the ratio of each parameter's bounds; 0 if it has no log scale."""
        space = self.space
        low, high = space.low - space.integer / 2, space.high + space.integer / 2
        ratios = np.divide(high, np.maximum(low, _LEAST_SHARE * high), out=np.ones(len(space)), where=low >= 0)
        return np.asarray(np.log(ratios))

    def _bend(self, z: Array, to_log: Mask) -> tuple[Array, Array]:
        """Take the log or the exponential of each rescaled column, within the cube. Also gives the slopes."""
        bent, slopes = z.copy(), np.ones_like(z)
        for j in np.flatnonzero(False if self.rescaled is None else self.rescaled):
            span, within = self._spans[j], np.clip(z[..., j], 0, 1)
            growth = np.expm1(span)
            if to_log[j]:
                bent[..., j] = np.log1p(growth * within) / span
                slopes[..., j] = growth / span / (1 + growth * within)
            else:
                bent[..., j] = np.expm1(span * within) / growth
                slopes[..., j] = span / growth * np.exp(span * within)
            bent[..., j] += z[..., j] - within
        return bent, slopes

    def rescale(self, z: Array) -> tuple[Array, Array]:
        """w, and each column's slope dw/dz."""
        return self._bend(z, ~self.space.log)

    def _unscale(self, w: Array) -> Array:
        return self._bend(w, self.space.log)[0]

    def _past_whole(self, z: Array, w: Array) -> Array:
        """(k, d) how far each integer's w lies from that of its whole value."""
        d = len(self.space)
        return np.asarray((w[:, :d] - self.rescale(self.space.snap(z[:, :d]))[0]) * self.space.integer)

    def forward(self, z: Array) -> tuple[Array, Array]:
        """v, and (k,) the log of the map's Jacobian."""
        w, slopes = self.rescale(z)
        v = w if self.shear is None else w + self._past_whole(z, w) @ self.shear
        return v, np.log(slopes).sum(1)

    def back(self, v: Array) -> Array:
        """z."""
        if self.shear is not None:  # It leaves the integers' own columns as they are.
            v = v - self._past_whole(self._unscale(v), v) @ self.shear
        return self._unscale(v)

    def fitted(self, z: Array, *, relaxed: bool = False) -> "Frame":
        """The frame in which these draws lie straightest. Their integers may be `relaxed` to any real value."""
        space, d = self.space, len(self.space)
        if not relaxed:
            z = np.c_[space.snap(z[:, :d]), z[:, d:]]
        varies = np.ptp(z, axis=0) > 0
        frame = Frame(space, self._best_scales(z[:, :d], varies[:d]))
        integers = np.flatnonzero(space.integer & varies[:d])
        if not len(integers):
            return frame
        w = frame.rescale(z)[0]
        w -= w.mean(0)
        shear = np.zeros((d, z.shape[1]))
        shear[integers] = np.linalg.lstsq(w[:, integers], w)[0]
        shear[:, np.flatnonzero(space.integer)] = 0
        return replace(frame, shear=shear)

    def _best_scales(self, x: Array, varies: Mask) -> Mask | None:
        """Which to rescale: from none, all logs or all linear, and then one change at a time while that gains."""
        d, allowed = x.shape[1], varies & (self._spans > 0)
        if varies.sum() < 2 or not allowed.any():
            return None
        w, slopes = Frame(self.space, allowed).rescale(x)
        both = np.c_[x, w][:, np.tile(varies, 2)]
        correlations = np.corrcoef(both.T) + 1e-12 * np.eye(both.shape[1])
        # How much better a normal density fits each parameter alone on its other scale.
        alone = np.log(slopes[:, varies]).mean(0) - np.log(w[:, varies].std(0) / x[:, varies].std(0))

        def scores(choices: Mask) -> Array:
            """The gain from a thinner ridge, less any loss in the margins. A margin's own gain straightens nothing."""
            rows = np.arange(len(alone)) + len(alone) * choices[:, varies]
            volumes = np.linalg.slogdet(correlations[rows[:, :, None], rows[:, None]])[1] / 2
            return np.asarray(np.minimum(choices[:, varies] @ alone, 0) - volumes - _LEAST_GAIN * choices.sum(1))

        choices = np.array([np.zeros(d, dtype=bool), ~self.space.log, self.space.log]) & allowed
        best = choices[scores(choices).argmax()]
        for _ in range(d):
            choices = np.vstack([best, best ^ np.eye(d, dtype=bool)[allowed]])
            if not (chosen := scores(choices).argmax()):
                break
            best = choices[chosen]
        return best if best.any() else None

    @property
    def is_plain(self) -> bool:
        return self.rescaled is None and self.shear is None
