"""The seven Metropolis-Hastings operators, for s steps of n chains in d dimensions.

All random numbers are drawn before the first step, so that they do not depend on what is accepted.
Chains 2i and 2i + 1 are partners: a k-point crossover must be given to both or to neither.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from calibra import Array, Indices, Mask
from calibra_pisaa.target import BiasedDensity
from calibra_pisaa.tuning import TUNING

OPERATORS = METROPOLIS, HIT_AND_RUN, K_POINT, SNOOKER, LINEAR, DIFFERENCE, CROSSOVER = range(7)
"""The first three are mutations, which read no other chain."""


@dataclass(frozen=True, eq=False)
class Donors:
    """k states that crossovers may read, and that stay as they are meanwhile."""

    x: Array
    odds: Array
    """(k,) how likely snooker and linear are to draw each, up to a factor."""


@dataclass(frozen=True, eq=False)
class Moves:
    """What each chain will try at each step."""

    operator: Indices
    """(s, n)"""
    shift: Array
    """(s, n, d) the displacement; for snooker, the donor."""
    stride: Array
    """(s, n) how far snooker goes along the line from its donor."""
    swap: Mask
    """(s, n, d) the coordinates that a k-point crossover takes from the partner."""
    log_uniform: Array
    """(s, n) a move is accepted if its log ratio is above this."""


@dataclass(frozen=True, eq=False)
class Walk:
    """Where the chains went."""

    x: Array
    """(n, d) the last states."""
    energies: Array
    """(s, n) after each step."""
    acceptance: Array
    """(s, n) each move's probability of acceptance."""


def draw(odds: Array, shape: int | tuple[int, ...], rng: np.random.Generator) -> Indices:
    """Indices with these odds. Several times quicker than `rng.choice` for so few."""
    total = odds.cumsum()
    return np.asarray(total.searchsorted(rng.random(shape) * total[-1], side="right"))


def reflect(x: Array) -> Array:
    """The points mirrored at the faces of the unit cube, until they are inside."""
    return np.asarray(np.abs(x - 2 * np.rint(x / 2)))


def _two_of(size: int, count: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """`count` pairs of indices below `size`, distinct if that is possible."""
    first, gap = (rng.random((2, count)) * [[size], [size - 1]]).astype(np.intp)
    return first, (first + 1 + gap) % size


def draw_moves(operator: Indices, scale: Array, donors: Donors, rng: np.random.Generator) -> Moves:
    """The moves for these operators (s, n) at these scales (s, n)."""
    dimensions = donors.x.shape[1]
    kinds = operator.ravel()
    scales = scale.reshape(-1, 1)
    shift = scales * rng.standard_normal((len(kinds), dimensions))
    stride = scales * rng.standard_normal(scales.shape)
    swap = np.zeros(shift.shape, dtype=bool)
    log_uniform = -rng.standard_exponential(len(kinds))
    axes = np.arange(dimensions)

    if len(rows := np.flatnonzero(kinds == HIT_AND_RUN)):
        shift[rows] *= stride[rows] / np.linalg.norm(shift[rows], axis=1, keepdims=True)
    if len(rows := np.flatnonzero(kinds == K_POINT)):
        first, second = _two_of(dimensions, len(rows), rng)
        second = np.where(rng.random(len(rows)) < 0.5, first, second)
        shift[rows] *= (axes == first[:, None]) | (axes == second[:, None])
    if len(rows := np.flatnonzero(kinds == SNOOKER)):
        shift[rows] = donors.x[draw(donors.odds, len(rows), rng)]
    if len(rows := np.flatnonzero(kinds == LINEAR)):
        direction = donors.x[draw(donors.odds, len(rows), rng)] - 0.5
        shift[rows] = scales[rows] * rng.uniform(-1, 1, (len(rows), 1)) * direction
    if len(rows := np.flatnonzero(kinds == DIFFERENCE)):
        first, second = _two_of(len(donors.x), len(rows), rng)
        jitter = TUNING.least_scale * shift[rows] / scales[rows]  # Two donors may be copies of one chain.
        shift[rows] = scales[rows] * (donors.x[first] - donors.x[second]) + jitter
    if len(rows := np.flatnonzero(kinds == CROSSOVER)):
        pairs = len(rows) // 2
        first, second = _two_of(dimensions - 1, pairs, rng)
        one_cut = (rng.random(pairs) < 0.5) | (first == second)
        second = np.where(one_cut, dimensions, second)
        swap[rows] = np.repeat((axes > first[:, None]) ^ (axes > second[:, None]), 2, axis=0)
        log_uniform[rows[1::2]] = log_uniform[rows[::2]]

    shape, full = operator.shape, (*operator.shape, dimensions)
    return Moves(operator, shift.reshape(full), stride.reshape(shape), swap.reshape(full), log_uniform.reshape(shape))


def walk(
    x: Array, energy: Array, target: BiasedDensity, moves: Moves, selection: Callable[[Array], float] | None = None
) -> Generator[Array, Array, Walk]:
    """Make the moves from states x (n, d) of finite energy (n,): yield each step's points, receive their values.

    `selection` is for chains that were chosen by their energy. From the proposed energies it gives the log
    of the odds of choosing them again, over the odds that they had.
    """
    steps, chains = moves.operator.shape
    partner = np.minimum(np.arange(chains) ^ 1, chains - 1)
    mutates = moves.operator <= K_POINT
    snookers = moves.operator == SNOOKER
    crosses = moves.operator == CROSSOVER
    energies = np.empty((steps, chains))
    log_ratios = np.zeros((steps, chains))
    for step in range(steps):
        shift, log_ratio, paired = moves.shift[step], log_ratios[step], crosses[step]
        y = x + shift
        # Reflection keeps a mutation symmetric. It would not do so for a crossover, which is rejected instead.
        np.copyto(y, reflect(y), where=mutates[step, :, None])
        if len(rows := snookers[step].nonzero()[0]):
            line = x[rows] - shift[rows]
            # At its donor a chain has no line to follow: NaN then puts the proposal outside.
            with np.errstate(divide="ignore", invalid="ignore"):
                stretch = 1 + moves.stride[step, rows] / np.sqrt((line * line).sum(1))
                y[rows] = shift[rows] + stretch[:, None] * line
                log_ratio[rows] = np.where(np.isfinite(stretch), (x.shape[1] - 1) * np.log(np.abs(stretch)), 0)
        np.copyto(y, np.where(moves.swap[step], x[partner], x), where=paired[:, None])

        inside = (np.abs(y - 0.5) <= 0.5).all(1)
        proposed = np.full(chains, np.inf)
        proposed[inside] = yield y[inside]
        proposed[~np.isfinite(proposed)] = np.inf
        with np.errstate(over="ignore", invalid="ignore"):
            log_ratio += target.log_ratio(proposed, energy)
            np.add(log_ratio, log_ratio[partner], out=log_ratio, where=paired)
            if selection and (proposed < np.inf).all():
                log_ratio += selection(proposed)
        accepted = moves.log_uniform[step] < log_ratio
        x = np.where(accepted[:, None], y, x)
        energies[step] = energy = np.where(accepted, proposed, energy)
    log_ratios[np.isnan(log_ratios)] = -np.inf  # Such a move was rejected.
    return Walk(x, energies, np.exp(np.minimum(log_ratios, 0)))
