"""The CSR kernels against their formulas in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.backends.native.test_dense import assert_within, check_project, formed

sparse = pytest.importorskip("scipy.sparse")

TOLERANCES = {"float32": 5e-6, "float64": 1e-12}
INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


def draw(shape, dtype="float32", density=0.3):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape)
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = rng.integers(max(limits.min, -(2**40)), min(limits.max, 2**40), shape)
    return sparse.csr_array((values * (rng.random(shape) < density)).astype(dtype))


def check_apply(variant, X, shift=None, factors=None):
    B, weights = formed(X.toarray(), shift, factors)
    rng = np.random.default_rng(1)
    vectors = rng.normal(size=(19, X.shape[1]))
    center = rng.normal(size=19)
    scores = B @ vectors.T - np.outer(weights, center)
    sizes = np.abs(B) @ np.abs(vectors.T) + np.outer(weights, np.abs(center))
    for precision, tolerance in TOLERANCES.items():
        sums, product = variant.apply(X, shift, factors, vectors, center, precision)
        assert_within(sums, weights @ scores, tolerance * (weights @ sizes))
        assert_within(product, scores.T @ B, tolerance * (sizes.T @ np.abs(B)))


def check_all(variant, X, shift=None, factors=None):
    check_apply(variant, X, shift, factors)
    if 0 not in X.shape:
        check_project(variant, X, shift, factors, count=37)
    B, weights = formed(X.toarray(), shift, factors)
    sums, squares = variant.squares(X, shift, factors)
    assert_within(sums, weights @ B, 1e-12 * (weights @ np.abs(B)))
    assert_allclose(squares, (B**2).sum(axis=0), rtol=1e-12)


@pytest.mark.parametrize("index", ["int32", "int64"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bool", *INTEGERS])
def test_every_type(variant, dtype, index):
    X = draw((40, 37), dtype)
    X.indices = X.indices.astype(index)
    X.indptr = X.indptr.astype(index)
    check_all(variant, X)


@pytest.mark.parametrize("density", [0, 0.05, 1])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (3, 1100), (1100, 5), (270, 61)], ids=str)
def test_ragged_shapes_with_a_shift_and_factors(variant, shape, density):
    rng = np.random.default_rng(2)
    X = draw(shape, density=density)
    shift = rng.normal(size=shape[1]) * (np.arange(shape[1]) % 4 == 0)
    check_all(variant, X)
    check_all(variant, X, shift, rng.random(shape[0]))


def test_a_large_shift_costs_no_digits(variant):
    X = draw((50, 4), "float64").toarray()
    X[:, 2] += 1e9
    check_all(variant, sparse.csr_array(X), np.array([0, 0, 1e9 + 0.1, 0]))


@pytest.mark.parametrize("shape", [(50_000, 2), (2, 50_000)], ids=str)
def test_long_sums_of_equal_terms_do_not_drift(variant, shape):
    X = sparse.csr_array(np.full(shape, 0.1, np.float32))
    _, product = variant.apply(X, None, None, np.ones((1, shape[1])), np.zeros(1), "float32")
    assert_allclose(product, X.nnz * 0.01, rtol=5e-6)


def test_unsorted_and_repeated_entries(variant):
    X = sparse.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    check_apply(variant, X)
    check_apply(variant, X, np.array([0, 0, 1.5]))
    with pytest.raises(ValueError, match="sum_duplicates"):
        variant.squares(X, None, None)


@pytest.mark.parametrize("index", ["int32", "int64"])
@pytest.mark.parametrize(
    ("name", "spoiled"),
    [
        ("indices", [0, 3, 2]),
        ("indices", [0, -1, 2]),
        ("indices", [0, 2**31 - 1, 2]),
        ("indices", [0, -(2**31), 2]),
        ("indices", [0, 1]),
        ("indptr", [0, 2, 1, 3]),
        ("indptr", [-1, 1, 2, 3]),
        ("indptr", [0, 1, 2, 4]),
        ("indptr", [0, 1, 3]),
        ("data", [1]),
    ],
)
def test_a_malformed_matrix_is_refused(variant, name, spoiled, index):
    X = sparse.csr_array(np.eye(3))
    setattr(X, name, np.array(spoiled, index))
    with pytest.raises(ValueError, match="malformed"):
        variant.squares(X, np.ones(3), None)
    for precision in TOLERANCES:
        with pytest.raises(ValueError, match="malformed"):
            variant.apply(X, None, None, np.eye(3), np.zeros(3), precision)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_shows(variant, bad):
    X = draw((20, 9))
    X.data[7] = bad
    assert not np.isfinite(variant.squares(X, None, None)[1]).all()
    _, product = variant.apply(X, None, None, np.eye(9), np.zeros(9), "float32")
    assert not np.isfinite(product).all()
