"""A setting that names a Python function."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

import calibra


class InFile(NamedTuple):
    """A function that only the workers' children load, so that the master never runs the user's code."""

    path: Path
    name: str


def _function(given: Any, info: ValidationInfo) -> InFile | Callable[..., calibra.Outputs]:
    if callable(given) or isinstance(given, InFile):
        return given  # type: ignore[no-any-return]
    file, _, name = str(given).rpartition(":")
    if not file.endswith(".py") or not name.strip().isidentifier():
        example = "reader.py:read" if info.field_name == "read" else "model.py:simulate"
        raise ValueError(f'{given!r} does not name a file and a function. Write it as "{example}"')
    path = calibra.study_folder(info) / Path(file).expanduser()
    if not path.is_file():
        raise ValueError(f"there is no file {path}. Paths are relative to the study file")
    return InFile(path, name.strip())


def as_text(function: Any) -> str:
    if isinstance(function, InFile):
        return f"{function.path.name}:{function.name}"
    return str(getattr(function, "__name__", type(function).__name__))


Function: TypeAlias = Annotated[
    Any, PlainValidator(_function), PlainSerializer(as_text), WithJsonSchema({"type": "string"})
]


def loaded(function: Any) -> Callable[..., calibra.Outputs]:
    return calibra.load_object(*function) if isinstance(function, InFile) else function  # type: ignore[no-any-return]


def function_fingerprint(function: Any) -> dict[str, str]:
    if isinstance(function, InFile):
        return {"function": function.name} | calibra.source_fingerprint(function.path)
    return calibra.code_fingerprint(function)
