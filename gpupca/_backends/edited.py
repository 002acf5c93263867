"""A NumPy matrix whose values are marked, filled and clipped only as they are read."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from gpupca._core import edits


@dataclass(frozen=True, eq=False)
class Edited(NDArrayOperatorsMixin):
    """Slicing and transposing it copy nothing, and the compiled kernels read it where it lies.

    Anything else gets the array of floats that it stands for.
    """

    stored: NDArray[Any]
    dtype: np.dtype[Any]
    """Of the edited values: float32 or float64."""
    codes: NDArray[Any]
    """The stored values that mean missing."""
    figures: NDArray[Any]
    """Rows of that type: each column's fill or NaN, and then any lower and upper bounds."""
    is_transposed: bool = False
    """If so, the figures are of the rows."""

    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def T(self) -> Edited:
        return dataclasses.replace(self, stored=self.stored.T, is_transposed=not self.is_transposed)

    def __getitem__(self, key: Any) -> Edited:
        """Some rows, some columns or both, by a slice or a vector of indices."""
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        figures = self.figures[:, rows if self.is_transposed else columns]
        return dataclasses.replace(self, stored=self.stored[rows, columns], figures=figures)

    def __array_namespace__(self) -> Any:
        return np

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        arrays = (np.asarray(each) if isinstance(each, Edited) else each for each in operands)
        return getattr(ufunc, method)(*arrays, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        fill, *bounds = self.figures[:, :, None] if self.is_transposed else self.figures
        values = edits.marked(self.stored, self.stored.astype(self.dtype), self.codes.tolist())
        values = edits.filled(values, fill)
        return np.asarray(edits.clipped(values, *bounds) if bounds else values, dtype)
