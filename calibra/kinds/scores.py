"""Normal scores for a loss that does not know its own: from its draws of new measurements."""

import numpy as np

from calibra.core.observations import Observations
from calibra.core.values import Array

_DRAWS_IN_ALL = 4_000_000
_FEWEST_DRAWS, _MOST_DRAWS = 200, 2000
"""With the fewest, the error of a score adds about 1% to its variance."""
_KNOTS, _DRAWS_BEYOND = 9, 8
"""The draws' quantiles are taken at so many even scores, as far out as leaves so many draws."""
_TAIL_MARGIN = 0.6
"""Tails are extended as a power law with this share of the draws' own exponent, lest its error make outliers."""
_DEPENDENT = 1.5
"""The variance of a sum of draws, over that of independent ones. Chance keeps it within 1 ± 0.1."""


def draw_count(observations: int) -> int:
    """How many draws of each observation `simulated_scores` should be given."""
    return min(max(_DRAWS_IN_ALL // observations, _FEWEST_DRAWS), _MOST_DRAWS)


def simulated_scores(observations: Observations, draws: Array, rng: np.random.Generator) -> Array | None:
    """(n,) where each observation lies among its draws (k, n); None if the draws depend on one another."""
    from scipy.special import ndtri

    value, censored = observations.value, observations.censored
    share = rng.uniform(size=len(value))
    signs = np.sign(draws - draws[0])[1:]
    signs -= signs.mean(0)
    if signs.sum(1).var() > _DEPENDENT * signs.var(0).sum():
        return None
    # A count takes a random rank among its ties, and a limit among all the draws on its side.
    below, through = (draws < value).sum(0), (draws <= value).sum(0)
    first, last = np.where(censored < 0, 0, below), np.where(censored > 0, len(draws), through)
    ranked = ndtri((first + share * (last + 1 - first)) / (len(draws) + 1))
    is_count = (draws % 1 == 0).all(0) & (below < len(draws)) & (through > 0)
    smooth = _interpolated(value, np.sort(draws, axis=0))
    return np.where((last > first) | is_count | ~np.isfinite(smooth), ranked, smooth)


def _interpolated(value: Array, ordered: Array) -> Array:
    """Scores that are smooth in the model, unlike ranks, and that go on growing beyond the last draw."""
    from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

    knots = np.linspace(1, -1, _KNOTS) * ndtri(_DRAWS_BEYOND / len(ordered))
    quantiles = ordered[(ndtr(knots) * len(ordered)).astype(int)]
    middle, is_above = quantiles[_KNOTS // 2], value > quantiles[_KNOTS // 2]
    with np.errstate(all="ignore"):
        passed = np.clip((value - quantiles[:-1]) / np.diff(quantiles, axis=0), 0, 1)
        within = knots[0] + np.diff(knots) @ passed
        last, earlier = (np.where(is_above, quantiles[-1 - k], quantiles[k]) - middle for k in (0, 1))
        exponent = _TAIL_MARGIN * (log_ndtr(knots[1]) - log_ndtr(knots[0])) / np.log(last / earlier)
        reach = (value - middle) / last
        beyond = -ndtri_exp(log_ndtr(knots[0]) - exponent * np.log(reach))
    return np.asarray(np.where(reach > 1, np.where(is_above, beyond, -beyond), within))
