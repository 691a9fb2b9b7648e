"""Which of the runs that were made elsewhere fill the space, as a random, Latin, Sobol' or grid design does."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from calibra.core.space import Space
from calibra.core.values import Array, Indices, Mask
from calibra.numerics.points import new_rows


@dataclass(frozen=True)
class _UniformityTuning:
    level: float = 1e-3
    """How seldom a random design fails. Making it again would cost all of its runs."""
    wasted_runs: float = 0.1
    """A small design may fail more often, which gives the tests some power, at this expected cost."""
    fewest: int = 8
    """Fewer points could pass wherever they lay."""
    fewest_levels: int = 3
    """A grid of corners alone would hide every curvature."""
    on_levels: float = 0.9
    """The share of points that make an axis a grid's, so that a stray run or two do not undo it."""
    level_slack: float = 0.02
    """Of the range, for a grid that was written with few digits."""
    full_grid: float = 0.7
    """The share of a grid's points that must be there. A search may have taken a few from its end."""
    same_axis: float = 0.8
    """The most that one axis has of the steps of a one-at-a-time study."""
    short_steps: float = 0.4
    """Of the mean square step between random points. Sorting a design by an output leaves longer ones."""
    short_sequence: int = 6
    """With fewer points for each axis, a Sobol' sequence has some pairs of axes that are nearly the same."""
    stratified: float = 0.6
    """The scaled distance under which axes are more even than chance makes them, whose median is 0.83."""
    most_correlation: float = 0.6
    """Of the median pair of axes, in such a sequence."""
    block: int = 600
    """Points whose distances are all compared. More would add time, and show little more."""
    references: int = 6
    """Random designs against which the distances to neighbours are ranked."""
    pairing: float = 2.0
    """Nearest neighbours come in pairs, which at most doubles the variance of their mean rank."""
    clustered_share: float = 0.8
    clustered_shape: float = 0.15
    """This share of a search's runs have a p-value for their nearest neighbour that is Beta(shape, 1)."""
    most_evidence: float = 3.0
    """In log odds, from one run: the search that follows a design crowds about the design's best point."""
    trims: tuple[float, ...] = (0, 0.1, 0.2, 0.35)
    """The shares of a stretch that are given up in turn, if it fails."""
    cut: float = 8.0
    """The log odds that it takes to cut runs off the ends of a design."""


_TUNING = _UniformityTuning()


def _spread_levels(column: Array, rng: np.random.Generator) -> Array:
    """If these are the even levels of a grid that spans the axis, each value at random within its level's share."""
    values, place, counts = np.unique(column, return_inverse=True, return_counts=True)
    is_level = counts >= max(2, counts.max() / 4)
    levels, count = values[is_level], int(is_level.sum())
    if count < _TUNING.fewest_levels or counts[is_level].sum() < _TUNING.on_levels * len(column):
        return column
    centres, with_ends = (np.arange(count) + 0.5) / count, np.linspace(0, 1, count)
    if (
        np.abs(levels - centres) + np.abs(levels - with_ends) > np.abs(centres - with_ends) + _TUNING.level_slack
    ).any():
        return column
    rank = (np.cumsum(is_level) - 1)[place]
    return np.where(is_level[place], (rank + rng.random(len(column))) / count, column)


def _distances(x: Array) -> Array:
    """(d,) Kolmogorov's distance of each axis from uniform, scaled as Stephens did so that one table serves."""
    count = len(x)
    distance = np.abs(np.sort(x, axis=0) - (np.arange(count)[:, None] + 0.5) / count).max(0) + 0.5 / count
    return np.asarray(distance * (count**0.5 + 0.12 + 0.11 / count**0.5))


def _is_stratified(x: Array) -> bool:
    return bool(np.median(_distances(x)) < _TUNING.stratified)


def _marginal_p(x: Array) -> Array:
    """For each axis: Kolmogorov's test, and the exact tests of the widest gap and of the range."""
    from scipy.special import kolmogorov

    count, span = len(x), np.ptp(x, axis=0)
    gap = np.diff(np.sort(x, axis=0), axis=0, prepend=0, append=1).max(0)
    so_narrow = span ** (count - 1) * (count - (count - 1) * span)
    return np.concatenate([kolmogorov(_distances(x)), (count + 1) * (1 - gap) ** count, so_narrow])


def _central_p(x: Array) -> Array:
    """Whether the points keep to the middle, or to the faces, over all axes together."""
    from scipy.special import ndtr

    return np.array([2 * ndtr(-abs(np.abs(x - 0.5).mean() - 0.25) * np.sqrt(48 * x.size))])


def _correlations(x: Array) -> Array:
    """In size, for each pair of axes."""
    with np.errstate(all="ignore"):
        return np.abs(np.nan_to_num(np.atleast_2d(np.corrcoef(x.T))))[np.triu_indices(x.shape[1], 1)]


