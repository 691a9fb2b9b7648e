"""What draws of new measurements show of a noise model: how far it reaches, and how slowly it drifts."""

from dataclasses import dataclass

import numpy as np

from calibra import Array, Indices, NoiseModel
from calibra_fit.residuals.layout import Layout, Sequences
from calibra_fit.residuals.tuning import TUNING

_ONE_SD = (0.1587, 0.8413)
_CLIP = 3.0
"""In sds. Heavy tails would leave the draws' moments to a few of them."""
_CHANCE = 5.0
"""In standard errors of a correlation among the draws."""
_DECAY = 1.2
"""Drifting noise differs this much more across half a series than between neighbours. A shared shift does not."""


@dataclass(frozen=True)
class Correlation:
    """Of the noise of one output."""

    dof_of_mean: float
    """How many independent values would give its mean as well."""
    dof_of_size: float
    """The same for its mean square."""
    stretches: float
    """How many independent stretches its correlated part has."""
    fades: bool
    """Whether it weakens with time, unlike a shift that a group shares."""


@dataclass(frozen=True, eq=False)
class Draws:
    low: Array
    high: Array
    """(n,) the middle 68% of new measurements lie between them."""
    correlations: dict[str, Correlation]
    """For each output whose noise is correlated."""

    @classmethod
    def of(cls, noise: NoiseModel, layout: Layout, rng: np.random.Generator) -> "Draws | None":
        """None if the loss cannot draw."""
        count = np.clip(TUNING.draws_in_all // len(layout.seen), TUNING.fewest_draws, TUNING.most_draws)
        draws = noise.loss.replicate(np.tile(noise.y, (count, 1)), np.tile(noise.nuisance, (count, 1)), rng)
        if draws is None:
            return None
        low, high = np.sort(draws, axis=0)[(np.array(_ONE_SD) * count).astype(int)]
        unit = np.divide(2 * draws - low - high, high - low, out=np.zeros(draws.shape), where=high > low)
        unit = np.nan_to_num(unit).clip(-_CLIP, _CLIP)
        unit -= unit.mean(0)
        unit /= np.maximum(unit.std(0), 1e-100)
        found = {name: _correlation(unit.T, layout, rows) for name, rows in layout.outputs.items() if len(rows) > 2}
        return cls(low, high, {name: each for name, each in found.items() if each})


def _correlation(unit: Array, layout: Layout, rows: Indices) -> Correlation | None:
    """From draws (n, k) of mean 0 and variance 1."""
    unit = unit[rows]
    tracks = Sequences.of(layout.track[rows], np.nan_to_num(layout.time[rows]))

    def at_lag(lag: int | Indices) -> float:
        first, second = tracks.pairs(lag)
        return float(np.vdot(unit[first], unit[second])) / max(len(first) * unit.shape[1], 1)

    near = at_lag(1)
    if near < TUNING.least_correlation + _CHANCE / np.sqrt(unit.size):
        return None
    # An autoregression's correlation at lag 2 is the square of that at lag 1, but for a white share.
    share = near**2 / max(at_lag(2), near**2)
    series = Sequences.of(layout.series[rows])
    lengths = series.length[series.starts]
    of_means = ((series.sums(unit[series.order]) / lengths[:, None]) ** 2).mean(1) - (1 - share) / lengths
    stretches = share / np.clip(of_means, share / lengths, share)
    return Correlation(
        dof_of_mean=float(1 / unit.mean(0).var()),
        dof_of_size=float(max(2 / (unit**2).mean(0).var(), 1)),
        # Any series is one stretch, however wrong its model, so only the further ones add up.
        stretches=float(1 + (stretches - 1).sum()),
        fades=1 - at_lag(np.maximum(tracks.length // 2, 1)) > _DECAY * (1 - near),
    )
