"""A user's right-hand side, as the C function that the solver's loops call."""

import ctypes
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numba import carray, cfunc, literal_unroll, njit, types
from numba.extending import is_jitted, overload

from calibra import Array, InputError, code_fingerprint
from calibra_probode.grid import System
from calibra_probode.loops import SIGNATURE

Slope = Callable[..., Any]

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_double, _DOUBLES, _DOUBLES, _DOUBLES, _DOUBLES)


def _store(values: Any, out: Array) -> None:
    out[:] = values


def _store_compiled(values: Any, out: Any) -> Any:
    def from_number(values: Any, out: Any) -> None:
        out[0] = values

    def from_tuple(values: Any, out: Any) -> None:
        c = 0
        for value in literal_unroll(values):  # The entries' types may differ, as in (u[1], 0).
            out[c] = value
            c += 1  # noqa: SIM113

    def from_sequence(values: Any, out: Any) -> None:
        for c in range(len(out)):
            out[c] = values[c]

    if isinstance(values, types.Number):
        return from_number
    return from_tuple if isinstance(values, types.Tuple) else from_sequence


overload(_store, strict=False)(_store_compiled)


class Equations:
    """slope(t, u, p), or slope(t, u, p, lagged) with delays: compiled if numba can, and otherwise called back."""

    def __init__(self, slope: Slope, names: tuple[str, ...], states: int, delays: int) -> None:
        self.slope, self.names, self.states, self.delays = slope, names, states, delays
        self._raised: BaseException | None = None
        try:
            self._function = self._compile()
            self.address: int = self._function.address
        except Exception as error:  # numba refuses code with errors of many types, KeyError among them.
            reason = next((line for line in str(error).splitlines() if line and "pipeline" not in line), "")
            warnings.warn(
                f"numba cannot compile {getattr(slope, '__name__', 'the slope')}, so it runs in Python, "
                f"about 100 times more slowly: {reason}",
                stacklevel=4,
            )
            self._function = _CALLBACK(self._call_back)
            self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def _compile(self) -> Any:
        slope = self.slope if is_jitted(self.slope) else njit(error_model="numpy", boundscheck=True)(self.slope)
        record = np.dtype([(name, float) for name in self.names or ("_",)])
        states, delays = self.states, self.delays

        def ordinary(t: float, u: Any, p: Any, lagged: Any, out: Any) -> int:
            _store(slope(t, carray(u, states), carray(p, 1, record)[0]), carray(out, states))
            return 1

        def delayed(t: float, u: Any, p: Any, lagged: Any, out: Any) -> int:
            earlier = carray(lagged, (delays, states))
            _store(slope(t, carray(u, states), carray(p, 1, record)[0], earlier), carray(out, states))
            return 1

        t, u, _, lagged, out = SIGNATURE.args
        return cfunc(SIGNATURE.return_type(t, u, types.voidptr, lagged, out))(delayed if delays else ordinary)

    def _call_back(self, t: float, u: Any, p: Any, lagged: Any, out: Any) -> int:
        try:
            earlier = [np.reshape(lagged[: self.delays * self.states], (self.delays, -1))] if self.delays else []
            named = dict(zip(self.names, p[: len(self.names)], strict=True))
            with np.errstate(all="ignore"):
                values = self.slope(t, np.array(u[: self.states]), named, *earlier)
            for c, value in enumerate(np.ravel(values)[: self.states]):
                out[c] = value
        except ArithmeticError:
            return 0
        except BaseException as error:  # It cannot pass through C, so `reraise` takes it up afterwards.
            self._raised = error
            return 0
        return 1

    def reraise(self) -> None:
        """Raise whatever the slope raised during the last pass."""
        error, self._raised = self._raised, None
        if error is not None:
            raise error

    def system(
        self,
        initial: Array,
        parameters: Mapping[str, float],
        delays: Sequence[float],
        history: Callable[[float, Mapping[str, float]], Any] | None,
    ) -> System:
        """The equations with these inputs."""
        return System(
            self.address,
            initial,
            np.array([parameters[name] for name in self.names] or [0], dtype=float),
            np.array(delays, dtype=float),
            np.arange(self.states),
            None if history is None else lambda t: history(t, parameters),
        )


_compiled: dict[Any, Equations] = {}


def equations_for(
    slope: Slope, start: float, initial: Array, parameters: Mapping[str, float], delays: int
) -> Equations:
    """The slope's `Equations`, compiled again only if its code, or a global that it reads, has changed."""
    # One call in Python shows a mistake with an ordinary traceback, where compiled code would not.
    earlier = [np.tile(initial, (delays, 1))] if delays else []
    with np.errstate(all="ignore"):
        found = np.size(getattr(slope, "py_func", slope)(start, initial.copy(), dict(parameters), *earlier))
    if found != len(initial):
        raise InputError(f"the slope returns {found} values for {len(initial)} states. Return one for each state.")
    shape = (tuple(parameters), len(initial), delays)
    key = (*code_fingerprint(slope).values(), *shape)
    if key not in _compiled:
        _compiled[key] = Equations(slope, *shape)
    return _compiled[key]
