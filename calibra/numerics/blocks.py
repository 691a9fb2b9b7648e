"""Work on many points with many outputs, a few points at a time."""

from collections.abc import Callable

import numpy as np

from calibra.core.values import Array

_ENTRIES = 2**15
"""Arrays of this size stay in the cache. At eight times the size, a likelihood took more than twice as long."""


def in_blocks(function: Callable[..., Array], *arrays: Array | None, width: int) -> Array:
    """`function(*arrays)`, on so few rows at a time that arrays of `width` numbers for each row stay small.

    The function must treat each row on its own. Any array but the first may be None.
    """
    count, size = len(np.asarray(arrays[0])), max(_ENTRIES // max(width, 1), 1)
    if count <= size:
        return function(*arrays)

    def block(start: int) -> Array:
        return function(*(None if each is None else each[start : start + size] for each in arrays))

    first = block(0)
    whole = np.empty((count, *first.shape[1:]), first.dtype)
    whole[:size] = first
    for start in range(size, count, size):
        whole[start : start + size] = block(start)
    return whole
