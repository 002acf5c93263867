"""Fields: DataArrays with named sample dimensions, whose other dimensions are a grid of cells.

Their results are DataArrays too. The values themselves are read as any other array's.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from gpupca._backends import Array
from gpupca._errors import InputError, Option, require
from gpupca._rows import dask, dimensions, in_memory, labels
from gpupca._rows.dimensions import Dimension
from gpupca._rows.layout import Expected, Layout, Provenance
from gpupca._rows.mapping import Output
from gpupca._rows.matrix import as_array, reshaped, shape_of, unusable
from gpupca._rows.source import Source

COMPONENT = "component"
ONLY_SAMPLE = "the only sample"


def is_dataset(data: object) -> bool:
    return labels.is_instance(data, "xarray", "Dataset")


def matches(data: Any, layout: Layout) -> bool:
    return is_dataset(data) or (dimensions.is_data_array(data) and not _is_plain(data, layout))


def _is_plain(array: Any, layout: Layout) -> bool:
    """Whether this DataArray is to be read by the position of its axes, as any other array."""
    if layout.expected is not None:
        return not layout.expected.provenance.sample_dims
    return not layout.sample_dims and (array.ndim <= 2 or layout.feature_axes is not None)


def open_rows(data: Any, layout: Layout) -> Source:
    field = only_variable(data, "The Dataset") if is_dataset(data) else data
    expected = layout.expected
    if _is_plain(field, layout):
        return in_memory.open_rows(field, layout)
    if expected is None and not layout.sample_dims:
        raise InputError(
            f"The data has the dimensions {list(field.dims)}. Say which count the samples, as in ",
            Option("sample_dims", str(field.dims[0])),
            ", or how many of the last are features, with ",
            Option("feature_axes"),
            ".",
        )
    if expected is None:
        return _open_to_fit(field, layout)
    return _open_scores(field, expected) if expected.are_scores else _open_field(field, expected)


def only_variable(dataset: Any, owner: str) -> Any:
    if len(dataset.data_vars) != 1:
        raise InputError(
            f"{owner} has the variables {list(dataset.data_vars)}. Pass one of them, as in "
            "xarray.open_dataset(path)[name]."
        )
    return next(iter(dataset.data_vars.values()))


def _open_to_fit(field: Any, layout: Layout) -> Source:
    sample_dims = layout.sample_dims
    if absent := [dim for dim in sample_dims if dim not in field.dims]:
        raise InputError(
            f"The DataArray has no dimension {absent[0]!r}. Choose ",
            Option("sample_dims"),
            f" among {list(field.dims)}.",
        )
    grid_axes = field.ndim - len(sample_dims)
    if not grid_axes:
        raise InputError(
            Option("sample_dims"), " names every dimension. Leave at least one for the features."
        )
    if COMPONENT in field.dims:
        raise InputError(f"The results need the dimension {COMPONENT!r}. Rename the data's own.")
    field = field.transpose(*sample_dims, ...)
    source = _unlabelled(field, layout._replace(feature_axes=grid_axes))
    row_axes = dimensions.of_rows(field, grid_axes)
    return source._replace(
        row_axes=row_axes,
        row_labels=row_axes[0].labels if len(row_axes) == 1 else None,
        provenance=source.provenance._replace(
            feature_shape=field.shape[-grid_axes:],
            dimensions=dimensions.of_grid(field, grid_axes),
            sample_dims=sample_dims,
        ),
    )


def _unlabelled(field: Any, layout: Layout) -> Source:
    """A Dask array is read chunk by chunk. A file's variable is loaded only if there is room."""
    if field.chunks is not None:
        return dask.open_rows(field.data, layout)
    return in_memory.open_rows(type(field)(field.variable), layout)


def _as_one_row_of_many(field: Any, feature_axes: int) -> Any:
    """With a leading axis, if it is a single sample."""
    return field if field.ndim > feature_axes else field.expand_dims(ONLY_SAMPLE)


def _layout_without_labels(expected: Expected) -> Layout:
    provenance = expected.provenance._replace(dimensions=(), sample_dims=())
    return Layout(expected=expected._replace(names=None, are_scores=False, provenance=provenance))


