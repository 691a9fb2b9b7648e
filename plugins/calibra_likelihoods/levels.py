"""Positive levels, such as noise or dispersion, of which some are stated and the others estimated."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from calibra import Array, Indices, InputError, Mask, Observations, Parameter, Space, suggest
from calibra_likelihoods.partition import Partition

_LONGEST_STEP = 3.0
_TOLERANCE = 1e-7


def refuse_first(observations: Observations, wrong: Mask, because: str) -> None:
    """Name the first observation that is `wrong`, if there is one."""
    for i in np.flatnonzero(wrong)[:1]:
        limit = ("", ">", "<")[observations.censored[i]]
        raise InputError(
            f"{observations.where(i)}: {observations.cell[i]} is {limit}{observations.value[i]:g}, {because}"
        )


def by_output(observations: Observations, key: str, setting: float | Mapping[str, float] | None) -> Array:
    """(n,) a setting that is one number, or a table by output; NaN where it says nothing."""
    if not isinstance(setting, Mapping):
        return np.full(len(observations), setting, dtype=float)
    outputs = [cell.output for cell in observations.cell]
    for name in sorted(setting.keys() - set(outputs)):
        raise InputError(f"likelihood.{key}.{name}: {observations.source} has no such output. {suggest(name, outputs)}")
    return np.array([setting.get(output) for output in outputs], dtype=float)


class Levels:
    """Each observation's level: its `unit`, times the parameter that it names, if any."""

    def __init__(self, names: Sequence[str | None], unit: Array, bounds: Mapping[str, tuple[float, float]]) -> None:
        self.unit = unit
        self._parts = Partition(names)
        estimated = [name for name in self._parts.labels if name is not None]
        self.space = Space({name: Parameter(bounds=bounds[name], scale="log") for name in estimated})
        self._stated = self._parts.labels.index(None) if None in self._parts.labels else None
        self._estimated = np.flatnonzero([name is not None for name in self._parts.labels])

    def at(self, parameters: Array) -> Array:
        """(..., n) from (..., p)."""
        if self._stated is not None:
            padded = np.ones((*parameters.shape[:-1], len(self._parts.labels)))
            padded[..., self._estimated] = parameters
            parameters = padded
        return self.unit * self._parts.spread(parameters)

    @property
    def parameter(self) -> Indices:
        """(n,) the position of each observation's parameter, or -1 where its level is stated."""
        position = np.full(len(self._parts.labels), -1)
        position[self._estimated] = np.arange(len(self._estimated))
        return position[self._parts.index]

    def sum(self, items: Array) -> Array:
        """(..., p) sums over each parameter's observations."""
        sums = self._parts.sum(items)
        return sums if self._stated is None else sums[..., self._estimated]

    def clip(self, parameters: Array) -> Array:
        """The nearest values within the bounds."""
        return np.minimum(np.maximum(parameters, self.space.low), self.space.high)

    def minimise(self, derivative: Callable[[Array], Array], start: Array, curvature: Array) -> Array:
        """(..., p) the best parameters, by bracketed secant steps in their logarithms.

        `derivative` maps the (..., n) levels to each term's derivative in its log level, and `curvature`
        is a guess at the second derivative of their sums.
        """
        low, high = np.log(self.space.low), np.log(self.space.high)
        x = np.log(self.clip(start))
        slope = self.sum(derivative(self.at(np.exp(x))))
        step, left, right = -slope / curvature, low, high
        for _ in range(100):
            left, right = np.where(slope < 0, x, left), np.where(slope > 0, x, right)
            trial = np.clip(x + np.clip(step, -_LONGEST_STEP, _LONGEST_STEP), low, high)
            trial = np.where((trial < left) | (trial > right), (left + right) / 2, trial)
            moving = np.abs(trial - x) > _TOLERANCE
            if not moving.any():
                break
            # Settled entries stay put, so that no result depends on what else is in the batch.
            moved = np.where(moving, trial - x, 0)
            x, previous = x + moved, slope
            slope = self.sum(derivative(self.at(np.exp(x))))
            convex = (slope - previous) * moved > 0
            secant = -slope * moved / np.where(convex, slope - previous, 1)
            step = np.where(convex, secant, -2 * np.sign(slope) * np.abs(moved))
        return self.clip(np.exp(x))
