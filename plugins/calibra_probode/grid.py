"""Passes of the solver over one grid."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from calibra import Array, Indices, RunFailedError
from calibra_probode import loops
from calibra_probode.kernels import Kernel
from calibra_probode.plan import Readout, plan_for


@dataclass(frozen=True, eq=False)
class System:
    """C equations with their inputs."""

    address: int
    """Of a C function with `loops.SIGNATURE`."""
    initial: Array
    parameters: Array
    delays: Array = field(default_factory=lambda: np.empty(0))
    delayed: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    """The states whose earlier values the equations read."""
    history: Callable[[float], Array] | None = None
    """The state before the start. Without it: the initial state."""


class Grid:
    """`count` even knots from `start` to `end`, and T rising output times among them."""

    def __init__(self, kernel: Kernel, predictive: bool, count: int, start: float, end: float, times: Array) -> None:
        self.plan = plan_for(kernel, predictive, count)
        self.start, self.step = start, (end - start) / (count - 1)
        self.readout = Readout(self.plan, np.minimum((times - start) / self.step, count - 1))

    def mean(self, system: System) -> Array:
        """(T, C) the solution with every random number at zero."""
        normals = np.zeros((self.plan.count + len(self.readout.times), len(system.initial)))
        return self._solve(system, normals[0], normals, np.empty((0, 0)))

    def draw(self, system: System, precision: float | Array, rng: np.random.Generator) -> Array:
        """(T, C) one draw, with the method's own spread."""
        shape = (self.plan.count + len(self.readout.times), len(system.initial))
        return self.transform(system, precision, rng.standard_normal(shape))

    def transform(self, system: System, precision: float | Array, normals: Array) -> Array:
        """(T, C) the draw that these standard normals (N + T, C) give: the probes' first, then the outputs'."""
        spread = np.full(len(system.initial), (self.step**3 / precision) ** 0.5)
        return self._solve(system, spread, normals, self.readout.root)

    def _solve(self, system: System, spread: Array, normals: Array, root: Array) -> Array:
        plan, readout, states = self.plan, self.readout, len(system.initial)
        values, slopes = plan.delay_tables if len(system.delays) else (plan.probe_values, plan.probe_values)
        z, prefix = np.zeros((plan.count + plan.width, states)), np.empty((plan.count + 1, states))
        prefix[0] = system.initial
        lags = system.delays / self.step
        reached = loops.sweep(
            system.address,
            system.parameters,
            self.start,
            self.step,
            plan.lower,
            plan.d,
            plan.settled,
            values,
            slopes,
            plan.probe_sd,
            spread,
            normals,
            lags,
            system.delayed,
            self._past(system),
            z,
            prefix,
        )
        if reached < plan.count:
            raise RunFailedError(
                f"the solution blew up at time {self.start + reached * self.step:.4g}, with steps of {self.step:.3g}. "
                "If the equations are stiff there, raise grid_points.",
                cause="diverged",
            )
        out = np.empty((len(readout.times), states))
        loops.read(z, prefix, readout.first, readout.values, root, spread, normals[plan.count :], out)
        return out

    def _past(self, system: System) -> Array:
        """(delays, knots, C) the history as each of the first knots sees it."""
        knots = 1
        if system.history is not None:
            knots = min(int(system.delays.max() / self.step) + 1, self.plan.count)
        past = np.empty((len(system.delays), knots, len(system.initial)))
        past[:] = system.initial
        if system.history is not None:
            for seen, delay in zip(past, system.delays, strict=True):
                for n in range(min(int(delay / self.step) + 1, knots)):
                    seen[n] = system.history(self.start + min(n * self.step - delay, 0))
        return past


@lru_cache(maxsize=32)
def grid_for(kernel: Kernel, predictive: bool, count: int, times: bytes) -> Grid:
    """The grid from the first output time to the last. They come as an array's bytes, so that it can be kept."""
    wanted = np.frombuffer(times)
    return Grid(kernel, predictive, count, float(wanted[0]), float(wanted[-1]), wanted)
