"""What `Moments` keeps between batches, of which a hook on every layer has many."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca


@pytest.mark.parametrize(("dtype", "rows"), [("f8", 64), ("f4", 64), ("f4", 4)])
def test_narrow_moments_stay_under_a_megabyte(dtype, rows):
    X = np.random.default_rng(0).normal(size=(8192, 64)).astype(dtype)
    expected = gpupca.Moments.of(X).covariance
    most = 0
    tracemalloc.start()
    moments = gpupca.Moments()
    for start in range(0, len(X), rows):
        moments.add(X[start : start + rows])
        most = max(most, tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert most < 1e6
    assert_allclose(moments.covariance, expected, 0, 1e-5)
