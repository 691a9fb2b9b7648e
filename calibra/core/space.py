"""Free parameters, and the map between their natural units and the unit cube."""

import math
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from calibra.core.priors import Prior, support
from calibra.core.settings import Settings, refuse
from calibra.core.values import Array

_STEP = 1e-4
"""In the unit cube, for a prior's derivatives."""


class Parameter(Settings):
    """A parameter that is free to vary."""

    bounds: tuple[float, float]
    """The lowest and highest value, in natural units."""
    scale: Literal["linear", "log"] = "linear"
    """The scale on which designs and searches spread their runs."""
    default: float | None = None
    """The value when the parameter is held, or in a single run. Without it: the middle of the scale."""
    integer: bool = False
    """Whether only whole numbers are allowed."""
    prior: Prior | None = None
    """A density of the value itself, cut to the bounds. Without it: uniform on the scale."""
    prior_on_scale: bool = False
    """Whether a fit takes the prior as a density on the parameter's scale. The posterior is the same either way."""
    prior_in_fit: bool = True
    """Whether a fit uses the prior at all. A posterior always does."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        low, high = self.bounds
        if low == high:
            refuse("bounds", because=f"both are {low:g}. To fix a parameter, give just a value: name = {low:g}")
        if low > high:
            refuse("bounds", because=f"[{low:g}, {high:g}] is reversed. Write [{high:g}, {low:g}].")
        if self.scale == "log" and low <= 0:
            refuse(
                "bounds",
                because=f"starts at {low:g}, but a log scale needs a positive bound. "
                'Raise the bound, or set scale = "linear".',
            )
        if self.integer and any(value % 1 for value in (low, high, self.default or 0)):
            refuse("integer", because="an integer parameter needs whole numbers as bounds and default.")
        if self.default is not None and not low <= self.default <= high:
            refuse("default", because=f"{self.default:g} is outside [{low:g}, {high:g}]. Move it or the bounds.")
        if self.prior is not None:
            least, most = support(self.prior)
            if low < least or high > most:
                refuse(
                    "prior",
                    because=f"a {self.prior.kind} prior is zero outside [{least:g}, {most:g}]. "
                    "Narrow the bounds to that range, or choose another kind.",
                )
        return self


class Space:
    """d named parameters. `x` is (..., d) in the unit cube; `values` is (..., d) in natural units."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.parameters = dict(parameters)
        self.names = tuple(parameters)
        each = list(parameters.values())
        self.low, self.high = np.array([p.bounds for p in each], dtype=float).reshape(-1, 2).T
        self.log = np.array([p.scale == "log" for p in each], dtype=bool)
        self.integer = np.array([p.integer for p in each], dtype=bool)
        # Half a step beyond each bound gives an integer's end values their full share of the axis.
        self._start = self._on_scale(self.low - self.integer / 2)
        self._width = self._on_scale(self.high + self.integer / 2) - self._start
        self._priors = [(j, p.prior) for j, p in enumerate(each) if p.prior is not None]
        self._in_fit = np.array([p.prior is not None and p.prior_in_fit for p in each], dtype=bool)
        self.has_priors_in_fit = bool(self._in_fit.any())
        self._jacobian_in_fit = np.array([p.prior_on_scale for p in each], dtype=bool) & self.log

    @classmethod
    def cube(cls, dimensions: int) -> "Space":
        """The unit cube itself, for a search whose variables have no names."""
        return cls({f"x{j}": Parameter(bounds=(0, 1)) for j in range(dimensions)})

    def __len__(self) -> int:
        return len(self.names)

    def _on_scale(self, values: Array) -> Array:
        return np.log(values, out=np.array(values, dtype=float), where=self.log)

    def encode(self, values: Array) -> Array:
        """Natural units, inside the bounds, to the unit cube."""
        return np.clip((self._on_scale(values) - self._start) / self._width, 0, 1)

    def decode(self, x: Array) -> Array:
        """The unit cube to natural units: never outside the bounds, and exactly on them at a face."""
        values = self._start + x * self._width
        np.exp(values, out=values, where=self.log)
        np.rint(values, out=values, where=self.integer)
        return np.where(x <= 0, self.low, np.where(x >= 1, self.high, np.clip(values, self.low, self.high)))

    def snap(self, x: Array) -> Array:
        """The point that would really be run: inside the cube, with integers at whole values."""
        x = np.clip(x, 0, 1)
        return np.where(self.integer, self.encode(self.decode(x)), x) if self.integer.any() else x

    @property
    def size(self) -> float:
        """How many distinct points there are: infinite unless every parameter is an integer."""
        return math.prod((self.high - self.low + 1).tolist()) if self.integer.all() else math.inf

    @property
    def defaults(self) -> Array:
        """(d,) natural values: each parameter's default, or else the middle of its scale."""
        middle = self.decode(np.full(len(self), 0.5))
        stated = np.array([p.default for p in self.parameters.values()], dtype=float)
        return np.where(np.isnan(stated), middle, stated)

    def name(self, values: Array) -> dict[str, float]:
        """(d,) natural values by name, with integers as int."""
        pairs = zip(self.names, values.tolist(), self.integer, strict=True)
        return {name: int(value) if whole else value for name, value, whole in pairs}

    def log_priors(self, x: Array) -> Array:
        """(..., d): the log of each prior that a fit maximises, as a density of the value; 0 for the others."""
        terms = np.zeros(np.shape(x))
        if self.has_priors_in_fit:
            values = self.decode(x)
            for j, prior in (each for each in self._priors if self._in_fit[each[0]]):
                terms[..., j] = prior.log_density(values[..., j])
                if self._jacobian_in_fit[j]:
                    terms[..., j] += np.log(values[..., j])
        return terms

    def log_densities(self, x: Array) -> Array:
        """(..., d): each prior as a log density of `x`, Jacobian included, up to a constant. For sampling."""
        terms = np.zeros(np.shape(x))
        if self._priors:
            values = self.decode(x)
            for j, prior in self._priors:
                terms[..., j] = prior.log_density(values[..., j]) + self.log[j] * x[..., j] * self._width[j]
        return terms

    def prior_slopes(self, x: Array, *, sampling: bool = False) -> tuple[Array, Array]:
        """(..., d) twice: the slope and the curvature, never negative, of minus `log_priors`, or of `log_densities`."""
        terms, middle = self.log_densities if sampling else self.log_priors, np.clip(x, 2 * _STEP, 1 - 2 * _STEP)
        below, at, above = -terms(np.array([middle - _STEP, middle, middle + _STEP]))
        smooth = ~self.integer
        return smooth * (above - below) / (2 * _STEP), smooth * np.maximum(above - 2 * at + below, 0) / _STEP**2
