"""The files of a run, which are written all or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpupca import GpupcaError
from gpupca._io import (
    atomic_output,
)


@contextmanager
def explain_write_errors(name: str) -> Iterator[None]:
    """Turn a failure to write into a message that names the file."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise GpupcaError(
            f"Cannot write {name}: {cause}. Make room, or write elsewhere."
        ) from error


class Outputs:
    """Files that reach their destinations together, once the whole run has succeeded."""

    def __init__(self, pending: ExitStack) -> None:
        self._pending = pending

    @contextmanager
    def new(self, path: str) -> Iterator[Path]:
        """Yield the temporary file that stands for ``path``."""
        with explain_write_errors(path):
            temporary = self._pending.enter_context(atomic_output(path))
            yield temporary
            with temporary.open("rb+") as file:  # a full disk must show before any file is renamed
                os.fsync(file.fileno())
