"""Markdown, and the hardware and versions that head a page of results."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

from threadpoolctl import threadpool_info

import gpupca
from gpupca._backends.cuda import runtime

# By the names under which they are imported.
LIBRARIES = (
    *("numpy", "scipy", "cupy", "sklearn", "torch", "jax", "cuml", "flashlib"),
    *("faiss", "dask", "dask_ml", "scanpy"),
)
# Characters in a cell. More stretch the table; fewer cut off the cause.
LONGEST_FAILURE = 160


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    escaped = ([cell.replace("|", r"\|") for cell in cells] for cells in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)


def duration(seconds: float) -> str:
    """Such as "1.25 ms"."""
    seconds = float(f"{seconds:.3g}")
    if seconds >= 1:
        return f"{seconds:g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def failure(error: Exception) -> str:
    return runtime.gist(error)[:LONGEST_FAILURE]


def processor() -> str:
    """Its name, its cores, and the kernels that NumPy's BLAS has chosen for it."""
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    name = named[1] if named else platform.processor() or platform.machine()
    pools = (pool for pool in threadpool_info() if "numpy" in pool["filepath"])
    kernels = "".join(f", BLAS kernels {pool.get('architecture')}" for pool in pools)
    return f"{name}, {os.cpu_count()} cores{kernels}"


def versions() -> str:
    """Of gpupca, Python, and the libraries that are installed. None of those is imported."""
    found = [f"gpupca {gpupca.__version__}", f"Python {platform.python_version()}"]
    distributions = metadata.packages_distributions()
    for library in LIBRARIES:
        for name in dict.fromkeys(distributions.get(library, ())):
            found.append(f"{name} {metadata.version(name)}")
    return ", ".join(found)


def cuda_versions() -> str:
    """The newest CUDA that the driver runs, and the one that CuPy was built for."""
    cuda = runtime.load().cuda.runtime
    driver, built = (
        f"{code // 1000}.{code % 1000 // 10}"
        for code in (cuda.driverGetVersion(), cuda.runtimeGetVersion())
    )
    return f"driver {driver}, runtime {built}"
