"""What a fit stores."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict

from calibra import Along, Array, Indices, Mask
from calibra_fit.residuals import Examined


class Optimum(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    parameters: dict[str, int | float]
    nuisance: dict[str, float]
    """The likelihood's own parameters."""
    neg_log_likelihood: float


class FitResult(Examined):
    """Without a usable run, `parameters` is empty. A search's traces, such as `predicted_sd`, are further arrays."""

    runs: int
    max_runs: int
    batch: int
    stopped: str | None
    """Why the search ended: "converged", "exhausted", "max_runs", or its own word."""
    stochastic: bool
    freed: list[str]
    """The parameters that screening had held, and the data turned out to inform."""
    emulated: bool = False
    """Whether the search used the study's emulator."""
    parameters: dict[str, int | float] = {}
    nuisance: dict[str, float] = {}
    neg_log_likelihood: float | None = None
    best_run: int | None = None
    best_runs: list[int] = []
    """The real runs whose mean `y` is; none if it is only emulated."""
    disagreement: float | None = None
    """Fresh runs' mean less the emulated one: the root mean square over the cells, in standard errors."""
    on_bounds: dict[str, Literal["lower", "upper"]] = {}
    optima: list[Optimum] = []
    """The best, and then each other local optimum."""
    unstored_evaluations: int = 0

    y: Annotated[Array | None, Along("cell")] = None
    """The outputs at the best fit, on the likelihood's scale."""
    fitted: Annotated[Array | None, Along("observation")] = None
    """The model in natural units."""
    residual: Annotated[Array | None, Along("observation")] = None
    """Observed less modelled, on the likelihood's scale."""
    run: Annotated[Indices | None, Along("run")] = None
    """Each run that the fit knew."""
    objective: Annotated[Array | None, Along("run")] = None
    """NaN for a failed run."""
    own: Annotated[Mask | None, Along("run")] = None
    """Whether the fit made it."""

    @property
    def final(self) -> bool:
        return self.stopped == "converged"
