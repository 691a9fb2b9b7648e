"""The store's zarr groups: `runs`, and one for each document. None counts until the root lists it."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import ZstdCodec
from zarr.core.buffer import Buffer
from zarr.storage import LocalStore, StorePath

from calibra.interfaces.runs import Label
from calibra.store.document import Document
from calibra.store.files import replace_file, sync_folder
from calibra.store.root import Root
from calibra.store.table import FACTS, Runs

_CHUNK_VALUES = 2**19
_MOST_FACTS = 16384
_MOST_ROWS = 4096


class _DurableStore(LocalStore):
    """zarr's own renames a file into place before its content is safe from a power cut."""

    async def set(self, key: str, value: Buffer) -> None:
        replace_file(self.root / key, value.as_numpy_array().data)


def _create(folder: Path, dimensions: tuple[str, ...], values: NDArray[Any], chunks: tuple[int, ...]) -> Any:
    folder.mkdir(exist_ok=True)
    return zarr.create_array(
        _DurableStore(folder),
        shape=values.shape,
        chunks=chunks,
        dtype=str if values.dtype.kind in "OUT" else values.dtype,
        fill_value=np.nan if values.dtype.kind == "f" else None,
        compressors=ZstdCodec(level=1, checksum=True),
        dimension_names=dimensions,
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )


def _new_group(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def _finish_group(folder: Path, attributes: dict[str, Any]) -> None:
    for child in folder.iterdir():
        if child.is_dir():
            sync_folder(child)
    Root.write_group(folder, attributes)


def write_document(folder: Path, document: Document) -> None:
    """Write a group afresh. The root must not list it meanwhile."""
    _new_group(folder)
    for name, (dimensions, values) in document.arrays.items():
        _create(folder / name, dimensions, values, tuple(max(size, 1) for size in values.shape))[...] = values
    _finish_group(folder, document.attributes)


def _run_arrays(runs: Runs) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
    arrays: dict[str, tuple[tuple[str, ...], NDArray[Any]]] = {}
    for axis, labels, fields in (
        ("input", runs.input_labels, ("condition", "name")),
        ("output", runs.output_labels, Label._fields),
    ):
        for field in fields if labels else ():
            column = [getattr(label, field) for label in labels]
            arrays[f"{axis}_{field}"] = (axis,), np.array(column, dtype=np.int64 if field == "position" else object)
    if runs.input_labels:
        arrays["inputs"] = ("run", "input"), runs.inputs
    if runs.output_labels:
        arrays["outputs"] = ("run", "output"), runs.outputs
        arrays["returned"] = ("run", "output"), runs.returned
    # Last, so that a run which replaces a timed-out one never shows as ok before its outputs are there.
    arrays |= {name: (("run",), runs.facts[name]) for name in FACTS.names or ()}
    return arrays | {"status": (("run",), np.array(["failed", "ok"], dtype=object)[runs.ok.astype(int)])}


def write_runs(store: Path, root: Root, runs: Runs, first: int) -> None:
    """Write the rows from `first` on. Whatever the root lists stays readable throughout."""
    folder = store / "runs"
    if "runs" not in root.groups:
        _new_group(folder)
    for name, (dimensions, values) in _run_arrays(runs).items():
        if (metadata := root.nodes.get(f"runs/{name}")) is None:
            shutil.rmtree(folder / name, ignore_errors=True)
            _create(folder / name, dimensions, values, _chunks(values))[...] = values
        elif dimensions[0] == "run" or list(values.shape) != metadata["shape"]:
            grown = values.shape[1:] != tuple(metadata["shape"][1:])  # Then old rows may need new chunks.
            metadata = metadata | {"shape": list(values.shape)}
            array = _open(_DurableStore(folder / name), metadata).with_config({"write_empty_chunks": True})
            # From a chunk's first row, so that zarr need not read the chunk to change it.
            start = first - first % array.chunks[0] if dimensions[0] == "run" and not grown else 0
            array[start:] = values[start:]
            Root.write_node(folder / name, metadata)
    _finish_group(folder, {})


def _chunks(values: NDArray[Any]) -> tuple[int, ...]:
    if values.ndim == 1:
        return (_MOST_FACTS,)
    width = max(values.shape[1], 32)
    return int(np.clip(_CHUNK_VALUES // width, 1, _MOST_ROWS)), width


def _open(store: LocalStore, metadata: dict[str, Any]) -> Any:
    return zarr.Array.from_dict(StorePath(store), dict(metadata))


def _read(store: Path, root: Root, node: str) -> NDArray[Any]:
    """An array in the shape that the root records, which is the one that was committed."""
    array = _open(LocalStore(store / node, read_only=True), root.nodes[node])
    # zarr would read a missing chunk as fill values, without a word.
    for index in np.ndindex(array.cdata_shape if array.size else (0,)):
        (store / node / array.metadata.encode_chunk_key(index)).stat()
    return np.asarray(array[...])


def read_document(store: Path, root: Root, name: str) -> Document:
    arrays = {}
    for array in root.arrays(name):
        values = _read(store, root, f"{name}/{array}")
        dimensions = tuple(root.nodes[f"{name}/{array}"].get("dimension_names") or ())
        text = values.dtype.kind in "OT"
        arrays[array] = dimensions, np.array(values.tolist(), dtype=str).reshape(values.shape) if text else values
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
