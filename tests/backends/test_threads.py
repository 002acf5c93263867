"""BLAS's thread count is process-wide, and must end as it began."""

import _thread
import gc
import math
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gpupca
from gpupca._backends import HOST
from gpupca._backends.cpu import resources, threads
from gpupca._backends.cpu.kernels import NumpyKernels
from gpupca._backends.cpu.native import Variant, available
from gpupca._backends.cpu.threads import blas_threads
from tests.support import assert_same_model, decaying

pytestmark = pytest.mark.blas_threads

X = np.tile(decaying(6000, 160, np.float32), (10, 1))


def state():
    threads.stop_workers()
    ours = [thread for thread in threading.enumerate() if thread.name.startswith("gpupca")]
    return [library["num_threads"] for library in threadpool_info()], ours


@pytest.fixture(autouse=True)
def left_as_found():
    before = state()
    yield
    assert state() == before


@pytest.fixture
def kernel_calls(monkeypatch):
    """The thread and the BLAS limit at each call; append a function to run it there too."""
    calls = []
    hooks = []
    available()  # the first use checks the kernels, which is no part of a fit

    def spy_on(kernel):
        def spy(*args, **options):
            calls.append((threading.current_thread().name, blas_threads()))
            for hook in hooks:
                hook()
            return kernel(*args, **options)

        return spy

    monkeypatch.setattr(NumpyKernels, "scatter", spy_on(NumpyKernels.scatter))
    monkeypatch.setattr(Variant, "scatter", spy_on(Variant.scatter))
    monkeypatch.setattr(Variant, "gram", spy_on(Variant.gram))
    return calls, hooks


def test_workers_use_single_threaded_blas(kernel_calls):
    gpupca.fit(X.astype(float), 4, device="cpu")  # in float32 it may be too brief for workers
    assert {(name[:6], limit) for name, limit in kernel_calls[0]} == {("gpupca", 1)}


def test_the_users_limit_is_respected(kernel_calls):
    with threadpool_limits(1):
        gpupca.fit(X.astype(float), 4, device="cpu")
    assert set(kernel_calls[0]) == {(threading.current_thread().name, 1)}


def test_concurrent_fits_agree():
    solvers = ["covariance", "krylov"] * 4
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda solver: gpupca.fit(X[:20_000], 4, solver=solver), solvers))
    for model in models:
        assert_same_model(model, models[0], 1e-4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_can_fit_after_its_parent_has():
    code = (
        "import os, signal, threading, numpy as np, gpupca\n"
        "X = np.random.default_rng(0).random((40_000, 100))\n"
        "gpupca.fit(X, 4)\n"
        "if os.fork() == 0:\n"
        "    signal.alarm(30)\n"
        "    os._exit(gpupca.fit(X, 4).n_components)\n"
        "assert os.waitstatus_to_exitcode(os.wait()[1]) == 4\n"
        "assert threading.active_count() == 1\n"
    )
    threaded = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", code], check=True, env=threaded)


def test_an_error_in_a_worker_or_in_the_stream_surfaces(kernel_calls):
    def failing():
        yield from np.split(X, 3)
        raise OSError("the disk went away")

    with pytest.raises(OSError, match="went away"):
        gpupca.fit(failing(), 4)
    kernel_calls[1].append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        gpupca.fit(X, 4, device="cpu")


def join_workers():
    threads.stop_workers()
    for thread in threading.enumerate():
        if thread.name.startswith("gpupca"):
            thread.join()


needs_signals = pytest.mark.skipif(
    threading.current_thread() is not threading.main_thread() or os.name != "posix",
    reason="needs signals",
)


@needs_signals
def test_an_interrupt_does_not_wait_for_the_kernels(kernel_calls):
    _, hooks = kernel_calls
    once = threading.Lock()
    has_returned = threading.Event()
    outlived_the_fit = []

    def interrupt_and_linger():
        if threading.current_thread().name.startswith("gpupca") and once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            outlived_the_fit.append(has_returned.wait(30))

    hooks.append(interrupt_and_linger)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            gpupca.fit((X for _ in range(200)), 4)
    finally:
        has_returned.set()
        signal.signal(signal.SIGINT, handler)
    join_workers()
    assert outlived_the_fit == [True]


@needs_signals
def test_an_interrupt_stops_the_work_and_frees_its_memory(kernel_calls):
    calls, hooks = kernel_calls
    once = threading.Lock()
    hooks.append(
        lambda: len(calls) >= 3 and once.acquire(blocking=False) and _thread.interrupt_main()
    )
    gpupca.fit(X[:10], 1)
    # A job that a shell started in the background ignores interrupts.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    tracemalloc.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            gpupca.fit((X for _ in range(200)), 4)
        join_workers()
        gc.collect()
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        signal.signal(signal.SIGINT, handler)
    assert len(calls) < 20
    assert left < 1e6 < peak / 10


class PerThreadBlas(threading.local):
    """A controller for a library that keeps its limit per thread, as MKL does."""

    num_threads = 4

    @property
    def lib_controllers(self):
        return [self]

    @contextmanager
    def limit(self, limits):
        before, self.num_threads = self.num_threads, limits
        yield
        self.num_threads = before


def test_each_task_holds_a_per_thread_limit_and_lifts_it(monkeypatch):
    blas = PerThreadBlas()
    monkeypatch.setattr(threads, "_blas", lambda: blas)

    def task():
        with threads.one_blas_thread():
            during = blas_threads()
        return during, blas_threads()

    with threads.own_cores(share=False), ThreadPoolExecutor(1) as pool:
        assert pool.submit(task).result() == (1, 4)
    assert task() == (1, 4)


def test_overlapping_tasks_leave_a_shared_limit_as_found():
    def task(_):
        with threads.one_blas_thread():
            return np.sort(X[:200])  # lets other threads run

    before = blas_threads()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(task, range(100)))
    assert blas_threads() == before


