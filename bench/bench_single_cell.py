"""Scale, clip and 50 components of a simulated .h5ad file, from disk, beside scanpy.

Run ``python -m bench.bench_single_cell``. Each fit has a process of its own, whose peak memory
includes the imports. Its time includes reading the file, and not the imports.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

GENES = 2000
DENSITY = 0.07
COMPONENTS = 50
CLIP = 10
STATES = 300  # kinds of cell, each with its own chance of detecting each gene
PROGRAMS = 64  # groups of genes that vary together between the kinds
BATCH_CELLS = 10_000
LEVELS = 1 << 16  # of the random numbers that decide whether a gene is detected
WARM_UP_CELLS = 300


def detection_chances(rng):
    """For each state and gene. Some genes are rare, so that clipping changes them."""
    strengths = 0.5 / np.sqrt(np.arange(1, PROGRAMS + 1))
    activity = rng.standard_normal((STATES, PROGRAMS)) * strengths
    rates = np.exp(activity @ rng.standard_normal((PROGRAMS, GENES)) + rng.normal(0, 1.2, GENES))
    for _ in range(20):
        chances = 1 - np.exp(-rates)
        rates *= DENSITY / chances.mean()
    return chances


def simulate(path, n_cells):
    import anndata
    import h5py
    import scipy.sparse

    rng = np.random.default_rng(0)
    thresholds = (detection_chances(rng) * (LEVELS - 1)).astype(np.uint16)

    def cells(count):
        states = rng.integers(STATES, size=count)
        detected = rng.integers(LEVELS, size=(count, GENES), dtype=np.uint16) < thresholds[states]
        genes = (np.flatnonzero(detected) % GENES).astype(np.int32)
        starts = np.append(0, np.count_nonzero(detected, axis=1).cumsum()).astype(np.int32)
        logged = np.log1p(1 + 3 * rng.standard_exponential(len(genes), np.float32))
        return scipy.sparse.csr_matrix((logged, genes, starts), shape=(count, GENES))

    anndata.AnnData(shape=(n_cells, GENES)).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        anndata.io.write_elem(file, "X", cells(min(BATCH_CELLS, n_cells)))
        matrix = anndata.io.sparse_dataset(file["X"])
        for start in range(BATCH_CELLS, n_cells, BATCH_CELLS):
            matrix.append(cells(min(BATCH_CELLS, n_cells - start)))
    return {}


def with_gpupca(path):
    import anndata  # noqa: F401

    import gpupca

    start = time.perf_counter()
    model = gpupca.fit(path, COMPONENTS, scale=True, clip=CLIP, device="cpu")
    fitted = time.perf_counter()
    figures = {"seconds": fitted - start, "variances": model.explained_variance.tolist()}
    figures["how"] = f"{model.report.solver}, {model.report.passes} passes"
    return figures, model


def gpupca_fit(path):
    return with_gpupca(path)[0]


def gpupca_scores(path):
    figures, model = with_gpupca(path)
    start = time.perf_counter()
    model.transform(path)
    figures["how"] += f"; the fit alone {figures['seconds']:.2f} s"
    figures["seconds"] += time.perf_counter() - start
    return figures


def scanpy_scores(path):
    import scanpy as sc

    def recipe(adata):
        sc.pp.scale(adata, max_value=CLIP)
        sc.pp.pca(adata, COMPONENTS)
        return adata.uns["pca"]["variance"].tolist()

    backed = sc.read_h5ad(path, backed="r")
    recipe(backed[:WARM_UP_CELLS].to_memory())  # so that numba's compiling is not timed
    start = time.perf_counter()
    variances = recipe(sc.read_h5ad(path))
    return {"seconds": time.perf_counter() - start, "variances": variances, "how": "its defaults"}


JOBS = {job.__name__: job for job in (simulate, gpupca_fit, gpupca_scores, scanpy_scores)}


def run_job(name, *arguments):
    """In the child process."""
    figures = JOBS[name](*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    figures["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(json.dumps(figures))


def in_own_process(job, *arguments):
    code = f"from bench.bench_single_cell import run_job; run_job({job.__name__!r}, *{arguments!r})"
    command = [sys.executable, "-W", "ignore", "-c", code]
    done = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]
    )
    return json.loads(done.stdout)


def measure(job, path, n_cells):
    figures = in_own_process(job, path)
    cost = f"{figures['seconds']:.2f} | {figures['peak'] / 1e6:,.0f}"
    print(f"| {n_cells:,} | {job.__name__} | {cost} | {figures['how']} |", flush=True)
    return figures


def main():
    from bench.report import machine  # not at the top, where it would add to each job's memory

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compared", type=int, default=100_000, help="cells, beside scanpy")
    parser.add_argument("--large", type=int, default=1_000_000, help="cells, for gpupca alone")
    parser.add_argument("--folder", help="for the temporary file: 1.2 GB at a million cells")
    options = parser.parse_args()

    print(machine(), end="\n\n")
    print("| Cells | Job | Seconds | Peak MB | How |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = str(Path(folder).resolve() / "cells.h5ad")
        in_own_process(simulate, path, options.compared)
        ours = measure(gpupca_scores, path, options.compared)
        theirs = measure(scanpy_scores, path, options.compared)
        in_own_process(simulate, path, options.large)
        measure(gpupca_fit, path, options.large)

    difference = np.abs(np.divide(ours["variances"], theirs["variances"]) - 1).max()
    print(
        f"\nAt {options.compared:,} cells, with scores: {theirs['seconds'] / ours['seconds']:.1f} "
        f"times scanpy's speed, in {ours['peak'] / theirs['peak']:.0%} of its memory. "
        f"The eigenvalues differ by at most {difference:.1e}."
    )


if __name__ == "__main__":
    main()
