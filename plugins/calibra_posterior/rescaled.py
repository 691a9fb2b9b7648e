"""An emulator that has learnt on the scales of a frame, where a ridge is straight and a plane follows it far."""

import numpy as np

from calibra import Array, FittedEmulator, Prediction
from calibra.numerics import Frame


class RescaledEmulator(FittedEmulator):
    """It takes points of the cube, where `inner` takes them rescaled. `x` (n, d) are the runs of `inner`."""

    def __init__(self, inner: FittedEmulator, frame: Frame, x: Array) -> None:
        super().__init__(inner.emulator, x, inner.y, inner.context)
        self._inner, self._frame = inner, frame

    def mean(self, x: Array) -> Array:
        return self._inner.mean(self._frame.rescale(x))

    def predict(self, x: Array) -> Prediction:
        return self._inner.predict(self._frame.rescale(x))

    def jacobian(self, x: Array) -> Array:
        return self._inner.jacobian(self._frame.rescale(x)) * self._frame.slopes(x)[:, None]

    def cross_validate(self) -> Prediction:
        return self._inner.cross_validate()

    def condition(self, x: Array) -> "RescaledEmulator":
        return RescaledEmulator(self._inner.condition(self._frame.rescale(x)), self._frame, np.vstack([self.x, x]))

    @property
    def noise(self) -> Array:
        return self._inner.noise

    @property
    def hyperparameters(self) -> Array | None:
        return self._inner.hyperparameters
