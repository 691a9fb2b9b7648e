"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al., 2021), of draws (chain, draw, D).

ArviZ gives the same figures, but takes longer to import than a small posterior takes to find.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibra.core.values import Array

LEAST_ESS = 1000
"""It gives a mean to 0.03 sds, and the ends of a 95% interval to about 0.08."""
LEAST_TAIL_ESS = 500
"""It gives the mass beyond the end of a 95% interval to 0.7%. Chains that stick in a tail fall short of it."""
MOST_R_HAT = 1.01
"""As Vehtari et al. advise."""
_MOST_KEPT = 2000
"""Draws of each chain. More would cost time and room, and add nothing to converged chains."""


def _normal_scores(chains: Array) -> Array:
    from scipy.special import ndtri

    _, place, ties = np.unique(chains, return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties - 1) / 2
    return np.asarray(ndtri((ranks - 0.375) / (chains.size + 0.25))[place.reshape(chains.shape)])


def _variances(chains: Array) -> tuple[float, float]:
    within = chains.var(1, ddof=1).mean()
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(1).var(ddof=1)


def _r_hat(chains: Array) -> Array:
    within, total = _variances(chains)
    return np.asarray(np.sqrt(np.divide(total, within)))


def _effective_size(chains: Array) -> float:
    """By Geyer's initial monotone sequence of autocorrelations."""
    length = chains.shape[1]
    within, total = _variances(chains)
    spectrum = np.fft.rfft(chains - chains.mean(1, keepdims=True), 2 * length)
    covariances = np.fft.irfft((np.abs(spectrum) ** 2).mean(0))[: length - length % 2] / length
    correlations = 1 - (within - covariances) / total
    correlations[0] = 1
    pairs = np.maximum(np.minimum.accumulate(correlations.reshape(-1, 2).sum(1)), 0)
    return float(chains.size / np.maximum(2 * pairs.sum() - 1, 1 / np.log10(chains.size)))


def _split(draws: Array) -> Array:
    """(D, 2 chain, draw / 2) the halves of each chain."""
    half = draws.shape[1] // 2
    return np.moveaxis(np.concatenate([draws[:, :half], draws[:, -half:]]), 2, 0)


def diagnose(draws: Array) -> tuple[Array, Array]:
    """(D,) bulk effective sample sizes and (D,) R-hats; NaN where no chain moved."""
    sizes, ratios = [], []
    with np.errstate(all="ignore"):
        for chains in _split(draws):
            bulk = _normal_scores(chains)
            tails = _normal_scores(np.abs(chains - np.median(chains)))
            sizes.append(_effective_size(bulk) if np.ptp(chains) else np.nan)
            ratios.append(np.fmax(_r_hat(bulk), _r_hat(tails)))
    return np.array(sizes), np.where(np.isnan(sizes), np.nan, ratios)


def converged(ess: Array, r_hat: Array) -> bool:
    """NaN never passes."""
    return bool((ess >= LEAST_ESS).all() and (r_hat <= MOST_R_HAT).all())


@dataclass(frozen=True, eq=False)
class Chains:
    """Draws z (chain, draw, D), with each dimension's effective sample size and R-hat."""

    z: Array
    ess: Array
    r_hat: Array
    evaluations: int
    """How many points the density was evaluated at."""

    @classmethod
    def of(cls, z: Array, evaluations: int) -> "Chains":
        """These draws, thinned and diagnosed. Independent ones may be dealt into 4 or more chains."""
        thinned = z[:, :: z.shape[1] // _MOST_KEPT + 1]
        return cls(thinned, *diagnose(thinned), evaluations)

    @cached_property
    def tail_ess(self) -> Array:
        """(D,) the smaller effective sample size of the 5% and the 95% quantile."""
        sizes = []
        with np.errstate(all="ignore"):
            for chains in _split(self.z):
                low, high = np.quantile(chains, [0.05, 0.95])
                sizes.append(min(_effective_size(1.0 * (chains <= low)), _effective_size(1.0 * (chains >= high))))
        return np.array(sizes)

    @property
    def converged(self) -> bool:
        return converged(self.ess, self.r_hat) and bool((self.tail_ess >= LEAST_TAIL_ESS).all())

    def pick(self, count: int, rng: np.random.Generator) -> Array:
        flat = self.z.reshape(-1, self.z.shape[2])
        return flat[rng.choice(len(flat), count, replace=count > len(flat))]
