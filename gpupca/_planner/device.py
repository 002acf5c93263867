"""Which device a fit runs on."""

from __future__ import annotations

from gpupca._backends import Backend, backend_named
from gpupca._errors import USE_CPU, GpupcaError, out_of_memory
from gpupca._planner import plan
from gpupca._planner.request import Outcome, Request
from gpupca._planner.routes import routes
from gpupca._solvers.problem import Problem
from gpupca._solvers.workload import Workload
from gpupca._sources.scan import Tally
from gpupca._sources.source import Source

SMALL_BYTES = 1 << 22  # chosen: too little for a GPU to be worth considering


def solve_on_best_device(
    problem: Problem, source: Source, request: Request, tally: Tally
) -> Outcome:
    """Only "auto" may fall back to the CPU, and it says why."""
    if request.device != "auto":
        return _solve_on(
            backend_named(request.device, source.backend), problem, source, request, tally
        )
    notes: tuple[str, ...] = ()
    if _may_move(source):
        try:
            card = _faster_card(problem, source, request)
            if card is not None:
                return _solve_on(card, problem, source, request, tally)
        # A failure that is not the card's will happen again on the CPU, and is raised there.
        except (RuntimeError, ImportError, MemoryError) as error:
            reason = str(error).removesuffix("".join(map(str, USE_CPU)))
            notes = (f"The GPU could not be used, so the CPU was. {reason}",)
    return _solve_on(source.backend, problem, source, request, tally)._replace(notes=notes)


def _may_move(source: Source) -> bool:
    """An iterator would not survive a failed attempt, and Dask's workers are not this machine."""
    is_large = (source.n_rows or 0) * source.row_bytes > SMALL_BYTES
    return is_large and source.backend.is_host and source.repeatable and source.is_local


def _seconds_on(backend: Backend, problem: Problem, source: Source, request: Request) -> float:
    work = Workload(problem._replace(memory=request.memory_on(backend)), source, backend)
    return routes(work, request)[0].cost.seconds


def _faster_card(problem: Problem, source: Source, request: Request) -> Backend | None:
    """A working card on which the fit would finish sooner, start-up and upload included."""
    from gpupca._backends.cuda import runtime

    spare = _seconds_on(source.backend, problem, source, request) - runtime.start_up_seconds()
    if spare <= 0:  # decided without importing CuPy, which is slow itself
        return None
    card = backend_named("cuda")
    with card.active():
        if _seconds_on(card, problem, source, request) >= spare:
            return None
    runtime.probe(card.device.id)
    return card


def _solve_on(
    backend: Backend, problem: Problem, source: Source, request: Request, tally: Tally
) -> Outcome:
    backend = backend.within(request.memory)
    try:
        with backend.active():
            return plan.solve(problem, source, backend, request, tally)
    except GpupcaError:
        raise
    except MemoryError as error:
        raise out_of_memory("cpu", error) from None
