"""Every measurement's mean and noise, and their derivatives, from one vector of values.

| symbol | shape | meaning |
|---|---|---|
| v | (..., V) | the outputs y, then the nuisance parameters, then the tables' constants |
| slots | (L, n) | the position in v of each measurement's l-th symbol |
| mean | (..., n) | on the observable's scale |
"""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np

from calibra import Array, Cell, Indices, Mask
from calibra_petab.formulas import Formula, evaluate, operands, substitute, symbols
from calibra_petab.problem import Measurement, Observable, Source

_STEP = 1e-150
"""An imaginary step gives a derivative without cancellation, however small it is."""


def factors(formula: Formula) -> list[str]:
    """The symbols to which the formula is proportional."""
    parts = list(operands(formula, "Mult", "Div"))
    names = [symbols(part) for _, part in parts]
    alone = [part for sign, part in parts if sign == "Mult" and isinstance(part, str)]
    return [name for name in alone if sum(name in each for each in names) == 1]


def log_factors(measurements: Sequence[Measurement]) -> set[Source]:
    """What the observables on a log scale are proportional to."""
    logged = [each for each in measurements if each.observable.scale != "lin"]
    return {each.sources[name] for each in logged for name in factors(each.observable.mean)}


class Measurements:
    """n measurements. Those whose formulas have the same shape are evaluated together."""

    def __init__(self, each: Sequence[Measurement], nuisance: Sequence[str], logged: Collection[Source]) -> None:
        sources = dict.fromkeys(source for measurement in each for source in measurement.sources.values())
        self.cells = tuple(source for source in sources if isinstance(source, Cell))
        constants = [0.0, *(source for source in sources if isinstance(source, float) and source)]
        self._constants = np.array(constants)
        position = {source: j for j, source in enumerate([*self.cells, *nuisance, *constants])}
        self.logged: Mask = np.array([cell in logged for cell in self.cells], dtype=bool)
        self.slots = np.full((max(len(one.sources) for one in each), len(each)), position[0.0])
        shapes = {observable: _shape(observable) for observable in {one.observable for one in each}}
        members = defaultdict(list)
        for i, one in enumerate(each):
            self.slots[: len(one.sources), i] = [position[source] for source in one.sources.values()]
            members[shapes[one.observable]].append(i)
        self._blocks = [
            (mean, noise, symbols(mean, noise), np.array(rows) if len(members) > 1 else slice(None))
            for (mean, noise), rows in members.items()
        ]
        self.value = np.array([one.value for one in each])
        self.base = np.array([{"lin": 0, "log": 1, "log10": math.log(10)}[one.observable.scale] for one in each], float)
        """The logarithm of each scale's base; 0 for a linear scale."""
        self.laplace: Mask = np.array([one.observable.laplace for one in each])
        log = self.base > 0
        self.z = self.value.copy()
        """The values on their scales."""
        self.z[log] = np.log(self.value[log]) / self.base[log]
        self._constant = np.where(self.laplace, math.log(2), 0.5 * math.log(2 * math.pi))
        self._constant[log] += np.log(self.value[log] * self.base[log])
        self._any_logged, self._any_laplace = self.logged.any(), self.laplace.any()

    def with_unit_noise(self) -> Self:
        """The same measurements with a noise of 1."""
        plain = copy.copy(self)
        plain._blocks = [(mean, 1.0, names, rows) for mean, _, names, rows in self._blocks]
        return plain

    def vector(self, y: Array, nuisance: Array) -> Array:
        """v, in natural units."""
        m, p = y.shape[-1], nuisance.shape[-1]
        shape = (
            y.shape[:-1]
            if y.shape[:-1] == nuisance.shape[:-1]
            else np.broadcast_shapes(y.shape[:-1], nuisance.shape[:-1])
        )
        v = np.empty((*shape, m + p + len(self._constants)))
        v[..., :m], v[..., m : m + p], v[..., m + p :] = y, nuisance, self._constants
        if self._any_logged:
            np.exp(v[..., :m], out=v[..., :m], where=self.logged)
        return v

    def predict(self, v: Array) -> tuple[Array, Array]:
        """The mean and the noise."""
        return self._evaluate(v[..., self.slots])

    def derivatives(self, v: Array) -> tuple[Array, Array]:
        """(..., L, n) the derivatives of the mean and the noise in each slot's value."""
        steps = 1j * _STEP * np.eye(len(self.slots))[:, :, None]
        mean, noise = self._evaluate(v[..., None, self.slots] + steps)
        return mean.imag / _STEP, noise.imag / _STEP

    def _evaluate(self, filled: Any) -> tuple[Any, Any]:
        mean, noise = np.empty((2, *filled.shape[:-2], filled.shape[-1]), filled.dtype)
        with np.errstate(all="ignore"):
            for mean_formula, noise_formula, names, rows in self._blocks:
                values = {name: filled[..., slot, rows] for slot, name in enumerate(names)}
                mean[..., rows], noise[..., rows] = evaluate(mean_formula, values), evaluate(noise_formula, values)
        return mean, noise

    def costs(self, mean: Array, noise: Array) -> Array:
        """(..., n) each value's negative log density, in natural units."""
        with np.errstate(all="ignore"):
            t = (self.z - mean) / noise
            misfit = np.where(self.laplace, np.abs(t), 0.5 * t * t) if self._any_laplace else 0.5 * t * t
            return np.asarray(misfit + np.log(noise) + self._constant)

    def slopes(self, mean: Array, noise: Array) -> tuple[Array, Array, Array, Array]:
        """The costs' derivatives in the mean and in the noise, and then the Gauss-Newton weights of both."""
        t = (self.z - mean) / noise
        # A Laplace cost is met by the parabola that touches it here, which near its kink has to be capped.
        weight = np.where(self.laplace, 1 / np.maximum(np.abs(t), 1e-3), 1.0)
        pull = np.where(self.laplace, np.sign(t), t)
        return -pull / noise, (1 - pull * t) / noise, weight / noise**2, (2 - self.laplace) / noise**2

    def natural(self, scaled: Array) -> Array:
        """(..., n) values in natural units, from their scales."""
        return np.where(self.base > 0, np.exp(self.base * scaled), scaled)


def _shape(observable: Observable) -> tuple[Formula, Formula]:
    """The mean on its scale and the noise, with numbered symbols."""
    numbered = {name: str(slot) for slot, name in enumerate(observable.symbols)}
    mean = substitute(observable.mean, numbered)
    scaled = mean if observable.scale == "lin" else ("ln" if observable.scale == "log" else "log10", mean)
    return scaled, substitute(observable.noise, numbered)


def scatter(items: Array, positions: Indices, size: int) -> Array:
    """(..., size) the sums of `items`, whose last axes have the shape of `positions`, at those positions."""
    shape = items.shape[: items.ndim - positions.ndim]
    count = math.prod(shape)
    flat = positions.ravel() + size * np.arange(count)[:, None]
    return np.bincount(flat.ravel(), items.ravel(), count * size).reshape(*shape, size).astype(float, copy=False)
