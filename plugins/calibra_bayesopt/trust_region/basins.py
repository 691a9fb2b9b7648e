"""Where to start a descent, and how far to believe its end."""

import itertools

import numpy as np
from scipy.spatial.distance import cdist

from calibra import Array, Objective, Space, latin_hypercube
from calibra_bayesopt.trust_region.runs import SAME, Runs, gaps, runnable

_LISTED = 4096
"""A space of no more points than this is searched for unused points one by one."""


def scouts(space: Space, runs: Runs, busy: Array, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` new points, each far from the others and from every run."""
    if space.size <= _LISTED:
        whole = itertools.product(*map(np.arange, space.low, space.high + 1))
        candidates = space.encode(rng.permutation(np.array(list(whole))))
    else:
        candidates = runnable(space, latin_hypercube(8 * count, len(space), rng))
    room = np.minimum(runs.gaps(candidates), gaps(candidates, busy))
    chosen: list[Array] = []
    while len(chosen) < count and room.max() > SAME:
        chosen.append(candidates[room.argmax()])
        room = np.minimum(room, gaps(candidates, chosen[-1][None]))
    return np.array(chosen).reshape(-1, len(space))


def next_start(runs: Runs, visited: Array, ends: Array) -> int | None:
    """The row of a good run that may lie in a basin of its own: no better run, and no descent, has been near."""
    rows = runs.best(len(runs.x))
    rows = np.concatenate([rows[:300], rows[300 :: max(len(rows) // 300, 1)]])
    x = runs.x[rows]
    distances = cdist(x, x)
    distances[np.triu_indices(len(x))] = np.inf
    room = np.minimum(distances.min(axis=1), gaps(x, visited))
    # The value of a plateau is that of a descent that ended there.
    room[np.isclose(runs.value[rows, None], ends, rtol=1e-9, atol=0).any(axis=1)] = 0
    if room.max() <= SAME:
        return None
    return int(rows[np.argmax(room >= 0.6 * room.max())])


def looks_poor(objective: Objective, y: Array) -> bool:
    """Whether the residuals are too large for the stated noise, or follow one another too closely to be noise."""
    slope, weights = objective.loss.slope(y, objective.loss.profile(y))
    scores = slope[weights > 0] / np.sqrt(weights[weights > 0])
    squares, count = float(scores @ scores), len(scores)
    serial = float(scores[1:] @ scores[:-1]) * np.sqrt(count)
    return bool(squares > count + 4 * np.sqrt(2 * count) or (serial > 2 * squares and squares > 1e-3 * count))
