"""The dense kernels against their formulas in float64."""

import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpupca._backends import HOST, Edited
from gpupca._backends.cpu import native
from gpupca._core.kernels import Kernels

SHAPES = [(1, 1), (2, 3), (7, 8), (49, 17), (255, 32), (257, 33), (530, 71), (19, 250), (97, 481)]


def unaligned(X):
    copy = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    copy[...] = X
    return copy


LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "sliced": lambda X: np.tile(X, 2)[:, : X.shape[1]],
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "strided F": lambda X: np.asfortranarray(np.repeat(X, 2, axis=0))[::2],
    "reversed": lambda X: X[::-1, ::-1],
    "broadcast": lambda X: np.broadcast_to(X[0], X.shape),
    "unaligned": unaligned,
}


def draw(rng, shape, element):
    if element == "bfloat16":
        return rng.normal(1, 2, shape).astype(pytest.importorskip("ml_dtypes").bfloat16)
    if element.startswith("float"):
        return rng.normal(1, 2, shape).astype(element)
    if element == "bool":
        return rng.random(shape) < 0.4
    limits = np.iinfo(element)
    lowest, highest = max(limits.min, -(2**40)), min(limits.max, 2**40)  # squares stay in float32
    return rng.integers(lowest, highest, shape, element, endpoint=True)


def formed(X, shift, factors):
    B = np.asarray(X).astype(np.float64) - (0 if shift is None else shift)
    weights = np.ones(len(B)) if factors is None else factors
    return B * weights[:, None], weights


def assert_within(found, expected, allowed):
    assert found.shape == expected.shape
    assert (np.abs(found - expected) <= allowed).all()


def check_gram(variant, X, shift, factors):
    B, weights = formed(X, shift, factors)
    gram = variant.gram(X, shift, factors, seed=1)
    norms = np.linalg.norm(B, axis=0)
    # Six deviations of the rounding to int16, and float32's own.
    allowed = 3 * (np.outer(norms, gram.steps) + np.outer(gram.steps, norms))
    assert_within(gram.second, B.T @ B, allowed + 2e-6 * np.outer(norms, norms))
    assert_array_equal(gram.second, gram.second.T)
    assert_within(gram.first, weights @ B, 3e-6 * (weights @ np.abs(B)))
    assert_allclose(gram.squares, norms**2, rtol=5e-6)
    assert (gram.steps <= norms / 32000).all()


def check_squares(variant, X, shift, factors):
    B, weights = formed(X, shift, factors)
    sums, squares = variant.squares(X, shift, factors)
    columns = np.ascontiguousarray(B.T)  # NumPy sums pairwise along this axis only
    assert_within(sums, (columns * weights).sum(axis=1), 1e-12 * (weights @ np.abs(B)))
    assert_allclose(squares, (columns**2).sum(axis=1), rtol=1e-12)


def check_apply(variant, X, shift, factors, count=16):
    B, weights = formed(X, shift, factors)
    rng = np.random.default_rng(2)
    vectors = rng.normal(size=(count, B.shape[1]))
    center = rng.normal(size=count)
    sums, product = variant.apply(X, shift, factors, vectors, center, "float32")
    scores = B @ vectors.T - np.outer(weights, center)
    sizes = np.abs(B) @ np.abs(vectors.T) + np.outer(weights, np.abs(center))
    assert_within(sums, weights @ scores, 2e-6 * (weights @ sizes))
    assert_within(product, scores.T @ B, 2e-6 * (sizes.T @ np.abs(B)))


def check_project(variant, X, shift, factors, count=5):
    B, _ = formed(X.toarray() if hasattr(X, "toarray") else X, shift, factors)
    rng = np.random.default_rng(3)
    matrix = rng.normal(size=(B.shape[1], count))
    minus = rng.normal(size=count)
    for precision, tolerance in [("float32", 2e-6), ("float64", 1e-14)]:
        scores = variant.project(X, shift, factors, matrix, minus, precision)
        assert scores.dtype == precision
        sizes = np.abs(B) @ np.abs(matrix) + np.abs(minus)
        assert_within(scores, B @ matrix - minus, tolerance * sizes)


