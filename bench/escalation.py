"""What a steep spectrum costs, beside an ordinary one: ``python -m bench.escalation [ROWS]``."""

import functools
import sys
import timeit

import numpy as np

import gpupca
from bench import report
from gpupca._check import page

COLUMNS = 256
K = 32
REPEATS = 3
# Type, decades over which the K eigenvalues fall, and tol. Each type's first case is its baseline.
CASES = [
    ("float32", 1, None),
    ("float32", 2, None),
    ("float32", 3, None),
    ("float32", 5, None),
    ("float32", 3, 1e-2),
    ("float64", 1, None),
    ("float64", 4, None),
    ("float64", 8, None),
    ("float64", 8, 1e-4),
]


def main(rows=200_000):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((rows, COLUMNS))
    directions = np.linalg.qr(rng.standard_normal((COLUMNS, COLUMNS)))[0]
    baselines = {}
    lines = []
    for dtype, decades, tol in CASES:
        variances = 10.0 ** (-decades * np.minimum(np.arange(COLUMNS) / (K - 1), 1.5))
        X = (scores @ (np.sqrt(variances)[:, None] * directions)).astype(dtype)
        fit = functools.partial(gpupca.fit, X, K, tol=tol, device="cpu")
        found = fit().report
        seconds = min(timeit.repeat(fit, number=1, repeat=REPEATS))
        multiple = seconds / baselines.setdefault(dtype, seconds)
        route = f"{found.solver} in {found.precision}"
        case = [dtype, str(decades), str(tol or "default")]
        lines.append([*case, route, str(found.passes), page.duration(seconds), f"{multiple:.1f}"])
    header = ["Type", "Decades from the first eigenvalue to the kth", "tol"]
    header += ["Route", "Passes", "Time", "Multiple"]
    title = f"{rows:,} x {COLUMNS}, k={K}"
    print(report.machine(), title, page.table(header, lines), sep="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
