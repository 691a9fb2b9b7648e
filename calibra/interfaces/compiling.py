"""Compiling a plugin's hot loops with numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def compile_once(decorator: Callable[..., Callable[[Any], Any]], function: F) -> F:
    """The function under a numba decorator, such as `numba.njit`, cached on disk if there is anywhere to write.

    On a compute node both the installation and the home folder may be read-only, and numba then refuses to load.
    """
    try:
        return cast(F, decorator(cache=True)(function))
    except RuntimeError:
        return cast(F, decorator(cache=False)(function))
