"""Count what a fit asks of CUDA, on the emulator. This is not a GPU run, and it times nothing.

    RIG_MEMORY_MB=81920 ci/cupy-emulator/run VENV -m bench.cuda_counts

It prints `results/cuda-counts.md`, in half an hour and 8 GB.
"""

import json
import math
import subprocess
import sys
from collections import Counter
from typing import NamedTuple
from unittest import mock

import numpy as np

import gpupca
from bench import inputs
from gpupca._backends.cuda import fused

RANK = 512  # of the part of the data whose variances fall as 1 / i; the rest is noise
ROWS_DRAWN = 1 << 24  # entries at a time
FAR = 30  # means, in deviations, that need a shift
NEAR = 0.5  # and those of the benchmarks' data, which mostly need none
DENSITY = 0.07  # of the sparse counts
FIRST_ROWS = 100_000  # of the first fit, which only warms up
SCORED_ROWS = 1000


class Case(NamedTuple):
    n: int
    p: int
    k: int
    options: dict
    means: float = NEAR
    data: str = "1 / i"


FULL = {"precision": "full"}
KRYLOV = {"solver": "krylov"}
CASES = [
    Case(1000, 50, 2, {}),
    Case(100_000, 64, 8, {}),
    Case(50_257, 768, 64, {}, data="DistilGPT2"),
    Case(10_000_000, 128, 16, {}, FAR),
    Case(1_000_000, 1024, 64, {}),
    Case(100_000, 1024, 128, {}),
    Case(200_000, 4096, 64, {}),
    Case(100_000, 2000, 50, {}, data="sparse log counts"),
    Case(100_000, 512, 512, FULL),
    Case(1_000_000, 1024, 64, FULL),
    Case(200_000, 4096, 64, KRYLOV),
    Case(20_000, 20_000, 32, {}),
    Case(20_000, 20_000, 32, {}, FAR),
]

HEAD = """\
# CUDA counts (emulated)

Counted on the real CuPy {version} with a CPU [emulating](../../ci/cupy-emulator/README.md) an 80 GB
card with fast float64. **This is not a GPU run, and no time follows from it.**

```sh
RIG_MEMORY_MB=81920 ci/cupy-emulator/run VENV -m bench.cuda_counts
```

The data is float32, already on the card. Each row counts the second fit of a process. The first,
of up to 100,000 of the rows, also has the self-checks and the TF32 probe.

- **Launches** are kernels plus calls of cuBLAS and cuSOLVER. Memsets and copies are **transfers**.
- **Waits** are the times that the host waits for the card.
- **Widest** is the largest dense eigensolve, on the card or the host.
- **Compiled** counts every kernel of the two fits, CuPy's own included.
- **Bytes** are read and written on the card, for each entry of the data, over the whole fit. Each
  operand of a call counts once, and a total that is added to counts twice. cuSOLVER's are unknown.
- **Transform** is the launches and waits of scoring 1,000 of the rows.

| Data | Rows x columns | k | Options | Route | Passes \
| Launches | Transfers | Waits | Widest | Compiled | Bytes | Transform |
|---|---|---|---|---|---|---|---|---|---|---|---|---|"""


