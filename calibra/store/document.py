"""A stage's result, or the record of the study."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Document:
    """JSON values and arrays. It becomes one zarr group, which xarray opens as a dataset."""

    attributes: dict[str, Any]
    arrays: dict[str, tuple[tuple[str, ...], NDArray[Any]]] = field(default_factory=dict)
    """By name: the dimensions' names, and an array of numbers or text. A dimension has one length throughout."""

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name][1]

    def __contains__(self, name: str) -> bool:
        return name in self.arrays
