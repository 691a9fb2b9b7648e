"""Local searches from many starts, by scipy's L-BFGS-B."""

import calibra
from calibra_scipy.optimizer import Multistart

__all__ = ["Multistart"]


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"multistart": Multistart}
