"""An emulator of the runs near a point, in coordinates that suit that neighbourhood.

| symbol | shape | meaning |
|---|---|---|
| x, y | (k, d), (k, m) | the caller's points and outputs: all that goes in or comes out |
| inputs | (k, d) | x about the centre, mapped so that the runs just fit into the unit cube |
| z | (k, m) | the warped outputs |
| learnt | (k, m) or (k, m + 1) | what the inner emulator sees: z less a plane, then any `combination` of that |
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from calibra.core.values import Array
from calibra.numerics.blocks import in_blocks
from calibra.numerics.emulation import FitContext, FittedEmulator, Learner, Prediction
from calibra.numerics.warp import Warp

_UNWARPED = Warp()


class LocalEmulator(FittedEmulator):
    """Any emulator, fitted to the runs x (n, d) and y (n, m) that the caller has chosen about `centre` (d,).

    - `metric` turns offsets from the centre into comparable lengths: (d,) factors, or a (d, d) matrix on their right.
    - `warp` is the scale on which outputs are learnt. Means come back as medians, and sds to first order.
    - `precision` (m,) is one over the size of an error that matters. It sets the context's weights.
    - `anchored` makes the mean pass through the run nearest the centre, and keep its slope when runs are few.
      That suits a deterministic simulator, whose small gains would drown in an emulator's error.
    - `combination` (m,) weighs the outputs in a sum that is learnt too, for `combined_sd` and `combined_noise`.
    """

    def __init__(
        self,
        emulator: Learner,
        x: Array,
        y: Array,
        context: FitContext,
        *,
        centre: Array,
        metric: Array | None = None,
        warp: Warp = _UNWARPED,
        precision: Array | None = None,
        anchored: bool = False,
        combination: Array | None = None,
    ) -> None:
        super().__init__(emulator, x, y, context)
        self.centre, self.warp = centre, warp
        metric = np.ones(len(centre)) if metric is None else metric
        matrix = np.diag(metric) if metric.ndim == 1 else metric
        mapped = (x - centre) @ matrix
        self.map: Array = matrix / (2 * np.abs(mapped).max() or 1.0)
        """(d, d) from offsets in x to offsets in the inputs."""

        nearest = int(np.linalg.norm(mapped, axis=1).argmin())
        self._anchor, self._stretch = x[nearest], warp.stretch(y[nearest])
        z = warp.forward(y)
        self._level = z[nearest] if anchored else np.zeros(y.shape[1])
        self._plane: Array | None = None
        learnt = z - self._level
        if anchored and _too_few_for_a_trend(*x.shape):
            self._plane = np.linalg.lstsq(x - self._anchor, learnt, rcond=1e-6)[0]
            learnt = learnt - (x - self._anchor) @ self._plane

        weights = context.weights
        if precision is not None:
            spread = np.abs(learnt).mean(0) if anchored else learnt.std(0)
            weights = spread * precision * self._stretch
        if combination is not None:
            learnt = np.c_[learnt, learnt @ (combination * self._stretch)]
            weights = None if weights is None else np.append(weights, 0)
        inputs = self.inputs(x)
        if len(x) == 1:  # An emulator is promised two runs.
            inputs, learnt = np.repeat(inputs, 2, axis=0), np.repeat(learnt, 2, axis=0)
        self.inner = emulator.fit(inputs, learnt, replace(context, weights=weights))
        self._outputs = slice(y.shape[1])
        if anchored:
            self._level = self._level - self.inner.mean(inputs[[nearest]])[0, self._outputs]

    def inputs(self, x: Array) -> Array:
        return np.asarray(0.5 + (x - self.centre) @ self.map)

    def _natural(self, x: Array, learnt: Array) -> Array:
        z = self._level + learnt[..., self._outputs]
        if self._plane is not None:
            z += (x - self._anchor) @ self._plane
        return self.warp.back(z)

    def _natural_prediction(self, x: Array, learnt: Prediction) -> Prediction:
        mean = self._natural(x, learnt.mean[: len(x)])
        return Prediction(mean, learnt.sd[: len(x), self._outputs] * self.warp.stretch(mean), learnt.dof)

    def mean(self, x: Array) -> Array:
        return in_blocks(lambda x: self._natural(x, self.inner.mean(self.inputs(x))), x, width=self.y.shape[1])

    def predict(self, x: Array) -> Prediction:
        return self._natural_prediction(x, self.inner.predict(self.inputs(x)))

    def cross_validate(self) -> Prediction:
        """The warp, the plane and the anchor stay as all the runs set them."""
        return self._natural_prediction(self.x, self.inner.cross_validate())

    def jacobian(self, x: Array, mean: Array | None = None) -> Array:
        """`mean`, at x, saves predicting it again."""
        slopes = self.inner.jacobian(self.inputs(x))[:, self._outputs] @ self.map.T
        if self._plane is not None:
            slopes += self._plane.T
        if self.warp.knee is not None:
            slopes *= self.warp.stretch(self.mean(x) if mean is None else mean)[..., None]
        return slopes

    @property
    def noise(self) -> Array:
        """(m,) near the centre."""
        return self.inner.noise[self._outputs] * self._stretch

    @property
    def hyperparameters(self) -> Array | None:
        return self.inner.hyperparameters

    def combined_sd(self, x: Array) -> Array:
        """(k,) the sd of the `combination`, which allows for errors that the outputs share."""
        last = self.y.shape[1]
        return in_blocks(lambda x: self.inner.predict(self.inputs(x)).sd[:, last], x, width=last)

    @property
    def combined_noise(self) -> float:
        """The sd by which the `combination` scatters between runs."""
        return float(self.inner.noise[self.y.shape[1]])

    def condition(self, x: Array) -> "LocalEmulator":
        surer = copy(self)
        surer.x, surer.y = np.vstack([self.x, x]), np.vstack([self.y, self.mean(x)])
        surer.inner = self.inner.condition(self.inputs(x))
        return surer

    def draws(self, rng: np.random.Generator, count: int) -> Callable[[Array], Array]:
        learnt = self.inner.draws(rng, count)
        return lambda x: self._natural(x[:, None], learnt(self.inputs(x)))

    def draw(self, rng: np.random.Generator) -> Callable[[Array], Array]:
        function = self.draws(rng, 1)
        return lambda x: function(x)[:, 0]


def _too_few_for_a_trend(count: int, dimensions: int) -> bool:
    """Without some runs to spare, an emulator falls back on a constant trend, which flattens every slope."""
    terms = dimensions + 1
    return count < terms + max(3, terms // 3)
