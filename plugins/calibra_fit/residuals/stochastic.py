"""What a stochastic simulator's own noise adds to the residuals, and so excuses."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from calibra import Array, Indices, NoiseModel, StageContext
from calibra.numerics import SAME_POINT, Noise, gaps
from calibra_fit.residuals.scores import Scorer, Scores
from calibra_fit.residuals.significance import Test
from calibra_fit.residuals.tuning import TUNING


def _draws(context: StageContext, x: Array) -> Array | None:
    """(k, m) draws of that noise, mixed from the repeated runs: those at x, if there are any."""
    if not context.noisy:
        return None
    runs = context.pool().usable
    here = runs.where(gaps(runs.x, x[None]) <= SAME_POINT)
    noise = Noise.of(here.x, here.y) if len(here) > 1 else context.noise
    if not noise.shown:
        return None
    # The data may be one outcome of the simulator, and the model is the mean of a few others.
    share = 1 + 1 / max(len(here), 1)
    mixing = context.rng("mixing").standard_normal((TUNING.surrogates, len(noise.residuals)))
    return np.asarray(mixing @ noise.residuals * np.sqrt(share / noise.dof))


class SimulatorNoise:
    """For a deterministic simulator it excuses nothing."""

    def __init__(self, context: StageContext, x: Array, noise: NoiseModel, scorer: Scorer, scores: Scores) -> None:
        self._noise, self._scores, self._draws = noise, scores, _draws(context, x)
        self.surrogates: list[Scores] = []
        """Scores as a right model could have them, were the simulator's noise all that the likelihood lacks."""
        if self._draws is not None:
            own = scorer.slopes(self._draws.T)[scores.rows].T
            # Estimated noise has taken in the simulator's already.
            white = np.where(scores.is_fixed, 1, np.sqrt(np.maximum(1 - (own**2).mean(0), 0)))
            drawn = own + white * context.rng("surrogates").standard_normal(own.shape)
            self.surrogates = [replace(scores, score=each) for each in drawn]

    def excused(self, tests_of: Callable[[Scores], Iterator[Test]]) -> dict[str, float]:
        """For each kind of test, the size up to which it explains a finding. It cannot make residuals too small."""
        sizes: dict[str, float] = {}
        for test in (test for each in self.surrogates for test in tests_of(each) if test.fault != "narrow"):
            sizes[test.kind] = max(sizes.get(test.kind, 0), TUNING.surrogate_margin * test.size)
        return sizes

    @property
    def explains_largest(self) -> bool:
        """Whether it could have given the largest score."""
        largest = max((np.abs(each.score).max() for each in self.surrogates), default=0)
        return bool(np.abs(self._scores.score).max() < TUNING.surrogate_margin * largest)

    def explains(self, rows: Indices) -> bool:
        """Whether it is about as large as these residuals, whatever their pattern."""
        if self._draws is None:
            return False
        loss, y, nuisance = self._noise.loss, self._noise.y, self._noise.nuisance
        residual = loss.residuals(y, nuisance)
        added = loss.residuals(y + self._draws, np.tile(nuisance, (len(self._draws), 1))) - residual
        largest = np.mean(added[:, rows] ** 2, axis=1).max()
        return bool(np.mean(residual[rows] ** 2) < TUNING.surrogate_margin**2 * largest)
