"""How data is to be read as rows: as a fit is told to, or as a model expects."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends import HostArray
from gpupca._errors import InputError
from gpupca._rows import dimensions, labels
from gpupca._rows.dimensions import Dimension
from gpupca._rows.matrix import Shape, shape_of
from gpupca._rows.selection import ColumnChoice, names_at

SCORE_NAME = re.compile(r"[PR]C\d+")  # as a model and a rotation give them


class Provenance(NamedTuple):
    """How a table was read, which the model remembers."""

    notes: tuple[str, ...] = ()
    missing_codes: tuple[str, ...] = ()
    decimal: str = ""
    vector_column: str = ""
    """The name of the column of vectors that was chosen, if one was."""
    batch_item: str = ""
    """The key of the rows in batches that were dicts or tuples."""
    feature_shape: Shape = ()
    """Of one row, if axes were flattened."""
    dimensions: tuple[Dimension, ...] = ()
    """Of one row, if it came from a DataArray."""
    sample_dims: tuple[str, ...] = ()
    """If that was a field, whose results are DataArrays too."""


class Expected(NamedTuple):
    """The columns that a model takes, to which new data is matched."""

    names: tuple[str, ...] | None
    provenance: Provenance = Provenance()
    """Its `feature_shape` is empty unless the last axes of an array must be just these."""
    feature_axes: int | None = None
    """How many of an array's last axes make up one row. If None, rows are 2-D."""
    are_scores: bool = False
    """If so, any of the names may be absent, and columns with none of them go by position."""
    positions: HostArray | None = None
    """Where the names were in the fitted data, if some of its columns were left out."""
    mean: HostArray | None = None
    """What the model subtracts from each row first, if it can serve as an origin."""

    def among(self, present: Collection[str] | None) -> Expected:
        """With just the names to take from data that has these. Only scores may lack some."""
        if not self.are_scores:
            return self
        names = _scores_among(self.names or (), present or ())
        return self._replace(names=names or None, are_scores=False)

    def positions_among(self, present: Sequence[str], owner: str) -> HostArray | None:
        """Where the names are. None if the columns are to be taken as they come."""
        if self.names is None or self.names == tuple(present):
            return None
        # Repeated names cannot be matched, but may well lie where they did.
        former = self.positions
        if former is not None and former.max() < len(present):
            is_unmoved = names_at(present, former) == self.names
            if is_unmoved:
                return former
        return np.array(labels.positions(present, self.names, owner))

    def aligned(self, data: Any) -> Any:
        """A DataArray with its features laid out as the model takes them."""
        if self.are_scores:
            return data
        return dimensions.aligned(data, self.provenance.dimensions, self.names, self.feature_axes)

    def feature_axes_of(self, data: Any) -> int | None:
        """None for rows that are already flat."""
        feature_shape = self.provenance.feature_shape
        if not feature_shape:
            return self.feature_axes
        shape = shape_of(data)
        if shape[-len(feature_shape) :] == feature_shape:
            return len(feature_shape)
        if len(shape) > 2:
            raise InputError(
                f"The data has shape {shape}, and the model takes features of shape "
                f"{feature_shape}. Give it those last axes, in the same order."
            )
        return None

    def origin_for(self, own: HostArray | None) -> HostArray | None:
        """The mean, in the columns for which the data would need an origin of its own."""
        if own is None or self.mean is None or len(own) != len(self.mean):
            return None
        return np.where(own != 0, self.mean, 0.0)


class Layout(NamedTuple):
    """What layout a source needs to know."""

    memory: int | None = None
    use_origin: bool = False
    """If so, the caller must add `Source.origin` to any mean that it takes."""
    columns: ColumnChoice | None = None
    """A source that reads only these says so in `Source.selection`. The others give all."""
    missing_codes: tuple[str, ...] = ()
    """The texts that mean missing in a table on disk."""
    feature_axes: int | None = None
    """How many of an array's last axes are features."""
    sample_dims: tuple[str, ...] = ()
    """In their place, the dimensions of a DataArray that are not."""
    weights: Any = None
    """One for each row, as the user gave them."""
    batch_weights: str | int | Sequence[Any] | None = None
    """In their place, for a stream: their key in each batch, or a mask for each batch."""
    dimensions: tuple[Dimension, ...] = ()
    """Those of earlier rows, to which a DataArray is matched."""
    expected: Expected | None = None
    """For a model, which then decides on the columns."""


def _scores_among(own: tuple[str, ...], present: Collection[str]) -> tuple[str, ...]:
    """Those of a model's names that are present. None are, if the columns go by position."""
    scores = [name for name in present if SCORE_NAME.fullmatch(name)]
    given = set(scores)
    names = tuple(name for name in own if name in given)
    if scores and not names:
        raise InputError(
            f"The score {scores[0]} is not of these components, which end at {own[-1]}. Use the "
            "inverse_transform of the model or rotation that gave it, or pass an array to match "
            "by position."
        )
    return names
