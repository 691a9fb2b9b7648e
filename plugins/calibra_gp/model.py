"""The fitted emulator: a sum of processes, on inputs and outputs that are centred and scaled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

import calibra
from calibra import Array, Indices
from calibra_gp.draws import SamplePaths
from calibra_gp.process import Process, least_nugget
from calibra_gp.settings import ProcessSettings


@dataclass(frozen=True, eq=False)
class Units:
    """Values are `centre + size × scaled`. A constant output has no size."""

    centre: Array
    size: Array


@dataclass(frozen=True, eq=False)
class Part:
    """A process whose r outputs add to the emulator's m through `loading` (r, m), or are those outputs."""

    process: Process
    loading: Array | None = None
    held_out: tuple[Array, Array] | None = None
    """What `Process.leave_one_out` gives when the hyper-parameters, too, have not seen the run."""

    def load(self, values: Array) -> Array:
        return values if self.loading is None else values @ self.loading

    @cached_property
    def variance(self) -> Array:
        """(m,) what the process's variance adds to each output's."""
        return self.process.variance if self.loading is None else self.process.variance @ self.loading**2

    @cached_property
    def left_out(self) -> tuple[Array, Array]:
        return self.held_out or self.process.leave_one_out()


@dataclass(frozen=True, eq=False)
class Structure:
    """All that a fit found."""

    parts: list[Part]
    inputs: Units
    outputs: Units
    used: Indices
    """The runs that the processes hold."""
    theta: Array
    """The log length-scales and log nugget that suit all outputs together."""
    widening: Array | float = 1.0
    """(m,) the factor by which cross-validation corrects each output's sd."""


class FittedProcess(calibra.FittedEmulator):
    """What `StudentT.fit` gives."""

    emulator: ProcessSettings

    def __init__(
        self, emulator: ProcessSettings, x: Array, y: Array, context: calibra.FitContext, structure: Structure
    ) -> None:
        super().__init__(emulator, x, y, context)
        self.structure, self.parts = structure, structure.parts
        self.dof = max(self.parts[0].process.dof, 3)
        self._to_sd = structure.outputs.size * math.sqrt(self.dof / (self.dof - 2))
        self._nugget = sum(part.variance * part.process.hyper.nugget for part in self.parts)

    def _scaled(self, x: Array) -> Array:
        return np.ascontiguousarray((x - self.structure.inputs.centre) / self.structure.inputs.size)

    def _in_blocks(self, function: Callable[[Array], Array], x: Array, entries: int) -> Array:
        """Apply to so few scaled points at a time that their correlations have this many entries."""
        x, size = self._scaled(x), max(entries // len(self.structure.used), 1)
        first = function(x[:size])
        if len(x) <= size:
            return first
        out = np.empty((len(x), *first.shape[1:]))
        out[:size] = first
        for start in range(size, len(x), size):
            out[start : start + size] = function(x[start : start + size])
        return out

    def _natural(self, scaled: Array) -> Array:
        return self.structure.outputs.centre + self.structure.outputs.size * scaled

    def _sd(self, variance: Array) -> Array:
        # Unless the simulator is known to be noisy, the nugget may be detail that the process missed.
        missed = 0 if self.context.noisy else self._nugget
        return np.asarray(np.sqrt(variance + missed) * (self._to_sd * self.structure.widening))

    def _mean(self, x: Array) -> Array:
        first, *others = [part.load(part.process.mean(x, part.process.correlations(x))) for part in self.parts]
        return self._natural(sum(others, first))

    def mean(self, x: Array) -> Array:
        return self._in_blocks(self._mean, x, 2**17)

    def _moments(self, x: Array) -> Array:
        moments = np.zeros((len(x), 2, self.y.shape[1]))
        for part in self.parts:
            correlations = part.process.correlations(x)
            moments[:, 0] += part.load(part.process.mean(x, correlations))
            moments[:, 1] += part.process.spread(x, correlations)[:, None] * part.variance
        return moments

    def predict(self, x: Array) -> calibra.Prediction:
        moments = self._in_blocks(self._moments, x, 2**20)
        return calibra.Prediction(self._natural(moments[:, 0]), self._sd(moments[:, 1]), self.dof)

    @cached_property
    def _slope_units(self) -> Array:
        return self.structure.outputs.size / self.structure.inputs.size[:, None]

    def jacobian(self, x: Array) -> Array:
        def block(x: Array) -> Array:
            first, *others = [part.load(part.process.jacobian(x)) for part in self.parts]
            return sum(others, first) * self._slope_units

        return self._in_blocks(block, x, 2**20 // x.shape[1]).swapaxes(1, 2)

    @property
    def noise(self) -> Array:
        return np.asarray(np.sqrt(self._nugget) * self._to_sd * (self.context.noisy is not False))

    @property
    def known_noise(self) -> Array:
        """(m,) the noise that predictions leave out: all of it if the simulator is known to be noisy, or else none."""
        return self.noise * bool(self.context.noisy)

    @property
    def jitter(self) -> float:
        """The most that was added to the diagonal of the correlations only so that they could be factorised."""
        floor = least_nugget(len(self.structure.used)) if self.emulator.nugget is None else 0.0
        return floor + max(part.process.jitter for part in self.parts)

    @property
    def hyperparameters(self) -> Array:
        """(d + 1,) the log length-scales, in the units of x, and the log nugget that suit all outputs together."""
        return np.asarray(self.structure.theta + np.append(np.log(self.structure.inputs.size), 0))

    def cross_validate(self) -> calibra.Prediction:
        used = self.structure.used
        mean, sd = np.empty_like(self.y), np.empty_like(self.y)
        errors = sum(part.load(part.left_out[0]) for part in self.parts)
        mean[used] = self.y[used] - errors * self.structure.outputs.size
        sd[used] = self._sd(np.asarray(sum(part.left_out[1][:, None] * part.variance for part in self.parts)))
        if len(used) < len(self.x):
            others = np.setdiff1d(np.arange(len(self.x)), used)
            prediction = self.predict(self.x[others])
            mean[others], sd[others] = prediction.mean, prediction.sd
        return calibra.Prediction(mean, np.hypot(sd, self.known_noise), self.dof)

    def condition(self, x: Array) -> "FittedProcess":
        if not len(x):
            return self
        parts = [Part(part.process.extended(self._scaled(x)), part.loading) for part in self.parts]
        used = np.append(self.structure.used, len(self.x) + np.arange(len(x)))
        structure = replace(self.structure, parts=parts, used=used)
        return FittedProcess(
            self.emulator, np.vstack([self.x, x]), np.vstack([self.y, self.mean(x)]), self.context, structure
        )

    @cached_property
    def _paths(self) -> list[SamplePaths]:
        rng = np.random.default_rng(self.context.seed)
        return [SamplePaths(part.process, part.loading, rng) for part in self.parts]

    def draws(self, rng: np.random.Generator, count: int) -> Callable[[Array], Array]:
        errors = [paths.errors(rng, count) for paths in self._paths]

        def block(x: Array) -> Array:
            total = np.zeros((len(x), count, self.y.shape[1]))
            for part, error in zip(self.parts, errors, strict=True):
                correlations = part.process.correlations(x)
                total += part.load(part.process.mean(x, correlations))[:, None]
                total += self.structure.widening * error(x, correlations)
            return self._natural(total)

        return lambda x: self._in_blocks(block, x, 2**17)

    def draw(self, rng: np.random.Generator) -> Callable[[Array], Array]:
        function = self.draws(rng, 1)
        return lambda x: function(x)[:, 0]
