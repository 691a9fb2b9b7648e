"""Synthetic noise of each kind that the default likelihood should recognise."""

import numpy as np
from scipy.signal import lfilter


def drifting(innovations, correlation):
    """A stationary first-order autoregression with the innovations' variance."""
    scaled = innovations * np.sqrt(1 - correlation**2)
    scaled[0] = innovations[0]
    return lfilter([1], [1, -correlation], scaled)


def noise(kind, y, rng, correlation=0.8):
    """About the true outputs y."""
    size, normals = 0.03 * np.abs(y).max(), rng.standard_normal(len(y))
    growing = 0.1 * size + 0.08 * np.abs(y)
    match kind:
        case "plain":
            return size * normals
        case "correlated":
            return size * drifting(normals, correlation)
        case "growing":
            return growing * normals
        case "heavy-tailed":
            return size * rng.standard_t(3, len(y))
        case "mixed":
            return growing / 2 * drifting(rng.standard_t(4, len(y)), correlation)
    raise ValueError(kind)


KINDS = "plain", "correlated", "growing", "heavy-tailed", "mixed"
