"""Keeping a process small when runs have very many outputs."""

import ctypes


def release_free_memory() -> None:
    """Hand freed pages back. glibc keeps hundreds of MB of them, in pieces too small for a copy of the pool."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
