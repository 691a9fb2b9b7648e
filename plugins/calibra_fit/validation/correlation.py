"""Whether a fit's residuals are correlated in time, and for how long."""

from dataclasses import dataclass

import numpy as np

from calibra import Array, Observations
from calibra_fit.residuals.layout import Layout, Sequences

_LEVEL = 0.005
"""How seldom independent residuals are taken for correlated ones."""
_LEAST = 0.2
"""A weaker correlation gives a held-out value little away, however sure it is."""
_LAGS = np.unique(np.geomspace(1, 1e6, 150).astype(np.intp))


@dataclass(frozen=True)
class Correlation:
    """That of the output whose residuals stay alike for the longest."""

    output: str
    neighbours: float
    """The rank correlation of residuals that are next in time."""
    share: float
    """The share of a series' values over which the correlation falls to 1/e."""


def _of_output(name: str, series: Sequences, residual: Array, least_z: float) -> Correlation | None:
    """Ranks within each series leave out its offset and its spread, and are proof against outliers."""
    by_size = np.lexsort((residual[series.order], series.sequence))
    score = np.zeros(len(residual))
    score[series.order[by_size]] = (series.rank + 0.5) / series.length - 0.5
    # Ties would be ranked in order of time.
    _, place, counts = np.unique(residual, return_inverse=True, return_counts=True)
    score[counts[place] > 1] = 0
    if not score.any():
        return None

    def at(lag: int) -> float:
        first, second = series.pairs(lag)
        return float(score[first] @ score[second] / (score @ score))

    pairs = len(series.pairs()[0])
    # Ranks of k values that are in random order have a lag-1 correlation of -1/k.
    z = (at(1) + len(series.starts) / len(series.order)) * len(series.order) / np.sqrt(pairs)
    if z < least_z or at(1) < _LEAST:
        return None
    lag = next(lag for lag in _LAGS.tolist() if at(lag) < 1 / np.e)
    return Correlation(name, at(1), lag / float(series.length.mean()))


def correlation_in_time(seen: Observations, residual: Array) -> Correlation | None:
    """None unless chance does not explain it. Replicates, and groups that share a time, are averaged first."""
    from scipy.special import ndtri

    layout, found = Layout(seen), []
    least_z = -ndtri(_LEVEL / len(layout.outputs))
    for name, every in layout.outputs.items():
        rows = every[(seen.censored[every] == 0) & np.isfinite(residual[every] + layout.time[every])]
        _, first, cell, counts = np.unique(seen.index[rows], True, True, True)
        series = Sequences.of(layout.series[rows[first]], layout.time[rows[first]])
        found.append(_of_output(name, series, np.bincount(cell, residual[rows]) / counts, least_z))
    return max(filter(None, found), key=lambda each: each.share, default=None)
