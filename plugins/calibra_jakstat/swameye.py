"""The measurements of Swameye et al. (2003). Their origin states no licence, so calibra holds no copy."""

import csv
import hashlib
import math
import os
from functools import cache
from pathlib import Path

import numpy as np

from calibra import Array, InputError

NAME = "pnas-set1-meas1-exten.csv"
SHA256 = "a15330976e99ab32928c43110a08a34f2bc9dbbbf573ece20ad2b0ce48426b21"

_TIME, _RECEPTOR = 1, 6
_COLUMNS = {"pSTAT": 2, "tSTAT": 4, "STAT": 7, "dimer_fraction": 9}
"""Where each output's values are; the next column holds their sd."""


def is_address(source: str) -> bool:
    """Whether the source must be downloaded."""
    return source.startswith(("https://", "http://"))


def _cache() -> Path:
    import pooch

    return Path(pooch.os_cache("calibra"))


def _download(address: str) -> Path:
    import pooch

    try:
        return Path(pooch.retrieve(address, known_hash=f"sha256:{SHA256}", fname=NAME, path=_cache()))
    except (OSError, ValueError) as error:
        reason = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"could not get the measurements from {address} ({reason}). "
            f'Fetch {NAME} another way, put it beside the study, and write swameye = "{NAME}".'
        ) from error


@cache
def table(source: str) -> Array:
    """The origin's table, from an address or a path, with its checksum verified."""
    content = (_download(source) if is_address(source) else Path(source)).read_bytes()
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise InputError(
            f"{source} is not the published {NAME}: its checksum differs. Fetch it again, and do not save it "
            "from an editor. For data of your own, use forcing and a [data] table."
        )
    return np.loadtxt(content.decode().splitlines(), delimiter=",")


def forcing(source: str) -> Array:
    """(2, F) the times, and the active receptor at each."""
    return table(source)[:, [_TIME, _RECEPTOR]].T


def measurements(source: str) -> Path:
    """A data file of the measurements, written to the user's cache."""
    rows = [
        (output, row[_TIME], row[column], row[column + 1])
        for output, column in _COLUMNS.items()
        for row in table(source).tolist()
        if not math.isnan(row[column])
    ]
    path = _cache() / "swameye-2003.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    # Several processes may load the study at once, and none must see half a file.
    partial = path.with_suffix(f".{os.getpid()}")
    with partial.open("w", newline="") as file:
        csv.writer(file).writerows([("output", "time", "value", "sd"), *rows])
    return partial.replace(path)
