"""The scales of Box and Cox, (vᵖ - 1) / p, which run from the logarithm at p = 0 to a straight line at p = 1."""

import numpy as np

from calibra import Array

LEAST_POWER = 1e-6
"""As good as the logarithm, without a case of its own."""
_LARGEST_LOG = 709.0
"""A draw of wide or heavy-tailed noise stops here, just short of overflow."""
_LEAST_SHARE = 0.1
"""Of the least measured value. Below that the data say nothing of the scale, which then goes on straight."""


def bounded_exp(log: Array) -> Array:
    return np.exp(np.minimum(log, _LARGEST_LOG))


def box_cox(values: Array, power: Array | float) -> Array:
    """Negative values mirror positive ones about 0, so that a solver's error near 0 fails no run."""
    with np.errstate(divide="ignore"):
        less_one = np.expm1(power * np.log(np.abs(values)))
    return np.asarray(np.where(values < 0, -2 - less_one, less_one) / power)


def inverse_box_cox(scaled: Array, power: Array | float) -> Array:
    """Never negative."""
    with np.errstate(divide="ignore"):
        return bounded_exp(np.log1p(np.maximum(power * scaled, -1)) / power)


class UnknownPower:
    """The scales for these positive values (n,), with a slope of 1 at their geometric mean.

    So an sd is in natural units there, and hardly depends on the power.
    """

    def __init__(self, values: Array, shift: float) -> None:
        self._shift = shift
        logs = np.log(values + shift)
        self._typical = float(np.exp(logs.mean()))
        self._logs = logs - logs.mean()
        self._least = _LEAST_SHARE * float(np.exp(self._logs.min()))

    def measured(self, power: Array) -> tuple[Array, Array]:
        """The values on the scale, and the log of its slope at each."""
        return self._typical * np.expm1(power * self._logs) / power, (power - 1) * self._logs

    def forward(self, outputs: Array, power: Array) -> tuple[Array, Array]:
        """Outputs on the scale, and its slope there."""
        relative = (outputs + self._shift) / self._typical
        kept = np.maximum(relative, self._least)
        less_one = np.expm1(power * np.log(kept))
        slope = (1 + less_one) / kept
        return self._typical * (less_one / power + slope * (relative - kept)), slope

    def back(self, scaled: Array, power: Array) -> Array:
        return self._typical * inverse_box_cox(scaled / self._typical, power) - self._shift
