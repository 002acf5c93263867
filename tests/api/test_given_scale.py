"""`scale=` as a vector of divisors, beside a constant column."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpupca
from tests.support import decaying

KINDS = {
    "array": np.asarray,
    "sparse": sparse.csr_array,
    "batches": lambda X: np.array_split(X, 3),
    "moments": gpupca.Moments.of,
}


def with_constant(value, dtype="f8", n=1000):
    X = decaying(n, 6)
    X[:, 2] = value
    return X.astype(dtype)


@pytest.mark.parametrize("value", [0, 3, 0.1, 1e6 / 3])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", ["auto", "svd", "krylov"])
def test_a_constant_column_is_left_unscaled(value, dtype, kind, solver):
    if kind == "moments":
        solver = "auto"
    X = with_constant(value, dtype)
    model = gpupca.fit(KINDS[kind](X), 3, scale=X.std(0, ddof=1), solver=solver)
    with pytest.warns(gpupca.GpupcaWarning, match="constant"):
        expected = gpupca.fit(X, 3, scale=True)
    assert_allclose(model.scale, expected.scale, 1e-4)
    assert_allclose(model.explained_variance, expected.explained_variance, 1e-3)


@pytest.mark.parametrize("value", [3, 0.1])
@pytest.mark.parametrize("missing", ["drop", "mean", "impute"])
def test_a_constant_column_with_gaps(value, missing):
    X = with_constant(value)
    X[::7, 2] = np.nan
    assert gpupca.fit(X, 2, scale=np.nanstd(X, 0), missing=missing).scale[2] == 1


def test_a_real_divisor_of_a_constant_column_is_kept():
    assert gpupca.fit(with_constant(293), 2, scale=np.full(6, 0.1)).scale[2] == 0.1


@pytest.mark.parametrize("kind", KINDS)
def test_zero_is_refused_for_a_column_that_varies(kind):
    with pytest.raises(gpupca.InputError, match=r"scale\[1\] is 0, and that column is not const"):
        gpupca.fit(KINDS[kind](with_constant(3) + 100), 2, scale=[1, 0, 0, 1, 1, 1])
