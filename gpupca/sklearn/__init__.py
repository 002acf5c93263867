"""Replacements for `PCA`, `IncrementalPCA` and `TruncatedSVD` of `sklearn.decomposition`."""

from typing import TYPE_CHECKING

from gpupca._errors import require

if not TYPE_CHECKING:
    require("sklearn", "sklearn", "gpupca.sklearn")

from gpupca.sklearn._incremental import IncrementalPCA
from gpupca.sklearn._pca import PCA
from gpupca.sklearn._truncated import TruncatedSVD

__all__ = ["PCA", "IncrementalPCA", "TruncatedSVD"]
