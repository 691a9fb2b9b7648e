"""The journal's records: arrays and JSON values as bytes, with no pickle."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibra.core.labels import labels_of
from calibra.core.values import Array
from calibra.store.document import Document
from calibra.store.limits import are_counts, is_count
from calibra.store.names import check_document_names
from calibra.store.nodes import is_further
from calibra.store.table import OPTIONAL_FACTS, Facts, Further, check_conditions

_PLAIN_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248]|c8|c16|U[1-9][0-9]{0,8}|M8\[(D|[mun]?s)\])")
"""Numbers, dates and text. An array of objects would take its bytes for addresses in memory."""
_JSON_TYPES = {name: {int, float} if kind is float else {kind} for name, kind in Facts.__annotations__.items()}
_FURTHER_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64, str: np.object_}


def pack(value: Any) -> bytes:
    """JSON, a zero byte, then the bytes of the arrays to which the JSON points."""
    blobs: list[memoryview] = []
    offset = 0

    def point_to(item: Any) -> Any:
        nonlocal offset
        if isinstance(item, np.generic):
            return item.item()
        if not isinstance(item, np.ndarray) or not _PLAIN_DTYPE.fullmatch(item.dtype.str):
            raise TypeError(f"only arrays of numbers, dates or text, and JSON values, can be stored, not {item!r}")
        blobs.append(item.ravel().view(np.uint8).data)
        offset += item.nbytes
        return {"$array": [item.dtype.str, item.shape, offset - item.nbytes]}

    return b"".join([json.dumps(value, default=point_to, separators=(",", ":")).encode(), b"\0", *blobs])


def unpack(record: bytes) -> Any:
    """The value that was packed."""
    end = record.find(b"\0") % (len(record) + 1)
    text, blobs = record[:end], memoryview(record)[end + 1 :]
    unclaimed = len(blobs)

    def follow(item: dict[str, Any]) -> Any:
        nonlocal unclaimed
        if "$array" not in item:
            return item
        dtype, shape, offset = item["$array"]
        if not isinstance(dtype, str) or not _PLAIN_DTYPE.fullmatch(dtype):
            raise ValueError(f"an array has the dtype {dtype!r}, which is neither numbers nor text")
        size = math.prod(shape) * np.dtype(dtype).itemsize if are_counts(shape) else math.inf
        if not is_count(offset) or size > min(unclaimed, len(blobs) - offset):
            raise ValueError(f"an array of the shape {shape} at the offset {offset} does not fit in its record")
        unclaimed -= int(size)
        return np.ndarray(shape, dtype, blobs, offset).copy()

    return json.loads(text, object_hook=follow)


def pack_runs(facts: Sequence[tuple[Any, ...]], further: Further, *values: str | Array) -> bytes:
    """The record of these runs. `values` are the layout and the rows of the inputs, then those of the outputs."""
    columns: dict[str, Any] = {name: column.tolist() for name, column in further.items()}
    for name, column in zip(Facts._fields, zip(*facts, strict=True), strict=True):
        if name == "run" or column.count(column[0]) < len(column):
            columns[name] = column
        elif column[0] != OPTIONAL_FACTS.get(name):
            columns[name] = column[0]
    return pack(["runs", columns, *values])


def checked_further(name: str, column: Sequence[Any]) -> NDArray[Any]:
    """A further fact's values, which must be all of one type."""
    kinds = set(map(type, column))
    if not is_further(name) or len(kinds) != 1 or not kinds <= _FURTHER_DTYPES.keys():
        raise ValueError(f"{name!r} cannot name a fact, or its values are not of one plain type")
    return np.array(column, dtype=_FURTHER_DTYPES[kinds.pop()])


def checked_runs(facts: dict[str, Any], *values: Any) -> tuple[list[Facts], Further]:
    """The facts of an unpacked record of runs, once all of it is known to be of the right form."""
    count = len(facts["run"])
    facts = {
        name: each if isinstance(each, list) else [each] * count for name, each in (OPTIONAL_FACTS | facts).items()
    }
    for name in facts.keys() | _JSON_TYPES.keys():
        if len(facts[name]) != count or (
            name in _JSON_TYPES and not _JSON_TYPES[name].issuperset(map(type, facts[name]))
        ):
            raise ValueError(f"the fact {name} does not have one value of its type for each run")
    if len(set(facts["run"])) < max(count, 1) or not are_counts(facts["run"]):
        raise ValueError("a record's runs lack ids of their own")
    check_conditions(facts["conditions"])
    input_layout, inputs, output_layout, outputs = values
    for layout, rows in ((input_layout, inputs), (output_layout, outputs)):
        if not isinstance(rows, np.ndarray) or rows.dtype.kind != "f" or rows.shape != (count, len(labels_of(layout))):
            raise ValueError("a record's values do not suit its runs and their layout")
    further = {name: checked_further(name, column) for name, column in facts.items() if name not in _JSON_TYPES}
    return list(map(Facts, *(facts[name] for name in Facts._fields))), further


def checked_document(name: str, attributes: dict[str, Any], arrays: dict[str, Any]) -> Document:
    """The document of an unpacked record, once all of it is known to be of the right form."""
    check_document_names(name, list(arrays))
    json.dumps(attributes)  # An array among them could never be published.
    for array, (dimensions, values) in arrays.items():
        if not isinstance(values, np.ndarray) or not all(isinstance(each, str) for each in dimensions):
            raise ValueError(f"{name}/{array} is no array with named dimensions")
    return Document(attributes, {array: (tuple(each[0]), each[1]) for array, each in arrays.items()})
