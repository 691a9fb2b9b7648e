"""Whether a point has been run, and which points are nearest or farthest. A point is a row of d numbers."""

import math

import numpy as np

from calibra.core.values import Array, Indices

UNIFORM_PRECISION = 12.0
"""One over the variance of the unit interval. Added to a curvature, it bounds a direction that data leave flat."""
SAME_OPTIMUM = 0.01
"""Descents that are not polished end about this far apart in one minimum of the unit cube."""
SAME_POINT = 1e-11
"""Points of the unit cube that are no farther apart than this are one point.

It is above the rounding on the way to natural units and back, and below the shortest finite difference, 1e-10.
"""


def _distances(x: Array, others: Array) -> Array:
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(x, others))


def gaps(x: Array, others: Array) -> Array:
    """(k,) the distance from each of x (k, d) to the nearest of the others (n, d); infinite if there are none."""
    return np.asarray(_distances(x, others).min(axis=1, initial=np.inf))


def nearest_rows(point: Array, others: Array, count: int) -> Indices:
    """The rows of the `count` others (n, d) that are nearest the point (d,), nearest first. Ties keep their order."""
    distance = _distances(point[None], others)[0]
    rows = np.arange(len(others))
    if count < len(others):
        rows = np.flatnonzero(distance <= np.partition(distance, count)[count])
    return rows[np.argsort(distance[rows], kind="stable")][:count]


def farthest_rows(x: Array, known: Array, count: int, weights: Array | None = None) -> Indices:
    """Up to `count` rows of x (k, d), each the farthest from the `known` (n, d) and from those before it.

    None is a repeat. Positive `weights` (k,) multiply the distances.
    """
    room = gaps(x, known)
    chosen: list[int] = []
    for _ in range(count):
        is_new = room > SAME_POINT
        if not is_new.any():
            break
        worth = room if weights is None else weights * room
        chosen.append(int(np.where(is_new, worth, 0).argmax()))
        room = np.minimum(room, gaps(x, x[chosen[-1:]]))
    return np.array(chosen, dtype=np.intp)


def new_rows(x: Array, known: Array | None = None) -> Indices:
    """The rows of x (k, d), in order, that repeat neither one of the `known` (n, d) nor an earlier row."""
    from scipy.spatial import KDTree

    offset = 0 if known is None else len(known)
    points = x if known is None else np.vstack([known, x])
    # Exact repeats go first: among integers there are many, and the tree would list every pair of them.
    rows = np.sort(np.unique(points, axis=0, return_index=True)[1])
    if len(rows) > 1:
        pairs = KDTree(points[rows]).query_pairs(SAME_POINT, output_type="ndarray")
        rows = np.delete(rows, pairs.max(axis=1))
    return rows[rows >= offset] - offset


def point_keys(x: Array) -> list[int]:
    """A dictionary key for each of x (k, d), for searches that cannot afford a distance for each evaluation.

    Points with one key are one point. Now and then a point and its rounded copy have two, which costs a repeat.
    """
    dimensions = x.shape[1]
    # The diagonal of a cell of this grid is no longer than SAME_POINT.
    cells_per_axis = max(10, math.sqrt(dimensions)) / SAME_POINT
    cells = np.rint(x * cells_per_axis).astype(np.int64, order="C")
    return list(map(hash, cells.view(f"V{8 * dimensions}").ravel().tolist()))
