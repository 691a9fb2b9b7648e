"""A model of renal interstitial fibrosis: a reconstruction after Hao, Rovin and Friedman (2014)."""

import calibra
from calibra_fibrosis.simulator import RenalFibrosis

__all__ = ["RenalFibrosis"]


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"renal-fibrosis": RenalFibrosis}
