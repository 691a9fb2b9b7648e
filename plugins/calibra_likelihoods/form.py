"""The form of continuous noise: how its size varies, whether it is correlated, and how heavy its tails are."""

from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from calibra import Array, Description, Observations, refuse
from calibra_likelihoods.continuous import Continuous

_SPREADS = {
    "constant": "",
    "proportional": ", proportional to the output",
    "combined": ", with a constant and a proportional part (combined)",
}
_CORRELATIONS = {"ar1": ", correlated in time (ar1)", "ar1-plus-white": ", partly correlated in time (ar1-plus-white)"}


class NoiseForm(Continuous):
    """The settings that normal and Student-t noise share."""

    noise: Literal["constant", "proportional", "combined"] = "constant"
    """Proportional noise is the model's output times `sd`, which is then a fraction. Combined noise has both parts."""
    proportional_above: PositiveFloat | dict[str, PositiveFloat] | None = None
    """The output below which proportional noise stops shrinking. Without it: a tenth of the least value but 0."""
    correlation: Literal["ar1", "ar1-plus-white"] | None = None
    """Along time, as exp(-gap / length): of all the noise, or of an estimated share. Without it: none."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.noise != "constant" and self.scale != "linear":
            refuse(
                "noise", because=f"noise on a {self.scale} scale is proportional already. Remove this key, or scale."
            )
        if self.noise != "proportional" and self.proportional_above is not None:
            refuse("proportional_above", because=f'has no use with {self.noise} noise. Set noise = "proportional".')
        if self.noise == "combined" and self.sd is not None:
            refuse("sd", because="both parts of combined noise are estimated. Remove it, or give them priors.")
        if self.estimates_power and self.sd is not None:
            refuse("sd", because="has no meaning until the scale is known. Add a power, such as power = 0.5.")
        return self

    @property
    def tails(self) -> float | Literal["estimated"] | None:
        """Student's degrees of freedom; None for normal noise."""
        return None

    @property
    def has_shape(self) -> bool:
        """Whether it estimates more than a level."""
        return bool(self.correlation) or self.noise == "combined" or self.estimates_power or self.tails == "estimated"

    def stated_sd(self, observations: Observations) -> Array:
        stated = super().stated_sd(observations)
        return np.full_like(stated, np.nan) if self.noise == "proportional" else stated

    def describe(self) -> Description:
        noise = ("normal noise" if self.tails is None else "Student-t noise") + _SPREADS[self.noise]
        return self._on_its_scale(
            noise + _CORRELATIONS[self.correlation] if self.correlation else f"independent {noise}"
        )
