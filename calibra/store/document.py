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

    def __post_init__(self) -> None:
        # One group whose lengths conflict would keep xarray from opening any of the store.
        lengths: dict[str, int] = {}
        for name, (dimensions, values) in self.arrays.items():
            sizes = zip(dimensions, values.shape, strict=True)
            if len(dimensions) != values.ndim or any(lengths.setdefault(each, n) != n for each, n in sizes):
                raise ValueError(f"{name} has the shape {values.shape}, which does not suit {dimensions}: {lengths}")

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name][1]

    def __contains__(self, name: str) -> bool:
        return name in self.arrays
