"""The files of a run, which are written all or not at all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpupca._io import Transaction, explain_write_errors


class Outputs:
    """Files that reach their destinations together, once the whole run has succeeded."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction

    @contextmanager
    def new(self, path: str) -> Iterator[Path]:
        """Yield the temporary file that stands for ``path``."""
        with explain_write_errors(path), self.transaction.new(path) as temporary:
            yield temporary
