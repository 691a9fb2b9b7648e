"""PEtab problems: a simulator, a likelihood, and their YAML files as studies."""

from pathlib import Path
from typing import Any

import calibra
from calibra_petab.likelihood import PetabLikelihood
from calibra_petab.problem import load_problem
from calibra_petab.simulator import PetabSimulator

__all__ = ["PetabLikelihood", "PetabSimulator"]


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"petab": PetabSimulator}


@calibra.hook(specname="calibra_plugins")
def calibra_likelihood_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"petab": PetabLikelihood}


@calibra.hook
def calibra_load_study(path: Path) -> dict[str, Any] | None:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return None
    has_free = any(isinstance(each, dict) for each in load_problem(path.absolute()).parameters.values())
    stages: dict[str, Any] = {"fit": {}} if has_free else {}
    return {"simulator": {"plugin": "petab", "problem": path.absolute()}, **stages}
