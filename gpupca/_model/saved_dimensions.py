"""The entries of a saved model that hold a DataArray's dimensions and coordinates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from gpupca._backends import HostArray
from gpupca._rows.dimensions import Dimension


def entries_of(dimensions: Sequence[Dimension]) -> dict[str, Any]:
    return {
        "dimensions": np.array([each.name for each in dimensions], str),
        "coordinate_counts": np.array([len(each.coordinates) for each in dimensions], np.int64),
        "coordinates": np.array([label for each in dimensions for label in each.coordinates], str),
    }


def parse(read: Callable[[str], HostArray], entry: Callable[..., Any]) -> tuple[Dimension, ...]:
    """`entry` reads an array, and checks its kind and shape."""
    names = entry("dimensions", "U", (read("dimensions").size,))
    counts = entry("coordinate_counts", "i", names.shape).tolist()
    coordinates = iter(entry("coordinates", "U", (sum(counts),)).tolist())
    pairs = zip(names.tolist(), counts, strict=True)
    return tuple(Dimension(name, tuple(islice(coordinates, count))) for name, count in pairs)
