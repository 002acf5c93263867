"""torch and JAX arrays: on a card, on another card, and in pinned memory."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

import gpupca
from gpupca._backends import dispatch
from tests.backends.cuda.support import row_bytes_sent, streams_used
from tests.support import assert_same_model, assert_within_contract, decaying

X = decaying(30_000, 40, np.float32)
DLPACK_PINNED = 3


@pytest.fixture
def as_tensor(cupy, emulator, monkeypatch):
    """Calling it gives a tensor that presents a CuPy array as its own. This torch has no CUDA."""
    torch = pytest.importorskip("torch")

    def present(memory, stream=0):
        address = X.ctypes.data
        on_host = torch.Tensor.__dlpack_device__

        def export(_, **options):
            if cupy.cuda.runtime.getDevice() != memory.device.id:  # as torch does
                raise BufferError("Can't export tensors on a different CUDA device index.")
            return memory.__dlpack__(**options)

        def device(tensor):
            return memory.__dlpack_device__() if tensor.data_ptr() == address else on_host(tensor)

        monkeypatch.setattr(torch.Tensor, "__dlpack__", export)
        monkeypatch.setattr(torch.Tensor, "__dlpack_device__", device)
        current = SimpleNamespace(cuda_stream=stream)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: current)
        return torch.from_numpy(X)

    return present


def test_a_tensor_is_viewed_and_keeps_its_stream(cupy, emulator, as_tensor):
    memory = cupy.asarray(X, blocking=True)
    stream = cupy.cuda.Stream(non_blocking=True)
    tensor = as_tensor(memory, stream.ptr)
    assert dispatch.adopt(tensor)[0].data.ptr == memory.data.ptr
    with emulator.watch() as calls:
        model = gpupca.fit(tensor, 3)
    assert (model.report.backend, row_bytes_sent(calls)) == ("cupy", 0)
    assert streams_used(calls) == {stream.ptr}
    assert_same_model(model.to("cpu"), gpupca.fit(X, 3), 1e-4)


def test_a_tensor_need_not_be_on_the_current_card(cupy, second_card, as_tensor):
    model = gpupca.fit(as_tensor(second_card(X)), 3)
    assert (model.report.device, cupy.cuda.Device().id) == ("cuda:1", 0)
    assert_within_contract(model, X)


def emptied_pool(cupy):
    gc.collect()
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    return pool


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "krylov"}, {"precision": "mixed"}, {"scale": True, "clip": 3}],
    ids=list,
)
def test_a_fit_leaves_no_memory_cached_for_another_library(cupy, as_tensor, options):
    emptied_pool(cupy)  # or the rows might hold on to a larger block, with room to spare
    memory = cupy.asarray(X, blocking=True)
    pool = emptied_pool(cupy)
    before = pool.total_bytes()
    gpupca.fit(as_tensor(memory), 3, **options)
    assert pool.total_bytes() == before
    gpupca.fit(X, 3, device="cuda", **options)
    assert pool.total_bytes() == before
    gpupca.fit(memory, 3, **options)  # whose owner will use the pool again
    assert pool.total_bytes() > before


def test_other_calls_leave_only_a_little_cached(cupy, as_tensor, monkeypatch):
    for module in ("_rows.mapping", "_api.totals"):
        monkeypatch.setattr(f"gpupca.{module}.REUSED_BYTES", 100_000)
    model = gpupca.fit(X + 100, 3)
    tensor = as_tensor(cupy.asarray(X, blocking=True))
    for call in (model.transform, gpupca.Moments.of):
        pool = emptied_pool(cupy)
        before = pool.total_bytes()
        call(tensor)
        assert pool.total_bytes() - before < X.nbytes / 10


@pytest.fixture
def pinned(cupy):
    values = pytest.importorskip("cupyx").empty_like_pinned(X)
    values[...] = X
    return values


def test_a_pinned_tensor_is_host_data(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda _: (DLPACK_PINNED, 0))
    model = gpupca.fit(torch.from_numpy(X), 3)
    assert (model.report.backend, type(model.components)) == ("numpy", torch.Tensor)


@pytest.mark.parametrize("kind", ["array", "iterator"])
def test_pinned_rows_are_uploaded_from_where_they_lie(pinned, tune, monkeypatch, kind):
    def refilled():
        for batch in np.split(X, 6):
            pinned[:5000] = batch
            yield pinned[:5000]

    tune(block_bytes=500_000)
    monkeypatch.setattr("gpupca._backends.cuda.transfer._fill", None)  # the staging copy
    model = gpupca.fit(pinned if kind == "array" else refilled(), 3, device="cuda")
    assert (model.report.device, model.report.notes) == ("cuda:0", ())
    assert_within_contract(model, X)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_real_cuda_tensors_take_the_tuned_path(card, library):
    module = pytest.importorskip(library)
    data = module.from_numpy(X) if library == "torch" else module.numpy.asarray(X)
    data = data.cuda() if library == "torch" and module.cuda.is_available() else data
    if data.__dlpack_device__()[0] != 2:
        pytest.skip(f"this {library} has no CUDA")
    model = gpupca.fit(data, 3)
    assert model.report.backend == "cupy"
    assert type(model.transform(data)) is type(model.components) is type(data)
    assert_within_contract(model, X)


def test_a_real_loader_with_pinned_memory(card):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    loader = torch.utils.data.DataLoader(torch.from_numpy(X), batch_size=4096, pin_memory=True)
    assert_within_contract(gpupca.fit(loader, 3, device="cuda"), X)
