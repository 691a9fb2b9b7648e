"""Arrays and JSON values as bytes, with no pickle."""

import json
from typing import Any

import numpy as np


def pack(value: Any) -> bytes:
    """JSON, a zero byte, then the bytes of the arrays to which the JSON points."""
    blobs: list[bytes] = []
    offset = 0

    def point_to(item: Any) -> Any:
        nonlocal offset
        if isinstance(item, np.generic):
            return item.item()
        if not isinstance(item, np.ndarray) or item.dtype.hasobject:
            raise TypeError(f"only arrays of numbers or text, and JSON values, can be stored, not {item!r}")
        blobs.append(item.tobytes())
        offset += item.nbytes
        return {"$array": [item.dtype.str, item.shape, offset - item.nbytes]}

    return b"".join([json.dumps(value, default=point_to, separators=(",", ":")).encode(), b"\0", *blobs])


def unpack(record: bytes) -> Any:
    """The value that was packed."""
    text, _, blobs = record.partition(b"\0")

    def follow(item: dict[str, Any]) -> Any:
        if "$array" not in item:
            return item
        dtype, shape, offset = item["$array"]
        return np.ndarray(shape, dtype, blobs, offset).copy()

    return json.loads(text, object_hook=follow)
