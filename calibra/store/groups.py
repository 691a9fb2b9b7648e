"""The files of the store's zarr groups: `runs`, and one for each document. None counts until the root lists it.

zarr writes them to memory: on disk it would rename a file into place before that is safe from a power cut.
"""

import json
import math
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore, StorePath

from calibra.store.document import Document
from calibra.store.names import METADATA
from calibra.store.nodes import DATE_UNITS, MOST_CHUNK_ROWS, OPTIONAL, group_node
from calibra.store.root import FORMAT, Root
from calibra.store.table import FACTS, Runs, as_labels

Files = dict[str, bytes]
"""Contents by path below the store, in the order in which to write them."""

_CHUNK_VALUES = 2**19
_MOST_FACTS = MOST_CHUNK_ROWS
_MOST_ROWS = 4096
_SECONDS_AT_RISK = 60.0
"""A chunk of outputs has no second copy, so it holds about this much of the simulator's work."""
_FEWEST_ROWS = 8
"""But at least this many runs, since clusters limit the number of files."""
_MOST_FIRST_CHUNKS = 32
"""For the same reason, a large import is not split further than this."""


def _filled(node: str, array: "zarr.Array[Any]", written: dict[str, Any], values: NDArray[Any], first: int) -> Files:
    """Write the rows from `first` on, a few chunks at a time, since zarr would hold copies of all of them at once."""
    files: Files = {}

    def collect() -> None:
        files.update((f"{node}/{key}", written.pop(key).to_bytes()) for key in list(written))

    if not values.ndim:
        array[...] = values
    else:
        step = array.chunks[0] * max(_CHUNK_VALUES // math.prod(array.chunks), 1)
        for start in range(first, len(values), step):
            array[start : start + step] = values[start : start + step]
            collect()
    collect()
    return files


def _new_array(node: str, dimensions: tuple[str, ...], values: NDArray[Any], chunks: tuple[int, ...]) -> Files:
    written: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    if values.dtype.kind == "M":
        units = next(units for units, dtype in DATE_UNITS.items() if dtype == values.dtype)
        attributes, values = {"units": units, "calendar": "proleptic_gregorian"}, values.astype(np.int64)
    array = zarr.create_array(
        MemoryStore(written),
        shape=values.shape,
        chunks=chunks,
        dtype=str if values.dtype.kind in "OUT" else values.dtype,
        fill_value=np.nan if values.dtype.kind == "f" else None,
        compressors=ZstdCodec(level=1, checksum=True),
        dimension_names=dimensions,
        attributes=attributes,
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )
    return _filled(node, array, written, values, 0)


def _grown_array(node: str, metadata: dict[str, Any], values: NDArray[Any], first: int) -> Files:
    """The chunks from that of row `first` on, or all if there are new columns."""
    first *= list(values.shape[1:]) == metadata["shape"][1:]
    metadata = metadata | {"shape": list(values.shape)}
    written: dict[str, Any] = {}
    array = zarr.Array.from_dict(StorePath(MemoryStore(written)), dict(metadata))
    array = array.with_config({"write_empty_chunks": True})
    return _filled(node, array, written, values, first - first % array.chunks[0]) | _metadata(node, metadata)


def _metadata(node: str, metadata: dict[str, Any]) -> Files:
    return {f"{node}/{METADATA}": json.dumps(metadata).encode()}


def document_files(group: str, document: Document) -> Files:
    """A whole group. The root must not list it while these are written."""
    files = _metadata(group, group_node(document.attributes))
    for name, (dimensions, values) in document.arrays.items():
        files |= _new_array(f"{group}/{name}", dimensions, values, tuple(max(size, 1) for size in values.shape))
    return files


def _run_arrays(runs: Runs) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
    arrays: dict[str, tuple[tuple[str, ...], NDArray[Any]]] = {}
    for axis, labels in (("input", as_labels(runs.input_labels)), ("output", runs.output_labels)):
        if labels:
            arrays |= {f"{axis}_{field}": ((axis,), column) for field, column in labels.arrays().items()}
    if runs.input_labels:
        arrays["inputs"] = ("run", "input"), runs.inputs
    if runs.output_labels:
        arrays["outputs"] = ("run", "output"), runs.outputs
        arrays["returned"] = ("run", "output"), runs.returned
    arrays |= {name: (("run",), column) for name, column in runs.further.items()}
    # Last, so that a run which replaces a timed-out one never shows as ok before its outputs are there.
    arrays |= {name: (("run",), runs.facts[name]) for name in FACTS.names or ()}
    return arrays | {"status": (("run",), np.array(["failed", "ok"], dtype=object)[runs.ok.astype(int)])}


def run_files(root: Root, runs: Runs, first: int) -> Files:
    """What holds the rows from `first` on. Whatever the root lists stays readable while these are written."""
    # These attributes are for a root that has to be rebuilt.
    files = _metadata("runs", group_node({"calibra_format": FORMAT, "spares": root.spares}))
    for name, (dimensions, values) in _run_arrays(runs).items():
        node = f"runs/{name}"
        if node not in root.nodes:
            if name in OPTIONAL and (values == OPTIONAL[name]).all():
                continue
            most_rows = _rows_at_risk(runs) if name == "outputs" else _MOST_ROWS
            files |= _new_array(node, dimensions, values, _chunks(values, most_rows))
        elif dimensions[0] == "run" or list(values.shape) != root.nodes[node]["shape"]:
            files |= _grown_array(node, root.nodes[node], values, first if dimensions[0] == "run" else 0)
    return files


def _rows_at_risk(runs: Runs) -> int:
    """How many runs one chunk of outputs may hold. Failures are often quick, and imported runs have no times."""
    seconds = runs.facts["seconds"][runs.ok & (runs.facts["seconds"] > 0)]
    rows = _SECONDS_AT_RISK / seconds.mean() if len(seconds) else 0
    return int(min(max(rows, _FEWEST_ROWS, len(runs) // _MOST_FIRST_CHUNKS), _MOST_ROWS))


def _chunks(values: NDArray[Any], most_rows: int) -> tuple[int, ...]:
    if values.ndim == 1:
        return (_MOST_FACTS,)
    width = max(values.shape[1], 32)
    return int(np.clip(_CHUNK_VALUES // width, 1, most_rows)), width
