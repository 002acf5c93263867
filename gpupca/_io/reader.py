"""What every file format provides."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpupca._io.origin import Origin


@dataclass(frozen=True)
class FileBatch:
    """Consecutive rows of one file. The reader never reuses or changes these arrays."""

    values: NDArray[Any]
    """(rows, features), with NaN for a missing cell."""
    locate: Callable[[int], str]
    """Names a row of this batch for a message: "row 17 of a.npy", "line 5 of b.csv"."""
    labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The columns that identify rows, by name."""
    origin: Origin | None = None
    """What `Files.batches` has already subtracted from each row."""
    record: Any = None
    """The same rows as an Arrow record batch with every column, for a shard that is rewritten."""


class Reader(Protocol):
    """An opened file. It holds no handle between passes."""

    @property
    def n_rows(self) -> int: ...
    @property
    def n_features(self) -> int: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def feature_names(self) -> tuple[str, ...] | None: ...
    @property
    def label_names(self) -> tuple[str, ...]: ...
    @property
    def roles(self) -> Mapping[str, Any]:
        """The `roles.Role` of each named column."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that tell the user how the file was read."""

    @property
    def decimal(self) -> str:
        """The decimal mark of numbers written as text, or "" if nothing settles it."""

    @property
    def buffer_bytes(self) -> int:
        """About the memory that decoding takes, however small the batches are."""

    @property
    def origin(self) -> Origin | None:
        """A typical value of each column that float64 would round, and 0 for the others."""

    def batches(
        self, max_rows: int, *, labels: bool = False, origin: Origin | None = None
    ) -> Iterator[FileBatch]:
        """One pass over the rows, in order, in memory proportional to ``max_rows``.

        With an ``origin``, the values are float64, and it is subtracted before they are rounded.
        """
