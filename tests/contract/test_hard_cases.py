"""The accuracy contract on the hard inputs, for every backend and solver."""

import functools
from fractions import Fraction

import numpy as np
import pytest

import gpupca
from tests.support import SOLVERS, hard_cases, host

LARGE = (
    "millions_f32",
    "price_and_flags_f32",
    "price_and_flags_wide_f32",
    "slow_decay_f32",
    "flat_f64",
)
cases = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.large] * (name in LARGE)) for name in hard_cases.CASES],
)


@functools.cache
def rows_of(name):
    return hard_cases.CASES[name].X


@functools.cache
def truth_of(name):
    return hard_cases.reference(rows_of(name), hard_cases.CASES[name].k)


def check(name, data, **options):
    case = hard_cases.CASES[name]
    model = gpupca.fit(data, case.k, **options)
    if rows_of(name).dtype.kind != "f":  # a device without float64 can only round their results
        model = model.to("cpu")
    figures = map(host, (model.explained_variance, model.components, model.mean))
    score = hard_cases.score(truth_of(name), rows_of(name).dtype, *figures)
    assert score.ok, (score, model.report)
    assert score.relative_error <= model.report.error_estimate
    return model


@cases
def test_defaults(place, name):
    before = rows_of(name).copy()
    data = place(rows_of(name))
    check(name, data)
    assert np.array_equal(host(data), before)


# The others are wide, or have eigenvalues too small or too close for a 16-bit product.
END_IN_MIXED_PRECISION = {
    *("offset_1e3_f32", "offset_1e4_f32", "offset_1e8_f64", "drift_f32", "millions_f32"),
    *("slow_decay_f32", "repeated_f64", "all_constant_f64", "one_column_f64"),
    *("float16", "uint8", "int8", "int64", "bool"),
    *("fortran_f64", "negative_strides_f64", "read_only_f64", "big_endian_f64"),
    *("huge_1e20_f32", "tiny_1e-25_f32", "decay_6_f32", "outlier_first_f32"),
    "constant_columns_f32",
}
DEPEND_ON_THE_ROUNDING = {"flat_f64"}


@cases
def test_mixed_precision(place, name):
    X = rows_of(name)
    report = check(name, place(X), precision="mixed").report
    if name not in DEPEND_ON_THE_ROUNDING:
        assert (report.precision == "mixed") == (name in END_IN_MIXED_PRECISION), report.why


BEYOND_SQUARING = {"decay_12_f64", "huge_1e153_f64"}
IN_MANY_UNITS = {"scales_1e6_f32", "scales_1e12_f64", "price_and_flags_wide_f32"}
REFUSES = {
    "covariance": BEYOND_SQUARING | {"duplicates_f64"},
    "gram": BEYOND_SQUARING | IN_MANY_UNITS | {"duplicates_f64"},
    "krylov": BEYOND_SQUARING | {"two_rows_f64"},
    "svd": set(),
}


@cases
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_named_solver_is_right_or_refuses(name, solver):
    X = rows_of(name)
    if solver == "gram" and len(X) > 2000:
        with pytest.raises(gpupca.MemoryLimitError, match='solver="auto"'):
            gpupca.fit(X, 2, solver=solver, memory="100MB")
    elif name in REFUSES[solver]:
        with pytest.raises(gpupca.AccuracyError, match='solver="svd"'):
            # The products between 2,000 rows would take many seconds to be found wanting.
            check(name, X[:300] if solver == "gram" else X, solver=solver)
    else:
        assert check(name, X, solver=solver).report.solver == solver


def batches(X):
    edges = np.unique(np.geomspace(1, len(X), 9).astype(int))[:-1]
    return np.split(X, edges)


@cases
@pytest.mark.parametrize("kind", ["iterator", "list", "moments", "sparse", "dask", "files"])
def test_other_kinds_of_input(name, kind, tmp_path):
    X = rows_of(name)
    if kind == "sparse":
        native = X.astype(np.float32 if X.dtype == np.float16 else X.dtype.newbyteorder("="))
        data = pytest.importorskip("scipy.sparse").csr_array(native)
    elif kind == "moments":
        data = functools.reduce(gpupca.Moments.merge, map(gpupca.Moments.of, batches(X)))
    elif kind == "dask":
        data = pytest.importorskip("dask.array").from_array(X, (len(X) // 3 + 1, -1), name=False)
    elif kind == "files":
        for index, batch in enumerate(batches(X)):
            np.save(tmp_path / f"{index}.npy", batch)
        data = tmp_path
    else:
        data = {"iterator": iter, "list": list}[kind](batches(X))
    check(name, data)


def test_a_wide_iterator_is_refused_under_a_memory_limit():
    X = rows_of("wide_f32")
    with pytest.raises(gpupca.MemoryLimitError, match="repeatable"):
        gpupca.fit(iter(batches(X)), 5, memory="100MB")


def test_the_reference_is_sharp_beside_a_large_column():
    """Its small eigenvalues multiply up to a determinant, which is found here exactly."""
    X = rows_of("timestamp_f64")[::10]
    rows = np.vectorize(Fraction)(X)
    rows -= rows.sum(axis=0) / len(rows)
    matrix = rows.T @ rows / (len(rows) - 1)
    determinant = 1
    while len(matrix):
        determinant *= matrix[0, 0]
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]
    product = hard_cases.reference(X, 6).eigenvalues.prod()
    assert abs(product / float(determinant) - 1) < 5e-15
