"""Where a run's results go: to files, which are written all or not at all, and to the terminal."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from gpupca import GpupcaError, InputError
from gpupca._io import Transaction, UnknownColumnsError, check_destination, explain_write_errors
from gpupca._io.urls import PathName
from gpupca.cli._arguments import as_flag


class Outputs:
    """Files that reach their destinations together, once the whole run has succeeded."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction

    @contextmanager
    def new(self, path: str) -> Iterator[Path]:
        """Yield the temporary file that stands for ``path``."""
        with explain_write_errors(path), self.transaction.new(path) as temporary:
            yield temporary


def refuse_same_file(paths: Iterable[str], inputs: Sequence[PathName]) -> None:
    """Refuse an output that would replace an input or another output."""
    seen: dict[str, str] = {}
    for path in paths:
        target = os.path.normcase(str(check_destination(path, inputs)))
        if target in seen:
            raise InputError(f"Two outputs are the same file ({seen[target]}, {path}). Rename one.")
        seen[target] = path


def _send(text: str, stream: TextIO | None) -> None:
    if stream is None:
        return
    if not text.replace("\n", "").isprintable():  # a column's name must not steer the terminal
        text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError:
        with open(os.devnull, "w") as nowhere:  # or Python tries again as it exits, and complains
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


def say(text: str) -> None:
    """Print to standard output. A reader that has seen enough, such as head, is no failure."""
    with explain_write_errors("to standard output"):
        try:
            _send(text, sys.stdout)
        except OSError as error:
            # Windows reports a closed pipe as an invalid argument.
            if not isinstance(error, BrokenPipeError) and error.errno != errno.EINVAL:
                raise


def word_for_command(message: object) -> str:
    """The message, with flags where it names arguments of the library."""
    if not isinstance(message, GpupcaError):
        return str(message)
    text = message.worded(as_flag)
    if isinstance(message, UnknownColumnsError) and any("," in name for name in message.names):
        return f"{text} Separate names with spaces, not commas."
    return text


def tell(kind: str, message: object) -> None:
    """Print one line to standard error."""
    text = " ".join(word_for_command(message).splitlines())
    with suppress(OSError):
        _send(f"gpupca: {kind}: {text}", sys.stderr)
