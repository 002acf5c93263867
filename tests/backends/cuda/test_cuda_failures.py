"""A card that cannot be used: "auto" takes the CPU and says why, and "cuda" raises."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpupca
from gpupca._backends.cuda import runtime
from tests.support import assert_within_contract, decaying

X = decaying(11_000, 200, np.float32)
K = 100


@pytest.fixture(autouse=True)
def _eager_for_a_card(emulator, fresh_cards, tune):
    tune(cold_start=0, warm_start=0, step_seconds=0, eigh_latency=0)
    with emulator.card_model("h100"):
        assert gpupca.fit(X, K).report.device == "cuda:0"
        yield


def raising(error):
    def call(*_, **__):
        raise error

    return call


def in_a_new_thread(function):
    """CuPy makes its cuBLAS and cuSOLVER handles once for each thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture(params=["full", "busy", "cublas", "cusolver", "no cusolver", "no headers"])
def cause(request, cupy, emulator, leave_free, monkeypatch):
    """Breaks the first card, or all of them, and gives words that name the cause."""
    leave_free(0 if request.param == "full" else 1e9)
    if request.param == "full":
        yield "of memory"  # an allocation fails, or the plan foresees that it would
    elif request.param == "busy":
        with emulator.busy(0):
            yield "cudaErrorDevicesUnavailable"
    elif request.param == "cublas":
        with emulator.failing("cublasCreate", status=1):
            yield "CUBLAS_STATUS_NOT_INITIALIZED"
    elif request.param == "cusolver":
        with emulator.failing("cusolverDnCreate", status=7):
            yield "CUSOLVER_STATUS_INTERNAL_ERROR"
    elif request.param == "no cusolver":
        monkeypatch.delattr("cupy_backends.cuda.libs.cusolver")
        monkeypatch.setitem(sys.modules, "cupy_backends.cuda.libs.cusolver", None)
        yield "cusolver"
    else:
        missing = cupy.cuda.compiler.CompileException('cannot open "cuda_fp16.h"', "", "", ())
        monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", raising(missing))
        cupy.clear_memo()
        yield "cuda_fp16.h"


@pytest.mark.parametrize("data", [X, np.split(X, 4)], ids=["array", "list"])
def test_auto_falls_back_to_the_cpu_and_says_why(cause, data):
    model = in_a_new_thread(lambda: gpupca.fit(data, K))
    assert model.report.device == "cpu"
    assert cause in str(model.report)
    assert_within_contract(model, X)


def test_devices_says_why_a_card_cannot_be_used(cause, cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 1)
    _, card = in_a_new_thread(gpupca.devices)
    assert not card.available
    assert cause in card.description


@pytest.mark.parametrize("cause", ["full", "busy", "cublas", "no cusolver"], indirect=True)
def test_a_card_that_was_asked_for_is_never_swapped(cause):
    with pytest.raises(gpupca.GpupcaError, match=f'{cause}.*device="cpu"'):
        in_a_new_thread(lambda: gpupca.fit(X, K, device="cuda", memory="1GB"))


def test_a_card_that_is_nearly_full(leave_free):
    leave_free(500_000)
    model = gpupca.fit(X, K)
    assert model.report.device == "cpu"
    assert "memory" in model.report.notes[-1]
    with pytest.raises(gpupca.MemoryLimitError, match=r"Out of memory on cuda:0.*memory="):
        gpupca.fit(X, K, device="cuda", memory="1GB")


def test_a_failure_in_the_middle_of_a_file_loses_no_rows(emulator, monkeypatch, tmp_path):
    np.save(tmp_path / "x.npy", X)
    monkeypatch.setattr(runtime, "probe", lambda index: None)
    with emulator.failing("cublasGemmStridedBatchedEx", status=13):
        model = gpupca.fit(tmp_path / "x.npy", K, memory="8MB")
    assert "CUBLAS_STATUS_EXECUTION_FAILED" in str(model.report)
    assert (model.report.device, model.n_samples) == ("cpu", len(X))
    assert_within_contract(model, X)


def test_auto_does_not_risk_an_iterator_on_a_card(emulator):
    with emulator.watch() as calls:
        model = gpupca.fit(iter(np.split(X, 4)), K, weights=np.ones(len(X)))
    assert (calls, model.n_samples) == ([], len(X))


def test_the_users_own_error_is_not_blamed_on_the_card():
    def blocks():
        yield X
        raise RuntimeError("the sensor is offline")

    with pytest.raises(RuntimeError, match=r"^the sensor is offline$"):
        gpupca.fit(blocks(), K, device="cuda")


def test_devices_lists_each_card(cupy):
    cards = [(f"cuda:{index}", True) for index in range(cupy.cuda.runtime.getDeviceCount())]
    assert [(each.name, each.available) for each in gpupca.devices()] == [("cpu", True), *cards]
    assert runtime.card(len(cards) - 1).name in gpupca.devices()[-1].description


def test_one_busy_card_of_two(emulator, second_card, leave_free):
    leave_free(1e9)
    with emulator.busy(0):
        _, first, second = gpupca.devices()
    assert "cudaErrorDevicesUnavailable" in first.description
    assert not first.available
    assert second.available
