"""The simulator to first order about a good run, from the runs near it."""

from dataclasses import dataclass

import numpy as np

from calibra import Array, Emulator, FitContext, Indices
from calibra.numerics import LocalEmulator, Replicates, Warp, nearest_rows

_NEIGHBOURS, _NOISY_NEIGHBOURS = 3, 12
"""Runs for each term of a plane, from which the slopes are emulated."""
_LINEAR_RANGE = 5.0
"""In the data's sds. Larger changes are compressed, lest a wild run make a mode look too narrow to keep."""


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Of the run that is nearest to a point."""

    runs: Replicates
    rows: Indices
    """That run's first."""
    noisy: bool
    """Whether the simulator's noise is large enough to need averaging."""

    @classmethod
    def of(cls, runs: Replicates, point: Array, *, noisy: bool) -> "Neighbourhood":
        count = (_NOISY_NEIGHBOURS if noisy else _NEIGHBOURS) * (len(point) + 1)
        return cls(runs, nearest_rows(point, runs.x, count), noisy)

    @property
    def centre(self) -> tuple[Array, Array]:
        """That run's x (d,) and y (m,)."""
        return self.runs.x[self.rows[0]], self.runs.mean[self.rows[0]]

    def tangent(self, emulator: Emulator, precisions: Array) -> tuple[Array, Array]:
        """y (m,) and dy/dx (m, d) at the centre, given the data's inverse variances. With noise, y is emulated."""
        (x, y), xs, ys = self.centre, self.runs.x[self.rows], self.runs.mean[self.rows]
        precision = np.sqrt(precisions + 1e-300)
        warp = Warp(np.maximum(_LINEAR_RANGE / precision, np.median(np.abs(ys - y), axis=0)), y)
        fitting = FitContext(noisy=self.noisy, quick=True, trend="linear")
        model = LocalEmulator(emulator, xs, ys, fitting, centre=x, warp=warp, anchored=not self.noisy)
        return model.mean(x[None])[0] if self.noisy else y, model.jacobian(x[None])[0]
