"""Half way through its cooling, `auto` pauses the chains, and draws generations from a normal fitted to them.

A chain judges one point at a time, so ripples trap it. The weighted mean of a generation averages over the ripples, and
the covariance learns the valleys, however they are turned. The best draw then joins the chains.
"""

from collections.abc import Generator
from dataclasses import asdict, dataclass, field

import numpy as np

from calibra import Array, Problem, State
from calibra_pisaa.covariance import AdaptiveNormal
from calibra_pisaa.operators import reflect
from calibra_pisaa.population import Ensemble
from calibra_pisaa.tuning import TUNING


@dataclass(eq=False)
class Recombination:
    """The generations so far."""

    normal: AdaptiveNormal
    best_x: Array
    best: float = np.inf
    medians: list[float] = field(default_factory=list)
    """Of each generation's values."""

    @classmethod
    def of(cls, population: Ensemble) -> "Recombination":
        """With the chains' mean, and their covariance shrunk towards a sphere."""
        x = population.x
        covariance = np.atleast_2d(np.cov(x.T))
        sphere = (covariance.diagonal().mean() + TUNING.least_scale**2) * np.eye(x.shape[1])
        shrunk = (1 - TUNING.shrinkage) * covariance + TUNING.shrinkage * sphere
        return cls(AdaptiveNormal.around(x.mean(0), shrunk), population.best_x)

    def generation(self, draws: int, seed: int) -> Generator[Array, Array, float]:
        """Yield the points and receive their values. Returns how far the median value lies above the least."""
        rng = np.random.default_rng((seed, 3, len(self.medians)))
        half = rng.standard_normal((draws // 2, len(self.best_x)))
        z = np.vstack([half, -half])  # Mirrored pairs take chance out of the mean's movement.
        points = reflect(self.normal.points(z))
        value = yield points
        value = np.where(np.isfinite(value), value, np.inf)
        order = np.argsort(value, kind="stable")
        self.normal.learn(z[order])
        lowest, median = value[order[[0, draws // 2]]].tolist()
        self.medians.append(median)
        if lowest < self.best:
            self.best_x, self.best = points[order[0]], lowest
        return median - lowest if lowest < np.inf else 0.0

    def may_gain(self, spread: float) -> float:
        """A generous guess of how much lower it will get, from its latest spread of values and its recent progress."""
        if len(self.medians) <= TUNING.recent_generations:
            return np.inf
        return TUNING.optimism * max(spread, self.medians[-TUNING.recent_generations] - self.medians[-1])


class Course:
    """How `auto` spends its annealing budget: on the chains, on recombination, and on the chains again.

    `used` counts the evaluations of all three.
    """

    def __init__(self, problem: Problem, budget: int, seed: int, state: State) -> None:
        self._budget, self._seed = budget, seed
        dimensions = len(problem.space)
        self._generations = TUNING.generations * np.sqrt(dimensions)
        self._draws = 2 * int(TUNING.recombination_share * budget / self._generations / 2)
        fewest = 4 + int(3 * np.log(dimensions))  # Hansen's default, below which it follows every ripple.
        self._pause = TUNING.pause * budget if self._draws >= fewest and not problem.noisy else None
        self._resumed: float | None = state.get("resumed")
        """The evaluations that were used when the chains went on."""
        self._recombination = None
        if saved := state.get("recombination"):
            self._recombination = Recombination(**saved | {"normal": AdaptiveNormal(**saved["normal"])})

    def state(self) -> State:
        """What `Course` takes back, as it stands between generations."""
        return {"resumed": self._resumed, "recombination": self._recombination and asdict(self._recombination)}

    @property
    def chain_budget(self) -> int:
        """About how many evaluations the chains will get."""
        return self._budget if self._pause is None else int(self._pause / TUNING.progress_at_pause)

    def progress(self, used: float) -> float:
        """How far the chains have cooled, from 0 to 1."""
        if self._resumed is None:
            return min(used / max(self.chain_budget, 1), 1)
        later = (used - self._resumed) / max(self._budget - self._resumed, 1)
        return float(np.interp(later, [0, 1], [TUNING.progress_at_pause, 1]))

    def is_paused(self, used: float) -> bool:
        """Whether a generation comes next, in place of an epoch of the chains."""
        return self._pause is not None and self._resumed is None and self._pause <= used <= self._budget - self._draws

    def recombine(self, population: Ensemble, used: float) -> Generator[Array, Array, None]:
        """Yield one generation's points and receive their values. After the last, the best joins the chains."""
        self._recombination = recombination = self._recombination or Recombination.of(population)
        spread = yield from recombination.generation(self._draws, self._seed)
        population.note(recombination.best_x, recombination.best)
        used += self._draws
        behind = recombination.best - population.best
        has_converged = spread <= TUNING.flat * population.spread or recombination.normal.width < TUNING.least_scale
        is_overdue = len(recombination.medians) >= self._generations
        has_lost = behind > (0 if is_overdue else recombination.may_gain(spread))
        if has_converged or has_lost or not self.is_paused(used):
            population.admit(recombination.best_x, recombination.best)
            self._resumed, self._recombination = used, None
