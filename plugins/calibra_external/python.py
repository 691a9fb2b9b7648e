"""The `python` simulator."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import calibra
from calibra_external.functions import Function, as_text, function_fingerprint, loaded


class PythonFunction(calibra.Simulator):
    """A Python function of the user's own."""

    known_by: ClassVar[str] = "function"

    function: Function
    """Written "model.py:simulate", or from Python the function itself. It takes `parameters`, and maybe `context`."""

    @cached_property
    def _call(self) -> Callable[[calibra.Parameters, calibra.RunContext], calibra.Outputs]:
        function = loaded(self.function)
        arguments = inspect.signature(function).parameters
        required = [each for each in arguments.values() if each.default is each.empty and "VAR" not in each.kind.name]
        if not arguments or len(required) > 2:
            raise calibra.InputError(
                f"{as_text(self.function)} takes ({', '.join(arguments)}). "
                "Make it take (parameters), a dict by name, or (parameters, context)."
            )
        if "context" in arguments:
            return lambda parameters, context: function(parameters, context=context)
        return function if len(required) == 2 else lambda parameters, _: function(parameters)

    def prepare(self) -> None:
        _ = self._call

    def simulate(self, parameters: calibra.Parameters, context: calibra.RunContext) -> calibra.Outputs:
        return self._call(parameters, context)

    def fingerprint(self) -> dict[str, str]:
        return function_fingerprint(self.function)

    def describe(self) -> calibra.Description:
        return calibra.Description("")
