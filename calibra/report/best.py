"""The best run so far of a fit that has not finished."""

from dataclasses import dataclass

from calibra.core.values import State
from calibra.core.words import number
from calibra.kinds.findings import TextTable
from calibra.report.sections import Section

SECTION = "best-so-far"


@dataclass(frozen=True)
class BestSoFar:
    parameters: dict[str, float]
    nuisance: dict[str, float]
    neg_log_likelihood: float

    @classmethod
    def of(cls, state: State) -> "BestSoFar":
        """From the engine's checkpoint. Raises one of `MALFORMED` if that is not in its form."""
        parameters, nuisance = (_numbers(state[key]) for key in ("parameters", "nuisance"))
        return cls(parameters, nuisance, float(state["neg_log_likelihood"]))

    def section(self) -> Section:
        sentence = (
            f"The best run so far has a negative log-likelihood of {self.neg_log_likelihood:.3f}. "
            "The fit is not finished, so this is unchecked and may change."
        )
        rows = [[name, number(value, 6)] for name, value in (self.parameters | self.nuisance).items()]
        return Section("Best fit so far", [sentence], [TextTable(["parameter", "value"], rows)])


def _numbers(stored: State) -> dict[str, float]:
    return {str(name): value if isinstance(value, int) else float(value) for name, value in dict(stored).items()}
