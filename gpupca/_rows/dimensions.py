"""Matching xarray's arrays by the names of their dimensions, and by their coordinates."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from gpupca._errors import InputError
from gpupca._rows import labels

BY_POSITION = "or pass its .to_numpy() to match by position."


class Dimension(NamedTuple):
    """An axis of the features, as a model remembers it."""

    name: str = ""
    """Empty if it has only the name that xarray gives by default."""
    coordinates: tuple[str, ...] = ()
    """Empty if it has none, or if they are the names of the features."""
    dtype: str = ""
    """Of the coordinates before they became text, if they are to be given back."""


class RowAxis(NamedTuple):
    """An axis along which rows are counted."""

    name: str
    length: int
    labels: Any
    """A pandas Index, or None."""


def is_data_array(data: object) -> bool:
    return labels.is_instance(data, "xarray", "DataArray")


def _name(dim: Hashable) -> str:
    return "" if re.fullmatch(r"dim_\d+", str(dim)) else str(dim)


def _coordinates(array: Any, dim: Hashable) -> tuple[str, ...]:
    return tuple(map(str, array.indexes.get(dim, ())))


def feature_names(array: Any, feature_axes: int) -> tuple[str, ...] | None:
    """The coordinates of the only axis of features, if each feature has its own."""
    index = array.indexes.get(array.dims[-1])
    if feature_axes > 1 or index is None or not index.is_unique:
        return None
    return _coordinates(array, array.dims[-1])


def of_features(array: Any, feature_axes: int) -> tuple[Dimension, ...]:
    """Empty if the axes have neither names nor coordinates."""
    if feature_names(array, feature_axes) is not None:
        return (Dimension(_name(array.dims[-1])),)
    found = [Dimension(_name(dim), _coordinates(array, dim)) for dim in array.dims[-feature_axes:]]
    return tuple(found) if any(each != Dimension() for each in found) else ()


def of_grid(array: Any, feature_axes: int) -> tuple[Dimension, ...]:
    """The last axes, with all that it takes to label results along them."""
    return tuple(
        Dimension(str(dim), _coordinates(array, dim), _type_of_coordinates(array, dim))
        for dim in array.dims[-feature_axes:]
    )


def _type_of_coordinates(array: Any, dim: Hashable) -> str:
    is_typed = dim in array.indexes and array[dim].dtype.kind in "iufM"
    return array[dim].dtype.str if is_typed else ""


def of_rows(array: Any, feature_axes: int) -> tuple[RowAxis, ...]:
    leading = array.dims[:-feature_axes]
    return tuple(RowAxis(_name(dim), array.sizes[dim], array.indexes.get(dim)) for dim in leading)


def conflict(first: Sequence[Dimension], second: Sequence[Dimension]) -> bool:
    """Whether they differ in a name, or in coordinates, that both have."""
    if len(first) != len(second):
        return bool(first and second)
    for a, b in zip(first, second, strict=True):
        if a.name and b.name and a.name != b.name:
            return True
        if a.coordinates and b.coordinates and a.coordinates != b.coordinates:
            return True
    return False


def aligned(
    data: Any,
    wanted: Sequence[Dimension],
    names: Sequence[str] | None,
    feature_axes: int | None,
) -> Any:
    """A DataArray with these dimensions last, and their coordinates in order.

    `names` are those of the features. Data that needs no change is itself returned.
    """
    if not is_data_array(data) or not data.ndim or not (wanted or names):
        return data
    if names:
        wanted = [Dimension(wanted[0].name if wanted else "", tuple(names))]
    dims = _matching_dims(data, wanted, feature_axes)
    if not dims:
        return data
    if data.dims[-len(dims) :] != dims:
        data = data.transpose(..., *dims)
    for dim, dimension in zip(dims, wanted, strict=True):
        present = _coordinates(data, dim)
        if present and dimension.coordinates and present != dimension.coordinates:
            owner = f"Along {dim!r}, the DataArray"
            data = data.isel({dim: labels.positions(present, dimension.coordinates, owner)})
    return data


def _matching_dims(
    array: Any, wanted: Sequence[Dimension], feature_axes: int | None
) -> tuple[Hashable, ...]:
    """The array's dimension for each wanted one. Empty for flat rows that have no labels."""
    names = [each.name for each in wanted]
    present = {_name(dim): dim for dim in array.dims}
    if all(name and name in present for name in names):
        return tuple(present[name] for name in names)
    last: tuple[Hashable, ...] = array.dims[-len(wanted) :]
    has_same_axes = feature_axes in (None, len(wanted))
    if len(wanted) == 1 and has_same_axes:  # with one axis, no two can be mistaken
        return last
    if not any(present) and not array.indexes:
        return ()
    pairs = zip(names, map(_name, last), strict=False)
    is_compatible = all(name == own or not (name and own) for name, own in pairs)
    if has_same_axes and len(last) == len(wanted) and is_compatible:
        return last
    raise InputError(
        f"The DataArray has the dimensions {list(array.dims)}, and the features lie along {names}. "
        f"Dimensions are matched by name: rename, stack or unstack them, {BY_POSITION}"
    )


def aligned_weights(weights: Any, rows: Sequence[RowAxis], features: Sequence[Dimension]) -> Any:
    """A DataArray of weights in the shape and order of the rows, repeated along axes it lacks."""
    if not is_data_array(weights) or not rows:
        return weights
    given = [_name(dim) for dim in weights.dims]
    names = [axis.name for axis in rows]
    is_of_features = any(each.name and each.name in given for each in features)
    if weights.ndim == 1 and not is_of_features and not (all(given) and given[0] in names):
        return weights  # one for each row, as any other vector
    if not (any(given) and any(names)):
        if weights.ndim != len(rows):
            return weights
        names = given = [str(dim) for dim in weights.dims]
    if not (all(names) and {*given} <= {*names}):
        raise InputError(
            f"The DataArray of weights has the dimensions {list(weights.dims)}, and the rows lie "
            f"along {names}. Weights are for rows: give it only those dimensions, {BY_POSITION} "
            "To weight the features, as by area, pass scale=1 / numpy.sqrt(area)."
        )
    weights = weights.rename(dict(zip(weights.dims, given, strict=True)))
    sizes = {}
    for name, axis in zip(names, rows, strict=True):
        sizes[name] = weights.sizes.get(name, axis.length)
        places = labels.weight_places(weights.indexes.get(name), axis.labels)
        if places is not None:
            weights = weights.isel({name: places})
            sizes[name] = len(places)
    return weights.variable.set_dims(sizes).to_numpy()
