"""Sums over the observations that share a cell, an output or a group."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from calibra import Array

Label = TypeVar("Label", bound=Hashable)
Scalar = TypeVar("Scalar", bound=np.generic)


class Partition(Generic[Label]):
    """n items, split into parts by their labels. Parts are in order of first appearance."""

    def __init__(self, labels: Iterable[Label]) -> None:
        position: dict[Label, int] = {}
        self.index = np.array([position.setdefault(label, len(position)) for label in labels], dtype=np.intp)
        """(n,) each item's part."""
        self.labels = list(position)
        self.sizes = np.bincount(self.index)
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._order = np.argsort(self.index, kind="stable") if (np.diff(self.index) < 0).any() else slice(None)
        self._singletons = len(self.labels) == len(self.index)

    def sum(self, items: Array) -> Array:
        """(..., parts) from (..., n)."""
        return items if self._singletons else np.add.reduceat(items[..., self._order], self._starts, axis=-1)

    def extremes(self, items: Array) -> tuple[Array, Array]:
        """Each part's least and greatest item, ignoring NaN."""
        ordered = items[self._order]
        return np.fmin.reduceat(ordered, self._starts), np.fmax.reduceat(ordered, self._starts)

    def spread(self, parts: NDArray[Scalar]) -> NDArray[Scalar]:
        """(..., n) from (..., parts)."""
        return parts if self._singletons else parts.take(self.index, axis=-1)
