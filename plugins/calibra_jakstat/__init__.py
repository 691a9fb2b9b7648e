"""The JAK-STAT signalling model, solved by the probabilistic solver."""

import calibra
from calibra_jakstat.simulator import JakStat

__all__ = ["JakStat"]


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"jak-stat": JakStat}