def _open_field(field: Any, expected: Expected) -> Source:
    grid = expected.provenance.dimensions
    if absent := [each.name for each in grid if each.name not in field.dims]:
        raise InputError(
            f"The DataArray has no dimension {absent[0]!r}, along which the model's grid lies. "
            f"Rename one of {list(field.dims)}, {dimensions.BY_POSITION}"
        )
    rows = dimensions.aligned(field, grid, None, len(grid))
    source = _unlabelled(_as_one_row_of_many(rows, len(grid)), _layout_without_labels(expected))

    def wrap(results: Array, output: Output) -> Any:
        if not (output.keeps_axes and output.feature_shape):
            return _on_samples(rows, rows.dims[: -len(grid)], results, output, grid)
        on_grid = output.shaped(results, rows.shape[: -len(grid)])
        return rows.copy(deep=False, data=on_grid).transpose(*field.dims).drop_encoding()

    return source._replace(wrap=wrap)


def _open_scores(scores: Any, expected: Expected) -> Source:
    if not scores.ndim:
        raise unusable(scores)
    dim = COMPONENT if COMPONENT in scores.dims else scores.dims[-1]
    scores = scores.transpose(..., dim)
    if expected.among(dimensions.feature_names(scores, 1)).names is not None:
        scores = scores.reindex({dim: list(expected.names or ())}, fill_value=0)
    source = _unlabelled(_as_one_row_of_many(scores, 1), _layout_without_labels(expected))
    grid = expected.provenance.dimensions
    return source._replace(wrap=functools.partial(_on_samples, scores, scores.dims[:-1], grid=grid))


def _on_samples(
    given: Any,
    dims: tuple[Hashable, ...],
    results: Array,
    output: Output,
    grid: Sequence[Dimension],
) -> Any:
    """The results along these dimensions of the given array, with its coordinates on them."""
    if not output.keeps_axes:
        return results
    values = output.shaped(results, tuple(given.sizes[dim] for dim in dims))
    coordinates = {name: each for name, each in given.coords.items() if {*each.dims} <= {*dims}}
    if output.feature_shape:
        dims += tuple(each.name for each in grid)
        coordinates |= _coordinates_of(grid)
    elif output.names is not None:
        dims += (COMPONENT,)
        coordinates[COMPONENT] = list(output.names())
    return type(given)(values, coordinates, dims)


def on_grid(values: Array, grid: Sequence[Dimension], rows: Sequence[str] | None = None) -> Any:
    """A DataArray of a figure for each cell. With `rows`, there is a map for each component."""
    xarray = require("xarray", "xarray", "A model of a field")
    dims = [each.name for each in grid]
    coordinates = _coordinates_of(grid)
    if rows is not None:
        dims.insert(0, COMPONENT)
        coordinates[COMPONENT] = list(rows)
    return xarray.DataArray(values, coordinates, dims)


def _coordinates_of(grid: Sequence[Dimension]) -> dict[str, Any]:
    return {
        each.name: np.array(each.coordinates).astype(each.dtype or str)
        for each in grid
        if each.coordinates
    }


def for_each_cell(given: Any, provenance: Provenance, name: str) -> Any:
    """Figures on the grid as one vector. A DataArray is repeated along dimensions that it lacks."""
    shape = provenance.feature_shape
    grid = provenance.dimensions
    if not dimensions.is_data_array(given):
        return reshaped(as_array(given), (-1,)) if shape_of(given) == shape else given
    names = [each.name for each in grid]
    if not {*given.dims} <= {*names}:
        raise InputError(
            f"{name} has the dimensions {list(given.dims)}. Give it only the grid's, {names}."
        )
    own = [each for each in grid if each.name in given.dims]
    sizes = dict(zip(names, shape, strict=True))
    given = dimensions.aligned(given, own, None, len(own))
    if any(sizes[dim] != size for dim, size in given.sizes.items()):
        raise InputError(f"{name} has the sizes {dict(given.sizes)}. Give it the grid's, {sizes}.")
    return given.variable.set_dims(sizes).to_numpy().ravel()
