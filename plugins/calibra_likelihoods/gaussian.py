"""Independent normal noise."""

from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from calibra import Array, Likelihood, Loss, Observations, Parameter, Space


class Gaussian(Likelihood):
    """Independent normal noise."""

    scale: Literal["linear", "log"] = "linear"
    """The scale on which the noise is normal."""
    sd: PositiveFloat | None = None
    """The noise of observations that state none."""

    def transform(self, outputs: Array) -> Array:
        return np.log(np.where(outputs > 0, outputs, np.nan)) if self.scale == "log" else outputs

    def bind(self, observations: Observations) -> Loss:
        return GaussianLoss(self, observations)


class GaussianLoss(Loss):
    def __init__(self, settings: Gaussian, observations: Observations) -> None:
        self._settings = settings
        self._z = settings.transform(observations.value)
        self._sd = np.where(np.isnan(observations.sd), settings.sd or np.nan, observations.sd)
        outputs = np.array([cell.output for cell in observations.cell])
        names = list(dict.fromkeys(outputs[np.isnan(self._sd)]))
        self._member = (outputs[:, None] == np.array(names, dtype=str)) & np.isnan(self._sd)[:, None]
        size = float(np.abs(self._z).max()) or 1.0
        noise = {f"sd_{name}": Parameter(bounds=(1e-6 * size, 1e12 * size), scale="log") for name in names}
        super().__init__(observations, nuisance=Space(noise))
        self._to_cells = np.eye(len(self.cells))[observations.index]

    def _noise(self, nuisance: Array) -> Array:
        return np.asarray(np.nan_to_num(self._sd) + nuisance @ self._member.T)

    def transform(self, outputs: Array) -> Array:
        return self._settings.transform(outputs)

    def residuals(self, y: Array, nuisance: Array) -> Array:
        return self._z - y[..., self.observations.index]

    def fitted(self, y: Array, nuisance: Array) -> Array:
        y = y[..., self.observations.index]
        return np.exp(y) if self._settings.scale == "log" else y

    def value(self, y: Array, nuisance: Array) -> Array:
        sd = self._noise(nuisance)
        terms = 0.5 * (self.residuals(y, nuisance) / sd) ** 2 + np.log(sd * np.sqrt(2 * np.pi))
        return np.asarray(terms.sum(-1) + (self._z.sum() if self._settings.scale == "log" else 0))

    def slope(self, y: Array, nuisance: Array) -> tuple[Array, Array]:
        residuals, weights = np.broadcast_arrays(self.residuals(y, nuisance), self._noise(nuisance) ** -2.0)
        return -(weights * residuals) @ self._to_cells, weights @ self._to_cells

    def profile(self, y: Array) -> Array:
        squares = self.residuals(y, y) ** 2 @ self._member / self._member.sum(0)
        return np.clip(np.sqrt(squares), self.nuisance.low, self.nuisance.high)
