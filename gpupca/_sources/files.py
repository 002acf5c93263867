"""Rows from files."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gpupca._backends import HOST, Array, element_of, read_ahead
from gpupca._io import Files
from gpupca._sources.base import Rows


class FileRows(Rows):
    seconds_per_byte = 5e-10
    may_change = False  # the readers check that themselves

    def __init__(self, files: Files, use_origin: bool) -> None:
        shape = (files.n_rows, files.n_features)
        super().__init__(HOST, HOST, element_of(files.dtype), shape, files.feature_names)
        self.files = files
        self.held_bytes = files.buffer_bytes
        self.notes = files.notes
        self.missing_codes = files.missing_codes
        self.decimal = files.decimal
        self.origin = files.origin if use_origin else None

    def batches(self) -> Iterator[tuple[Array, Callable[[int], str]]]:
        batches = self.files.batches(self.batch_rows, origin=self.origin)
        # Workers already leave this thread free to read.
        for batch in batches if self.workers > 1 else read_ahead(batches):
            yield batch.values, batch.locate
