"""The CUDA path's own logic. Tests with `card` also run on a real GPU, where there is one."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._backend import Slab, backend_named, cuda_runtime, cuda_tuning, dispatch
from gpupca._backend.cuda_upload import uploaded
from tests import fake_cupy
from tests.conftest import load
from tests.support import SOLVERS, assert_same_model, assert_within_contract, decaying, host


@pytest.fixture
def tune(monkeypatch):
    def change(**values):
        for name, value in values.items():
            monkeypatch.setitem(
                cuda_tuning.TUNABLES, name, cuda_tuning.TUNABLES[name]._replace(value=value)
            )

    return change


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


@pytest.mark.parametrize("skipped", ["wait_event", "synchronize"])
def test_the_stand_in_notices_a_missing_wait(stand_in, monkeypatch, skipped):
    owner = fake_cupy.Stream if skipped == "wait_event" else fake_cupy.Event
    monkeypatch.setattr(owner, skipped, lambda *_: None)
    with pytest.raises(AssertionError):
        [piece.copy() for _, piece in uploaded(np.ones((300, 4)), 64)]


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


@pytest.mark.parametrize("method", [{"panel_width": 16}, {"panel_width": 33}, {"syrk_width": 1}])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_every_way_to_form_the_triangle(card, tune, method, order, precision):
    tune(block_bytes=200_000, **method)
    X, shift = (
        np.asarray(decaying(1000, 77), np.float32, order),
        np.linspace(0, 1, 77).astype("f4").astype(float),
    )
    backend, shifted = backend_named("cuda"), X - shift
    for values in (X, card(X)):
        first, second = backend.scatter(Slab(values, shift), precision)
        rounded = backend.rounded_scatter(Slab(values, shift), np.full(77, 0.5), precision)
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
        assert_within_contract(gpupca.fit(data, 4, device="cuda", memory="300kB"), X)


def test_a_large_product_does_only_a_triangle(stand_in, tune):
    tune(panel_width=16)
    gpupca.fit(fake_cupy.asarray(decaying(500, 64)), 4)
    assert sum(work for name, _, work in stand_in.calls if name == "gemm") < 0.65 * 500 * 64 * 64


@pytest.mark.parametrize(("ratio", "precision"), [(2, "float64"), (64, "float32")])
def test_the_cards_float64_rate_picks_the_precision(stand_in, ratio, precision):
    stand_in.float64_ratio = ratio
    X = decaying(40_000, 30, np.float32)
    model = gpupca.fit(fake_cupy.asarray(X), 4)
    assert {dtype for name, dtype, _ in stand_in.calls if name == "gemm"} == {precision}
    assert_within_contract(model, X)


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "krylov"}, {"precision": "mixed"}, {"weights": np.ones(20_000)}],
    ids=list,
)
@pytest.mark.parametrize("resident", [True, False])
def test_waits_do_not_grow_with_the_blocks(stand_in, tune, options, resident):
    X, waits = decaying(20_000, 24, np.float32, offset=30), []
    for block_bytes in (2_000_000, 100_000):
        tune(block_bytes=block_bytes)
        data, before = fake_cupy.asarray(X) if resident else X, stand_in.waits
        gpupca.fit(data, 4, device="cuda", **options).transform(data)
        waits.append(stand_in.waits - before)
    assert waits[0] == waits[1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("precision", ["full", "mixed"])
def test_resident_data_is_not_copied(stand_in, tune, order, precision):
    tune(block_bytes=200_000, sum_threads=1024)
    data = fake_cupy.asarray(np.asarray(decaying(60_000, 32), np.float16, order))
    gpupca.fit(data, 4, precision=precision)
    assert stand_in.peak < 1.25 * data.nbytes


@pytest.mark.parametrize("solver", ["auto", "krylov", "svd"])
@pytest.mark.parametrize("limit", ["memory", "card"])
def test_data_larger_than_the_card_is_sent_narrow(stand_in, monkeypatch, solver, limit):
    monkeypatch.setattr("gpupca._projector.UPLOAD_ENTRIES", 0)
    X = decaying(100_000, 32, np.float16)
    stand_in.capacity = 80e9 if limit == "memory" else 2e6
    model = gpupca.fit(
        X, 4, device="cuda", solver=solver, memory=2e6 if limit == "memory" else None
    )
    assert stand_in.uploads == X.nbytes * model.report.passes
    scores = model.transform(X)
    assert stand_in.uploads == X.nbytes * (model.report.passes + 1)
    assert stand_in.peak < 2e6
    assert_within_contract(model, X)
    assert_allclose(scores, model.to("cpu").transform(X), atol=1e-5)


def test_data_that_fits_is_sent_once_for_many_passes(stand_in):
    X = decaying(2000, 300, np.float32)
    assert gpupca.fit(X, 4, device="cuda", solver="krylov").report.passes > 3
    assert stand_in.uploads == X.nbytes


def test_auto_counts_start_up_and_transfer(stand_in, monkeypatch):
    from gpupca._solvers import placement

    def chosen(n, p):
        monkeypatch.setattr(
            placement, "_run_on", lambda backend, *_: 1 / 0 if backend.is_gpu else [][0]
        )
        with pytest.raises((ZeroDivisionError, IndexError)) as stopped:
            gpupca.fit(np.broadcast_to(np.float32(0), (n, p)), 8)
        return "cuda" if stopped.type is ZeroDivisionError else "cpu"

    assert chosen(100_000, 512) == "cpu"  # too short to pay for starting CUDA
    assert chosen(4_000_000, 1024) == "cuda"
    assert chosen(100_000, 512) == "cuda"  # which has now happened
    assert chosen(1000, 50) == "cpu"


def test_only_auto_falls_back_when_the_card_is_full(stand_in, tune):
    tune(cold_start=0, warm_start=0)
    X = decaying(20_000, 300, np.float32)
    assert gpupca.fit(X, 150).report.device == "cuda:0"
    stand_in.capacity = 1.2e6
    assert gpupca.fit(X, 150).report.device == "cpu"
    with pytest.raises(gpupca.MemoryLimitError, match=r"Out of memory on cuda:0.*memory="):
        gpupca.fit(X, 150, device="cuda", memory="1GB")


def test_auto_uses_low_level_bindings_only_once_they_are_verified(stand_in, tune):
    from gpupca._core.spectrum import Wanted
    from gpupca._rows.inputs import open_rows
    from gpupca._solvers import plan
    from gpupca._solvers.accuracy import Contract
    from gpupca._solvers.problem import Problem

    def first_route(precision):
        values = fake_cupy.asarray(np.zeros((1, 1), np.float32))
        values._values = np.broadcast_to(values._values, (1_000_000, 1024))
        rows, problem = (
            open_rows(values),
            Problem(Wanted(64), True, False, Contract.of("float32", None), 0),
        )
        return plan.routes(problem, rows, plan.Request("auto", precision, None), rows.backend)[0]

    tune(mixed_verified=0)
    assert [first_route(name).mixed for name in ("auto", "full", "mixed")] == [False, False, True]
    tune(mixed_verified=1)
    assert [first_route(name).mixed for name in ("auto", "full", "mixed")] == [True, False, True]


def test_the_arrays_own_device_and_the_callers_stream(stand_in):
    X = decaying(600, 200, np.float32)
    with fake_cupy.Device(1):
        data = fake_cupy.asarray(X)
    with fake_cupy.Stream() as _:
        stream = fake_cupy.get_current_stream()
        for solver in SOLVERS:
            model = gpupca.fit(data, 3, solver=solver)
            assert model.report.device == "cuda:1"
            assert model.components.device.id == model.transform(data).device.id == 1
        moved = gpupca.fit(data, 3, device="cuda:0")
    assert stand_in.streams_used == {stream}
    assert (moved.report.device, moved.components.device.id) == ("cuda:0", 1)
    assert fake_cupy.Device().id == 0


@pytest.mark.parametrize("solver", ["covariance", "svd"])
def test_a_silent_failure_of_cusolver_is_caught(stand_in, solver):
    X = decaying(600, 200)
    stand_in.solver_lies = True
    assert_within_contract(gpupca.fit(fake_cupy.asarray(X), solver=solver), X)
    assert {"eigh", "qr"} & {name for name, _, _ in stand_in.calls}


def test_tiny_factorizations_stay_on_the_host_and_large_ones_iterate(stand_in):
    gpupca.fit(fake_cupy.asarray(decaying(300, 20)))
    assert "eigh" not in {name for name, _, _ in stand_in.calls}
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2100, 2048), np.float32) / np.arange(1, 2049, dtype=np.float32)
    stand_in.calls.clear()
    gpupca.fit(fake_cupy.asarray(X), 8, solver="covariance")
    assert all(size < 500 for name, _, size in stand_in.calls if name == "eigh")


def test_a_torch_tensor_on_a_card_is_viewed_and_keeps_its_stream(stand_in, monkeypatch):
    torch, X = load("torch", "torch"), decaying(300, 8, np.float32)
    view, tensor = fake_cupy.asarray(X), torch.from_numpy(X)
    monkeypatch.setattr(torch.Tensor, "view_for_cupy", view, raising=False)
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda self: (2, 0))
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=77)
    )
    assert dispatch.adopt(tensor)[0] is view
    model = gpupca.fit(tensor, 3)
    assert (model.report.backend, stand_in.uploads) == ("cupy", 0)
    assert {stream.ptr for stream in stand_in.streams_used} == {77}
    assert_same_model(model.to("cpu"), gpupca.fit(X, 3), 1e-4)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_real_cuda_tensors_take_the_tuned_path(card, library):
    if card.name != "cupy":
        pytest.skip("needs a real card")
    module, X = pytest.importorskip(library), decaying(3000, 8, np.float32)
    data = module.from_numpy(X) if library == "torch" else module.numpy.asarray(X)
    data = data.cuda() if library == "torch" and module.cuda.is_available() else data
    if data.__dlpack_device__()[0] != 2:
        pytest.skip(f"this {library} has no CUDA")
    model = gpupca.fit(data, 3)
    assert model.report.backend == "cupy"
    assert type(model.transform(data)) is type(model.components) is type(data)
    assert_within_contract(model, X)


def test_devices_lists_each_card(stand_in):
    assert [(d.name, d.available) for d in gpupca.devices()] == [
        ("cpu", True),
        ("cuda:0", True),
        ("cuda:1", True),
    ]
    assert cuda_runtime.card(1).name in gpupca.devices()[2].description


def test_a_model_from_a_card_loads_without_cupy(card, tmp_path):
    X = decaying(300, 8, np.float32)
    model = gpupca.fit(card(X), 3, whiten=True)
    model.save(tmp_path / "m.npz")
    loaded = gpupca.load(tmp_path / "m.npz")
    assert type(loaded.components) is np.ndarray
    assert_allclose(loaded.transform(X), host(model.transform(card(X))), atol=1e-5)
