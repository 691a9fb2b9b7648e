"""Simulators that wrap a user's own code."""

import calibra
from calibra_external.command import Command
from calibra_external.python import PythonFunction


@calibra.hook
def calibra_plugins() -> dict[str, type[calibra.Plugin]]:
    return {"python": PythonFunction, "command": Command}
