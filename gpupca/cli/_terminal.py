"""Standard output and standard error."""

from __future__ import annotations

import errno
import os
import re
import sys
from contextlib import suppress
from typing import TextIO

from gpupca import GpupcaError
from gpupca._io import (
    UnknownColumnsError,
)
from gpupca.cli._arguments import as_flag
from gpupca.cli._outputs import explain_write_errors

# For the messages that name Python arguments in plain text, and not as an Option.
_AS_FLAGS = {
    r'\b(missing|device)="([\w:]+)"': r"--\1 \2",
    r"\bn_components=": "-k ",
    r"\bor None for all": "or leave -k out for all",
    r"\bscale=True": "--scale",
    r"^device must": "--device must",
    r"\b([Rr]aise) memory": r"\1 --memory",
}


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


def _worded(message: object) -> str:
    if isinstance(message, UnknownColumnsError) and any("," in name for name in message.names):
        return f"{message.worded(as_flag)} Separate names with spaces, not commas."
    if isinstance(message, GpupcaError) and len(message.args) > 1:
        return message.worded(as_flag)
    text = str(message)
    for argument, flag in _AS_FLAGS.items():
        text = re.sub(argument, flag, text)
    return text


def tell(kind: str, message: object) -> None:
    """Print one line to standard error."""
    text = " ".join(_worded(message).splitlines())
    with suppress(OSError):
        _send(f"gpupca: {kind}: {text}", sys.stderr)
