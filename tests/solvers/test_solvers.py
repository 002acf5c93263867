"""The planner's choices, and the guards of the iterative and mixed-precision routes."""

import numpy as np
import pytest

import gpupca
from gpupca._backends import HOST
from gpupca._backends.cpu import tiles as host_tiles
from gpupca._backends.cpu.backend import HostBackend
from gpupca._backends.cpu.kernels import NumpyKernels
from tests.support import assert_within_contract, calls_to, decaying, host, peak_bytes


def with_spectrum(n, p, variances, dtype=np.float64):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((n, len(variances)))
    left = np.linalg.qr(scores - scores.mean(axis=0))[0]
    right = np.linalg.qr(rng.standard_normal((p, len(variances))))[0]
    return (left * np.sqrt(variances) @ right.T).astype(dtype)


@pytest.mark.parametrize(
    ("n", "p", "k", "solver"),
    [(20_000, 50, 5, "covariance"), (100, 8000, 5, "gram"), (2500, 2500, 5, "krylov")],
)
def test_the_shape_picks_the_solver(n, p, k, solver):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p), np.float32) / np.sqrt(np.arange(1, p + 1, dtype=np.float32))
    assert gpupca.fit(X, k, device="cpu").report.solver == solver
    report = gpupca.fit(X, k, device="cpu", precision="full").report
    assert (report.solver, report.precision) == (solver, "float32")
    assert "given up" not in report.why


def test_krylov_is_left_early_on_a_flat_spectrum():
    X = np.random.default_rng(0).standard_normal((10_000, 1500), np.float32)
    report = gpupca.fit(X, 3, device="cpu").report
    assert "too flat" in report.why
    assert report.solver == "covariance"
    assert report.passes <= 6


def test_a_memory_limit_picks_the_solver_and_is_kept():
    X = decaying(4000, 700, np.float32)
    model, peak = peak_bytes(gpupca.fit, X, 10, memory="6MB", device="cpu")
    assert model.report.solver == "krylov"
    assert peak < 6e6
    assert_within_contract(model, X)


@pytest.mark.large
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spacing", [0, 1e-7, 1e-5])
def test_krylov_finds_an_eigenvalue_repeated_more_often_than_its_block_is_wide(
    place, dtype, spacing
):
    variances = np.concatenate([3 - spacing * np.arange(70), 1 / np.arange(1, 231)])
    X = with_spectrum(500, 300, variances, dtype)
    assert_within_contract(gpupca.fit(place(X), 72, solver="krylov"), X)


def test_krylov_restarts_within_a_memory_limit():
    X = np.random.default_rng(0).standard_normal((700, 1500))
    model, peak = peak_bytes(gpupca.fit, X, 8, solver="krylov", memory="8MB")
    assert peak < 8e6
    # What a restart forgets costs passes.
    assert model.report.passes > gpupca.fit(X, 8, solver="krylov").report.passes
    assert_within_contract(model, X)


@pytest.mark.large
def test_sums_of_equal_terms_do_not_fool_the_estimate(place):
    """Their roundings all go one way, so the usual square-root growth does not hold."""
    signs = np.random.default_rng(0).choice([0, 1], (40_000, 12), p=[0.45, 0.55])
    X = (signs @ np.triu(np.ones((12, 12))) % 3 * 0.1).astype(np.float32)
    X[:, 0] = X[:, 1] + np.float32(0.004) * signs[:, 0]
    model = gpupca.fit(place(X))
    assert assert_within_contract(model, X).relative_error <= model.report.error_estimate


def test_float32_products_that_drop_digits_are_avoided(monkeypatch):
    xp = pytest.importorskip("array_api_strict")
    exact = type(xp.zeros(1)).__matmul__

    def like_tf32(a, b):
        if a.dtype == xp.float32:
            a = xp.asarray(host(a).astype(np.float16).astype(np.float32))
        return exact(a, b)

    monkeypatch.setattr(type(xp.zeros(1)), "__matmul__", like_tf32)
    X = decaying(500, 6, np.float32)
    model = gpupca.fit(xp.asarray(X))
    assert model.report.precision == "float64"
    assert_within_contract(model, X)
    np.testing.assert_allclose(host(model.transform(xp.asarray(X))), model.transform(X), atol=2e-6)


