"""`compress`: shards written again, with scores in place of their features."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpupca import _options
from gpupca._api.model import Model
from gpupca._backends import HostArray, element_of
from gpupca._errors import InputError, Option, listed, quoted, require, warn
from gpupca._io import (
    FileBatch,
    Files,
    Transaction,
    UnknownColumnsError,
    explain_write_errors,
    open_with_defaults,
)
from gpupca._io.source import table_defaults
from gpupca._io.urls import Location, PathName
from gpupca._options import Size

DTYPES = ("float16", "float32", "float64")
DEFAULT_NAME = "scores"
# Derived: the batch being read, the one before it and two working copies, each as float64.
BYTES_PER_VALUE = 32
_DEFAULT_BYTES = (
    512 << 20
)  # chosen: larger batches are no faster, and smaller ones make small row groups
_LEAST_SHARE_OF_MEMORY = 1 / 8  # chosen: what batches get, however large the model is


def compress(
    model: Model,
    paths: PathName | Iterable[PathName] | Files,
    folder: PathName,
    *,
    dtype: Any = None,
    unit_length: bool = False,
    name: str | None = None,
    memory: Size = None,
    **reading: Any,
) -> list[Path | str]:
    """Write each shard again, with its scores as one list column in place of its features.

    The other columns are kept. If the call fails, every output is left as it was. Needs the
    ``parquet`` extra.

    Parameters
    ----------
    model : Model
        What gives the scores.
    paths : path, iterable of paths, or Files
        Files, globs, folders or URLs. Parquet and Arrow shards keep their format, and the
        others become Parquet.
    folder : path or URL
        Where to write. Each output has its shard's path below the folder that holds all shards.
    dtype : float16, float32 or float64, optional
        By default, that of `Model.transform`. A score too large for it is an error.
    unit_length : bool
        Divide each row of scores by its length, so that inner products are cosines. A row of
        zeros stays so, with a warning.
    name : str, optional
        The new column's name. By default that of the list column it replaces, or "scores".
    memory : int or str, optional
        About the most to use, such as "2GB"; 512 MiB by default. Batches are sized by the
        average row of the densest row group or record batch, so a few huge cells can exceed it.
    **reading : dict
        The options of `open_files`, such as ``columns="embedding"``.

    Returns
    -------
    list
        The outputs in the order of the shards: paths, or the texts of URLs.
    """
    if not isinstance(model, Model):
        raise InputError(
            f"The model comes first, and is no {type(model).__name__}. Use fit or load."
        )
    if isinstance(paths, Files) and reading:
        raise InputError(f"The files are already open. Give {quoted(reading)} to open_files.")
    encoding = Encoding.checked(dtype, unit_length, name)
    limit = _options.memory(memory)
    files = open_for(model, paths, reading)
    with explain_write_errors(folder), Transaction() as transaction:
        outputs = write_compressed(model, files, folder, encoding, limit, transaction)
    return [path if isinstance(path, Path) else str(path) for path in outputs]


class Encoding(NamedTuple):
    """The arguments of `compress` that say how the scores are stored."""

    dtype: np.dtype[Any] | None
    unit_length: bool
    name: str | None

    @classmethod
    def checked(cls, dtype: Any, unit_length: bool, name: str | None) -> Encoding:
        if name is not None and not (isinstance(name, str) and name):
            raise InputError(Option("name"), f" must be the text of a column's name, not {name!r}.")
        stored_type = None if dtype is None else _float_type(dtype)
        return cls(stored_type, _options.flag("unit_length", unit_length), name)


def write_compressed(
    model: Model,
    files: Files,
    folder: PathName,
    encoding: Encoding,
    memory: int | None,
    transaction: Transaction,
) -> list[Location]:
    """Add the outputs to a transaction."""
    require("pyarrow.parquet", "parquet", "Compressing shards")
    from gpupca._io.rewrite import ScoreColumn, rewrite

    if not folder:
        raise InputError("The folder for the outputs has no name. Give one.")
    if not files.paths:
        raise InputError("Only files can be compressed. Save the data first, or use transform.")
    dtype = encoding.dtype
    if dtype is None:
        dtype = np.dtype(element_of(files.dtype).precision)
    encoder = _Encoder(model, dtype, encoding.unit_length)
    column = ScoreColumn(
        name=encoding.name or files.vector_column or DEFAULT_NAME,
        width=model.n_components,
        dtype=dtype,
        compute=encoder.encode,
        origin=origin_for(model, files),
        row_bytes=BYTES_PER_VALUE * (files.n_features + model.n_components),
    )
    outputs = rewrite(files, folder, column, batch_bytes(model, files, memory), transaction)
    encoder.warn()
    return outputs


def _float_type(dtype: Any) -> np.dtype[Any]:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    _options.choice("dtype", name, DTYPES)
    return np.dtype(name)


def open_for(model: Model, paths: Any, reading: dict[str, Any]) -> Files:
    """The files, read as the model's own were, with its columns in its order."""
    files = open_with_defaults(paths, table_defaults(model._projector.expected), **reading)
    if model.feature_names:
        try:
            files = files.select(model.feature_names)
        except UnknownColumnsError as error:
            raise InputError(
                f"{error.source} has no column {quoted(error.names, 8)} that the model needs. Its "
                f"columns are {listed(error.present)}."
            ) from error
    if files.n_features != model.n_features and (files.n_rows or files.n_features):
        remedy: list[str | Option] = ["Check the file and model."]
        if files.feature_names:
            remedy = ["Pick them with ", Option("columns"), "."]
        raise InputError(
            f"{listed(files.paths[:1]) or 'The data'} has {files.n_features:,} features, and the "
            f"model was fitted to {model.n_features:,}. ",
            *remedy,
        )
    return files