def check_observe(variant, X, weights):
    found = variant.observe(X, weights)
    expected = Kernels(HOST).observe(np.asarray(X).astype(np.float64), weights)
    for name in ("lowest", "highest", "has_gaps"):
        assert_array_equal(getattr(found, name), getattr(expected, name))
    assert_allclose(found.weight, expected.weight, rtol=1e-13)
    sizes = np.nan_to_num(np.abs(expected.highest) + np.abs(expected.lowest), posinf=0)
    assert_within(found.mean, expected.mean, 1e-13 * sizes)


def check_all(variant, X, shift, factors):
    check_gram(variant, X, shift, factors)
    check_squares(variant, X, shift, factors)
    check_apply(variant, X, shift, factors)
    check_scatter(variant, X, shift, factors)
    if 0 not in X.shape:
        check_project(variant, X, shift, factors)
        check_observe(variant, X, factors)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("element", native.ELEMENTS)
def test_every_type_and_layout(variant, element, layout):
    rng = np.random.default_rng(0)
    for shape in [(3, 2), (275, 37)]:
        X = LAYOUTS[layout](draw(rng, shape, element))
        check_all(variant, X, rng.normal(size=shape[1]), None)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_ragged_shapes_with_each_shift_and_factors(variant, shape, order):
    rng = np.random.default_rng(0)
    X = LAYOUTS[order](draw(rng, shape, "float32"))
    factors = rng.random(shape[0])
    check_all(variant, X, None, None)
    check_all(variant, X, rng.normal(size=shape[1]), factors)
    check_all(variant, X, rng.normal(size=(shape[0], 1)), factors)


@pytest.mark.parametrize("layout", [*LAYOUTS, "upward"])
@pytest.mark.parametrize("shape", [(48, 24), (96, 240), (101, 492), (48, 499), (1000, 50)], ids=str)
def test_a_pass_with_no_shift_reads_whole_windows_in_place(variant, shape, layout):
    X = draw(np.random.default_rng(0), shape, "float32")
    check_apply(variant, X[::-1] if layout == "upward" else LAYOUTS[layout](X), None, None)


def check_scatter(variant, X, shift, factors):
    B, weights = formed(X, shift, factors)
    sums, product = variant.scatter(X, shift, factors)
    assert_within(product, B.T @ B, 1e-13 * (np.abs(B).T @ np.abs(B)))
    assert_array_equal(product, product.T)
    assert_within(sums, weights @ B, 1e-13 * (weights @ np.abs(B)))


@pytest.mark.parametrize("element", ["float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_float64_product(variant, layout, element):
    rng = np.random.default_rng(0)
    for n, p in [*SHAPES[:-1], (128, 24), (129, 12), (5, 0)]:
        X = LAYOUTS[layout](draw(rng, (n, p), element))
        check_scatter(variant, X, None, None)
        check_scatter(variant, X, rng.normal(size=p), None)
        check_scatter(variant, X, rng.normal(size=p), rng.random(n))
        check_scatter(variant, X, rng.normal(size=(n, 1)), rng.random(n))


@pytest.mark.parametrize("element", ["float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_float64_pass(variant, layout, element):
    rng = np.random.default_rng(0)
    for n, p in [*SHAPES, (48, 120), (50, 121)]:
        X = LAYOUTS[layout](draw(rng, (n, p), element))
        vectors = rng.normal(size=(17, p))
        center = rng.normal(size=17)
        for shift, factors in [(None, None), (rng.normal(size=p), rng.random(n))]:
            B, weights = formed(X, shift, factors)
            scores = B @ vectors.T - np.outer(weights, center)
            sizes = np.abs(B) @ np.abs(vectors.T) + np.abs(center)
            sums, product = variant.apply(X, shift, factors, vectors, center, "float64")
            assert_within(sums, weights @ scores, 1e-14 * weights @ sizes)
            assert_within(product, scores.T @ B, 1e-14 * sizes.T @ np.abs(B))


@pytest.mark.parametrize("count", [0, 1, 15, 17, 40])
def test_any_number_of_vectors(variant, count):
    check_apply(variant, draw(np.random.default_rng(0), (60, 21), "float32"), None, None, count)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 0)], ids=str)
def test_empty(variant, shape):
    check_all(variant, np.zeros(shape, np.float32), None, None)


def test_long_sums_of_equal_terms_do_not_drift(variant):
    check_all(variant, np.full((100_001, 3), 0.1, np.float32), None, None)


@pytest.mark.parametrize("shift_shape", [(9,), (300, 1)], ids=str)
def test_a_large_shift_costs_no_digits(variant, shift_shape):
    rng = np.random.default_rng(0)
    X = rng.normal(1e6, 1, (300, 9)).astype(np.float32)
    check_all(variant, X, rng.normal(1e6, 0.1, shift_shape), None)


def test_every_float16_is_read_exactly(variant):
    X = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[None]
    with np.errstate(invalid="ignore"):
        assert_array_equal(variant.squares(X, None, None)[0], X[0].astype(np.float64))


@pytest.mark.parametrize("share", [0.2, 0.24, 0.26, 0.5, 1])
def test_large_values_in_two_columns_do_not_overflow_their_sum(variant, share):
    X = np.full((256, 70), np.sqrt((1 - share) / 255), np.float32)
    X[0, ::5] = X[2, 1::7] = np.sqrt(share)
    X[:, 40:] *= -1
    check_gram(variant, X, None, None)


def test_plain_rows_are_rounded_as_copied_ones_are(variant):
    X = draw(np.random.default_rng(0), (600, 70), "float32")
    shift = X[0].astype(np.float64)
    check_gram(variant, X, shift, None)
    in_place = variant.gram(X, shift, None, seed=1)
    copied = variant.gram(LAYOUTS["strided"](X), shift, None, seed=1)
    assert_allclose(in_place.second, copied.second, atol=1e-6 * copied.second.max())


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(3300, 30), (30, 3300)], ids=str)
def test_a_pass_flushes_its_running_sums(variant, shape, order):
    X = LAYOUTS[order](draw(np.random.default_rng(0), shape, "float32"))
    check_apply(variant, X, None, None, count=7)


