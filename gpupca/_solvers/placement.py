"""Which device a fit runs on."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from gpupca._backend import HOST, Backend, backend_named, faster_gpu
from gpupca._errors import DeviceError, GpupcaError, MemoryLimitError, out_of_memory
from gpupca._rows.base import Rows
from gpupca._solvers import plan
from gpupca._solvers.problem import Problem

T = TypeVar("T")

SMALL_BYTES = 1 << 22


def run_placed(
    run: Callable[[], T], problem: Problem, rows: Rows, request: plan.Request, device: str
) -> T:
    """Set the rows' backend and run. Only "auto" may fall back to the CPU."""
    if device != "auto":
        return _run_on(backend_named(device, rows.source), run, rows, request)
    # A stream's length is unknown, and Dask's workers are not this machine.
    if rows.source is HOST and rows.is_local and (rows.n_rows or 0) * rows.row_bytes > SMALL_BYTES:
        gpu = faster_gpu(lambda backend: plan.routes(problem, rows, request, backend)[0].seconds)
        if gpu is not None:
            with suppress(DeviceError, MemoryLimitError):
                return _run_on(gpu, run, rows, request)
    return _run_on(rows.source, run, rows, request)


def _run_on(backend: Backend, run: Callable[[], T], rows: Rows, request: plan.Request) -> T:
    rows.backend = backend.within(request.memory)
    try:
        with rows.backend.active():
            return run()
    except MemoryError as error:
        if isinstance(error, GpupcaError):
            raise
        raise out_of_memory("cpu", error) from None
