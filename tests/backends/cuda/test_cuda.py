"""The CUDA path's own logic. Tests with `emulator` skip on a real card; the rest run on both."""

import contextlib
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._backends import HOST, ShiftedRows, backend_named, overrides
from gpupca._backends.cpu import native
from gpupca._backends.cuda import self_check
from gpupca._backends.cuda.transfer import uploaded
from gpupca._core.kernels import Kernels
from tests.backends.cuda.support import device_memory, library_calls, row_bytes_sent, streams_used
from tests.support import SOLVERS, assert_within_contract, decaying, host


@pytest.mark.parametrize("layout", ["C", "F", "strided", "big-endian"])
@pytest.mark.parametrize("n", [1, 64, 65, 300])
def test_uploads_rotate_two_buffers_and_end_with_a_short_block(card, layout, n):
    X = np.arange(n * 10, dtype=np.int16).reshape(n, 10)
    X = {"C": X, "F": np.asfortranarray(X), "strided": X[::-1, ::2], "big-endian": X.astype(">i2")}[
        layout
    ]
    pieces = [(span, piece.copy()) for span, piece in uploaded(X, 64)]
    assert all(piece.dtype == np.int16 for _, piece in pieces)
    assert [span.stop for span, _ in pieces] == [*range(64, n, 64), n]
    assert_array_equal(np.vstack([host(piece) for _, piece in pieces]), X)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8"])
def test_host_data_on_a_card_comes_back_as_numpy(card, tune, solver, dtype):
    tune(block_bytes=100_000)
    X = (100 + 100 * decaying(900, 70)).clip(0, 255).astype(dtype)
    model = gpupca.fit(X, 5, device="cuda", solver=solver)
    assert (model.report.backend, model.report.device) == ("cupy", "cuda:0")
    assert type(model.components) is np.ndarray
    assert_within_contract(model, X)
    assert type(model.to("cuda").components) is type(card(X))


@pytest.mark.parametrize(
    "method",
    [*({"panel_width": each, "float16_panel": each} for each in (16, 33)), {"syrk_width": 1}],
)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_every_way_to_form_the_triangle(card, tune, method, order, precision):
    tune(block_bytes=200_000, **method)
    X, shift = (
        np.asarray(decaying(1000, 77), np.float32, order),
        np.linspace(0, 1, 77).astype("f4").astype(float),
    )
    backend, shifted, units = backend_named("cuda"), X - shift, np.full(77, 0.5)
    for values in (X, card(X)):
        first, second = backend.kernels.scatter(ShiftedRows(values, shift), precision)
        _, rounded = backend.kernels.float16_scatter(ShiftedRows(values, shift), units, 0)
        assert_allclose(host(first), shifted.sum(axis=0), atol=1e-2)
        assert_allclose(host(second), shifted.T @ shifted, atol=1e-2)
        assert_allclose(host(rounded) / 4, shifted.T @ shifted, atol=0.2)


def test_bfloat16_on_a_card(card):
    X = (300 + 20 * decaying(3000, 6)).astype(pytest.importorskip("ml_dtypes").bfloat16)
    for data in (card(X), X):
        assert_within_contract(gpupca.fit(data, 4, device="cuda"), X.astype(np.float32))


def test_streams_and_files_on_a_card(card, tmp_path):
    X = decaying(5000, 20, np.float32)
    np.save(tmp_path / "x.npy", X)
    for data in (iter(np.split(X, 5)), tmp_path / "x.npy"):
        model = gpupca.fit(data, 4, device="cuda", memory="300kB")
        assert model.report.device == "cuda:0"
        assert_within_contract(model, X)


def test_a_large_product_does_only_a_triangle(card, emulator, tune):
    tune(panel_width=16)
    data = card(decaying(5000, 64))
    gpupca.fit(data, 4)  # the self-check multiplies too
    with emulator.watch() as calls:
        gpupca.fit(data, 4)
    whole = 2 * 5000 * 64 * 64
    assert 0.5 * whole < sum(call.flops for call in library_calls(calls, "gemm")) < 0.65 * whole


