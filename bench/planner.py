"""The planner against the best named solver, over a grid: ``python -m bench.planner``."""

import itertools
import time

import numpy as np

import gpupca
from bench import data

SHAPES = [(200_000, 50), (30_000, 500), (8000, 1500), (2500, 2500), (1200, 10_000), (300, 20_000)]
COMPONENTS = [3, 20, 100]
DTYPES = ["float32", "float64"]
ROUNDS = 3


def seconds(X, k, solver):
    start = time.perf_counter()
    try:
        gpupca.fit(X, k, solver=solver, device="cpu")
    except gpupca.AccuracyError:
        return np.inf
    return time.perf_counter() - start


def cell(X, k):
    """The best time of "auto" and of each solver that could be a contender, in turns."""
    n, p = X.shape
    solvers = ["auto", "krylov", *["covariance"] * (p <= 3000), *["gram"] * (n <= 3000)]
    solvers += ["svd"] * (min(n, p) <= 50)
    best = dict.fromkeys(solvers, np.inf)
    for _ in range(ROUNDS):
        for solver in list(solvers):
            best[solver] = min(best[solver], seconds(X, k, solver))
        solvers = [name for name in solvers if name == "auto" or best[name] < 1.5 * best["auto"]]
    return best


def main():
    cells = []
    for (n, p), dtype, spectrum in itertools.product(SHAPES, DTYPES, data.SPECTRA):
        X = data.synthetic(n, p, dtype, spectrum)
        for k in (k for k in COMPONENTS if k < p):
            best = cell(X, k)
            auto, report = best.pop("auto"), gpupca.fit(X, k, device="cpu").report
            winner = min(best, key=best.get)
            times = ", ".join(f"{name} {1e3 * value:.0f}" for name, value in best.items())
            line = f"{n} x {p} {dtype} {spectrum} k={k}: auto {1e3 * auto:.0f} ms"
            cells.append(
                (auto / best[winner], f"{line} ({report.solver}, {report.passes} passes); {times}")
            )
            print(f"{cells[-1][0]:.2f}x {cells[-1][1]}", flush=True)
    near = np.mean([ratio <= 1.3 for ratio, _ in cells])
    print(f"\n{len(cells)} cells, {near:.0%} within 1.3x of the best named solver. The worst:")
    for ratio, line in sorted(cells, reverse=True)[:5]:
        print(f"{ratio:.2f}x {line}")


if __name__ == "__main__":
    main()
