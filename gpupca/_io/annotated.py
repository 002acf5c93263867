"""AnnData's .h5ad files and Zarr stores."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca._errors import InputError, quoted, require
from gpupca._io.changes import Watch
from gpupca._io.common import reading, unknown_columns
from gpupca._io.hdf5 import load_filters
from gpupca._io.options import FileOptions
from gpupca._io.reader import ArrayReader, FileBatch
from gpupca._io.urls import Location
from gpupca._rows.origin import Origin

OPTIONS = ("columns", "exclude")

_CELL_LABEL = "cell"
_CSC_COPIES = 2  # derived: as stored, and turned into rows


def is_anndata_store(path: Path) -> bool:
    """Told from the attributes of Zarr's root group, in format 3 or 2, with no import."""
    for name in ("zarr.json", ".zattrs"):
        try:
            metadata = json.loads((path / name).read_bytes())
            return bool(metadata.get("attributes", metadata).get("encoding-type") == "anndata")
        except (OSError, ValueError, AttributeError):
            continue
    return False


def no_matrix(name: str) -> InputError:
    return InputError(f"{name} has no matrix X. Pass one of its layers, as adata.layers[name].")


class StoredAnnData:
    """Only X and the names are read. anndata's own backed mode would load every layer."""

    def __init__(self, path: Path) -> None:
        self._io = require("anndata.io", "anndata", "An AnnData file")
        if path.is_dir():
            self._root = require("zarr", "zarr", "A Zarr store").open_group(path, mode="r")
        else:
            self._root = require("h5py", "anndata", "An .h5ad file").File(path, "r")
        if "X" not in self._root:
            raise no_matrix(str(path))
        for name in ("X", "var", "obs"):
            load_filters(self._root[name])
        self.stored = self._root["X"]
        self.is_sparse = not hasattr(self.stored, "dtype")
        self.matrix = self._io.sparse_dataset(self.stored) if self.is_sparse else self.stored
        self.genes = tuple(map(str, self._io.read_elem(self._root["var"]).index))
        if len(self.genes) != self.matrix.shape[1]:
            raise ValueError(f"it names {len(self.genes)} genes, and X has {self.matrix.shape[1]}")

    def read_cells(self) -> Any:
        """The data frame `obs`."""
        cells = self._io.read_elem(self._root["obs"])
        if len(cells) != self.matrix.shape[0]:
            raise ValueError(f"it names {len(cells)} cells, and X has {self.matrix.shape[0]}")
        return cells


class AnnDataReader(ArrayReader):
    """X in dense batches. The cells' names and the columns of `obs` are its labels."""

    def __init__(self, path: Path, columns: Sequence[str], exclude: Sequence[str]) -> None:
        self._path = path
        self._watch = Watch([path / "X"] if path.is_dir() else [])
        with reading(path, "an AnnData file"):
            data = StoredAnnData(path)
            self._labels = _labels_of(data.read_cells())
            self._is_csc = data.is_sparse and data.matrix.format == "csc"
            if self._is_csc:
                vectors = (data.stored["data"], data.stored["indices"])
                self.buffer_bytes = _CSC_COPIES * sum(vector.nbytes for vector in vectors)
        positions = _positions(str(path), data.genes, columns, exclude)
        self._chosen = positions if columns or exclude else slice(None)
        super().__init__(str(path), (int(data.matrix.shape[0]), len(positions)), data.matrix.dtype)
        self._n_genes = len(data.genes)
        self.feature_names = tuple(data.genes[j] for j in positions)
        self.label_names = tuple(self._labels)

    def batches(
        self, max_rows: int, *, labels: bool = False, origin: Origin | None = None
    ) -> Iterator[FileBatch]:
        start = 0
        for batch in super().batches(max_rows, origin=origin):
            rows = slice(start, start + len(batch.values))
            own = {name: column[rows] for name, column in self._labels.items()} if labels else {}
            yield FileBatch(values=batch.values, locate=batch.locate, labels=own)
            start = rows.stop

    def _stored_rows(self, max_rows: int) -> Iterator[NDArray[Any]]:
        # Every gene is read, so rows are read in fewer at a time when few genes are chosen.
        step = max(1, max_rows * self.n_features // max(1, self._n_genes))
        with self._watch.unchanged(), reading(self.source, "an AnnData file"):
            data = StoredAnnData(self._path)
            matrix = _checked(data.matrix.to_memory()).tocsr() if self._is_csc else data.matrix
            for start in range(0, self.n_rows, step):
                rows = matrix[start : min(start + step, self.n_rows)]
                dense = _checked(rows).toarray() if data.is_sparse else rows
                yield np.asarray(dense[:, self._chosen], self.stored_dtype)


def _checked(matrix: Any) -> Any:
    matrix.check_format()  # SciPy's kernels trust the indices.
    return matrix


def _labels_of(cells: Any) -> dict[str, NDArray[Any]]:
    name = cells.index.name or _CELL_LABEL
    while name in cells.columns:
        name += "_"
    labels = {name: cells.index.to_numpy(object)}
    for name, column in cells.items():
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
        labels[name] = (
            column.to_numpy() if is_plain else column.astype(object).to_numpy(na_value=None)
        )
    return labels


def _positions(
    source: str, genes: Sequence[str], columns: Sequence[str], exclude: Sequence[str]
) -> list[int]:
    counts = Counter(genes)
    for asked_by, names in (("columns", columns), ("exclude", exclude)):
        if unknown := [name for name in names if name not in counts]:
            raise unknown_columns(source, unknown, genes, asked_by)
    if not columns:
        left_out = set(exclude)
        return [j for j, gene in enumerate(genes) if gene not in left_out]
    if repeated := [name for name in columns if counts[name] > 1]:
        raise InputError(
            f"{source} has several genes named {quoted(repeated, 8)}. Save it again after "
            "adata.var_names_make_unique()."
        )
    position = {gene: j for j, gene in enumerate(genes)}
    return [position[name] for name in columns]


def recognises(path: Location, options: FileOptions) -> bool:
    """Whether a Zarr store is to be read as AnnData. One of its arrays may still be named."""
    return isinstance(path, Path) and options.array is None and is_anndata_store(path)


def open_file(path: Path, options: FileOptions) -> AnnDataReader:
    return AnnDataReader(path, options.columns, options.exclude)
