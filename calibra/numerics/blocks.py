"""Work on many points with many outputs, a few points at a time."""

from collections.abc import Callable

import numpy as np

from calibra.core.values import Array

_ENTRIES = 2**15
"""Arrays of this size stay in the cache. At eight times the size, a likelihood took more than twice as long."""


def row_blocks(count: int, width: int) -> list[slice]:
    """Blocks of so few of `count` rows that an array of `width` numbers for each row stays small."""
    size = max(_ENTRIES // max(width, 1), 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def in_blocks(function: Callable[..., Array], first: Array, *others: Array | None, width: int) -> Array:
    """`function(first, *others)`, on one of the `row_blocks` at a time. It must treat each row on its own."""
    blocks = row_blocks(len(first), width)
    if len(blocks) < 2:
        return function(first, *others)
    parts = (function(first[rows], *(None if each is None else each[rows] for each in others)) for rows in blocks)
    part = next(parts)
    whole = np.empty((len(first), *part.shape[1:]), part.dtype)
    whole[blocks[0]] = part
    for rows, part in zip(blocks[1:], parts, strict=True):
        whole[rows] = part
    return whole
