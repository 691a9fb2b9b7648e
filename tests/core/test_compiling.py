import numba
import pytest

import calibra


def test_a_function_compiles_where_no_cache_can_be_written():
    exec("def double(x): return 2 * x", namespace := {})  # With no file, numba finds no place for a cache.
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(namespace["double"])
    assert calibra.compile_once(numba.njit, namespace["double"])(21) == 42