@pytest.mark.parametrize(
    ("loaded", "ours"),
    [
        (["/numpy-env/scipy.libs/libopenblas.so"], []),
        (["/env/scipy/.dylibs/libopenblas.dylib"], []),
        (["/env/scipy.libs/libopenblas.so", "/env/lib/libmkl_rt.so"], [1]),
        (["/env/numpy.libs/libopenblas.so", "/env/lib/libmkl_rt.so"], [0]),
        (["/env/scipy/.dylibs/libopenblas.dylib", "/env/numpy/.dylibs/libopenblas.dylib"], [1]),
    ],
)
def test_another_wheels_blas_is_not_taken_for_numpys(monkeypatch, loaded, ours):
    libraries = SimpleNamespace(
        lib_controllers=[SimpleNamespace(filepath=path) for path in loaded],
        select=lambda filepath: filepath,
    )
    everything = SimpleNamespace(select=lambda user_api: libraries)
    with monkeypatch.context() as patch:
        patch.setattr("threadpoolctl.ThreadpoolController", lambda: everything)
        assert threads._blas.__wrapped__() == [loaded[index] for index in ours]


def test_a_blas_that_cannot_be_controlled_gets_workers(monkeypatch):
    monkeypatch.setattr(threads, "_blas", lambda: SimpleNamespace(lib_controllers=[]))
    monkeypatch.setattr(resources, "processors", lambda: 8)
    for name in threads.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with threads.own_cores() as cores:
        assert cores == 8
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "3")
    assert HOST.workers() == 3


UNIFIED = "30 25 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw"
SEPARATE = """37 36 0:33 {0} /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct
39 36 0:35 {0} /cg/cpuset rw - cgroup cgroup rw,cpuset
40 36 0:36 {0} /cg/memory rw - cgroup cgroup rw,memory"""
# The process's groups, the mount table, other files, and the processors and bytes that they allow.
SYSTEMS = {
    "no control groups": ("", "", {}, 128, math.inf),
    "no limits": ("0::/", UNIFIED, {"cpu.max": "max 100000", "memory.max": "max"}, 128, math.inf),
    "a container": (
        "0::/", UNIFIED, {"cpu.max": "250000 100000", "memory.max": "4000000"}, 3, 4e6,
    ),
    "a Slurm job": (
        "0::/slurm/job 1/step/task",
        UNIFIED,
        {
            "slurm/memory.max": "9000000",
            "slurm/job 1/memory.max": "2000000",
            "slurm/job 1/cpu.max": "400000 100000",
            "slurm/job 1/step/task/memory.max": "max",
            "slurm/other/memory.max": "1000",
        },
        4,
        2e6,
    ),
    "version 1, nested": (
        "4:memory:/job/step\n3:cpuset:/other\n1:cpu,cpuacct:/job/step\n0::/",
        SEPARATE.format("/"),
        {
            "memory/job/memory.limit_in_bytes": "3000000",
            "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
            "cpu/job/cpu.cfs_quota_us": "50000",
            "cpu/job/cpu.cfs_period_us": "100000",
            "cpu/job/step/cpu.cfs_quota_us": "-1",
            "cpu/job/step/cpu.cfs_period_us": "100000",
        },
        1,
        3e6,
    ),
    "version 1, in a container": (
        "4:memory:/docker/a b\n1:cpu,cpuacct:/docker/a b",
        SEPARATE.format("/docker/a\\040b"),
        {
            "memory/memory.limit_in_bytes": "5000000",
            "cpu/cpu.cfs_quota_us": "200000",
            "cpu/cpu.cfs_period_us": "100000",
        },
        2,
        5e6,
    ),
}  # fmt: skip


@pytest.mark.parametrize("system", SYSTEMS)
def test_control_groups_limit_workers_and_memory(monkeypatch, tmp_path, system):
    groups, mounts, limits, processors, memory = SYSTEMS[system]
    files = {f"cg/{name}": text for name, text in limits.items()}
    for name, text in {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts, **files}.items():
        if text:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "ROOT", tmp_path)
    monkeypatch.setattr(resources, "_physical_memory", lambda: 1e8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(128), raising=False)
    monkeypatch.setattr(threads, "_threads_allowed", lambda: 256)
    assert HOST.workers() == processors
    assert HOST.available_memory() == 0.75 * min(memory, 1e8)


def test_an_address_space_limit_counts_what_is_already_mapped(monkeypatch):
    import psutil

    resource = pytest.importorskip("resource")
    limit = psutil.Process().memory_info().vms + 10**8
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limit, limit))
    assert resources.memory() == pytest.approx(1e8, rel=0.2)


def test_memory_is_finite_on_windows(monkeypatch, tmp_path):
    import psutil

    monkeypatch.setattr(resources, "ROOT", tmp_path)
    monkeypatch.setattr(resources, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "resource", None)
    assert resources.memory() == psutil.virtual_memory().total
