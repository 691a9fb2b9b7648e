"""The `auto` preset: epochs of a few steps, between which bins, temperature and step sizes follow the chains.

Progress runs from 0 to 1 over the annealing budget. Nothing depends on the energy's scale or offset.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from calibra import Array, Indices
from calibra_pisaa.operators import (
    CROSSOVER,
    DIFFERENCE,
    K_POINT,
    OPERATORS,
    SNOOKER,
    Donors,
    Walk,
    draw,
    draw_moves,
    walk,
)
from calibra_pisaa.population import Population
from calibra_pisaa.target import Target, desired_occupancy

_BINS = 20
_DESIRED = desired_occupancy(_BINS, 0.2)
_ACCEPTANCE = 0.234
_MUTATION_ODDS = np.array([1.0, 1.0, 2.0])
# Snooker, linear, difference, k-point crossover. Linear is left out, since it depends on where the origin lies.
_CROSSOVER_ODDS = np.array([1.0, 0.0, 4.0, 1.0])


@dataclass(frozen=True, eq=False)
class BlockResult:
    """A block's walk, and for each operator what its step size is adapted from."""

    walk: Walk
    surplus: Array
    """(7,) the sum of the acceptance probabilities, less the desired sum."""
    uses: Indices


@dataclass(frozen=True, eq=False)
class Block:
    """Some chains and all that they need for one epoch. In each four, two cross over and two mutate.

    Mutators read no other chain and are the only donors, which makes the simultaneous update exact.
    """

    x: Array
    energy: Array
    target: Target
    scales: Array
    donors: Donors
    steps: int
    stream: tuple[int, ...]

    def run(self) -> Generator[Array, Array, BlockResult]:
        """Yield each step's points and receive their values."""
        rng = np.random.default_rng(self.stream)
        chains, dimensions = self.x.shape
        shape = (self.steps, chains)
        crossovers = SNOOKER + draw(_CROSSOVER_ODDS, (self.steps, chains // 4, 1), rng)
        if dimensions == 1:
            crossovers[crossovers == CROSSOVER] = DIFFERENCE
        mutations = draw(_MUTATION_ODDS, (self.steps, chains // 4, 2), rng)
        operator = np.concatenate([crossovers, crossovers, mutations], axis=2).reshape(shape)

        size, chance = rng.random((2, *shape))
        long_mutation = (operator == K_POINT) & (chance < 0.5)
        long_difference = (operator == DIFFERENCE) & (chance < 0.2)
        scale = np.where(long_mutation, 10 ** (-1.5 * size), self.scales[operator] * 10 ** (size - 0.5))
        scale[long_difference] = 1

        walked = yield from walk(self.x, self.energy, self.target, draw_moves(operator, scale, self.donors, rng))
        adapts = ~(long_mutation | long_difference)
        surplus = np.bincount(operator[adapts], walked.acceptance[adapts] - _ACCEPTANCE, len(OPERATORS))
        return BlockResult(walked, surplus.astype(float), np.bincount(operator[adapts], minlength=len(OPERATORS)))


class Epoch:
    """One epoch of a population: `blocks` to run in any order or place, then `finish` with their results."""

    def __init__(self, population: Population, progress: float, steps: int, budget: int, seed: int) -> None:
        self.population, self.progress, self.steps, self.seed = population, progress, steps, seed
        self.target = self._rebin()
        rng = np.random.default_rng((seed, 1, population.epoch))
        chains = len(population.x)
        rows = np.argsort(population.energy, kind="stable")
        if progress > 0.1:
            # About three replacements for each chain, over the whole run.
            clones = rng.binomial(chains // 2, min(1, 6 * chains * steps / budget))
            rows[chains - clones :] = rows[rng.integers(chains // 2, size=clones)]
        self.rows = rng.permutation(rows)

    def _rebin(self) -> Target:
        population = self.population
        chains, dimensions = population.x.shape
        temperature = population.spread / np.sqrt(dimensions) * 0.01**self.progress
        upper_quartile = np.sort(population.energy)[3 * chains // 4 - 1]
        width = max(upper_quartile - population.best, temperature) / (_BINS - 1)
        self.centres = population.best + width * (np.arange(_BINS) + 0.5)
        weights = np.zeros(_BINS)
        if len(population.weights):
            weights = np.interp(self.centres, population.centres, population.weights)
        return Target(temperature, population.best + width * np.arange(1, _BINS), weights)

    def blocks(self, size: int) -> list[Block]:
        """The chains in blocks of `size`, a multiple of 4."""
        population = self.population
        x, energy = population.x[self.rows], population.energy[self.rows]
        mutators = np.flatnonzero(np.arange(len(x)) % 4 >= 2)
        ranked = mutators[np.argsort(energy[mutators], kind="stable")]
        donors = Donors(x[ranked], np.exp(-2 * np.arange(len(ranked)) / len(ranked)))
        return [
            Block(
                x[first : first + size],
                energy[first : first + size],
                self.target,
                population.scales,
                donors,
                self.steps,
                (self.seed, 2, population.epoch, first),
            )
            for first in range(0, len(x), size)
        ]

    def finish(self, results: list[BlockResult]) -> None:
        """Move the population on by its blocks' results, given in the blocks' order."""
        population = self.population
        energies = np.concatenate([result.walk.energies for result in results], axis=1)
        population.x, population.energy = np.concatenate([result.walk.x for result in results]), energies[-1]
        gain = min(self.steps, 1 / _DESIRED[0]) * (0.1 / max(self.progress, 0.1)) ** 0.55
        # The weight of a bin that no chain can reach would fall for ever.
        population.weights = self.target.learn(energies, _DESIRED, gain).clip(-20, 20)
        population.centres = self.centres
        surplus, uses = sum(result.surplus for result in results), sum(result.uses for result in results)
        population.scales = (population.scales * np.exp(surplus / np.maximum(uses, 10))).clip(1e-9, 1)
        population.add_to_centroids(self.progress)
        population.epoch += 1


def steps_per_epoch(most: int, chains: int, budget: int) -> int:
    """`most` steps, or fewer where that would leave too few epochs to adapt in."""
    return max(min(most, budget // (20 * chains)), 1)
