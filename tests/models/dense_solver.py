"""The probabilistic solver by its definition: a Gaussian process updated with full matrices, in real time units."""

import numpy as np
from scipy.special import erf


def kernel_functions(kernel, length):
    """The derivative's covariance and its two antiderivatives."""
    if kernel == "uniform":
        width = 2 * length

        def r(lag):
            return width - np.minimum(abs(lag), width)

        def a(lag):
            return np.sign(lag) * (width**2 - r(lag) ** 2) / 2

        def b(lag):
            return width**2 * abs(lag) / 2 - (width**3 - r(lag) ** 3) / 6

    else:

        def r(lag):
            return np.sqrt(np.pi) * length * np.exp(-(lag**2) / (4 * length**2))

        def a(lag):
            return np.pi * length**2 * erf(lag / (2 * length))

        def b(lag):
            return lag * a(lag) + 2 * length**2 * (r(lag) - r(0))

    return r, a, b


def dense_pass(slope, initial, end, normals, times, *, kernel, steps, predictive, precision=1.0, delay=None):
    """The final mean (T, C) and covariance (T, T) at `times`, and the last probe. slope(t, u, lagged)."""
    count = len(normals)
    knots = np.linspace(0, end, count)
    r, a, b = kernel_functions(kernel, steps * knots[1])
    t = np.concatenate([knots, times, [] if delay is None else np.maximum(knots - delay, 0)])
    state = (b(t)[:, None] + b(t) - b(t[:, None] - t)) / precision
    cross = (a(t[:, None] - knots) + a(knots)) / precision
    derivative = r(knots[:, None] - knots) / precision
    mean, mean_slope = np.tile(np.array(initial, float), (len(t), 1)), np.zeros(normals.shape)
    for n in range(count):
        probe = mean[n] + np.sqrt(max(state[n, n], 0)) * normals[n]
        lagged = None if delay is None else mean[count + len(times) + n]
        surprise = np.array(slope(knots[n], probe, lagged)) - mean_slope[n]
        variance = derivative[n, n] * (2 if predictive and n else 1)
        with_state, with_slope = cross[:, n].copy(), derivative[:, n].copy()
        mean += np.outer(with_state, surprise / variance)
        mean_slope += np.outer(with_slope, surprise / variance)
        state -= np.outer(with_state, with_state / variance)
        cross -= np.outer(with_state, with_slope / variance)
        derivative -= np.outer(with_slope, with_slope / variance)
    wanted = slice(count, count + len(times))
    return mean[wanted], state[wanted, wanted], probe