def test_outliers_and_units_do_not_overflow_the_integers(variant):
    X = np.random.default_rng(0).normal(size=(600, 6)).astype(np.float32)
    X[5, :2] = [1e9, -1e9]
    X[:, 2] *= 1e-10
    X[:, 3] *= 1e15
    X[:, 4] = 0
    X[:256, 5] *= 1e-30
    check_gram(variant, X, None, None)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e25])
@pytest.mark.parametrize("row", [0, 255, 300])
def test_a_bad_value_shows_in_its_column_alone(variant, bad, row, order):
    X = np.ones((301, 19), np.float32, order=order)
    X[row, 17] = bad
    gram = variant.gram(X, None, None, seed=0)
    assert_array_equal(np.isfinite(gram.second.diagonal()), np.arange(19) != 17)
    _, product = variant.apply(X, None, None, np.ones((1, 19)), np.zeros(1), "float32")
    assert not np.isfinite(product).all()


@pytest.mark.parametrize("size", [1e-15, 1e-25, 1e-42])
def test_underflow_shows(variant, size):
    X = np.ones((300, 3), np.float32)
    X[:, 1] = size
    gram = variant.gram(X, None, None, seed=0)
    assert_array_equal(np.isfinite(gram.second.diagonal()), [True, False, True])


def test_the_seed_sets_the_rounding(variant):
    X = draw(np.random.default_rng(0), (300, 9), "float32")
    first, again, other = (variant.gram(X, None, None, seed).second for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).mean() > 0.8


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("element", ["bool", "int8", "uint8"])
def test_exact_gram(variant, element, order):
    rng = np.random.default_rng(0)
    for rows, width in SHAPES[:-1]:
        X = LAYOUTS[order](draw(rng, (rows, width), element))
        for shift in (None, X[0].astype(float), X[:, :1].astype(float)):
            B, _ = formed(X, shift, None)
            gram = variant.exact_gram(X, shift)
            assert_array_equal(gram.second, B.T @ B)
            assert_array_equal(gram.first, B.sum(axis=0))
            assert_array_equal(gram.squares, (B**2).sum(axis=0))
            assert not gram.steps.any()


def test_exact_totals_pass_32_bits(variant):
    X = np.tile(np.array([255, 0], np.uint8), (70_001, 1))
    product = variant.exact_gram(X, np.array([0.0, 255.0])).second
    assert_array_equal(product, 70_001 * 255.0**2 * np.array([[1, -1], [-1, 1]]))


