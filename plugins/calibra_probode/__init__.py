"""A probabilistic solver for ordinary and delay differential equations."""

import calibra
from calibra_probode.simulator import ProbabilisticOde
from calibra_probode.solver import Solution, Solver

__all__ = ["ProbabilisticOde", "Solution", "Solver"]


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"probabilistic-ode": ProbabilisticOde}
