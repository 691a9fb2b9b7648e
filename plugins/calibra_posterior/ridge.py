"""Trace a curved ridge to its ends.

A mixture that is fitted to particles extrapolates only a little way round a bend, and few particles lie there to teach
it more. An even cover of the region above a level of density has as many points at the ends as in the middle, and
never gives up ground, so each new fit to it reaches farther.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibra import Array
from calibra.numerics import Mixture, Particles, farthest_rows, gaps, nearest_rows


@dataclass(frozen=True)
class _RidgeTuning:
    level: float = 0.02
    """The ridge ends where the density falls to this quantile of the tempered particles', over 3 sds out."""
    fronts: int = 2
    """Of the newest points, and as many of the outermost, where an end may have stalled."""
    neighbourhoods: tuple[float, ...] = (0.2, 0.5, 0.1)
    """Shares of the cover about a front, taken in turn: a long arc points farther, and a short one turns sharper."""
    outermost: int = 4
    """Of so many proposals, only the one that is farthest from its front's neighbourhood is evaluated."""
    advance: float = 2.0
    """A point that is this many of the cover's spacings from where it was, a turn of neighbourhoods ago, is new."""
    most_steps: int = 45


_TUNING = _RidgeTuning()


def _beyond(near: Array, scale: Array, like: Mixture, count: int, rng: np.random.Generator) -> Array:
    """Proposals that carry on from these points of the cover."""
    z = like.refitted(near).draw(_TUNING.outermost * count, rng)[0]
    return z[np.argsort(-np.linalg.norm((z - near.mean(0)) / scale, axis=1))[:count]]


def trace_ridge(log_density: Callable[[Array], Array], particles: Particles, rng: np.random.Generator) -> Mixture:
    """A mixture that evenly covers the ridge on which the particles lie."""
    level = np.quantile(particles.log_density, _TUNING.level)
    size, dimensions = particles.z.shape
    cover = np.unique(particles.z, axis=0)
    earlier = [cover.mean(0, keepdims=True)] * len(_TUNING.neighbourhoods)
    for step in range(_TUNING.most_steps):
        scale = cover.std(0) + 1e-300
        now, before = cover / scale, earlier[step] / scale
        spacing = np.median(gaps(now[::2], now[1::2]))
        if gaps(now, before).max() <= _TUNING.advance * spacing:
            break
        share = _TUNING.neighbourhoods[step % len(_TUNING.neighbourhoods)]
        neighbours = max(int(share * size), 3 * (dimensions + 1))
        fronts = [farthest_rows(now, known, _TUNING.fronts) for known in (before, now.mean(0, keepdims=True))]
        arcs = [cover[nearest_rows(now[row], now, neighbours)] for row in np.union1d(*fronts)]
        z = np.vstack([_beyond(arc, scale, particles.mixture, size // 2, rng) for arc in arcs])
        both = np.vstack([cover, z[log_density(z) > level]])
        earlier.append(cover)
        cover = both[np.sort(farthest_rows(both / scale, both[:0], size))]
    return particles.mixture.refitted(cover)
