"""The `student-t` emulator: a Gaussian process with its trend and variance integrated out."""

import calibra
from calibra_gp.emulator import LengthScalePrior, StudentT

__all__ = ["LengthScalePrior", "StudentT"]


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"student-t": StudentT}
