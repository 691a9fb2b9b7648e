import numpy as np
from hypothesis import given, settings, strategies as st

from calibra.numerics import Autoregression


@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), has_white=st.booleans())
def test_it_is_the_cholesky_factor_of_the_dense_covariance(seed, has_white):
    rng = np.random.default_rng(seed)
    series = np.sort(rng.integers(3, size=12))
    gaps = rng.exponential(size=12) * (rng.random(12) < 0.8 if has_white else 1)
    time = gaps.cumsum()
    gaps[np.diff(series, prepend=-1) > 0] = np.inf
    length, white = rng.uniform(0.1, 20, (2, 1)), rng.uniform(0.01, 1, (2, 1)) * has_white
    process, x = Autoregression(gaps, length, white if has_white else None), rng.normal(size=(2, 12))
    for k in range(2):
        correlation = np.exp(-np.abs(time[:, None] - time) / length[k]) * (series[:, None] == series)
        root = np.linalg.cholesky((1 - white[k]) * correlation + white[k] * np.eye(12))
        inverse = np.linalg.inv(root)
        assert np.allclose(process.sd[k], np.diag(root))
        assert np.allclose(process.whiten(x)[k], inverse @ x[k])
        assert np.allclose(process.whiten_transposed(x)[k], inverse.T @ x[k])
        assert np.allclose(process.colour(x)[k], root @ x[k])
        assert np.allclose(process.colour_transposed(x)[k], root.T @ x[k])
        assert has_white or np.allclose(process.precision[k], (inverse**2).sum(0))


def test_a_failed_run_spoils_no_other_of_its_batch():
    process = Autoregression(np.array([np.inf, 1, 1]), np.ones((2, 1)), np.full((2, 1), 0.3))
    whitened = process.whiten(np.array([[1, 2, np.nan], [1, 2, 3]]))
    assert np.isnan(whitened[0]).all() and np.isfinite(whitened[1]).all()
