"""Which device a fit runs on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from gpupca._backends import HOST, Backend, backend_named
from gpupca._errors import GpupcaError, out_of_memory
from gpupca._planner import plan
from gpupca._solvers.problem import Problem
from gpupca._sources.base import Rows

T = TypeVar("T")

SMALL_BYTES = 1 << 22


def run_placed(
    run: Callable[[], T], problem: Problem, rows: Rows, request: plan.Request, device: str
) -> T:
    """Set the rows' backend and run. Only "auto" may fall back to the CPU, and it says why."""
    if device != "auto":
        return _run_on(backend_named(device, rows.source), run, rows, request)
    if _may_move(rows):
        try:
            if (gpu := _faster_card(problem, rows, request)) is not None:
                return _run_on(gpu, run, rows, request)
        # A failure that is not the card's will happen again on the CPU, and is raised there.
        except (RuntimeError, ImportError, MemoryError) as error:
            reason = str(error).removesuffix(' Or use device="cpu".')
            rows.notes = (*rows.notes, f"The GPU could not be used, so the CPU was. {reason}")
    return _run_on(rows.source, run, rows, request)


def _may_move(rows: Rows) -> bool:
    """An iterator would not survive a failed attempt, and Dask's workers are not this machine."""
    is_large = (rows.n_rows or 0) * rows.row_bytes > SMALL_BYTES
    return is_large and rows.source.is_host and rows.repeatable and rows.is_local


def _faster_card(problem: Problem, rows: Rows, request: plan.Request) -> Backend | None:
    """A working card on which the fit would finish sooner, start-up and upload included."""
    from gpupca._backends.cuda import runtime as cuda_runtime

    def seconds_on(backend: Backend) -> float:
        return plan.routes(problem, rows, request, backend)[0].seconds

    spare = seconds_on(HOST) - cuda_runtime.start_up_seconds()
    if spare <= 0:  # decided without importing CuPy, which is slow itself
        return None
    gpu = backend_named("cuda")
    with gpu.active():
        if seconds_on(gpu) >= spare:
            return None
    cuda_runtime.probe(gpu.device.id)
    return gpu


def _run_on(backend: Backend, run: Callable[[], T], rows: Rows, request: plan.Request) -> T:
    rows.backend = backend.within(request.memory)
    try:
        with rows.backend.active():
            return run()
    except MemoryError as error:
        if isinstance(error, GpupcaError):
            raise
        raise out_of_memory("cpu", error) from None
