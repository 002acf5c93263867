"""Each file format, and the command. The files are in the page cache."""

import subprocess
import sys

import numpy as np

import gpupca
from bench.breadth.interfaces import as_frame
from bench.breadth.race import Race, by_variances_of, described, sklearn_fit

DECIMALS = 6

# Each writes X at the path, and gives the name and the function of the rival's reader.


def npy(X, path):
    np.save(path, X)
    return "NumPy", lambda: np.load(path, mmap_mode="r")


def csv(X, path):
    import polars

    as_frame(X, "polars").write_csv(path, float_precision=DECIMALS)
    return "polars", lambda: polars.read_csv(path).to_numpy()


def parquet(X, path):
    import polars

    as_frame(X, "polars").write_parquet(path)
    return "polars", lambda: polars.read_parquet(path).to_numpy()


def arrow(X, path):
    import polars

    as_frame(X, "polars").write_ipc(path)
    return "polars", lambda: polars.read_ipc(path).to_numpy()


def xlsx(X, path):
    import pandas

    as_frame(X).to_excel(path, index=False)
    return "pandas with calamine", lambda: pandas.read_excel(path, engine="calamine")


def safetensors(X, path):
    from safetensors.numpy import load_file, save_file

    save_file({"rows": X}, path)
    return "safetensors", lambda: load_file(path)["rows"]


def h5(X, path):
    import h5py

    def read():
        with h5py.File(path) as file:
            return file["rows"][:]

    with h5py.File(path, "w") as file:
        file["rows"] = X
    return "h5py", read


def zarr(X, path):
    import zarr

    zarr.create_array(path, data=X, overwrite=True)
    return "zarr", lambda: zarr.open_array(path)[:]


def h5ad(X, path):
    import anndata

    anndata.AnnData(X).write_h5ad(path)
    return "anndata", lambda: anndata.read_h5ad(path).X


def file(inputs, write, n, p, dtype, k):
    X = inputs.matrix(n, p, dtype).round(DECIMALS)
    path = inputs.folder / f"rows.{write.__name__}"
    reader, read = write(X, path)
    return Race(
        f"A `{path.suffix}` file, {described(X, k)}",
        lambda: gpupca.fit(path, k),
        f"{reader} and scikit-learn",
        lambda: sklearn_fit(read(), k),
        by_variances_of(X, k),
    )


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


FIT_AND_SCORE = """
import sys, numpy, sklearn.decomposition
X = numpy.load(sys.argv[1])
numpy.save(sys.argv[2], sklearn.decomposition.PCA(int(sys.argv[3])).fit_transform(X))
"""


def command(inputs, n, p, k):
    X = inputs.matrix(n, p)
    path = inputs.folder / "rows.npy"
    scores = inputs.folder / "scores.npy"
    np.save(path, X)
    return Race(
        f"`gpupca fit --scores`, {described(X, k)}",
        lambda: python("-m", "gpupca", "fit", path, "-k", k, "--scores", scores),
        "a script with scikit-learn",
        lambda: python("-c", FIT_AND_SCORE, path, scores, k),
    )


RACES = [
    (file, npy, 200_000, 128, "float32", 16),
    (file, csv, 178, 13, "float64", 3),
    (file, csv, 200_000, 40, "float64", 5),
    (file, csv, 200, 10_000, "float64", 5),
    (file, parquet, 200_000, 40, "float64", 5),
    (file, arrow, 200_000, 40, "float64", 5),
    (file, xlsx, 3000, 20, "float64", 3),
    (file, safetensors, 50_000, 768, "float32", 64),
    (file, h5, 200_000, 128, "float32", 16),
    (file, zarr, 200_000, 128, "float32", 16),
    (file, h5ad, 20_000, 1000, "float32", 30),
    (command, 100_000, 128, 16),
]
