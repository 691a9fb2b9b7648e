"""Functions drawn from a process: a prior draw from Fourier features, less what the runs say of it.

The method is pathwise conditioning (Wilson and others, 2020).
"""

import math
from collections.abc import Callable

import numpy as np

from calibra import Array
from calibra_gp.process import Process

FEATURES = 256
MOST_FACTORS = 16


def _log_t(value: Array, dof: float, scale: Array) -> Array:
    constant = math.lgamma((dof + 1) / 2) - math.lgamma(dof / 2) - math.log(dof * math.pi) / 2
    return np.asarray(constant - np.log(scale) - (dof + 1) / 2 * np.log1p((value / scale) ** 2 / dof))


class Sampler:
    """Draws of a process's error, for outputs that are its own times `loading`."""

    def __init__(self, process: Process, loading: Array | None, rng: np.random.Generator) -> None:
        self.process = process
        dof, own = process.hyper.kernel.spectrum_dof, 1 / process.hyper.lengths
        # The runs explain the common frequencies, so the error lies in rare ones: oversample those, and reweight.
        scales = np.stack([own, 2.5 * own, np.maximum(4 * own, 1), np.maximum(4 * own, 5)])[:, None]
        rare = min(0.6, 3 / len(own))
        shares = np.array([1 - rare, rare / 2, rare / 4, rare / 4])
        chosen = scales[rng.choice(4, (FEATURES, len(own)), p=shares), 0, np.arange(len(own))]
        frequencies = chosen * rng.standard_t(dof, chosen.shape)
        densities = _log_t(frequencies, dof, scales)
        ratios = densities[0] - np.logaddexp.reduce(densities + np.log(shares)[:, None, None])
        self._frequencies = frequencies.T
        self._phases = rng.uniform(0, 2 * np.pi, FEATURES)
        self._sizes = np.sqrt(2 * np.exp(ratios.sum(1)) / FEATURES)
        self._at_runs = self._features(process.x)

        # Outputs err together as their residuals do.
        residuals = process.whitened if loading is None else process.whitened @ loading
        _, strengths, directions = np.linalg.svd(process.whitened, full_matrices=False)
        rank = min(max(np.count_nonzero(strengths > 1e-6 * strengths[0]), 1), MOST_FACTORS)
        factors = (strengths[:, None] * directions)[:rank]
        factors = factors if loading is None else factors @ loading
        wanted, held = np.linalg.norm(residuals, axis=0), np.linalg.norm(factors, axis=0)
        self._factors = factors * wanted / np.maximum(held, 1e-300) / math.sqrt(process.dof)

    def _features(self, x: Array) -> Array:
        return np.asarray(np.cos(x @ self._frequencies + self._phases))

    def errors(self, rng: np.random.Generator, count: int) -> Callable[[Array, Array], Array]:
        """A function from x (k, d) and its correlations with the runs to (k, count, m) errors of the mean."""
        process, rank = self.process, len(self._factors)
        dof = max(process.dof, 3)
        tails = np.repeat(np.sqrt(dof / rng.chisquare(dof, count)), rank)
        amplitudes = self._sizes[:, None] * rng.normal(size=(FEATURES, count * rank)) * tails
        noise = math.sqrt(process.hyper.nugget) * rng.normal(size=(len(process.x), count * rank)) * tails
        _, alpha, beta = process.solve(self._at_runs @ amplitudes + noise)

        def function(x: Array, correlations: Array) -> Array:
            error = self._features(x) @ amplitudes - correlations @ alpha - process.trend.basis(x) @ beta
            return np.asarray(error.reshape(-1, rank) @ self._factors).reshape(len(x), count, self._factors.shape[1])

        return function
