"""What a fit asks of CUDA, on small shapes. `bench/cuda_counts.py` counts the full sizes."""

import functools
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import gpupca
from bench.cuda_counts import counted, counted_fit
from tests.support import assert_same_model, decaying


@pytest.fixture(autouse=True)
def _fast_float64(emulator, fresh_cards):
    with emulator.card_model("h100"):
        yield


def later_fit(X, k, **options):
    gpupca.fit(X, k, **options)
    model, counts = counted_fit(X, k, **options)
    assert not counts["compiled"]
    return model, counts


@pytest.mark.parametrize(("p", "waits"), [(40, 2), (160, 4)])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}], ids=list)
def test_a_covariance_fit_seldom_waits(card, p, waits, options):
    X = card(decaying(8000, p, np.float32, offset=3))
    model, counts = later_fit(X, 5, precision="full", **options)
    assert (model.report.solver, counts["waits"]) == ("covariance", waits)


def test_a_small_fit_seldom_waits(card):
    model, counts = later_fit(card(decaying(1000, 50, np.float32)), 2)
    assert "small" in model.report.why
    assert counts["waits"] == 1
    assert counts["launches"] <= 7


def test_scores_take_a_product_a_subtraction_and_a_check(card):
    X = card(decaying(5000, 50, np.float32, offset=0))
    model = gpupca.fit(X, 2)
    model.transform(X)
    _, _, counts = counted(lambda: model.transform(X))
    assert (counts["launches"], counts["waits"]) == (3, 2)


@pytest.mark.parametrize("of_table", [False, True])
def test_many_groups_take_no_more_launches_than_few(card, of_table):
    counts = []
    for count in (10, 10, 1000):
        X = card(np.random.default_rng(0).random((count, 30, 4), np.float32))
        options = {}
        if of_table:
            X, options = X.reshape(-1, 4), {"groups": np.arange(30 * count) % count}
        work = functools.partial(gpupca.fit_each, X, 2, **options)
        models, _, of_fit = counted(work)
        _, _, of_scores = counted(functools.partial(models.transform, X, **options))
        counts.append(
            [each[name] for each in (of_fit, of_scores) for name in ("launches", "waits")]
        )
    assert counts[1] == counts[2]


def test_tensor_cores_move_few_bytes(card, tune):
    tune(sum_threads=256, product_entries=1024)
    X = card(decaying(100_000, 16, np.float32, offset=30))
    model, counts = later_fit(X, 4, precision="mixed")
    assert (model.report.passes, counts["waits"]) == (1, 2)
    assert 8 <= counts["bytes"] < 8.5  # 4 read, 2 written, 2 multiplied, and the totals


def test_leading_components_need_no_full_eigensolve(card):
    X = card(decaying(3000, 600, np.float32))
    model, counts = later_fit(X, 20, solver="covariance", precision="full")
    assert counts["widest"] <= 3 * 20
    assert counts["waits"] <= 4
    assert_same_model(model, gpupca.fit(X.get().astype(float), 20, device="cpu"), 1e-3)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_sparse_rows_reach_tensor_cores_through_one_kernel(card, index_type):
    X = decaying(30_000, 20, np.float32, offset=0)
    X[np.abs(X) < X.std()] = 0
    on_host = pytest.importorskip("scipy.sparse").csr_matrix(X)
    rows = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(on_host)
    rows.indices, rows.indptr = rows.indices.astype(index_type), rows.indptr.astype(index_type)
    options = {"precision": "mixed", "scale": True}
    gpupca.fit(rows, 2, **options)
    model, calls, _ = counted(lambda: gpupca.fit(rows, 2, **options))
    names = Counter(call.name for call in calls)
    assert (model.report.passes, names["gpupca_shift_rows"]) == (1, 1)
    assert not any("sparseToDense" in name for name in names)
    assert_same_model(model, gpupca.fit(X.astype(float), 2, scale=True, device="cpu"), 1e-3)


def test_the_tall_path_reads_each_value_once(card, tune):
    tune(block_bytes=400_000, sum_threads=256, product_entries=1024)
    _, counts = later_fit(card(decaying(100_000, 16, np.float32, offset=30)), 4)
    assert 20 <= counts["bytes"] < 20.3  # 4 read, 8 written, 8 multiplied, and the totals


@pytest.mark.parametrize(
    ("options", "per_block"),
    [({"precision": "full"}, 2), ({"solver": "krylov"}, 4)],
    ids=["covariance", "krylov"],
)
def test_a_block_costs_few_launches(card, emulator, tune, options, per_block):
    X = card(decaying(16_384, 64, np.float32, offset=30))
    launches = []
    for block_bytes in (1 << 22, 1 << 19):  # one block, and four
        tune(block_bytes=block_bytes)
        model, counts = later_fit(X, 4, **options)
        launches.append(counts["launches"])
    assert 0 < launches[1] - launches[0] <= 4 * per_block * model.report.passes


FIRST_FIT = """
import cupy, numpy as np
from bench.cuda_counts import counted_fit

X = np.random.default_rng(0).random((1500, 600), np.float32) / np.arange(1, 601, dtype="f4")
from gpupca._backends.cuda.tuning import TUNABLES
TUNABLES["step_seconds"] = TUNABLES["step_seconds"]._replace(value=1e-5)  # so that it iterates
TUNABLES["host_eigh_size"] = TUNABLES["host_eigh_size"]._replace(value=32)
print(counted_fit(cupy.asarray(X), 8, {options})[1]["compiled"])
"""


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ("solver='covariance', precision='full'", 15),
        ("solver='covariance', precision='mixed'", 22),  # it is filtered, and polished too
        ("solver='krylov'", 15),
    ],
)
def test_a_first_fit_compiles_few_kernels(options, most):
    code = FIRST_FIT.format(options=options)
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert 0 < int(run.stdout) <= most


@pytest.mark.parametrize(("solver", "batches"), [("covariance", 1), ("krylov", 1), ("krylov", 3)])
def test_sparse_rows_are_not_sorted_checked_or_cast_again(emulator, tune, solver, batches):
    sparse = pytest.importorskip("scipy.sparse")
    if solver == "covariance":
        tune(block_bytes=25_000)
    X = decaying(3000, 100, np.float32)
    X[np.abs(X) < X.std()] = 0
    empty_rows = sparse.csr_matrix((131_000, 100), dtype=np.float32)  # nearly a batch of them
    parts = []
    for rows in np.split(X, batches):
        parts += sparse.csr_matrix(rows), empty_rows
    on_host = sparse.vstack(parts[:-1], format="csr")
    data = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(on_host)
    gpupca.fit(data, 4, solver=solver)
    with emulator.watch() as calls:
        model = gpupca.fit(data, 4, solver=solver)
    assert_same_model(model, gpupca.fit(on_host.astype(float), 4, device="cpu"), 1e-4)
    names = Counter(call.name for call in calls)
    assert not any("sort" in name for name in names)
    assert names["cupyx_scipy_sparse_has_canonical_format"] <= 1 + batches  # opened, and squared
    if solver == "krylov":
        assert model.report.passes > 3
        assert names["gpupca_widen_float32"] == 1
    else:
        assert sum(call.kind == "wait" for call in calls) < names["gpupca_shift_rows"]
