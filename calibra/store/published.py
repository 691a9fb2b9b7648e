"""Reading the groups that the root lists.

The format fixes the codecs, so chunks are decoded without zarr. That takes a third of the time, and a missing chunk is
an error, where zarr would read fill values without a word.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import VLenUTF8, Zstd
from numpy.typing import NDArray

from calibra.interfaces.runs import Label
from calibra.store.document import Document
from calibra.store.root import Root
from calibra.store.table import FACTS, Runs


def _read(store: Path, root: Root, node: str) -> NDArray[Any]:
    """An array in the shape that the root records, which is the one that was committed. Text comes as objects."""
    metadata = root.nodes[node]
    shape, chunks = metadata["shape"], metadata["chunk_grid"]["configuration"]["chunk_shape"]
    is_text = metadata["data_type"] == "string"
    array = np.empty(shape, object if is_text else np.dtype(metadata["data_type"]).newbyteorder("<"))
    for index in np.ndindex(*(math.ceil(size / chunk) for size, chunk in zip(shape, chunks, strict=True))):
        content = Zstd().decode((store / node / ".".join(map(str, ("c", *index)))).read_bytes())
        values = VLenUTF8().decode(content) if is_text else np.frombuffer(content, array.dtype)
        place: list[Any] = [slice(at * chunk, (at + 1) * chunk) for at, chunk in zip(index, chunks, strict=True)]
        part = array[*place, ...]
        part[...] = values.reshape(chunks)[tuple(map(slice, part.shape))]
    return array


def read_document(store: Path, root: Root, name: str) -> Document:
    arrays = {}
    for array in root.arrays(name):
        values = _read(store, root, f"{name}/{array}")
        dimensions = tuple(root.nodes[f"{name}/{array}"].get("dimension_names") or ())
        arrays[array] = dimensions, values.astype(str) if values.dtype == object else values
    return Document(root.nodes[name]["attributes"], arrays)


def read_runs(store: Path, root: Root, *, values: bool) -> Runs:
    """The published runs; without `values`, only their facts."""

    def read(name: str, otherwise: NDArray[Any]) -> NDArray[Any]:
        return _read(store, root, f"runs/{name}") if f"runs/{name}" in root.nodes else otherwise

    def labels(axis: str, fields: tuple[str, ...]) -> tuple[Label, ...]:
        return tuple(map(Label, *(read(f"{axis}_{field}", np.empty(0)).tolist() for field in fields)))

    facts = np.empty(root.nodes["runs/run"]["shape"], FACTS)
    for name in FACTS.names or ():
        facts[name] = _read(store, root, f"runs/{name}")
    bare = Runs.without_values(facts)
    if not values:
        return bare
    return Runs(
        facts,
        labels("input", ("condition", "name")),
        read("inputs", bare.inputs),
        labels("output", Label._fields),
        read("outputs", bare.outputs),
        read("returned", bare.returned),
    )
