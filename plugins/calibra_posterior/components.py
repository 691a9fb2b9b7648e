"""An emulator of thousands of outputs, which near one mode move in only a few directions."""

from dataclasses import dataclass, replace

import numpy as np

from calibra import Array, FitContext, FittedEmulator, Prediction
from calibra.numerics import Learner

_NEGLIGIBLE = 1e-4
"""In the data's sds, over all outputs together. A component that moves no run by more is dropped."""
_ROUNDING = 1e-14
"""An eigenvalue below this share of the greatest is lost to rounding."""


@dataclass(frozen=True)
class PrincipalComponents:
    """A `Learner` of the outputs' principal components. The context's weights are their sds over the data's."""

    emulator: Learner

    def fit(self, x: Array, y: Array, context: FitContext) -> FittedEmulator:
        centre, sd = y.mean(0), y.std(0)
        # An output that the data do not see here, as beyond a limit, may matter nearby.
        weights = np.maximum(1 if context.weights is None else context.weights, 1 / np.sqrt(y.shape[1]))
        scaled = y - centre
        scaled *= weights / np.where(sd > 0, sd, np.inf)
        squares, axes = np.linalg.eigh(scaled @ scaled.T)
        kept = squares >= min(max(_NEGLIGIBLE**2, _ROUNDING * squares[-1]), squares[-1])
        scores, sizes = axes[:, kept], np.sqrt(np.maximum(squares[kept], 0))
        inner = self.emulator.fit(x, scores, replace(context, weights=sizes))
        loadings = scores.T @ np.subtract(y, centre, out=scaled)
        return _FittedComponents(self, x, y, context, inner, centre, loadings)


class _FittedComponents(FittedEmulator):
    """Outputs are `centre` (m,) plus those of `inner` times `loadings` (r, m). Their errors add as if independent."""

    def __init__(
        self,
        learner: Learner,
        x: Array,
        y: Array,
        context: FitContext,
        inner: FittedEmulator,
        centre: Array,
        loadings: Array,
    ) -> None:
        super().__init__(learner, x, y, context)
        self._inner, self._centre, self._loadings, self._squares = inner, centre, loadings, loadings**2

    def _loaded(self, scores: Prediction) -> Prediction:
        return Prediction(
            self._centre + scores.mean @ self._loadings, np.sqrt(scores.sd**2 @ self._squares), scores.dof
        )

    def mean(self, x: Array) -> Array:
        return self._centre + self._inner.mean(x) @ self._loadings

    def predict(self, x: Array) -> Prediction:
        return self._loaded(self._inner.predict(x))

    def cross_validate(self) -> Prediction:
        return self._loaded(self._inner.cross_validate())

    def jacobian(self, x: Array) -> Array:
        return self._loadings.T @ self._inner.jacobian(x)

    @property
    def noise(self) -> Array:
        return np.asarray(np.sqrt(self._inner.noise**2 @ self._squares))

    @property
    def hyperparameters(self) -> Array | None:
        return self._inner.hyperparameters

    def condition(self, x: Array) -> FittedEmulator:
        points, outputs = np.vstack([self.x, x]), np.vstack([self.y, self.mean(x)])
        inner = self._inner.condition(x)
        return _FittedComponents(self.emulator, points, outputs, self.context, inner, self._centre, self._loadings)