def rows_on_card(cupy, n, p, means):
    """Variances that fall as 1 / i along random directions, as in the benchmarks, but cheaper."""
    rng = np.random.default_rng(0)
    rank = min(n, p, RANK)
    directions = np.linalg.qr(rng.standard_normal((p, rank)))[0].T
    mixing = (directions / np.sqrt(np.arange(1, rank + 1))[:, None]).astype(np.float32)
    noise = np.float32(np.sqrt(12 * np.log(min(n, p) / rank) / p))  # the tail's total variance
    mean = means * np.sqrt((mixing**2).sum(axis=0) + noise**2 / 12) * rng.standard_normal(p)
    X = cupy.empty((n, p), np.float32)
    step = max(1, ROWS_DRAWN // p)
    distinct = min(n, max(8 * p, step))
    for start in range(0, distinct, step):
        scores = rng.random((min(step, distinct - start), rank), np.float32) - 0.5
        rows = scores @ (12**0.5 * mixing)
        rows += mean.astype(np.float32)
        if noise:
            rows += noise * (rng.random(rows.shape, np.float32) - 0.5)
        X[start : start + len(rows)].set(rows)
    for start in range(distinct, n, distinct):  # repeating them leaves the spectrum as it is
        X[start : start + distinct] = X[: min(distinct, n - start)]
    return X


def _tally(calls):
    kinds = Counter(call.kind for call in calls)
    return {
        "launches": kinds["kernel"] + kinds["library"],
        "transfers": sum(kinds[kind] for kind in ("memset", "copy", "upload", "download")),
        "waits": kinds["wait"],
        "compiled": kinds["module"],
    }


def counted(work):
    """Its result, and its counts."""
    import cupy
    import cupy_rig

    raw_bytes = []  # the emulator cannot see how much lies behind a hand-written kernel's pointers
    widths = [0]

    def launch(kernel, grid, threads, *arguments, launch=fused.launch):
        arrays = [each for each in arguments if isinstance(each, cupy.ndarray)]
        is_adding = kernel.name == "gpupca_add_slots"
        total = arrays[-1].nbytes if is_adding or arguments[-1] else 0
        raw_bytes.append(sum(each.nbytes for each in arrays) + total)
        launch(kernel, grid, threads, *arguments)

    def eigh(matrix, *arguments, eigh=np.linalg.eigh):  # the emulated cuSOLVER calls it too
        widths.append(len(matrix))
        return eigh(matrix, *arguments)

    with (
        mock.patch.object(fused, "launch", launch),
        mock.patch.object(np.linalg, "eigh", eigh),
        cupy_rig.watch() as calls,
    ):
        result = work()
    return result, calls, _tally(calls) | {"bytes": sum(raw_bytes), "widest": max(widths)}


def counted_fit(X, k, **options):
    """The model, and the counts of its whole fit."""
    model, calls, counts = counted(lambda: gpupca.fit(X, k, **options))
    if hasattr(X, "nnz"):  # the emulator cannot see how much of its arrays a kernel reads
        return model, counts | {"bytes": None}
    moved = counts["bytes"]
    for call in calls:
        if call.name == "cupy_take":  # the emulator charges a sample of rows for the whole array
            moved += call.amount - X.nbytes
        elif call.kind in ("kernel", "traffic", "memset", "copy", "upload", "download"):
            moved += call.amount
    return model, counts | {"bytes": moved / math.prod(X.shape)}


def _data_of(case):
    import cupy
    import cupyx.scipy.sparse

    if case.data == "DistilGPT2":
        return cupy.asarray(inputs.token_embeddings())
    if case.data == "sparse log counts":
        counts = inputs.counts(case.n, case.p, DENSITY)
        return cupyx.scipy.sparse.csr_matrix(counts.log1p())
    return rows_on_card(cupy, case.n, case.p, case.means)


def _row(case):
    X = _data_of(case)
    _, first = counted_fit(X[:FIRST_ROWS], case.k, **case.options)
    model, counts = counted_fit(X, case.k, **case.options)
    few = X[:SCORED_ROWS]
    model.transform(few)
    _, _, scoring = counted(lambda: model.transform(few))
    report = model.report
    route = f"{report.solver} in {report.precision}"
    cells = [
        f"{case.data}, far from 0" if case.means == FAR else case.data,
        f"{case.n:,} x {case.p:,}",
        case.k,
        ", ".join(f"`{name}={json.dumps(value)}`" for name, value in case.options.items()),
        f"{route}, after another was given up" if "given up" in report.why else route,
        report.passes,
        *(counts[name] for name in ("launches", "transfers", "waits")),
        counts["widest"] or "",
        first["compiled"] + counts["compiled"],
        "" if counts["bytes"] is None else f"{counts['bytes']:.1f}",
        f"{scoring['launches']} and {scoring['waits']}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main(arguments):
    if arguments:
        print(_row(CASES[int(arguments[0])]))
        return
    import cupy

    print(HEAD.format(version=cupy.__version__), flush=True)
    for index in range(len(CASES)):
        subprocess.run([sys.executable, "-m", "bench.cuda_counts", str(index)], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
