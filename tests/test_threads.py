"""BLAS's thread count is process-wide, and must end as it began."""

import _thread
import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gpupca
from gpupca._backend.host import HostBackend
from gpupca._backend.threads import blas_threads
from tests.support import assert_same_model, decaying

X = decaying(60_000, 160, np.float32)


def state():
    ours = [thread for thread in threading.enumerate() if thread.name.startswith("gpupca")]
    return [library["num_threads"] for library in threadpool_info()], ours


@pytest.fixture(autouse=True)
def left_as_found():
    with threadpool_limits(2):
        before = state()
        yield
        assert state() == before


@pytest.fixture
def kernel_calls(monkeypatch):
    """The thread and the BLAS limit at each call; append a function to run it there too."""
    calls, hooks, scatter = [], [], HostBackend.scatter

    def spy(*args):
        calls.append((threading.current_thread().name, blas_threads()))
        for hook in hooks:
            hook()
        return scatter(*args)

    monkeypatch.setattr(HostBackend, "scatter", spy)
    return calls, hooks


def test_workers_use_single_threaded_blas(kernel_calls):
    gpupca.fit(X, 4, device="cpu")
    assert {(name[:6], limit) for name, limit in kernel_calls[0]} == {("gpupca", 1)}


def test_the_users_limit_is_respected(kernel_calls):
    with threadpool_limits(1):
        gpupca.fit(X, 4, device="cpu")
    assert set(kernel_calls[0]) == {(threading.current_thread().name, 1)}


def test_concurrent_fits_agree():
    solvers = ["covariance", "krylov"] * 4
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda solver: gpupca.fit(X[:20_000], 4, solver=solver), solvers))
    for model in models:
        assert_same_model(model, models[0], 1e-4)


def test_an_error_in_a_worker_or_in_the_stream_surfaces(kernel_calls):
    def failing():
        yield from np.split(X, 3)
        raise OSError("the disk went away")

    with pytest.raises(OSError, match="went away"):
        gpupca.fit(failing(), 4)
    kernel_calls[1].append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        gpupca.fit(X, 4, device="cpu")


@pytest.mark.skipif(
    threading.current_thread() is not threading.main_thread(), reason="needs signals"
)
def test_an_interrupt_stops_the_work_and_frees_its_memory(kernel_calls):
    calls, hooks = kernel_calls
    once = threading.Lock()
    hooks.append(
        lambda: len(calls) >= 3 and once.acquire(blocking=False) and _thread.interrupt_main()
    )
    gpupca.fit(X[:10], 1)
    tracemalloc.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            gpupca.fit((X for _ in range(200)), 4)
        gc.collect()
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(calls) < 20
    assert left < 1e6 < peak / 10
