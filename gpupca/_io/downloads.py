"""URLs of AnnData and SciPy files, whose readers take only local paths."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from gpupca._io import anndata_source, scipy_npz
from gpupca._io.urls import Url, is_url, locate
from gpupca._rows.layout import Layout
from gpupca._rows.source import Source


def matches(data: Any, layout: Layout) -> bool:
    if not is_url(data):
        return False
    path = locate(data)
    if isinstance(path, Url):
        return path.suffix.lower() in (".h5ad", ".npz")
    return anndata_source.matches(path, layout) or scipy_npz.matches(path, layout)


def open_rows(url: str, layout: Layout) -> Source:
    path = _local_path(url)
    if scipy_npz.matches(path, layout):
        return scipy_npz.open_rows(path, layout)
    return anndata_source.open_rows(path, layout)


def _local_path(url: str) -> Path:
    path = locate(url)
    return _download(path, path.stamp()) if isinstance(path, Url) else path


@functools.cache
def _download(url: Url, stamp: tuple[Any, ...]) -> Path:
    """Once for each version. The cache keeps the `Url`, and so its copy, until Python exits."""
    return url.local_copy
