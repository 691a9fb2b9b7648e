"""What a mode adds to any emulator: the scales on which its ridge is straight, and slopes that are not shrunk."""

from collections.abc import Callable
from copy import copy

import numpy as np

from calibra import Array, FittedEmulator, Prediction
from calibra_posterior.modes import Mode


class ModeEmulator(FittedEmulator):
    """Of runs x (n, d) and y (n, m). `learn` fits the inner emulator to rescaled points and their outputs."""

    def __init__(
        self, learn: Callable[[Array, Array], FittedEmulator], mode: Mode, x: Array, y: Array, *, noisy: bool
    ) -> None:
        self._frame, self._centre = mode.frame, mode.rescaled_centre
        w = mode.frame.rescale(x)
        self._plane: Array | None = None
        if noisy:
            # Across one mode the outputs change by little more than their noise. An emulator that therefore shrinks
            # its slopes would widen the posterior in proportion, so it is given only what a plane leaves.
            # Far runs count less, since they would bring the outputs' curvature into that plane.
            weights = 1 / (1 + mode.distance(x)[:, None] ** 2 / x.shape[1])
            self._plane = np.linalg.lstsq(weights * np.c_[np.ones(len(w)), w - self._centre], weights * y)[0][1:]
        self._inner = learn(w, y if self._plane is None else y - (w - self._centre) @ self._plane)
        super().__init__(self._inner.emulator, x, y, self._inner.context)

    def _with_plane(self, w: Array, mean: Array) -> Array:
        return mean if self._plane is None else mean + (w - self._centre) @ self._plane

    def _prediction(self, w: Array, inner: Prediction) -> Prediction:
        return Prediction(self._with_plane(w, inner.mean), inner.sd, inner.dof)

    def mean(self, x: Array) -> Array:
        w = self._frame.rescale(x)
        return self._with_plane(w, self._inner.mean(w))

    def predict(self, x: Array) -> Prediction:
        w = self._frame.rescale(x)
        return self._prediction(w, self._inner.predict(w))

    def jacobian(self, x: Array) -> Array:
        slopes = self._inner.jacobian(self._frame.rescale(x))
        if self._plane is not None:
            slopes = slopes + self._plane.T
        return slopes * self._frame.slopes(x)[:, None]

    def cross_validate(self) -> Prediction:
        """The plane stays as all the runs set it."""
        return self._prediction(self._frame.rescale(self.x), self._inner.cross_validate())

    def condition(self, x: Array) -> "ModeEmulator":
        surer = copy(self)
        surer.x, surer.y = np.vstack([self.x, x]), np.vstack([self.y, self.mean(x)])
        surer._inner = self._inner.condition(self._frame.rescale(x))
        return surer

    @property
    def noise(self) -> Array:
        return self._inner.noise

    @property
    def hyperparameters(self) -> Array | None:
        return self._inner.hyperparameters