@pytest.mark.parametrize(("model", "precision"), [("h100", "float64"), ("ada", "float32")])
def test_the_cards_float64_rate_picks_the_precision(card, emulator, fresh_cards, model, precision):
    X = decaying(40_000, 30, np.float32)
    with emulator.card_model(model), emulator.watch() as calls:
        fitted = gpupca.fit(card(X), 4)
    over_rows = [call for call in calls if call.line.startswith("gemm.py")]
    assert {call.dtype for call in library_calls(over_rows, "gemm")} == {precision}
    assert_within_contract(fitted, X)


@pytest.mark.parametrize("order", "CF")
def test_syrk_is_given_only_operands_that_it_need_not_copy(cupy, tune, monkeypatch, order):
    tune(block_bytes=200_000, syrk_width=1)
    data = cupy.asarray(np.asarray(decaying(1000, 77), np.float32, order))
    backend_named("cuda")  # this loads cupy.cublas
    syrk = cupy.cublas.syrk
    operands = []

    def recording(flag, rows, *, out, **options):
        operands.extend([rows, out])
        return syrk(flag, rows, out=out, **options)

    monkeypatch.setattr(cupy.cublas, "syrk", recording)
    gpupca.fit(data, 4, solver="covariance")
    assert operands
    assert all(each.flags.c_contiguous for each in operands)


def test_half_precision_products_are_aligned_for_tensor_cores(card, emulator, tune):
    tune(panel_width=33)
    with emulator.watch() as calls:
        gpupca.fit(card(decaying(1000, 77, np.float32)), 4, precision="mixed", solver="covariance")
    sizes = [re.match(r"gemm float16 NT (\d+)x(\d+)", call.name) for call in calls]
    widths = [int(width) for found in sizes if found for width in found.groups()]
    assert {width % 8 for width in widths} == {0}


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "krylov"}, {"precision": "mixed"}, {"weights": np.ones(20_000)}],
    ids=list,
)
@pytest.mark.parametrize("resident", [True, False])
def test_waits_do_not_grow_with_the_blocks(card, emulator, tune, options, resident):
    tune(cheap_float64=np.inf)  # in float32, the blocks' length could change the route
    X = decaying(20_000, 24, np.float32, offset=30)
    data = card(X) if resident else X
    gpupca.fit(data, 4, device="cuda", **options).transform(data)  # the self-check waits too
    waits = []
    for block_bytes in (2_000_000, 100_000):
        tune(block_bytes=block_bytes)
        with emulator.watch() as calls:
            gpupca.fit(data, 4, device="cuda", **options).transform(data)
        # Waiting for an upload's event frees its pinned buffer, and does not hold up the card.
        stalls = [call for call in calls if call.name != "cudaEventSynchronize"]
        waits.append(sum(call.kind in ("wait", "download") for call in stalls))
    assert waits[0] == waits[1] > 0


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("precision", ["full", "mixed"])
def test_resident_data_is_not_copied(cupy, tune, order, precision):
    tune(block_bytes=100_000, sum_threads=1024)
    data = cupy.asarray(np.asarray(decaying(60_000, 32), np.float16, order))
    with device_memory(cupy) as memory:
        gpupca.fit(data, 4, precision=precision)
    assert 0 < memory.peak < 0.25 * data.nbytes


@pytest.mark.parametrize("shape", [(300_000, 3), (6000, 200)])
@pytest.mark.parametrize(
    "options",
    [{"precision": "full"}, {"solver": "krylov"}, {"solver": "covariance", "precision": "mixed"}],
    ids=["full", "krylov", "mixed"],
)
def test_the_long_blocks_of_resident_data_keep_to_memory(cupy, shape, options):
    data = cupy.asarray(decaying(*shape, np.float32, offset=30))
    with device_memory(cupy) as memory:
        gpupca.fit(data, 2, memory=5e6, **options)
    assert 0 < memory.peak < 5e6


