"""Tests, and how several of them share one level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calibra import Array, Fault, Indices
from calibra_fit.residuals.layout import Sequences


@dataclass(frozen=True)
class Test:
    kind: str
    p: float
    """The chance of so strong a sign in a sound study."""
    size: float
    """The effect, over the least that matters."""
    found: str
    """What it shows, if it is significant: a sentence without its full stop."""
    fault: Fault | None
    """That of the noise model which would give it. None if only the model or the search can be at fault."""
    weight: float = 1.0


def strongest(tests: Sequence[Test], level: float, excused: Mapping[str, float]) -> Test | None:
    """The clearest of those that matter, and are significant when all share the level (Bonferroni).

    `excused` gives for a kind of test the size up to which something else explains it.
    """
    total = sum(test.weight for test in tests)
    failed = [
        test for test in tests if test.p * total < level * test.weight and test.size > max(1, excused.get(test.kind, 0))
    ]
    return min(failed, key=lambda test: test.p, default=None)


@dataclass(frozen=True)
class Explained:
    """An analysis of variance: the part of some values that smooth curves through each sequence explain."""

    p: float
    ratio: float
    """Fisher's F: the variance along the curves, over that of the rest."""
    excess: float
    """The explained variance of one value, less what chance would give."""
    item: int
    """One of the sequence that shows it most."""


def explained(
    values: Array, basis: Array, dof: float, sequences: Sequences, cosines: int, *, taken: int = 0
) -> Explained | None:
    """Test values (k,) whose covariance is a multiple of I - basis basisᵀ, and whose trace is `dof`.

    Each sequence gets a constant and further cosines, one for every two items. None if that leaves nothing to test.
    `taken` counts means that were subtracted from the values, and that `basis` does not hold.
    The sums of squares are weighted chi-squares with weights of at most 1, so the F distribution errs on the safe side.
    """
    from scipy.special import fdtrc

    order, length = sequences.order, sequences.length
    if not len(order):
        return None
    columns = np.column_stack([values, basis])[order]
    squares, own_dof = np.zeros(len(sequences.starts)), -float(taken)
    for j in range(min(cosines, length.max() // 2)):
        is_used = j < length // 2
        cosine = is_used * np.sqrt((1 + (j > 0)) / length) * np.cos(np.pi * j * (sequences.rank + 0.5) / length)
        coefficients = sequences.sums(cosine[:, None] * columns)
        squares += coefficients[:, 0] ** 2
        own_dof += is_used[sequences.starts].sum() - (coefficients[:, 1:] ** 2).sum()
    # Under half a degree of freedom, the fit has taken nearly all that these curves could show.
    if own_dof < 0.5 or dof - own_dof < 2 or not squares.any():
        return None
    own_dof = max(own_dof, 1)
    rest = max(values @ values - squares.sum(), 1e-12 * squares.sum()) / (dof - own_dof)
    ratio = float(squares.sum() / own_dof / rest)
    excess = float(squares.sum() - own_dof * rest) / len(values)
    item = int(order[sequences.starts[squares.argmax()]])
    return Explained(float(fdtrc(own_dof, dof - own_dof, ratio)), ratio, excess, item)


def means_by(labels: Indices, values: Array) -> Array:
    """(k,) for each item, the mean of those with its label."""
    return np.asarray((np.bincount(labels, values) / np.maximum(np.bincount(labels), 1))[labels])
