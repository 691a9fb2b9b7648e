"""A calibration problem with normal noise, in the forms that calibra and its peers need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import calibra
from calibra_likelihoods import Gaussian


@dataclass(frozen=True, eq=False)
class Case:
    """`simulate` maps natural values to the outputs, NaN on failure. Without `sd` the noise is estimated."""

    space: calibra.Space
    simulate: Callable
    data: np.ndarray
    best_x: np.ndarray
    sd: np.ndarray | None = None
    scale: str = "linear"
    series: int = 1
    """The data are so many outputs, one after another."""

    @cached_property
    def objective(self):
        count = len(self.data)
        length = count // self.series
        observations = calibra.Observations(
            cell=tuple(calibra.Cell(f"y{row // length}", time=float(row % length)) for row in range(count)),
            value=self.data,
            sd=np.full(count, np.nan) if self.sd is None else self.sd,
            group=(None,) * count,
            censored=np.zeros(count, dtype=np.intp),
            row=np.arange(count),
        )
        return calibra.Objective(self.space, Gaussian(scale=self.scale).bind(observations))

    def run(self, x):
        """The negative log-likelihoods (k,) and the outputs on the likelihood's scale (k, m) at x (k, d)."""
        with np.errstate(all="ignore"):
            y = self.objective.loss.transform(np.array([self.simulate(values) for values in self.space.decode(x)]))
        return self.objective.value(x, y), y

    def residuals(self, y):
        """What a least-squares solver needs for the same minimum."""
        return (y - self.objective.loss.transform(self.data)) / ((self.data.std() or 1) if self.sd is None else self.sd)

    @cached_property
    def best(self):
        return float(self.run(self.best_x[None])[0][0])