@pytest.mark.parametrize("kind", ["array", "iterator", "moments"])
def test_the_eigensolvers_workspace_counts_toward_memory(cupy, kind):
    data = cupy.asarray(decaying(1500, 500, np.float32))
    given = gpupca.Moments.of(data) if kind == "moments" else data
    solver = "auto" if kind == "iterator" else "covariance"
    fitted = 0
    for limit in np.geomspace(8e6, 60e6, 16):
        rows = iter(cupy.split(data, 10)) if kind == "iterator" else given
        with device_memory(cupy) as memory, contextlib.suppress(gpupca.MemoryLimitError):
            gpupca.fit(rows, 40, solver=solver, memory=limit)
            fitted += 1
        assert memory.peak < limit
    assert 0 < fitted < 16


@pytest.mark.parametrize("solver", ["auto", "krylov", "svd"])
@pytest.mark.parametrize("limit", ["memory", "card"])
def test_data_larger_than_the_card_is_sent_narrow(cupy, emulator, leave_free, solver, limit):
    X = decaying(100_000, 32, np.float16)
    if limit == "card":
        leave_free(2e6)
    allowed = 2e6 if limit == "memory" else None
    with device_memory(cupy) as memory, emulator.watch() as calls:
        model = gpupca.fit(X, 4, device="cuda", solver=solver, memory=allowed)
    assert row_bytes_sent(calls) == X.nbytes * model.report.passes
    assert memory.peak < 2e6
    assert_within_contract(model, X)


@pytest.mark.parametrize("limit", ["memory", "card"])
def test_many_rows_are_sent_narrow_to_be_transformed(cupy, emulator, leave_free, limit):
    X = np.tile(decaying(1000, 32, np.float16), (270, 1))
    if limit == "card":
        leave_free(2e6)
    model = gpupca.fit(X[:1000], 4, device="cuda", memory=2e6 if limit == "memory" else None)
    with device_memory(cupy) as memory, emulator.watch() as calls:
        scores = model.transform(X)
    assert row_bytes_sent(calls) == X.nbytes
    assert memory.peak < 2e6
    assert_allclose(scores, model.to("cpu").transform(X), atol=1e-5)


def test_data_that_fits_is_sent_once_for_many_passes(emulator):
    X = decaying(2000, 300, np.float32)
    with emulator.watch() as calls:
        assert gpupca.fit(X, 4, device="cuda", solver="krylov").report.passes > 3
    assert row_bytes_sent(calls) == X.nbytes


@pytest.mark.parametrize(
    ("model", "published"),
    [("h100", (67e12, 3.35e12)), ("ada", (83e12, 1.01e12))],
)
def test_the_planners_rates_are_the_cards_own(emulator, fresh_cards, tune, model, published):
    tune(flops_share=1, bandwidth_share=1)
    with emulator.card_model(model):
        speeds = backend_named("cuda").tuning.speeds
    assert_allclose((speeds.float32, speeds.memory), published, 0.01)


class Started(BaseException):
    """Stops a fit that is too large to finish. Its arguments are a device and a kernel."""


@pytest.fixture
def first_kernel(cupy, emulator, fresh_cards, monkeypatch):
    """Calling it, as `fit` is called, gives the device and the kernel that start the work."""

    def stop_at(owner, name, device):
        def stop(*_, **__):
            raise Started(device, name)

        monkeypatch.setattr(owner, name, stop)

    native.available()  # the first use checks the kernels, which is no part of a fit
    stop_at(native.Variant, "gram", "cpu")
    for name in ("scatter", "float16_scatter", "squares", "apply"):
        stop_at(type(HOST.kernels), name, "cpu")
        stop_at(self_check.CudaKernels, name, "cuda:0")
        stop_at(Kernels, name, "either")

    def fit(*args, **options):
        with emulator.card_model("h100"), pytest.raises(Started) as stopped:
            gpupca.fit(*args, **options)
        return stopped.value.args

    return fit


