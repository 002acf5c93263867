"""URLs of AnnData and SciPy files, whose readers take only local paths."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from gpupca._io.urls import Url, is_url, locate
from gpupca._rows import annotated, scipy_npz
from gpupca._rows.mapping import RowFunction
from gpupca._rows.source import Opening, Source


def needs_local_path(data: Any) -> bool:
    if not is_url(data):
        return False
    path = locate(data)
    if isinstance(path, Url):
        return path.suffix.lower() in (".h5ad", ".npz")
    return annotated.is_annotated(path) or scipy_npz.is_npz(path)


def open_url(url: str, opening: Opening) -> Source:
    path = _local_path(url)
    if scipy_npz.is_npz(path):
        return scipy_npz.open_npz(path, opening)
    return annotated.open_annotated(path, opening)


def map_url(function: RowFunction, url: str) -> Any:
    path = _local_path(url)
    if scipy_npz.is_npz(path):
        return scipy_npz.map_npz(function, path)
    return annotated.map_annotated(function, path)


def _local_path(url: str) -> Path:
    path = locate(url)
    return _download(path, path.stamp()) if isinstance(path, Url) else path


@functools.cache
def _download(url: Url, stamp: tuple[Any, ...]) -> Path:
    """Once for each version. The cache keeps the `Url`, and so its copy, until Python exits."""
    return url.local_copy
