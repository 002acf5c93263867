"""The saved form of a model: a versioned .npz with no pickle. See docs/model-format.md."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import IO, Any

import numpy as np

from gpupca._backends import HostArray
from gpupca._errors import GpupcaError, InputError, MemoryLimitError
from gpupca._io import atomic_output, open_binary
from gpupca._model import archive as archives
from gpupca._model import stack
from gpupca._model.archive import Archive, TooLarge, read_npz
from gpupca._model.fitted import CompleteData, Fitted
from gpupca._model.report import report_from, report_text
from gpupca._model.stack import FittedStack
from gpupca._prepare.prepare import STEPS
from gpupca._prepare.step import Preparation
from gpupca._rows.dimensions import Dimension

FORMAT = "gpupca"
VERSION = 3
NEWEST_VERSIONS = {FORMAT: VERSION, stack.FORMAT: stack.VERSION}
ZIP_SIGNATURE = b"PK"
MOST_TEXT_BYTES = 16 * 10**6  # chosen, for an entry that is parsed into Python objects

PathOrFile = str | os.PathLike[str] | IO[bytes]


def save(fitted: Fitted, target: PathOrFile) -> None:
    write(entries_of(fitted) | _derived_entries(fitted), target)


def write(entries: dict[str, Any], target: PathOrFile) -> None:
    if sum(np.asarray(entry).nbytes for entry in entries.values()) > archives.MOST_BYTES:
        raise InputError(
            f"The model is larger than the {archives.MOST_BYTES // 10**9} GB that a model file "
            "may hold. Save fewer components, with model.truncate(k)."
        )
    if isinstance(target, str | os.PathLike):
        with atomic_output(target) as temporary, temporary.open("wb") as file:
            np.savez(file, **entries)
    else:
        _require_binary(target, "write")
        # A zip writer seeks, which compressing and appending files get wrong.
        target.write(_zipped(entries))


def _zipped(entries: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **entries)
    return buffer.getvalue()


def entries_of(fitted: Fitted) -> dict[str, Any]:
    """The saved form, without the entries that `load` does not read."""
    count = fitted.n_samples or 0
    fields = fitted._asdict()
    del fields["preparation"], fields["score_prefix"]
    return {
        "format": FORMAT,
        "format_version": VERSION,
        **fields,
        **_preparation_entries(fitted.preparation),
        **_dimension_entries(fitted.dimensions),
        # Every entry is always there, so that losing one cannot pass for its absence.
        "n_samples": count if count < 2**63 else float(count),
        "feature_names": np.array(fitted.feature_names or (), str),
        "column_variances": _or_empty(fitted.column_variances),
        "parallel_thresholds": _or_empty(fitted.parallel_thresholds),
        "parallel_eigenvalues": _or_empty(fitted.parallel_eigenvalues),
        "complete_data": _nested(fitted),
        "feature_shape": np.array(fitted.feature_shape, np.int64),
        "sample_dims": np.array(fitted.sample_dims, str),
        "missing_codes": np.array(fitted.missing_codes, str),
        "report": report_text(fitted.report),
    }


def _preparation_entries(preparation: Preparation) -> dict[str, Any]:
    entries: dict[str, Any] = {"needs_float64": preparation.needs_float64}
    for kind in STEPS:
        step = preparation.find(kind)
        entries |= kind.NO_ENTRIES if step is None else step.entries()
    return entries


def _dimension_entries(dimensions: Sequence[Dimension]) -> dict[str, Any]:
    return {
        "dimensions": np.array([each.name for each in dimensions], str),
        "coordinate_types": np.array([each.dtype for each in dimensions], str),
        "coordinate_counts": np.array([len(each.coordinates) for each in dimensions], np.int64),
        "coordinates": np.array([label for each in dimensions for label in each.coordinates], str),
    }


def _nested(fitted: Fitted) -> HostArray:
    """The bytes of the model of the complete data, and never the rows that it comes from."""
    saved = (
        b"" if fitted.complete_data is None else _zipped(entries_of(fitted.complete_data.fitted()))
    )
    return np.frombuffer(saved, np.uint8)


def _or_empty(values: HostArray | None) -> HostArray:
    return np.zeros(0) if values is None else values


def _derived_entries(fitted: Fitted) -> dict[str, Any]:
    """These follow from the rest, and are there for readers with NumPy alone."""
    return {
        "n_components": len(fitted.components),
        "explained_variance_ratio": fitted.ratios,
        "singular_values": _or_empty(fitted.singular_values),
        "noise_variance": fitted.noise_variance,
        "loadings": fitted.loadings,
    }


def _require_binary(file: object, method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise InputError(
            f"Cannot use a {type(file).__name__} as a model file. Give a path, a file opened in "
            "binary mode, or an io.BytesIO."
        )


def load(source: PathOrFile | Mapping[str, Any]) -> Fitted | FittedStack:
    if isinstance(source, Mapping):
        return _read(source, "The mapping")
    if not isinstance(source, str | os.PathLike):
        _require_binary(source, "read")
        return _read(source, str(getattr(source, "name", "The file")))
    try:
        with open_binary(source) as file:
            return _read(file, str(source))
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}. Check the path.") from error


def _read(saved: IO[bytes] | Mapping[str, Any], name: str) -> Fitted | FittedStack:
    try:
        archive = Archive(
            saved if isinstance(saved, Mapping) else read_npz(_at_archive(saved, name))
        )
        version = _version(archive, name)
        if str(archive.read("format")) == stack.FORMAT:
            return stack.parse(archive)
        return _parse(archive, version)
    except GpupcaError:
        raise
    except TooLarge as error:
        raise InputError(
            f"{name} {error}. If it is a real model, use it uncompressed, as model.save wrote it."
        ) from None
    except MemoryError as error:
        raise MemoryLimitError(f"{name} does not fit in memory. Free some, or add more.") from error
    except Exception as error:  # zipfile, zlib, NumPy and json each have errors of their own
        raise InputError(
            f"{name} is damaged ({error}). Restore it from a copy, or fit and save the model again."
        ) from error


def _at_archive(file: IO[bytes], name: str) -> IO[bytes]:
    """A file that can seek, at the start of the archive."""
    signature = file.read(len(ZIP_SIGNATURE))
    if not signature and file.seekable():  # it has just been written, and not rewound
        file.seek(0)
        signature = file.read(len(ZIP_SIGNATURE))
    if signature != ZIP_SIGNATURE:
        raise _foreign(name)
    if not file.seekable():
        return io.BytesIO(signature + file.read())
    file.seek(file.tell() - len(signature))
    return file


def _foreign(name: str) -> InputError:
    return InputError(f"{name} is not a gpupca model. Give a file written by model.save or fit -o.")


def _version(archive: Archive, name: str) -> int:
    newest = NEWEST_VERSIONS.get(str(archive.read("format"))) if "format" in archive else None
    if newest is None:
        raise _foreign(name)
    version = int(archive.read("format_version"))
    if version > newest:
        raise InputError(
            f"{name} has format version {version}, and this gpupca reads up to {newest}. "
            "Upgrade gpupca."
        )
    return version


def _parse(archive: Archive, version: int) -> Fitted:
    for name in ("report", "missing_codes", "na"):
        if name in archive and archive.read(name).nbytes > MOST_TEXT_BYTES:
            raise ValueError(f"{name} is longer than {MOST_TEXT_BYTES // 10**6} MB")
    k = archive.read("explained_variance").size
    p = archive.read("scale").size
    fitted = Fitted(
        components=archive.array("components", "f", (k, p)),
        explained_variance=archive.array("explained_variance", "f", (k,)),
        mean=archive.array("mean", "f", (p,)),
        scale=archive.array("scale", "f", (p,)),
        resolved=archive.array("resolved", "b", (k,)),
        total_variance=archive.scalar("total_variance", "f"),
        residual_moments=archive.array("residual_moments", "f", (3,)),
        n_samples=archive.scalar("n_samples", "if") or None,
        center=archive.scalar("center", "b"),
        report=report_from(archive.scalar("report", "U")),
        whiten=archive.scalar("whiten", "b"),
        missing=archive.scalar("missing", "U"),
        feature_names=tuple(archive.array("feature_names", "U", (p,), (0,)).tolist()) or None,
    )
    if version >= 2:
        variances = archive.array("column_variances", "f", (p,), (0,))
        codes = archive.vector("missing_codes", "U")
        thresholds = archive.vector("parallel_thresholds", "f")
        eigenvalues = archive.array("parallel_eigenvalues", "f", thresholds.shape)
        shape = archive.vector("feature_shape", "i")
        if (shape < 1).any():
            raise ValueError("feature_shape has an empty axis")
        fitted = fitted._replace(
            parallel_thresholds=thresholds if thresholds.size else None,
            parallel_eigenvalues=eigenvalues if eigenvalues.size else None,
            column_variances=variances if variances.size else None,
            missing_codes=tuple(codes.tolist()),
            decimal=archive.scalar("decimal", "U"),
            vector_column=archive.scalar("vector_column", "U"),
            batch_item=archive.scalar("batch_item", "U"),
            feature_shape=tuple(shape.tolist()),
            preparation=_load_preparation(archive, p),
        )
    if version >= 3:
        nested = archive.vector("complete_data", "u")
        fitted = _with_complete_data(fitted, nested)
        fitted = fitted._replace(
            dimensions=_load_dimensions(archive),
            sample_dims=tuple(archive.vector("sample_dims", "U").tolist()),
        )
        if fitted.sample_dims and len(fitted.dimensions) != len(fitted.feature_shape):
            raise ValueError("its dimensions are not those of its grid")
    if not (1 <= k <= p and fitted.scale.min() > 0 and fitted.explained_variance.min() >= 0):
        raise ValueError("its figures are not those of a PCA")
    return fitted


def _load_preparation(archive: Archive, p: int) -> Preparation:
    steps = tuple(step for kind in STEPS if (step := kind.load(archive, p)) is not None)
    needs_float64 = archive.scalar("needs_float64", "b")
    return Preparation(steps, needs_float64 and bool(steps))


def _load_dimensions(archive: Archive) -> tuple[Dimension, ...]:
    names = archive.vector("dimensions", "U")
    counts = archive.array("coordinate_counts", "i", names.shape).tolist()
    coordinates = iter(archive.array("coordinates", "U", (sum(counts),)).tolist())
    types = archive.array("coordinate_types", "U", names.shape).tolist()
    return tuple(
        Dimension(name, tuple(islice(coordinates, count)), dtype)
        for name, count, dtype in zip(names.tolist(), counts, types, strict=True)
    )


def _with_complete_data(fitted: Fitted, saved: HostArray) -> Fitted:
    if not saved.size:
        return fitted
    archive = Archive(read_npz(io.BytesIO(saved.tobytes())))
    if archive.read("complete_data").size or archive.read("mean").shape != fitted.mean.shape:
        raise ValueError("complete_data is not a model of the same features")
    estimate = _parse(archive, _version(archive, "complete_data"))
    return fitted._replace(complete_data=CompleteData(lambda: estimate))
