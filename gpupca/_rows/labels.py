"""Matching labelled things by their labels: columns, single rows, weights, a covariance's rows."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from gpupca._errors import InputError

MOST_LISTED = 10  # chosen: a message that names more is too long to read


def is_instance(data: object, module: str, kind: str) -> bool:
    """Whether this is of a library's type, without importing the library."""
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def _listed(labels: Sequence[Any]) -> str:
    more = len(labels) - MOST_LISTED
    return f"{list(labels[:MOST_LISTED])} and {more:,} more" if more > 0 else str(list(labels))


def positions(present: Iterable[Any], wanted: Sequence[str], owner: str) -> list[int]:
    """Where each wanted name is among those present."""
    position: dict[str, int] = {}
    repeated = set()
    for place, label in enumerate(present):
        if position.setdefault(str(label), place) != place:
            repeated.add(str(label))
    if absent := [name for name in wanted if name not in position]:
        raise InputError(
            f"{owner} lacks the columns {_listed(absent)}. Columns are matched by name: add or "
            "rename them, or pass an array to match by position."
        )
    if ambiguous := sorted(repeated.intersection(wanted)):
        raise InputError(f"{owner} repeats {_listed(ambiguous)}. Give each column its own name.")
    return [position[name] for name in wanted]


def index_of(data: Any) -> Any:
    """The pandas Index of a labelled vector. None for anything else."""
    if is_instance(data, "xarray", "DataArray"):
        return data.indexes.get(data.dims[0]) if data.ndim == 1 else None
    if type(data).__name__ != "Series" or not hasattr(data, "iloc") or hasattr(data, "dask"):
        return None
    return data.index.to_pandas() if hasattr(data.index, "to_pandas") else data.index


def _take(vector: Any, places: Any) -> Any:
    return vector.iloc[places] if hasattr(vector, "iloc") else vector[places]


def _only_numbers_its_entries(index: Any, names: Sequence[str]) -> bool:
    """Whether this is the index that pandas gives by default, and names nothing here."""
    is_default = type(index).__name__ == "RangeIndex" and index.start == 0 and index.step == 1
    return is_default and not {*map(str, index)} >= {*names}


def in_order(vector: Any, names: Sequence[str] | None, owner: str) -> Any:
    """A number for each column, put in the order of the names if it has labels."""
    index = index_of(vector)
    if names is None or index is None or _only_numbers_its_entries(index, names):
        return vector
    return _take(vector, positions(index, names, owner))


def row_order(index: Any, names: Sequence[str] | None) -> list[int] | None:
    """The order that makes a square table's rows match its columns, if they share labels."""
    if index is None or names is None or _only_numbers_its_entries(index, names):
        return None
    if {*map(str, index)}.isdisjoint(names):
        return None
    return positions(index, names, "The covariance matrix's index")


def aligned_weights(weights: Any, row_index: Any) -> Any:
    """Labelled weights in the order of labelled rows. Otherwise they go by position."""
    if hasattr(weights, "map_partitions"):  # a Dask Series
        weights = weights.compute()
    places = weight_places(index_of(weights), row_index)
    return weights if places is None else _take(weights, places)


def weight_places(index: Any, row_index: Any) -> Any:
    """Where each row's label is in the weights' index. None if they go by position."""
    if index is None or row_index is None or index.equals(row_index):
        return None
    if not (index.is_unique and row_index.is_unique):
        raise misaligned_weights("the two differ, and labels repeat")
    places = index.get_indexer(row_index)
    if (places < 0).any():
        raise misaligned_weights(f"they lack {_listed(row_index[places < 0].tolist())}")
    return places


def misaligned_weights(reason: str) -> InputError:
    return InputError(
        f"The weights cannot be matched to the rows by their index: {reason}. Give them the "
        "data's index, or pass weights.to_numpy() to match by position."
    )