MIXED = {"solver": "covariance", "precision": "mixed"}


@pytest.mark.large
@pytest.mark.parametrize("options", [{}, {"n_components": 0.5}])
def test_mixed_precision_is_polished_to_the_contract(place, options):
    X = decaying(6000, 100, np.float32, offset=30)
    model = gpupca.fit(place(X), **{"n_components": 8} | options, **MIXED)
    assert model.report.precision == "mixed", model.report.why
    assert assert_within_contract(model, X).relative_error <= model.report.error_estimate


def lose_direction(matrix, rank):
    """Its residuals stay zero, so only the diagonal can tell."""
    vector = np.linalg.eigh(matrix)[1][:, -rank]
    return matrix - (vector @ matrix @ vector) * np.outer(vector, vector)


def add_noise(matrix):
    noise = np.random.default_rng(0).standard_normal(matrix.shape)
    return matrix * (1 + 0.02 * (noise + noise.T))


@pytest.mark.parametrize(
    "damage",
    [
        lambda matrix: lose_direction(matrix, 1),
        lambda matrix: lose_direction(matrix, 8),
        add_noise,
        np.zeros_like,
        lambda matrix: matrix * np.inf,
    ],
    ids=["first lost", "last lost", "noise", "zeros", "overflow"],
)
def test_a_damaged_low_precision_product_is_caught(monkeypatch, damage):
    X = decaying(6000, 100, np.float32)
    X /= X.std(axis=0)  # so that the rounded matrix has the covariance's own eigenvectors
    honest = NumpyKernels.float16_scatter
    monkeypatch.setattr(HostBackend, "workers", lambda self: 1)

    def damaged(*args, **options):
        sums = honest(*args, **options)
        return sums._replace(second=damage(sums.second))

    monkeypatch.setattr(NumpyKernels, "float16_scatter", damaged)
    model = gpupca.fit(X, 8, **MIXED)
    assert "mixed precision was given up" in model.report.why
    assert_within_contract(model, X)


def test_one_pass_over_float64_uses_qr_only_on_the_blocks_that_need_it():
    easy, hard = decaying(3000, 10), decaying(3000, 10, power=20)
    for X, expected in ((easy, 0), (hard, 1)):
        with calls_to(type(HOST.kernels), "qr_r") as calls:
            model = gpupca.fit(iter([X]))
        assert assert_within_contract(model, X).relative_error <= model.report.error_estimate
        assert sum(len(matrix) >= len(X) for _, matrix in calls) == expected
    assert gpupca.fit(iter([easy]), tol=1e-12).report.error_estimate < 1e-12
    with pytest.raises(gpupca.AccuracyError, match="Fit the data itself"):
        gpupca.fit(gpupca.Moments.of(easy), tol=1e-12)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("differing", [0, 0.002])
@pytest.mark.parametrize("seed", range(3))
def test_near_copies_of_a_column_or_row_share_their_rounding_errors(solver, differing, seed):
    rng = np.random.default_rng(seed)
    levels = rng.integers(0, 2, (2, 3000)) * 0.7
    pair = np.column_stack([levels[0], levels[0] + 0.1 * levels[1]])
    X = np.repeat(pair, 150, axis=1).astype(np.float32)
    X[rng.random(X.shape) < differing] = 0
    X = X if solver == "covariance" else np.vstack([X.T, -X.T])
    model = gpupca.fit(X, 2, solver=solver)
    assert assert_within_contract(model, X).relative_error <= model.report.error_estimate


@pytest.mark.parametrize("size", [5, 64, 301])
def test_a_thin_product_in_runs(size):
    rng = np.random.default_rng(0)
    block, matrix = rng.random((size, size)), rng.random((size, 16))
    np.testing.assert_allclose(host_tiles.thin_product(block, matrix), block @ matrix)


@pytest.mark.parametrize("rise", [1.5e-4, 3e-4, 1e-3])
def test_krylov_finds_an_eigenvalue_just_above_a_large_cluster(rise):
    X = with_spectrum(700, 640, np.r_[1 + rise, np.ones(639)], np.float32)
    model = gpupca.fit(X, 1, solver="krylov")
    assert assert_within_contract(model, X).relative_error <= model.report.error_estimate