def origin_for(model: Model, files: Files) -> HostArray | None:
    """The model's mean, in the columns that float64 would round."""
    return model._projector.expected.origin_for(files.origin)


def batch_bytes(model: Model, files: Files, memory: int | None) -> int:
    """What the model and the reader leave for the rows that are projected at once."""
    if memory is None:
        return _DEFAULT_BYTES
    spare = memory - BYTES_PER_VALUE * model.n_features * model.n_components - files.buffer_bytes
    return min(_DEFAULT_BYTES, max(spare, int(memory * _LEAST_SHARE_OF_MEMORY)))


class _Encoder:
    """Makes the scores as they are stored, and counts the rows that deserve a warning."""

    def __init__(self, model: Model, dtype: np.dtype[Any], unit_length: bool) -> None:
        self._model = model
        self._dtype = dtype
        self._unit_length = unit_length
        self._noted: dict[str, tuple[int, str]] = {}
        """For each kind of row, their number and the place of the first."""

    def encode(self, batch: FileBatch) -> HostArray:
        scores = self._model.transform(batch)
        largest = np.abs(scores).max(axis=1)
        self._note("have missing values, so their scores are NaN", np.isnan(largest), batch)
        limits = np.finfo(self._dtype)
        if self._unit_length:
            self._note("have scores of length zero, which stay zero", largest == 0, batch)
            return _to_unit_length(scores, largest).astype(self._dtype, copy=False)
        if (too_large := np.flatnonzero(largest > limits.max)).size:
            row = int(too_large[0])
            raise InputError(
                f"A score of {batch.locate(row)} is {largest[row]:.3g} in size, and {self._dtype} "
                f"holds at most {limits.max:.5g}. Choose a wider type with ",
                Option("dtype"),
                ", or pass ",
                Option("unit_length", True),
                ".",
            )
        is_tiny = (largest > 0) & (largest < limits.smallest_normal)
        self._note(f"have scores so small that {self._dtype} loses their digits", is_tiny, batch)
        return scores.astype(self._dtype, copy=False)

    def _note(self, kind: str, marks: HostArray, batch: FileBatch) -> None:
        if marks.any():
            count, first = self._noted.get(kind, (0, batch.locate(int(marks.argmax()))))
            self._noted[kind] = (count + int(marks.sum()), first)

    def warn(self) -> None:
        for kind, (count, first) in self._noted.items():
            message = f"Rows that {kind}: {count:,}. The first is {first}."
            warn(message)


def _to_unit_length(scores: HostArray, largest: HostArray) -> HostArray:
    # Dividing by the largest score first keeps the squares from overflowing or vanishing.
    scaled = scores / np.where(largest > 0, largest, 1)[:, None]
    scaled /= np.maximum(np.linalg.norm(scaled, axis=1), 1)[:, None]
    return scaled
