"""The planner against the best named solver, over a grid: ``python -m bench.planner [ROUNDS]``."""

import itertools
import sys
import time

import numpy as np

import gpupca
from bench.report import machine
from gpupca._check import data

SHAPES = [(200_000, 50), (30_000, 500), (8000, 1500), (2500, 2500), (1200, 10_000), (300, 20_000)]
COMPONENTS = [3, 20, 100]
DTYPES = ["float32", "float64"]
SPECTRA = ("1/i", "fast", "flat")


def seconds(X, k, solver):
    start = time.perf_counter()
    try:
        gpupca.fit(X, k, solver=solver, device="cpu")
    except gpupca.AccuracyError:
        return np.inf
    return time.perf_counter() - start


def cell(X, k, rounds):
    """The best time of "auto" and of each solver that could be a contender, in turns."""
    n, p = X.shape
    solvers = ["auto", "krylov", *["covariance"] * (p <= 3000), *["gram"] * (n <= 3000)]
    solvers += ["svd"] * (min(n, p) <= 50)
    best = dict.fromkeys(solvers, np.inf)
    for _ in range(rounds):
        for solver in list(solvers):
            best[solver] = min(best[solver], seconds(X, k, solver))
        solvers = [name for name in solvers if name == "auto" or best[name] < 1.5 * best["auto"]]
    return best


def main(rounds=3):
    print(machine(), end="\n\n")
    cells = []
    for (n, p), dtype, spectrum in itertools.product(SHAPES, DTYPES, SPECTRA):
        X = data.synthetic(n, p, dtype, spectrum)
        for k in (k for k in COMPONENTS if k < p):
            report = gpupca.fit(X, k, device="cpu").report
            best = cell(X, k, rounds)
            auto = best.pop("auto")
            winner = min(best, key=best.get)
            times = ", ".join(f"{name} {1e3 * value:.0f}" for name, value in best.items())
            line = f"{n} x {p} {dtype} {spectrum} k={k}: auto {1e3 * auto:.0f} ms"
            route = f"{report.solver} in {report.precision}, {report.passes} passes"
            cells.append((auto / best[winner], f"{line} ({route}); {times}"))
            print(f"{cells[-1][0]:.2f}x {cells[-1][1]}", flush=True)
    near = np.mean([ratio <= 1.3 for ratio, _ in cells])
    print(f"\n{len(cells)} cells, {near:.0%} within 1.3x of the best named solver. The worst:")
    for ratio, line in sorted(cells, reverse=True)[:5]:
        print(f"{ratio:.2f}x {line}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
