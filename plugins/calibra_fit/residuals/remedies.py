"""What to do about a failed check."""

from dataclasses import dataclass

from calibra import Fault, Likelihood

_MODEL = "Check the model's form, the data's units and columns, and that the bounds hold the answer."
_SEARCH = "If the search may have missed a narrow basin, narrow the bounds, or set defaults near the likely values."
_DISCREPANCY = "If the model cannot be mended, discrepancy = true under [posterior] allows for its error."
_NOISE: dict[Fault, str] = {
    "wide": "If the sd is too small, correct it, or remove it and it is estimated.",
    "narrow": "Check the sd's units: it is no variance or percentage. Or remove it, and it is estimated.",
    "correlation": 'If the noise itself drifts, set plugin = "gaussian" and correlation = "ar1" under [likelihood].',
    "offsets": 'If each has a random shift of its own, set plugin = "random-effects" under [likelihood].',
    "spread": 'If the noise grows with the level, set plugin = "gaussian" with noise = "combined", scale = "log" or '
    'scale = "box-cox" under [likelihood]. Otherwise give each value its own sd.',
    "tails": 'If such values are to be expected, set plugin = "student-t" under [likelihood].',
}
_LEFT_TO_RESIDUALS = ("correlation", "spread", "tails")
_ALREADY_CORRELATED = "The noise is taken to be correlated already, and that does not explain it."


@dataclass(frozen=True)
class Remedies:
    likelihood: Likelihood
    is_named: bool
    """Whether the user chose the noise model, and not the residuals."""
    is_correlated: bool

    def of_noise(self, fault: Fault) -> str:
        if own := self.likelihood.remedy(fault):
            return own
        if fault == "correlation" and self.is_correlated:
            return _ALREADY_CORRELATED
        if self.is_named and fault in _LEFT_TO_RESIDUALS:
            return f"{_NOISE[fault]} Without a [likelihood] table, the residuals choose the noise model."
        return _NOISE[fault]

    def of(self, fault: Fault | None) -> str:
        """For a fault that may be the model's as well as the noise's."""
        if fault in ("narrow", "spread"):
            return self.of_noise(fault)
        return f"{_MODEL} {self.of_noise(fault) if fault else _SEARCH}"

    @property
    def of_drift(self) -> str:
        return f"{_MODEL} {_SEARCH} {_DISCREPANCY}"
