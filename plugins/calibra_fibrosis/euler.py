"""Forward Euler on equal cells, the scheme of Karagiannis, Hao and Lin (2021)."""

import numpy as np
from numba import njit

from calibra import Array
from calibra_fibrosis.model import CHEMOTAXIS, DECAY, DIFFUSION, reactions

_reactions = njit(reactions, error_model="numpy", inline="always")


def _advance(u: Array, lesion: Array, rates: tuple[float, ...], h: float, step: float, count: int) -> Array:
    """The fields (n, n, 10) after `count` steps. A cell at the border is its own neighbour: nothing flows there."""
    n = len(u)
    after = np.empty_like(u)
    mixing, kept = step * DIFFUSION / h**2, 1 - step * DECAY
    pull = step * CHEMOTAXIS / (2 * h**2)
    for _ in range(count):
        for i in range(n):
            up, down = max(i - 1, 0), min(i + 1, n - 1)
            for j in range(n):
                left, right = max(j - 1, 0), min(j + 1, n - 1)
                c = u[i, j]
                change = _reactions((c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8], c[9]), lesion[i, j], rates)
                for k in range(10):
                    around = u[up, j, k] + u[down, j, k] + u[i, left, k] + u[i, right, k] - 4 * c[k]
                    after[i, j, k] = kept[k] * c[k] + mixing[k] * around + step * change[k]
                for a, b in ((up, j), (down, j), (i, left), (i, right)):
                    after[i, j, 1] -= pull * (c[1] + u[a, b, 1]) * (u[a, b, 2] - c[2])
        u, after = after, u
    return u


# Not cached: numba would not notice a change to the reactions, which are in another file.
advance = njit(_advance, error_model="numpy")
