"""Time courses and steady states, from libroadrunner."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calibra import Array, RunFailedError
from calibra_petab.sbml import Model

_SOONEST_STEADY, _LATEST_STEADY = 1e3, 1e12
_MOST_STEPS = 100_000


class Solver:
    """One compiled model. Nothing that a call leaves behind affects the next."""

    def __init__(self, model: Model, relative: float, absolute: float) -> None:
        import roadrunner

        roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
        self._model, self._relative, self._absolute = model, relative, absolute
        self._runner = roadrunner.RoadRunner(model.text)
        self._everything = roadrunner.SelectionRecord.ALL
        self._integrator = self._runner.getIntegrator()
        self._integrator.setValue("relative_tolerance", relative)
        self._integrator.setValue("maximum_num_steps", _MOST_STEPS)
        self._unknowns = len(self._integrator.getAbsoluteToleranceVector())
        # The conditions of one run often share their pre-equilibration.
        self.equilibrium = functools.lru_cache(maxsize=16)(self._equilibrium)

    def start(self, values: Mapping[str, float]) -> None:
        """Go to time 0, with these values in place of the model's own."""
        state: Any = self._runner.model
        self._runner.reset(self._everything)
        for name, start in self._model.starts.items():
            if name in values:
                state.setValue(self._model.selectors[name], float(values[name]))
            elif start is not None:
                target, source = start
                state.setValue(target, state.getValue(source) if isinstance(source, str) else source)
        if self._unknowns:
            # The solver integrates amounts, which in a real cell's volume would all be below the tolerance.
            smallest = min([1.0, *(size for size in map(state.getValue, self._model.compartments) if size > 0)])
            self._integrator.setValue("absolute_tolerance", [self._absolute * smallest] * self._unknowns)

    def read(self, names: Sequence[str]) -> Array:
        """The quantities' values now."""
        return np.array([self._runner.getValue(self._model.selectors[name]) for name in names])

    def course(self, names: Sequence[str], times: Sequence[float]) -> Array:
        """(times, names) from the present state, which is at the first of the times."""
        if len(times) == 1:
            return self.read(names)[None]
        selections = ["time", *(self._model.selectors[name] for name in names)]
        try:
            return np.array(self._runner.simulate(times=times, selections=selections))[:, 1:]
        except RuntimeError as error:
            raise RunFailedError(str(error).partition("; In ")[0], cause="integration failed") from None

    def settle(self, now: float) -> None:
        """Integrate until a tenfold stretch of time changes nothing. Unlike Newton's method, this keeps totals."""
        names = self._model.states
        while True:
            later = max(10 * now, 1.0)
            before, after = self.course(names, [now, later])
            moving = ~(np.abs(after - before) <= 100 * (self._relative * np.abs(after) + self._absolute))
            if later >= _SOONEST_STEADY and not moving.any():
                return
            if later >= _LATEST_STEADY:
                raise RunFailedError(f"{names[moving.argmax()]} still changes at time {later:g}.", "no steady state")
            now = later

    def _equilibrium(self, values: tuple[tuple[str, float], ...]) -> dict[str, float]:
        self.start(dict(values))
        self.settle(0.0)
        return dict(zip(self._model.states, self.read(self._model.states).tolist(), strict=True))