def test_auto_counts_start_up_and_transfer(first_kernel):
    def chosen(n, p):
        return first_kernel(np.broadcast_to(np.float32(0), (n, p)), 8)[0]

    assert chosen(100_000, 512) == "cpu"  # too short to pay for starting CUDA
    assert chosen(4_000_000, 1024) == "cuda:0"
    assert chosen(100_000, 512) == "cuda:0"  # which has now happened
    assert chosen(1000, 200) == "cpu"


def test_auto_chooses_tensor_cores_unless_their_kernel_is_not_in_use(
    cupy, emulator, first_kernel, monkeypatch
):
    values = cupy.broadcast_to(cupy.arange(1024, dtype=np.float32), (1_000_000, 1024))

    def is_mixed(precision, **options):
        with emulator.capacity(80e9):
            _, kernel = first_kernel(values, 64, precision=precision, **options)
        return kernel == "float16_scatter"

    assert [is_mixed(name) for name in ("auto", "full", "mixed")] == [True, False, True]
    with monkeypatch.context() as patch:
        patch.setattr(overrides, "enabled", False)
        assert [is_mixed(name) for name in ("auto", "full", "mixed")] == [False, False, True]
    failed = self_check.Case("float16_scatter", "cuda:0", "float32", False, "float64")
    monkeypatch.setitem(self_check.verdicts, failed, "was off by 1")
    assert [is_mixed(name) for name in ("auto", "full", "mixed")] == [False, False, True]


@pytest.mark.parametrize("solver", SOLVERS)
def test_work_goes_to_the_callers_stream(cupy, emulator, solver):
    with cupy.cuda.Stream(non_blocking=True) as stream, emulator.watch() as calls:
        data = cupy.asarray(decaying(600, 200, np.float32))
        gpupca.fit(data, 3, solver=solver).transform(data)
    assert streams_used(calls) == {stream.ptr}


@pytest.mark.parametrize(("solver", "routine"), [("covariance", "eigh"), ("svd", "qr")])
def test_a_silent_failure_of_cusolver_is_caught(cupy, monkeypatch, solver, routine):
    honest = getattr(cupy.linalg, routine)
    lies = []

    def lying(*arguments, **options):
        result = honest(*arguments, **options)
        matrix = result[1] if isinstance(result, tuple) else result
        matrix[:, -1] *= 0.99
        lies.append(matrix.shape)
        return result

    monkeypatch.setattr(cupy.linalg, routine, lying)
    X = decaying(600, 200)
    assert_within_contract(gpupca.fit(cupy.asarray(X), solver=solver), X)
    assert lies


@pytest.mark.parametrize(
    ("solver", "routine"), [("covariance", "cusolverDnXsyevd"), ("svd", "cusolverDnDgeqrf")]
)
def test_a_refusal_by_cusolver_is_redone_on_the_host(card, emulator, solver, routine):
    X = decaying(600, 200)
    with emulator.failing(routine, status=3):  # INVALID_VALUE
        assert_within_contract(gpupca.fit(card(X), solver=solver), X)


def test_tiny_factorizations_stay_on_the_host_and_large_ones_iterate(card, emulator, fresh_cards):
    def sizes_solved(X, k):
        with emulator.card_model("h100"), emulator.watch() as calls:
            gpupca.fit(card(X), k, solver="covariance")
        return [call.size for call in library_calls(calls, "syevd")]

    assert sizes_solved(decaying(300, 20), None) == []
    assert 200 in sizes_solved(decaying(600, 200), None)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2100, 2048), np.float32) / np.arange(1, 2049, dtype=np.float32)
    assert all(size < 500 for size in sizes_solved(X, 8))


def test_a_model_from_a_card_loads_without_cupy(card, tmp_path):
    X = decaying(300, 8, np.float32)
    model = gpupca.fit(card(X), 3, whiten=True)
    model.save(tmp_path / "m.npz")
    loaded = gpupca.load(tmp_path / "m.npz")
    assert type(loaded.components) is np.ndarray
    assert_allclose(loaded.transform(X), host(model.transform(card(X))), atol=1e-5)
