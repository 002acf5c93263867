"""One worker thread per core with single-threaded BLAS, which beats threaded BLAS."""

from __future__ import annotations

import contextvars
import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpupca._backends.cpu import resources
from gpupca._core.arrays import spans

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")

THREAD_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")

_owner = threading.RLock()
_claimed: list[int] = []  # the owner's worker count, while there is an owner
_pools: dict[int, ThreadPoolExecutor] = {}  # by size; starting one takes as long as a small fit
_changing_limit = threading.RLock()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    # Wheels each bring a BLAS of their own, and only NumPy's does our work.
    loaded = ThreadpoolController().select(user_api="blas")
    paths = [library.filepath for library in loaded.lib_controllers]
    bundled = [path for path in paths if _wheel_of(path) == "numpy"]
    return loaded.select(filepath=bundled or [path for path in paths if not _wheel_of(path)])


def _wheel_of(library: str) -> str:
    """The package whose wheel brought this shared library; empty for one of the system's."""
    folder = PurePath(library).parent
    if folder.name in (".dylibs", ".libs"):
        return folder.parent.name
    return folder.stem if folder.suffix == ".libs" else ""


def blas_threads() -> int:
    """The user's current limit; 1 for a BLAS that cannot be controlled."""
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


def blas_kernels() -> set[str | None]:
    """The processor families whose kernels the loaded OpenBLAS libraries chose."""
    return {getattr(library, "architecture", None) for library in _blas().lib_controllers} - {None}


def usable_cores() -> int:
    """How many workers `own_cores` would give if no other fit were running."""
    return max(_claimed, default=0) or min(_threads_allowed(), resources.processors())


def _threads_allowed() -> int:
    if _blas().lib_controllers:
        return blas_threads()
    # Accelerate and the reference BLAS have no limit to ask for, so users set it like this.
    for name in THREAD_VARIABLES:
        setting = os.environ.get(name, "").partition(",")[0].strip()
        if setting.isdecimal() and int(setting) > 0:
            return int(setting)
    return resources.processors()


@contextmanager
def _limited_to_one() -> Iterator[bool]:
    """Hold BLAS to one thread as this thread sees it, and yield whether that worked.

    A limit that is already 1 is left alone. It may be another thread's process-wide limit,
    which this thread would otherwise put back after that one had lifted it.
    """
    limit = ExitStack()
    try:
        with _changing_limit:
            if blas_threads() > 1:
                limit.enter_context(_blas().limit(limits=1))
            if blas_threads() > 1:  # threadpoolctl lets one thread at a time set a shared limit
                limit.close()
        yield blas_threads() == 1
    finally:
        with _changing_limit:
            limit.close()


@contextmanager
def own_cores(*, share: bool = True) -> Iterator[int]:
    """Trade BLAS's threads for workers of our own, and yield how many there may be.

    One thread at a time owns the cores. Concurrent fits leave BLAS alone and use no workers.
    Without `share`, someone else's threads fill the cores, and there are no workers either.
    """
    if not _owner.acquire(blocking=False):
        yield 1
        return
    try:
        if _claimed:
            yield _claimed[0]
            return
        cores = usable_cores()
        with _limited_to_one() as limited:
            try:
                _claimed.append(cores if share and limited else 1)
                yield _claimed[0]
            finally:
                _claimed.clear()
    finally:
        _owner.release()


def stop_workers() -> None:
    """End the threads that wait between fits, unless a fit is using them."""
    if _owner.acquire(blocking=False):
        while _pools and not _claimed:
            _pools.popitem()[1].shutdown()
        _owner.release()


if hasattr(os, "register_at_fork"):  # a child would have the pools, but not their threads
    os.register_at_fork(before=stop_workers, after_in_child=_pools.clear)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The context for a task on someone else's threads: no workers, and one BLAS thread.

    MKL and OpenMP builds keep the limit per thread, so the owner's limit does not reach here.
    """
    with own_cores(share=False), _limited_to_one():
        yield


def _limit_this_thread() -> None:
    # MKL and OpenMP builds keep the limit per thread.
    for library in _blas().lib_controllers:
        if library.num_threads > 1:
            library.set_num_threads(1)


def _as_worker(function: Callable[[T], R], item: T, errors: Any) -> R:
    _limit_this_thread()
    with np.errstate(**errors):
        return function(item)


def ordered_map(function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Map on worker threads, in order, while this thread fetches the next item."""
    items = iter(items)
    first = list(islice(items, 2 if workers > 1 else 0))
    shareable = len(first) == 2
    items = chain(iter(first), items)
    del first
    if not shareable:
        yield from map(function, items)
        return

    from concurrent.futures import ThreadPoolExecutor, wait

    with own_cores() as cores:
        if cores == 1:
            yield from map(function, items)
            return
        workers = min(workers, cores)
        pending: deque[Future[R]] = deque()
        if workers not in _pools:
            _pools[workers] = ThreadPoolExecutor(workers, "gpupca")
        pool = _pools[workers]
        try:
            for item in items:
                pending.append(pool.submit(_as_worker, function, item, np.geterr()))
                if len(pending) > workers + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except KeyboardInterrupt:
            # A kernel cannot be stopped, and may have seconds to go. Its result is thrown away.
            _pools.pop(workers, pool).shutdown(wait=False, cancel_futures=True)
            pending.clear()
            raise
        finally:
            wait([future for future in pending if not future.cancel()])


def idle_workers() -> int:
    """How many there are, if this thread owns the cores. Otherwise BLAS has its own threads."""
    if not (_claimed and _owner.acquire(blocking=False)):
        return 1
    _owner.release()
    return max(_claimed, default=1)


def in_parts(function: Callable[[slice], R], length: int, workers: int) -> list[R]:
    """The results for equal parts of a range, one for each worker."""
    if workers == 1:
        return [function(slice(0, length))]
    return list(ordered_map(function, spans(length, math.ceil(length / workers)), workers))


def interruptible(function: Callable[[], R]) -> R:
    """Make a long call to LAPACK on another thread, so that this one still hears Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    from concurrent.futures import ThreadPoolExecutor

    # Some builds keep the limit for each thread, and NumPy keeps its error state in the context.
    limit = _limit_this_thread if _claimed and blas_threads() == 1 else None
    pool = ThreadPoolExecutor(1, "gpupca-lapack", limit)
    future = pool.submit(contextvars.copy_context().run, function)
    try:
        return future.result()
    finally:
        pool.shutdown(wait=future.done())


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Fetch each item on another thread while the one before it is in use."""
    from concurrent.futures import ThreadPoolExecutor

    def fetch() -> list[T]:
        return list(islice(items, 1))

    with ThreadPoolExecutor(1, "gpupca-read") as pool:
        coming = pool.submit(fetch)
        while fetched := coming.result():
            coming = pool.submit(fetch)
            yield fetched.pop()
