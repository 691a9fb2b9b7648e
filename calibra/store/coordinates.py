"""Fields and dates among a run's outputs, which are all float64. A stretch's attributes say how to read them."""

import json
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from calibra.core.dates import DATE
from calibra.core.fingerprint import digest
from calibra.core.labels import Quantity
from calibra.core.values import Array
from calibra.store.document import Document
from calibra.store.records import pack


def grid(sizes: Mapping[str, int], coordinates: Mapping[str, tuple[tuple[str, ...], Any]]) -> tuple[str, Document]:
    """The document that places a field's cells, under a name that follows from its content.

    Saved once, before the first run on it, it serves every output with the attributes {"grid": name}.
    """
    document = Document({"dimensions": list(sizes), "shape": list(sizes.values())}, dict(coordinates))
    content = pack([document.attributes, sorted(document.arrays.items())])
    return f"grid-{digest(content)}", document


def as_returned(quantity: Quantity, values: Array, documents: Mapping[str, Document]) -> NDArray[Any]:
    """An output's stored values (runs, columns) as dates if they are such, and in its grid's shape if it has one."""
    attributes = json.loads(quantity.attributes or "{}")
    if "grid" in attributes:
        values = values.reshape(len(values), *documents[attributes["grid"]].attributes["shape"])
    return values.astype(DATE) if quantity.is_dated else values