@pytest.mark.parametrize("shift", [0.5, -1.0, 256.0, np.nan])
def test_an_inexact_shift_is_refused(variant, shift):
    with pytest.raises(ValueError, match="whole shift"):
        variant.exact_gram(np.zeros((4, 1), np.uint8), np.array([shift]))


@pytest.mark.parametrize("dtype", ["longdouble", "complex64", ">f4"])
def test_other_types_are_refused(variant, dtype):
    X = np.zeros((4, 3), dtype)
    assert not native.reads(X)
    with pytest.raises(TypeError, match="do not read"):
        variant.gram(X, None, None, seed=0)


def test_operands_of_the_wrong_size_are_refused(variant):
    X = np.zeros((4, 3), np.float32)
    for shift, factors in [(np.zeros(2), None), (np.zeros((3, 1)), None), (None, np.zeros(3))]:
        with pytest.raises(ValueError, match="does not match"):
            variant.squares(X, shift, factors)


def test_other_threads_run_during_a_kernel(variant):
    X = np.broadcast_to(np.float32(1), (1 << 14, 64))
    ticks = []
    stop = threading.Event()

    def tick():
        while not stop.wait(1e-4):
            ticks.append(None)

    # With no forced switches, the other thread runs only if this one gives up the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    thread = threading.Thread(target=tick)
    try:
        thread.start()
        before = len(ticks)
        for _ in range(1000):
            variant.squares(X, None, None)
            if len(ticks) > before:
                break
        assert len(ticks) > before
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("seed", range(60))
def test_any_shape_type_and_layout(variant, seed):
    """`ci/native` runs this under AddressSanitizer, which sees any read outside the array."""
    rng = np.random.default_rng(seed)
    n, p = np.exp(rng.uniform(0, np.log([600, 200]))).astype(int)
    X = LAYOUTS[rng.choice([*LAYOUTS])](draw(rng, (n, p), rng.choice([*native.ELEMENTS])))
    shift = rng.normal(size=(n, 1) if rng.random() < 0.3 else p)
    factors = rng.random(n) if rng.random() < 0.5 else None
    check_gram(variant, X, shift, factors)
    check_squares(variant, X, shift, factors)
    check_apply(variant, X, shift, factors, count=rng.integers(1, 40))
    check_project(variant, X, shift, factors, count=rng.integers(1, 70))
    check_observe(variant, X, factors)


def edited(rng, stored, dtype, has_bounds):
    """With two codes, and for floats some NaN, which take the fill."""
    codes = np.array([1, 7], stored.dtype)
    if stored.dtype.kind == "f" and stored.flags.writeable:
        stored[rng.random(stored.shape) < 0.1] = np.nan
    p = stored.shape[1]
    figures = [rng.normal(3, 1, p), rng.normal(2, 0.1, p), rng.normal(5, 0.1, p)]
    return Edited(stored, np.dtype(dtype), codes, np.array(figures[: 1 + 2 * has_bounds], dtype))


@pytest.mark.parametrize("has_bounds", [False, True])
@pytest.mark.parametrize("layout", ["C", "F", "strided"])
@pytest.mark.parametrize("element", ["int8", "uint32", "float16", "float32", "float64"])
def test_values_are_edited_as_they_are_read(variant, element, layout, has_bounds):
    rng = np.random.default_rng(0)
    stored = LAYOUTS[layout](rng.integers(9, size=(275, 101)).astype(element))
    X = edited(
        rng, stored, "float32" if element in ("float16", "float32") else "float64", has_bounds
    )
    check_all(variant, X, rng.normal(size=101), rng.random(275))
    check_all(variant, X[5:, 3:].T, rng.normal(size=(98, 1)), None)


def test_clipping_does_not_hide_an_infinity(variant):
    stored = np.ones((40, 3), np.float32)
    X = edited(np.random.default_rng(0), stored, "float32", has_bounds=True)
    stored[20, 1] = np.inf
    assert_array_equal(np.isfinite(variant.squares(X, None, None)[0]), [True, False, True])


def test_gaps_and_rows_of_no_weight_are_not_observed(variant):
    rng = np.random.default_rng(0)
    X = rng.normal(1e9, 1, (300, 21))
    X[rng.random(X.shape) < 0.3] = np.nan
    X[:, 4] = np.nan
    weights = rng.integers(3, size=300).astype(float)
    X[weights == 0, 7] = -1e30
    check_observe(variant, X, weights)
