"""The solver's compiled loops. `plan` explains the symbols and the padding.

A right-hand side reaches the loops as the address of a C function. So they are compiled once for an
installation, whatever the equations, and a call spends no time on typing a function.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import njit, types
from numba.extending import intrinsic

from calibra import Array, Indices, compile_once

_POINTER = types.CPointer(types.float64)
SIGNATURE = types.int32(types.float64, _POINTER, _POINTER, _POINTER, _POINTER)
"""f(t, state, parameters, lagged, slope) fills `slope` and returns 1, or returns 0 to fail the draw."""

LARGEST_SLOPE = 1e10


def _call_address(typing_context: Any, address: Any, t: Any, u: Any, p: Any, lagged: Any, slope: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = zip(signature.args[2:], values[2:], strict=True)
        arguments = [values[1], *(context.make_array(kind)(context, builder, each).data for kind, each in arrays)]
        function = ir.FunctionType(ir.IntType(32), [each.type for each in arguments])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), arguments)

    return types.int32(address, types.float64, u, p, lagged, slope), generate


_call = intrinsic(_call_address)


def _factorise(r: Array, inflation: float, lower: Array, d: Array) -> None:
    """Fill L (N, m) and d from r, the covariances at lags 0 to m."""
    count, m = lower.shape
    for n in range(count):
        left = r[0]
        for k in range(max(m - n, 0), m):
            entry = r[m - k]
            for i in range(k):
                entry -= lower[n, i] * lower[n - m + k, i + m - k] * d[n + i]
            lower[n, k] = entry / d[n + k]
            left -= lower[n, k] * entry
        d[n + m] = left * inflation if n else left


def _substitute(lower: Array, first: Indices, before: Array, windows: Array) -> None:
    """Solve with L, in place, along each window. A window's entries before its `first` are those of `before`."""
    count, m = lower.shape
    for p in range(len(first)):
        for k in range(windows.shape[1]):
            j = first[p] + k - m
            entry = 0.0
            if 0 <= j < count:
                entry = windows[p, k]
                for i in range(m):
                    entry -= lower[j, i] * (windows[p, k - m + i] if k + i >= m else before[j + i])
            windows[p, k] = entry


def _sweep(
    address: int,
    parameters: Array,
    start: float,
    h: float,
    lower: Array,
    d: Array,
    settled: Array,
    values: Array,
    slopes: Array,
    probe_sd: Array,
    spread: Array,
    normals: Array,
    lags: Array,
    delayed: Indices,
    past: Array,
    z: Array,
    prefix: Array,
) -> int:
    """Interrogate the equations at each knot, filling z and `prefix`. Returns how many knots succeeded."""
    count, m = lower.shape
    states = z.shape[1]
    u, slope, lagged = np.empty(states), np.empty(states), np.empty((len(lags), states))
    for n in range(count):
        for c in range(states):
            probe = prefix[n, c] + probe_sd[n] * spread[c] * normals[n, c]
            for k in range(m):
                probe += values[n, k] * z[n + k, c]
            u[c] = probe
        for which in range(len(lags)):
            then = n - lags[which]
            if then <= 0:
                for c in delayed:
                    lagged[which, c] = past[which, min(n, past.shape[1] - 1), c]
                continue
            i = min(int(then), n - 1)
            x = then - i
            for c in delayed:
                left, right, left_slope, right_slope = prefix[i, c], prefix[i + 1, c], 0.0, 0.0
                for k in range(min(values.shape[1], n - i + m)):
                    left += values[i, k] * z[i + k, c]
                    left_slope += slopes[i, k] * z[i + k, c]
                    right += values[i + 1, k] * z[i + 1 + k, c]
                    right_slope += slopes[i + 1, k] * z[i + 1 + k, c]
                bend = x * (1 - x) * ((1 - x) * left_slope - x * right_slope)
                lagged[which, c] = left + x * x * (3 - 2 * x) * (right - left) + bend
        if not _call(address, start + n * h, u, parameters, lagged, slope):
            return n
        weight = 1 / d[n + m]
        for c in range(states):
            if not abs(slope[c]) <= LARGEST_SLOPE * max(1.0, abs(prefix[0, c])):
                return n
            innovation = h * slope[c]
            for k in range(m):
                innovation -= lower[n, k] * d[n + k] * z[n + k, c]
            z[n + m, c] = innovation * weight
            prefix[n + 1, c] = prefix[n, c] + settled[n] * z[n, c]
    return len(lower)


def _read(
    z: Array, prefix: Array, first: Indices, values: Array, root: Array, spread: Array, normals: Array, out: Array
) -> None:
    """Fill `out` (T, C) with the final mean plus the running sum of random increments."""
    for c in range(z.shape[1]):
        noise = 0.0
        for p in range(len(first)):
            for k in range(min(len(root), p + 1)):
                noise += root[k, p - k] * normals[p - k, c]
            mean = prefix[first[p], c]
            for k in range(values.shape[1]):
                mean += values[p, k] * z[first[p] + k, c]
            out[p, c] = mean + spread[c] * noise


_jit = partial(njit, error_model="numpy")
factorise = compile_once(_jit, _factorise)
substitute = compile_once(_jit, _substitute)
sweep = compile_once(_jit, _sweep)
read = compile_once(_jit, _read)
