"""The compiled eigensolver against LAPACK, and the error bounds of its refinement."""

import numpy as np
import pytest

from gpupca._accuracy.contract import Contract, Problem, Wanted
from gpupca._backends import HOST
from gpupca._backends.cpu import native
from gpupca._eigen import refined
from gpupca._eigen.filtered import MatrixTask
from gpupca._errors import RouteFailed

SIZE = 131
RANKS = np.arange(1.0, SIZE + 1)


def rotated(values):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(len(values), len(values))))[0]
    matrix = axes * values @ axes.T
    return (matrix + matrix.T) / 2


MATRICES = {
    "1/i": lambda: rotated(1 / RANKS),
    "repeated": lambda: rotated(1 / (1 + RANKS // 7)),
    "nearly repeated": lambda: rotated((1 - 1e-8 * RANKS) / (1 + RANKS // 15)),
    "identity": lambda: np.eye(SIZE),
    "diagonal": lambda: np.diag(1 / (1 + RANKS[::-1] // 3)),
    "equal entries": lambda: np.full((SIZE, SIZE), 0.1) + np.diag(1 + RANKS / SIZE),
    "twin blocks": lambda: np.kron(np.eye(4), rotated(1 / RANKS[:33])),
}


@pytest.mark.parametrize("size", [1, 2, 3, 8, 15, 16, 17, 33, 70])
def test_ragged_sizes(variant, size):
    matrix = rotated(1 / RANKS[:size])
    for count in {1, size // 2 + 1, size}:
        values, vectors = variant.eigenpairs(matrix, count)
        np.testing.assert_allclose(values, 1 / RANKS[:count], atol=2e-6)
        np.testing.assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=2e-6)
        np.testing.assert_allclose(vectors @ vectors.T, np.eye(count), atol=1e-5)


@pytest.mark.parametrize("needed", [1, 8, 24, 25, 32, 33, 52])
def test_a_total_says_where_to_stop(variant, needed):
    matrix = rotated(1 / RANKS)
    total = (1 / RANKS[:needed]).sum() - 1e-3
    values, vectors = variant.eigenpairs(matrix, 60, total, spare=8)
    np.testing.assert_allclose(values, 1 / RANKS[: needed + 8], atol=2e-6)
    np.testing.assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=2e-6)
    values, vectors = variant.eigenpairs(matrix, needed + 7, total, spare=8)
    assert len(values) == len(vectors) == 0


def hard_covariances():
    yield from (make() for make in MATRICES.values())
    rng = np.random.default_rng(0)
    for size in (1, 2, 3, 5, 8, 9, 17, 50):
        rows = rng.normal(size=(size + 1, size))
        graded = rows * np.logspace(0, -12, size)
        twins = np.repeat(rows[:, :2], size, axis=1)[:, ::2]
        for X in (rows, 1e90 * rows, graded, graded[:, ::-1], twins, np.ones_like(rows), 0 * rows):
            yield X.T @ X


def test_small_matrices_are_solved_within_the_textbook_bound(variant):
    for matrix in hard_covariances():
        values, vectors = variant.small_eigh(matrix)
        size = len(matrix)
        bound = (size + 8) * np.finfo(float).eps
        unit = matrix.trace() or 1
        residuals = (vectors @ matrix - values[:, None] * vectors) / unit
        assert np.abs(values - np.linalg.eigvalsh(matrix)[::-1]).max() <= bound * unit
        assert np.linalg.norm(residuals, axis=1).max() <= bound
        assert np.abs(vectors @ vectors.T - np.eye(size)).max() <= bound


def test_equal_eigenvalues_above_the_largest_entry_converge(variant):
    rng = np.random.default_rng(0)
    bases = np.linalg.qr(rng.standard_normal((3000, 30, 6)) * rng.random((3000, 30, 1)) ** 3).Q
    values, _ = variant.small_eigh(bases @ bases.mT)
    assert np.abs(values - (np.arange(30) < 6)).max() < 1e-14


def test_each_matrix_of_a_stack_has_its_own_scatter(variant):
    rng = np.random.default_rng(0)
    for shape in [(5, 7, 3), (3, 300, 29), (1, 1, 1)]:
        stack = rng.standard_normal(shape, np.float32)
        shifts = rng.standard_normal(shape[::2])
        factors = rng.random(shape[:2])
        B = (stack - shifts[:, None]) * factors[:, :, None]
        sums, products = variant.scatter_each(stack, shifts, factors)
        assert np.abs(sums - (factors[:, None] @ B)[:, 0]).max() < 1e-11
        assert np.abs(products - B.mT @ B).max() < 1e-11


def test_too_many_eigenvalues_are_refused(variant):
    with pytest.raises(ValueError, match="that many"):
        variant.eigenpairs(np.eye(3), 4)


@pytest.fixture
def solve(variant, monkeypatch):
    monkeypatch.setattr(native, "faster_at", lambda kernel: variant)

    def run(matrix, k, precision="float32"):
        problem = Problem(Wanted(k), True, False, Contract.of(precision, None), seed=0)
        return refined.solve(MatrixTask(HOST, matrix, matrix.diagonal(), len(matrix), problem), 1.0)

    return run


@pytest.mark.parametrize("name", MATRICES)
def test_the_refined_errors_are_bounds(solve, name):
    matrix = MATRICES[name]()
    matrix /= matrix.trace()
    truth = np.linalg.eigvalsh(matrix)[::-1]
    eigen = solve(matrix, 10)
    vectors = eigen.vectors[:10]
    residuals = np.linalg.norm(vectors @ matrix - eigen.leading[:, None] * vectors, axis=1)
    assert (np.abs(eigen.leading - truth[:10]) <= eigen.errors.eigenvalue).all()
    assert (residuals <= eigen.errors.residual).all()
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(10), atol=1e-13)
    np.testing.assert_allclose(eigen.dropped, truth[10:].sum(), rtol=1e-6)
    np.testing.assert_allclose(eigen.dropped_squares, truth[10:] @ truth[10:], rtol=1e-6)


def test_filters_reach_the_float64_contract(solve):
    matrix = rotated(RANKS**-2)
    matrix /= matrix.trace()
    truth = np.linalg.eigvalsh(matrix)[::-1][:10]
    eigen = solve(matrix, 10, "float64")
    vectors = eigen.vectors[:10]
    residuals = np.linalg.norm(vectors @ matrix - eigen.leading[:, None] * vectors, axis=1)
    assert (np.abs(eigen.leading - truth) <= eigen.errors.eigenvalue).all()
    assert (eigen.errors.eigenvalue <= 1e-9 * truth).all()
    assert (residuals <= 1e-6 * truth).all()


def test_a_spectrum_too_steep_for_float32_is_given_up(solve):
    matrix = rotated(0.2**RANKS)
    with pytest.raises(RouteFailed):
        solve(matrix / matrix.trace(), 10)


def test_a_missed_eigenvector_is_found(solve, monkeypatch):
    honest = native.Variant.eigenpairs

    def without_the_third(variant, matrix, count, *stop):
        values, vectors = honest(variant, matrix, count + 1, *stop)
        return values[:-1], np.delete(vectors, 2, axis=0)

    monkeypatch.setattr(native.Variant, "eigenpairs", without_the_third)
    matrix = rotated(1 / RANKS)
    eigen = solve(matrix / matrix.trace(), 10)
    np.testing.assert_allclose(eigen.leading * matrix.trace(), 1 / RANKS[:10], rtol=1e-4)
