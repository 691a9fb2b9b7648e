"""Repeats of the experiment under the posterior, summed up as they are drawn: all of them may not fit in memory."""

from typing import Any

import numpy as np

from calibra import Array, cell_columns
from calibra_posterior.estimate import PREDICTIONS, PosteriorEstimate
from calibra_posterior.target import TargetDensity

_MOST_STORED = 2_000_000
"""Numbers in each stored array: every repeat of up to 5,000 observations."""
_FEWEST_STORED = 20
_TAIL = 0.025


class _Repeats:
    """Of repeats (n,) that arrive one by one: an even choice of them, and each observation's most extreme values."""

    def __init__(self, observations: int) -> None:
        self._share = min(max(_MOST_STORED // observations, _FEWEST_STORED), PREDICTIONS)
        self.count = 0
        self._kept, self._stored = np.empty((self._share, observations)), 0
        self._least = np.full((2 * observations, _rank(PREDICTIONS)), np.inf)
        """Of the values, and then of their negatives, in rising order."""

    def add(self, values: Array) -> None:
        if self.count * self._share >= self._stored * PREDICTIONS:
            self._kept[self._stored] = values
            self._stored += 1
        self.count += 1
        signed = np.append(values, -values)
        enters = np.flatnonzero(signed < self._least[:, -1])
        rows = self._least.take(enters, axis=0)
        rows[:, -1] = signed[enters]
        rows.sort()
        self._least[enters] = rows

    @property
    def stored(self) -> Array:
        return self._kept[: self._stored]

    @property
    def band(self) -> Array:
        """(2, n) the ends of 95% intervals."""
        return np.asarray(self._least[:, _rank(self.count) - 1].reshape(2, -1) * [[1], [-1]])


def _rank(count: int) -> int:
    """A further draw lies below the k-th least of so many with a chance of k / (count + 1), whatever their density."""
    return max(int(_TAIL * (count + 1)), 1)


def repeat_experiment(target: TargetDensity, estimate: PosteriorEstimate, rng: np.random.Generator) -> dict[str, Any]:
    """The fields of a `PosteriorResult` that lie along the observations."""
    seen = target.loss.observations
    repeats = {name: _Repeats(len(seen)) for name in ("fitted", "predictive")}
    for z, y, root in estimate.predictions:
        for own, block in zip(repeats.values(), target.predict(y, z[:, target.d :], root, rng), strict=True):
            for values in () if block is None else block:
                own.add(values)
    found: dict[str, Any] = {"observed": seen.value, **cell_columns(seen.cell)}
    for name, own in repeats.items():
        if own.count:
            found |= {name: own.stored, f"{name}_band": own.band}
    if "predictive" in found:
        low, high = found["predictive_band"]
        outside = ((seen.value < low) & (seen.censored <= 0)) | ((seen.value > high) & (seen.censored >= 0))
        found["outside"] = int(outside.sum())
    return found