def _is_walk(x: Array) -> bool:
    """Whether each run is a step from the last: along one axis, or a short one along all. A full grid's may be."""
    steps = np.diff(x, axis=0)
    if len(x) >= _TUNING.full_grid * math.prod(len(np.unique(column)) for column in x.T):
        return False
    alone = np.count_nonzero(steps[np.count_nonzero(steps, axis=1) == 1], axis=0)
    # Sorting a design by a rounded parameter also leaves steps along one axis, but always the same.
    one_at_a_time = alone.sum() > len(steps) / 2 and alone.max() < _TUNING.same_axis * alone.sum()
    return bool(one_at_a_time or (np.mean(steps**2, axis=0) < _TUNING.short_steps * 2 * x.var(0)).all())


def _crowding_p(x: Array, rng: np.random.Generator) -> Array:
    """Whether points have nearer neighbours than they would have in a design with the same values on each axis."""
    from scipy.spatial.distance import cdist
    from scipy.special import ndtr

    x = rng.permutation(x)[: _TUNING.block]
    count = len(x)
    own = (cdist(x, x, "cityblock") + np.diag(np.full(count, np.inf))).min(1)
    others = [cdist(x, rng.permuted(x, axis=0)[1:], "cityblock").min(1) for _ in range(_TUNING.references)]
    rank = np.mean(np.less_equal(others, own * (1 + 1e-9)))
    variance = _TUNING.pairing * (1 + 2 / _TUNING.references) / 12 / count
    return np.array([ndtr((rank - 0.5) / np.sqrt(variance))])


def _is_uniform(x: Array, rng: np.random.Generator) -> bool:
    """Whether x (k, d), in any order, passes every test, with Bonferroni's correction."""
    from scipy.special import betainc

    count, d = x.shape
    spread = np.column_stack([_spread_levels(column, rng) for column in x.T])
    correlations, families = _correlations(spread), [_marginal_p(spread), _central_p(spread)]
    if d > 1 and count < _TUNING.short_sequence * d and _is_stratified(x):
        if np.median(correlations) > _TUNING.most_correlation:
            return False
    elif d > 1:
        families += [betainc((count - 2) / 2, 0.5, 1 - correlations**2), _crowding_p(x, rng)]
    level = max(_TUNING.level, _TUNING.wasted_runs / count)
    return all((p * len(p) > level / len(families)).all() for p in families)


def _evidence(x: Array) -> Array:
    """(k,) the log odds that each run is a design's and not a search's, by how near it lies to another.

    A search's runs follow one another, so only those of the same block are compared.
    """
    from scipy.spatial.distance import cdist

    blocks = np.array_split(x, len(x) // _TUNING.block + 1)
    gap = np.concatenate([np.partition(cdist(block, block, "chebyshev"), 1)[:, 1] for block in blocks])[:, None]
    volume = np.prod(np.minimum(x + gap, 1) - np.maximum(x - gap, 0), axis=1)
    p, share, shape = -np.expm1(-len(x) * volume) + 1e-300, _TUNING.clustered_share, _TUNING.clustered_shape
    return np.asarray(np.maximum(-np.log(1 - share + share * shape * p ** (shape - 1)), -_TUNING.most_evidence))


def _best_stretch(evidence: Array) -> slice:
    """The consecutive runs with the most evidence. An end is cut off only for a clear gain."""
    total = np.append(0, np.cumsum(evidence))
    before = np.append(-_TUNING.cut, total[1:])
    after = np.append(total[:-1], total[-1] + _TUNING.cut)
    stop = int((after - np.minimum.accumulate(before)).argmax())
    return slice(int(before[: stop + 1].argmin()), stop)


def _trimmed(stretch: Indices, count: int) -> Iterator[Indices]:
    """The stretch, and less of it at each end that borders on a search, whose long steps look like a design's."""
    for share in _TUNING.trims if len(stretch) < count else (0,):
        cut = int(share * len(stretch))
        yield stretch[cut * (stretch[0] > 0) : len(stretch) - cut * (stretch[-1] < count - 1)]


def space_filling(space: Space, values: Array) -> Mask:
    """(k,) which of the runs at `values` (k, d), in the order in which they were made, form designs over the bounds.

    The runs of a design follow one another. A repeat, and a run outside the bounds, belongs to none.
    """
    rng, found = np.random.default_rng(0), np.zeros(len(values), bool)
    rows = np.flatnonzero(((values >= space.low) & (values <= space.high)).all(1))
    rows = rows[new_rows(space.encode(values[rows]))]
    x = space.encode(values[rows] + space.integer * rng.uniform(-0.5, 0.5, (len(rows), len(space))))
    if len(rows) < _TUNING.fewest:
        return found

    def is_design(own: Indices) -> bool:
        return len(own) >= _TUNING.fewest and not _is_walk(values[rows[own]]) and _is_uniform(x[own], rng)

    everything = np.arange(len(rows))
    if _is_stratified(x) and is_design(everything):
        found[rows] = True
        return found
    evidence, waiting = _evidence(x), [everything]
    while waiting:
        part = waiting.pop()
        stretch = _best_stretch(evidence[part])
        if len(own := part[stretch]) >= _TUNING.fewest:
            design = next(filter(is_design, _trimmed(own, len(rows))), own[:0])
            found[rows[design]] = True
            waiting += [part[: stretch.start], part[stretch.stop :]]
    return found
