"""The saved form of a model: a versioned .npz with no pickle. See docs/model-format.md."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpupca._backend import HostArray
from gpupca._errors import InputError
from gpupca._files import atomic_output
from gpupca._fitted import Fitted
from gpupca._report import Report

FORMAT, VERSION = "gpupca", 1

Path = str | os.PathLike[str]


def save(fitted: Fitted, path: Path) -> None:
    entries: dict[str, Any] = {
        "format": FORMAT,
        "format_version": VERSION,
        **fitted._asdict(),
        # Every entry is always there, so that losing one cannot pass for its absence.
        "n_samples": fitted.n_samples or 0,
        "feature_names": np.array(fitted.feature_names or (), str),
        "report": json.dumps(dataclasses.asdict(fitted.report)),
        # These follow from the rest, and are here for readers with NumPy alone.
        "n_components": len(fitted.components),
        "explained_variance_ratio": fitted.ratios,
        "singular_values": () if fitted.n_samples is None else fitted.singular_values,
        "noise_variance": fitted.noise_variance,
        "loadings": fitted.loadings,
    }
    with atomic_output(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **entries)


def load(path: Path) -> Fitted:
    from zipfile import BadZipFile
    from zlib import error as DeflateError

    try:
        with open(os.path.expanduser(path), "rb") as file:
            if file.read(2) != b"PK":
                raise _foreign(path)
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                _check_version(archive, path)
                return _parse(archive)
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (
        BadZipFile,
        DeflateError,
        OSError,
        EOFError,
        KeyError,
        ValueError,
        TypeError,
        RuntimeError,
    ) as error:
        raise InputError(
            f"{path} is damaged ({error}). Restore it from a copy, or fit and save the model again."
        ) from error


def _foreign(path: Path) -> InputError:
    return InputError(f"{path} is not a gpupca model. Give a file written by model.save or fit -o.")


def _check_version(archive: Mapping[str, HostArray], path: Path) -> None:
    if "format" not in archive or str(archive["format"]) != FORMAT:
        raise _foreign(path)
    version = int(archive["format_version"])
    if version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this gpupca reads up to {VERSION}. "
            "Upgrade gpupca."
        )


def _parse(archive: Mapping[str, HostArray]) -> Fitted:
    def entry(name: str, kinds: str, *shape: int) -> Any:
        value = archive[name]
        if value.dtype.kind not in kinds or value.shape != shape:
            raise ValueError(f"{name} has the wrong type or shape")
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise ValueError(f"{name} is not finite")
        return value.astype(value.dtype.newbyteorder("="), copy=False) if shape else value.item()

    k, p = archive["components"].shape
    report = json.loads(entry("report", "U"))
    names = (
        tuple(entry("feature_names", "U", p).tolist()) if archive["feature_names"].size else None
    )
    fitted = Fitted(
        components=entry("components", "f", k, p),
        explained_variance=entry("explained_variance", "f", k),
        mean=entry("mean", "f", p),
        scale=entry("scale", "f", p),
        resolved=entry("resolved", "b", k),
        total_variance=entry("total_variance", "f"),
        residual_moments=entry("residual_moments", "f", 3),
        n_samples=entry("n_samples", "if") or None,
        center=entry("center", "b"),
        report=Report(**{**report, "notes": tuple(report["notes"])}),
        whiten=entry("whiten", "b"),
        missing=entry("missing", "U"),
        feature_names=names,
    )
    if not (1 <= k <= p and fitted.scale.min() > 0 and fitted.explained_variance.min() >= 0):
        raise ValueError("its figures are not those of a PCA")
    return fitted
