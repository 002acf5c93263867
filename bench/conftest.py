"""Timing, peak memory and the table that a run prints."""

import ctypes
import gc
import re
import time
from contextlib import suppress
from pathlib import Path

import pytest

from bench import report

TURNS = 7  # contenders take turns, so that a busy spell on the machine is not one's alone
QUICK_TURNS = 3
SLOW_SECONDS = 3
ROWS = []


def pytest_addoption(parser):
    parser.addoption("--small", action="store_true", help="tiny inputs, to check the benchmarks")
    parser.addoption("--quick", action="store_true", help="fewer turns, and only the main rivals")
    parser.addoption("--release", help="--release=FOLDER also times the gpupca that is there")
    parser.addoption("--table", help="also write the table to this file")


@pytest.fixture(scope="session")
def shrink(request):
    """A function that gives the size to use for a full-size dimension."""
    small = request.config.getoption("--small")
    return lambda size: min(size, max(300, size // 400)) if small else size


@pytest.fixture(params=range(TURNS), scope="module")
def turn(request):
    if request.param and request.config.getoption("--small"):
        pytest.skip("one turn is enough")
    if request.param >= QUICK_TURNS and request.config.getoption("--quick"):
        pytest.skip("a quick run has fewer turns")
    return request.param


def _kilobytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def with_peak(function):
    """The result, and how far the process's resident memory rose on the way. Linux only."""
    gc.collect()
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _kilobytes("VmRSS")
        return function(), 1024 * (_kilobytes("VmHWM") - before)
    return function(), None


@pytest.fixture
def measure(benchmark, request):
    """Time one contender on one case. `error` turns its result into an eigenvalue error."""

    def run(table, case, contender, function, error=None, allowed=None):
        earlier = [r for r in ROWS if (r.table, r.case, r.contender) == (table, case, contender)]
        if earlier and earlier[0].seconds > SLOW_SECONDS:
            pytest.skip("timed once already")
        time.sleep(0 if request.config.getoption("--small") else 0.2)  # idle threads still spin
        outcomes, start = [], time.perf_counter()
        if not earlier:
            outcomes.append(with_peak(function))
        first = earlier[0].seconds if earlier else time.perf_counter() - start
        if first > SLOW_SECONDS:
            seconds = first
        else:
            rounds = 1 if request.config.getoption("--small") else int(min(1000, 1 + 0.6 / first))
            benchmark.group = f"{table}: {case}"
            benchmark.pedantic(function, rounds=rounds)
            seconds = benchmark.stats.stats.min
        result, peak = outcomes[0] if outcomes else (None, None)
        found = error(result) if error and outcomes else None
        benchmark.extra_info.update(peak_bytes=peak, error=found)
        ROWS.append(report.Row(table, case, contender, seconds, peak, found, allowed))
        if contender == "gpupca" and found is not None:
            assert found <= allowed

    return run


def pytest_terminal_summary(terminalreporter, config):
    text = report.tables(ROWS)
    terminalreporter.write_line(text)
    if path := config.getoption("--table"):
        Path(path).write_text(text)
