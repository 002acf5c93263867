"""Every kernel on every backend, against float64 formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca._backends import CHAIN, HOST, ShiftedRows, adopt
from gpupca._backends.cpu import runs, tiles
from tests.support import assert_within_contract, host

TOLERANCE = {"float32": 2e-5, "float64": 1e-13}
EXTRAS = ["plain", "shift", "row shift", "weights"]


@pytest.fixture(params=[False, True], ids=["plain products", "tiles"])
def tile_switch(request, monkeypatch):
    """Only some processors choose them, so they are switched on and off here."""
    monkeypatch.setattr(tiles, "available", lambda: request.param)


def shift_and_factors(extras, n, p):
    rng = np.random.default_rng(1)
    if extras == "plain":
        return None, None
    if extras == "row shift":
        return np.rint(rng.standard_normal((n, 1))), None
    shift = np.arange(p) % 7 / 4
    return shift, rng.random(n) if extras == "weights" else None


def assert_close(actual, expected, tolerance):
    assert_allclose(host(actual), expected, 0, tolerance * np.abs(expected).max())


def check_kernels(backend, values, X, extras, width=3):
    """`values` holds the NumPy array X in the form that the backend takes."""
    n, p = X.shape
    precision = "float32" if X.dtype in (np.float16, np.float32) else "float64"
    tolerance = TOLERANCE[precision]
    shift, factors = shift_and_factors(extras, n, p)
    rows = ShiftedRows(values, shift, factors)
    f = np.ones(n) if factors is None else factors
    B = (X.astype(float) - (0 if shift is None else shift)) * f[:, None]
    rng = np.random.default_rng(2)
    vectors = rng.random((width, p))
    centre = rng.standard_normal(width)

    backend = backend.at(precision)
    with backend.active():
        sums, squares = backend.kernels.squares(rows, precision)
        assert_close(sums, f @ B, tolerance)
        assert_close(squares, (B**2).sum(axis=0), tolerance)

        scores = B @ vectors.T - f[:, None] * centre
        operands = backend.float64_backend.put(vectors), backend.float64_backend.put(centre)
        sums, products = backend.kernels.apply(rows, *operands, precision)
        assert_close(sums, f @ scores, tolerance)
        assert_close(products, scores.T @ B, tolerance)

        operands = backend.put(vectors.T, precision), backend.put(centre, precision)
        assert_close(
            backend.kernels.project(rows, *operands, precision), B @ vectors.T - centre, tolerance
        )

        if p > 1200:
            return
        sums, scatter = backend.kernels.scatter(rows, precision)
        assert_close(sums, f @ B, tolerance)
        assert_close(scatter, B.T @ B, tolerance)

        units = 2.0 ** (2 + np.arange(p) % 3)
        Z = B / units
        figures, product = backend.float64_backend.kernels.float16_scatter(rows, units, 0)
        sums, squares, added, fourth_powers, sixth_powers = host(figures)
        assert_close(sums, f @ B, TOLERANCE["float64"])
        assert_close(squares, (B**2).sum(axis=0), TOLERANCE["float64"])
        assert_close(fourth_powers, (Z**4).sum(axis=0), TOLERANCE["float32"])
        assert_close(sixth_powers, (Z**6).sum(axis=0), TOLERANCE["float32"])
        assert_close(product, Z.T @ Z, 1e-3)
        assert_close(host(product).diagonal(), (Z**2).sum(axis=0) + added, 5e-5)


def uniform(shape, dtype, order="C"):
    return np.asarray(20 * np.random.default_rng(0).random(shape) - 5, dtype, order)


@pytest.mark.parametrize("extras", EXTRAS)
@pytest.mark.parametrize(
    ("dtype", "order"),
    [("float32", "C"), ("float32", "F"), ("float64", "C"), ("float64", "F"), ("int32", "C")],
)
def test_dense(place, dtype, order, extras):
    X = uniform((4700, 10), dtype, order)
    values, backend = adopt(place(X))
    check_kernels(backend, values, X, extras)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_rows_longer_than_a_run(place, dtype):
    X = uniform((300, 1700), dtype)
    values, backend = adopt(place(X))
    check_kernels(backend, values, X, "shift")


@pytest.mark.parametrize("extras", EXTRAS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sparse(place, dtype, extras):
    sparse = pytest.importorskip("scipy.sparse")
    X = uniform((1300, 12), dtype)
    X[X < 10] = 0
    _, backend = adopt(place(X))
    if not backend.is_host and not backend.is_gpu:
        pytest.skip("sparse data is not given to this backend")
    check_kernels(backend, sparse.csr_array(X), X, extras)


@pytest.mark.parametrize("extras", ["plain", "weights", "row shift"])
@pytest.mark.parametrize("shape", [(40_000, 1), (40_000, 13), (1100, 530), (70, 17_001)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_tuned_cpu_kernels_at_each_kind_of_shape(tile_switch, shape, dtype, extras):
    X = uniform(shape, dtype)
    check_kernels(HOST, X, X, extras, width=16)


def test_strided_rows(tile_switch):
    X = uniform((9000, 24), "float32")[::-2, ::2]
    check_kernels(HOST, X, X, "plain")


@pytest.mark.parametrize("value", [1.0003, -777.7, 3.3e-6, -2e-8], ids=str)
def test_float16_rounding_is_right_on_average(place, value):
    n = 20_000
    X = np.tile(np.float32([value, 1]), (n, 1))
    values, backend = adopt(place(X))
    kernels = backend.float64_backend.kernels
    figures, product = map(host, kernels.float16_scatter(ShiftedRows(values), np.ones(2), 0))
    exact = float(X[0, 0])
    step = float(np.spacing(np.float16(abs(value))))
    # Rounding to nearest would be off by a fifth of a step, or more.
    assert abs(product[0, 1] / n - exact) < 0.04 * step
    assert figures[2, 0] != 0


@pytest.fixture
def blas_with_runs_of(monkeypatch):
    """Make np.matmul add its terms one by one, and start a new sum after so many."""

    def imitate(run):
        def matmul(left, right, out=None):
            terms = left[..., :, :, None] * right[..., None, :, :]
            starts = range(0, terms.shape[-2], run)
            total = sum(terms[..., at : at + run, :].cumsum(axis=-2)[..., -1, :] for at in starts)
            if out is None:
                return total
            out[...] = total
            return out

        monkeypatch.setattr(np, "matmul", matmul)
        runs.probed_drift.cache_clear()

    yield imitate
    runs.probed_drift.cache_clear()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("run", [128, 248, 384, CHAIN, 640, 1024, 4096])
def test_the_probe_trusts_short_runs_only(blas_with_runs_of, dtype, run):
    blas_with_runs_of(run)
    for n in (4096, 10_000):
        assert runs.blas_cuts_runs(np.empty((n, 2), dtype)) == (run <= CHAIN)


def assert_drift_within(chain, actual, expected, precision):
    allowed = (chain / 6 + 2) * np.finfo(precision).eps
    assert np.abs(actual / expected - 1).max() <= allowed


@pytest.mark.parametrize("blas", ["installed", "long runs"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_equal_terms_drift_no_more_than_the_backend_says(blas_with_runs_of, blas, order, precision):
    shapes = [(900, 2), (1_000_000, 1), (50_000, 2), (20_000, 5)]
    if blas == "long runs":
        blas_with_runs_of(1 << 20)
    else:
        shapes += [(20_000, 17), (9000, 200)]
    for n, p in shapes:
        for entry in np.array([1.1, 0.7, 1.37], precision):
            rows = ShiftedRows(np.full((n, p), entry, precision, order))
            entry = float(entry)
            products, sums = HOST.kernels.chains(p, precision)
            for kernel in (HOST.kernels.scatter, HOST.kernels.squares):
                first, second = kernel(rows, precision)
                assert_drift_within(sums, first, n * entry, precision)
                assert_drift_within(products, second, n * entry**2, precision)
            second = HOST.kernels.apply(rows, np.eye(1, p), np.zeros(1), precision).second
            assert_drift_within(CHAIN, second, n * entry**2, precision)


@pytest.mark.parametrize("blas", ["installed", "long runs"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_sums_along_a_row_are_cut_too(blas_with_runs_of, tile_switch, blas, order, precision):
    if blas == "long runs":
        blas_with_runs_of(1 << 20)
    for p, width in ((12_000, 1), (30_000, 2)):
        for entry in np.array([1.1, 0.7, 1.37], precision):
            rows = ShiftedRows(np.full((8, p), entry, precision, order))
            vectors = np.ones((width, p), precision)
            zero = np.zeros(width, precision)
            score = p * float(entry)
            sums = HOST.kernels.apply(rows, vectors, zero, precision).first
            assert_drift_within(CHAIN, sums, 8 * score, precision)
            assert_drift_within(
                CHAIN, HOST.kernels.project(rows, vectors.T, zero, precision), score, precision
            )


@pytest.mark.parametrize("blas", ["installed", "long runs"])
@pytest.mark.parametrize("order", "CF")
def test_two_valued_columns_are_within_the_contract(blas_with_runs_of, blas, order):
    if blas == "long runs":
        blas_with_runs_of(1 << 20)
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = np.asarray(rng.choice([-1, 1], (200_000, 2)) * rng.uniform(1, 2, 2), "float32", order)
        assert_within_contract(gpupca.fit(X, solver="covariance", device="cpu"), X)
