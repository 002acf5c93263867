"""Each compiled kernel on one core: against NumPy or SciPy, and as a share of the measured peak.

    python -m bench.native [--only TEXT] [--variants avx2 plain] [--scale 0.25]

The peak is that of the same variant's multiply-add on registers: int16 for the Gram products, with
Winograd's identity where the variant uses it, and float32 for the rest.
A Gram product counts one triangle, and float64 arithmetic has half that peak.
Times are the thread's CPU time.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

from bench import report
from bench.timing import best_seconds
from gpupca._backends.cpu import native

DENSE_VECTORS = 8  # as the planner chooses on a few cores
SPARSE_VECTORS = 16
TURNS = 7
PEAK_ROUNDS = 1_000_000
LIBRARY_BLOCK_BYTES = 1 << 20

# Kernel, rows, width, type, and memory order or density.
CASES = [
    ("gram", 4_000_000, 32, "float32", "C"),
    ("gram", 500_000, 256, "float32", "C"),
    ("gram", 500_000, 256, "float16", "C"),
    ("gram", 50_000, 768, "float32", "C"),
    ("gram", 50_000, 768, "float32", "F"),
    ("gram", 30_000, 1536, "float32", "C"),
    ("exact_gram", 60_000, 784, "uint8", "C"),
    ("scatter", 1_000_000, 20, "float64", "C"),
    ("scatter", 200_000, 256, "float64", "C"),
    ("apply", 8_000, 8_000, "float32", "C"),
    ("apply", 8_000, 8_000, "float32", "F"),
    ("apply", 50_000, 1_000, "float32", "F"),
    ("apply", 8_000, 8_000, "float16", "C"),
    ("apply", 4_000, 8_000, "float64", "C"),
    ("project", 500_000, 256, "float32", "C"),
    ("project", 1_000_000, 20, "float64", "C"),
    ("observe", 2_500, 100_000, "int8", "C"),
    ("squares", 8_000, 8_000, "float32", "C"),
    ("squares", 4_000_000, 32, "float32", "C"),
    ("csr_apply", 100_000, 2_000, "float32", 0.07),
    ("csr_apply", 100_000, 2_000, "float64", 0.07),
    ("csr_apply", 50_000, 20_000, "float32", 0.02),
    ("csr_project", 100_000, 2_000, "float32", 0.07),
    ("csr_squares", 100_000, 2_000, "float32", 0.07),
]


class Work(NamedTuple):
    compiled: Callable
    library: Callable
    operations: float


def make_matrix(rows, width, dtype, layout):
    rng = np.random.default_rng(0)
    if isinstance(layout, str):
        return rng.integers(0, 256, (rows, width), np.uint8).astype(dtype, order=layout)
    entries = round(layout * width)
    spacing = width // entries
    columns = np.arange(entries) * spacing + rng.integers(0, spacing, (rows, entries))
    indptr = np.arange(rows + 1, dtype=np.int32) * entries
    arrays = (rng.random(rows * entries, dtype), columns.ravel().astype(np.int32), indptr)
    return scipy.sparse.csr_array(arrays, shape=(rows, width))


def run_by_blocks(X, dtype, function, least_rows):
    length = max(least_rows, LIBRARY_BLOCK_BYTES // (4 * X.shape[1]))
    for start in range(0, len(X), length):
        function(X[start : start + length].astype(dtype, copy=False))


def describe_work(kernel, X):
    rows, width = X.shape
    precision = "float64" if X.dtype == np.float64 else "float32"
    shift = None if kernel == "apply" or kernel.startswith("csr") else np.full(width, 128.0)
    count = SPARSE_VECTORS if kernel.startswith("csr") else DENSE_VECTORS
    vectors = np.random.default_rng(1).standard_normal((count, width), precision)
    columns = np.ascontiguousarray(vectors.T)

    def apply(variant):
        variant.apply(X, shift, None, vectors, np.zeros(count), precision)

    def project(variant):
        variant.project(X, shift, None, columns, np.zeros(count), precision)

    def squares(variant):
        variant.squares(X, shift, None)

    def library_gram(dtype):
        run_by_blocks(X, dtype, lambda block: block.T @ block, 4096)

    def library_apply():
        run_by_blocks(X, precision, lambda block: (block @ columns).T @ block, 64)

    def library_project():
        mean = np.full(width, 128, precision)
        run_by_blocks(X, precision, lambda block: (block - mean) @ columns, 64)

    def library_observe():
        run_by_blocks(X, "float32", lambda B: (np.nansum(B, axis=0), B.min(0), B.max(0)), 16)

    def library_squares():
        run_by_blocks(X, "float64", lambda B: (B.sum(axis=0), np.einsum("ij,ij->j", B, B)), 16)

    triangle = rows * width * (width + 1)
    if kernel == "gram":
        return Work(lambda v: v.gram(X, shift, None, 0), partial(library_gram, "float32"), triangle)
    if kernel == "exact_gram":
        return Work(lambda v: v.exact_gram(X, shift), partial(library_gram, "float64"), triangle)
    if kernel == "scatter":
        library = partial(library_gram, "float64")
        return Work(lambda v: v.scatter(X, shift, None), library, triangle)
    if kernel == "apply":
        return Work(apply, library_apply, 4 * count * X.size)
    if kernel == "project":
        return Work(project, library_project, 2 * count * X.size)
    if kernel == "observe":
        return Work(lambda v: v.observe(X, None), library_observe, 3 * X.size)
    if kernel == "csr_project":
        return Work(project, lambda: X @ columns, 2 * count * X.nnz)
    if kernel == "squares":
        return Work(squares, library_squares, 3 * X.size)
    if kernel == "csr_apply":
        return Work(apply, lambda: X.T @ (X @ columns), 4 * count * X.nnz)
    ones = np.ones(rows)
    return Work(squares, lambda: (X.T @ ones, X.power(2, "float64").T @ ones), 3 * X.nnz)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="cases whose name contains this")
    parser.add_argument("--variants", nargs="+", choices=native.VARIANTS, default=native.VARIANTS)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the rows")
    options = parser.parse_args()
    variants = [variant for variant in native.available() if variant.name in options.variants]
    if not variants:
        parser.exit(1, "None of these variants is built and usable on this processor.\n")

    print(report.machine(), end="\n\n")
    print("| Case | Variant | ms | NumPy or SciPy, ms | G operations/s | Share of peak |")
    print("|---|---|---|---|---|---|")
    for kernel, rows, width, dtype, layout in CASES:
        rows = max(1, round(rows * options.scale))
        name = f"{kernel} {rows:,} x {width:,} {dtype} {layout}"
        if options.only not in name:
            continue
        work = describe_work(kernel, make_matrix(rows, width, dtype, layout))
        compiled = [partial(work.compiled, variant) for variant in variants]
        peaks = [partial(v.run_peak_loop, "gram" in kernel, PEAK_ROUNDS) for v in variants]
        best = best_seconds([work.library, *compiled, *peaks], TURNS, clock=time.thread_time)
        library = best[work.library]
        for variant, run, peak in zip(variants, compiled, peaks, strict=True):
            seconds = best[run]
            rate = work.operations / seconds
            share = rate / (peak() / best[peak])
            if dtype == "float64":
                share *= 2
            print(
                f"| {name} | {variant.name} | {1e3 * seconds:.1f} | {1e3 * library:.1f} "
                f"| {rate / 1e9:.1f} | {share:.0%} |"
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
