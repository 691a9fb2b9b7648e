"""Independent noise: normal or heavy-tailed, constant or proportional, with detection limits."""

from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from calibra import Array, Description, Loss, Observations, refuse
from calibra_likelihoods.continuous import SMALLEST, Continuous, ContinuousLoss
from calibra_likelihoods.densities import NormalDensity, StudentDensity
from calibra_likelihoods.levels import by_output, refuse_first


class Independent(Continuous):
    """A likelihood whose observations scatter independently."""

    noise: Literal["constant", "proportional"] = "constant"
    """Proportional noise is the model's output times `sd`, which is then a fraction, such as 0.05."""
    proportional_above: PositiveFloat | dict[str, PositiveFloat] | None = None
    """The output below which proportional noise stops shrinking. Without it: a tenth of the least value but 0."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.noise == "proportional" and self.scale == "log":
            refuse("noise", because="noise on a log scale is proportional already. Remove this key, or scale.")
        if self.noise == "constant" and self.proportional_above is not None:
            refuse("proportional_above", because='has no use with constant noise. Add noise = "proportional".')
        return self

    def stated_sd(self, observations: Observations) -> Array:
        stated = super().stated_sd(observations)
        return np.full_like(stated, np.nan) if self.noise == "proportional" else stated

    def _on_its_scale(self, noise: str) -> Description:
        return super()._on_its_scale(f"{noise}, proportional to the output" if self.noise == "proportional" else noise)


class Gaussian(Independent):
    """Independent normal noise."""

    def bind(self, observations: Observations) -> Loss:
        return IndependentLoss(self, observations, NormalDensity())

    @property
    def normal_noise(self) -> bool:
        return True

    def describe(self) -> Description:
        return self._on_its_scale("independent normal noise")


class StudentTLikelihood(Independent):
    """Independent heavy-tailed noise, which outliers hardly move. Its `sd` is the density's scale."""

    dof: PositiveFloat = 4.0
    """The degrees of freedom. Fewer make the tails heavier."""

    def bind(self, observations: Observations) -> Loss:
        return IndependentLoss(self, observations, StudentDensity(self.dof))

    def describe(self) -> Description:
        return self._on_its_scale("independent Student-t noise")


class IndependentLoss(ContinuousLoss):
    """With t = (z - y) / σ, a value costs -log f(t) + log σ, and a limit costs -log F(±t)."""

    def __init__(
        self, settings: Independent, observations: Observations, density: NormalDensity | StudentDensity
    ) -> None:
        proportional = settings.noise == "proportional"
        if proportional:
            remedy = "Remove the sd column, or the likelihood's key noise."
            refuse_first(observations, ~np.isnan(observations.sd), f"with an sd, but noise is proportional. {remedy}")
        super().__init__(settings, observations, relative=proportional)
        self._density = density
        self._limits = np.flatnonzero(~self.exact)
        self._side = -observations.censored[self._limits].astype(float)
        self._counts = self.noise.sum(self.exact.astype(float))
        self._threshold = self._proportional_above(settings) if proportional else None

    def _proportional_above(self, settings: Independent) -> Array:
        least, _ = self.by_output.extremes(np.where(self.z == 0, np.nan, np.abs(self.z)))
        stated = by_output(self.observations, "proportional_above", settings.proportional_above)
        above = np.where(np.isnan(stated), self.by_output.spread(np.nan_to_num(least, nan=1.0)) / 10, stated)
        remedy = "Set proportional_above under [likelihood] to the least value that can be measured."
        too_small = (above < SMALLEST / 10) & (np.abs(self.z) < SMALLEST)
        refuse_first(self.observations, too_small, f"so noise in proportion to it cannot be squared. {remedy}")
        return above

    def _times_output(self, levels: Array, y: Array) -> Array:
        if self._threshold is None:
            return levels
        return levels * np.maximum(np.abs(self.by_cell.spread(y)), self._threshold)

    def _sigma(self, y: Array, nuisance: Array) -> Array:
        return self._times_output(self.noise.at(nuisance), y)

    def _pull(self, t: Array) -> tuple[Array, Array]:
        """Each cost's derivative in t, and its Gauss-Newton weight."""
        weight = self._density.weight(t)
        pull = weight * t
        if self._limits.size:
            tail, weight[..., self._limits] = self._density.tail_slope(self._side * t[..., self._limits])
            pull[..., self._limits] = self._side * tail
        return pull, weight

    def value(self, y: Array, nuisance: Array) -> Array:
        sigma = self._sigma(y, nuisance)
        t = self.misfit(y) / sigma
        costs = self._density.cost(t) + np.log(sigma)
        if self._limits.size:
            costs[..., self._limits] = self._density.tail_cost(self._side * t[..., self._limits])
        return np.asarray(costs.sum(-1) + self.jacobian)

    def slope(self, y: Array, nuisance: Array) -> tuple[Array, Array]:
        sigma = self._sigma(y, nuisance)
        t = self.misfit(y) / sigma
        pull, weight = self._pull(t)
        gradient, weights = -pull / sigma, weight / sigma**2
        if self._threshold is not None:
            output = self.by_cell.spread(y)
            above = np.abs(output) > self._threshold
            growth = above / np.where(above, output, 1)  # Of log σ.
            gradient += (self.exact - pull * t) * growth
            # With this ratio a full step lands near z from any distance; it is 1 at the fit.
            weights = weights * np.where(above, np.abs(self.z * growth), 1) + 2 * self.exact * growth**2
        return self.by_cell.sum(gradient), self.by_cell.sum(weights)

    def profile(self, y: Array) -> Array:
        if not len(self.nuisance):
            return np.empty((*y.shape[:-1], 0))
        size = self._times_output(self.noise.unit, y)
        misfit = self.residuals(y, y) if self._limits.size else self.misfit(y)
        root_mean_square = np.sqrt(self.noise.sum((misfit / size) ** 2) / self._counts)
        if isinstance(self._density, NormalDensity) and not self._limits.size:
            return self.noise.clip(root_mean_square)
        scaled = self.misfit(y) * self.noise.unit / size

        def derivative(levels: Array) -> Array:
            t = scaled / levels
            return np.asarray(self.exact - self._pull(t)[0] * t)

        return self.noise.minimise(derivative, root_mean_square, 1.5 * self._counts)

    def standardised(self, y: Array, nuisance: Array, rng: np.random.Generator) -> Array:
        t = self.misfit(y) / self._sigma(y, nuisance)
        scores = self._density.normal_score(t)
        if self._limits.size:
            from scipy.special import ndtri_exp

            beyond = self._density.tail_cost(self._side * t[..., self._limits])
            scores[..., self._limits] = self._side * ndtri_exp(-beyond - rng.standard_exponential(beyond.shape))
        return scores

    def replicate(self, y: Array, nuisance: Array, rng: np.random.Generator) -> Array:
        mean, sigma = np.broadcast_arrays(self.by_cell.spread(y), self._sigma(y, nuisance))
        return self.natural(mean + sigma * self._density.draw(rng, mean.shape))
