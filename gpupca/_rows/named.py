"""Arrays whose columns have names: NumPy's structured arrays, and xarray's with coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupca._backends import FLOAT64, Array, Element, HostArray, element_of
from gpupca._errors import InputError
from gpupca._rows import dimensions, labels
from gpupca._rows.matrix import as_array, require_2d
from gpupca._rows.tables import MemoryTable, SlicedTable


def is_structured(data: object) -> bool:
    return isinstance(data, np.ndarray | np.void) and data.dtype.names is not None


def is_anndata(data: object) -> bool:
    # `adata.raw` is of a class that anndata does not export in every release.
    is_raw = type(data).__name__ == "Raw" and type(data).__module__.startswith("anndata")
    return is_raw or labels.is_instance(data, "anndata", "AnnData")


def coordinates_of(data: Any) -> Sequence[str] | None:
    """The names of a 2-D DataArray's columns, if each has its own."""
    if not dimensions.is_data_array(data) or data.ndim != 2:
        return None
    return dimensions.feature_names(data, 1)


class StructuredTable(MemoryTable):
    names: tuple[str, ...]

    def __init__(self, records: Any, wanted: Sequence[str] | None) -> None:
        if records.ndim != 1:
            raise InputError("A structured array must be 1-D, with one record for each row.")
        self.names = tuple(records.dtype.names if wanted is None else wanted)
        labels.positions(records.dtype.names, self.names, "The structured array")
        if other := [name for name in self.names if records.dtype[name].kind not in "biuf"]:
            raise InputError(
                f"The fields {other} do not hold single real numbers. Leave them out, by indexing "
                "the array with a list of the other names."
            )
        self._fields = [records[name] for name in self.names]
        self._dtype = np.result_type(np.bool_, *{field.dtype for field in self._fields})
        if hasattr(records, "mask"):
            self._dtype = np.dtype(element_of(self._dtype).precision)
        self.shape = (len(records), len(self.names))
        self.may_lose_digits = self._dtype.itemsize >= 8

    def converted(self, span: slice) -> Array:
        values = np.empty((span.stop - span.start, self.shape[1]), self._dtype, order="F")
        for column, field in enumerate(self._fields):
            values[:, column] = as_array(field[span])
        return values

    def exact(self, span: slice, column: int) -> HostArray:
        return np.asarray(self._fields[column][span])

    def element(self) -> Element:
        element = element_of(self._dtype)
        return FLOAT64 if element.size == 8 else element


class DataArrayTable(SlicedTable):
    """A 2-D DataArray, which may be a view of memory, a file or a Dask array."""

    def __init__(self, array: Any, wanted: Sequence[str] | None) -> None:
        require_2d(array.shape)
        array = dimensions.aligned(array, (), wanted, 1)
        self.label_like(array, 1)
        super().__init__(array.variable)
