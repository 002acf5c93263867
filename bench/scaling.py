"""Time and peak memory against rows and columns: ``python -m bench.scaling PLOT``."""

import functools
import sys
import time

import matplotlib.pyplot as plt

from bench import report
from bench.conftest import with_peak
from gpupca._check import contenders, data, page

K = 16
SERIES = {
    "rows, at 256 columns": [(n, 256) for n in (100_000, 300_000, 1_000_000)],
    "columns, at 30,000 rows": [(30_000, p) for p in (32, 128, 512, 2048, 8192)],
}
CONTENDERS = {
    "gpupca": functools.partial(contenders.ours, device="cpu"),
    "scikit-learn": contenders.sklearn,
}


def measured(run):
    times = []
    for _ in range(3):
        time.sleep(0.2)
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times), with_peak(run)[1] / 1e6


def main(path):
    figure, axes = plt.subplots(
        2, 2, figsize=(8, 5.5), sharex="col", sharey="row", layout="constrained"
    )
    lines = []
    for column, (label, shapes) in enumerate(SERIES.items()):
        results = {name: [] for name in CONTENDERS}
        for n, p in shapes:
            X = data.synthetic(n, p)
            for name, fit in CONTENDERS.items():
                results[name].append(measured(functools.partial(fit, X, K)))
                seconds, megabytes = results[name][-1]
                lines.append(
                    [f"{n:,} x {p:,}", name, page.duration(seconds), f"{megabytes:.1f} MB"]
                )
        sizes = [shape[column] for shape in shapes]
        for row, measure in enumerate(("fit time (s)", "extra memory (MB)")):
            for name, figures in results.items():
                axes[row, column].loglog(
                    sizes, [max(each[row], 0.1 * row) for each in figures], "o-", label=name
                )
            axes[row, column].set(ylabel=measure, xlabel=label * row)
            axes[row, column].set_xticks(sizes, [f"{size:,}" for size in sizes])
            axes[row, column].set_xticks([], minor=True)
    axes[0, 0].legend()
    figure.suptitle(f"float32, k = {K}")
    figure.savefig(path, dpi=90)
    print(
        report.machine(),
        page.table(["Shape", "Contender", "Time", "Extra memory"], lines),
        sep="\n\n",
    )


if __name__ == "__main__":
    main(sys.argv[1])
