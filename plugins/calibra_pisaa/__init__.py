"""Parallel and interacting stochastic approximation annealing (Karagiannis, Konomi, Lin and Liang, 2017)."""

import calibra
from calibra_pisaa.optimizer import Pisaa

__all__ = ["Pisaa"]


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"pisaa": Pisaa}
