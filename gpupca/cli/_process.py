"""How a run ends: with all of its files or none, and with a message in place of a traceback."""

from __future__ import annotations

import errno
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from gpupca import GpupcaError
from gpupca._io import UnknownColumnsError, atomic_output
from gpupca.cli._arguments import as_flag

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]

# For the messages that name Python arguments in plain text, and not as an Option.
_AS_FLAGS = {
    r'\b(missing|device)="([\w:]+)"': r"--\1 \2",
    r"\bn_components=": "-k ",
    r"\bor None for all": "or leave -k out for all",
    r"\bscale=True": "--scale",
    r"^device must": "--device must",
    r"\b([Rr]aise) memory": r"\1 --memory",
}


class _Stopped(KeyboardInterrupt):
    """Its argument is the signal."""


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


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise GpupcaError(
            f"Cannot write {name}: {cause}. Make room, or write elsewhere."
        ) from error


def say(text: str) -> None:
    """Print to standard output. A reader that has seen enough, such as head, is no failure."""
    with _writing("to standard output"):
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


class Outputs:
    """Files that reach their destinations together, once the whole run has succeeded."""

    def __init__(self, pending: ExitStack) -> None:
        self._pending = pending

    @contextmanager
    def new(self, path: str) -> Iterator[Path]:
        """Yield the temporary file that stands for ``path``."""
        with _writing(path):
            temporary = self._pending.enter_context(atomic_output(path))
            yield temporary
            with temporary.open("rb+") as file:  # a full disk must show before any file is renamed
                os.fsync(file.fileno())


def _stop(number: int, frame: object) -> None:
    if not isinstance(sys.exception(), _Stopped):  # a second signal would cut the clean-up short
        raise _Stopped(number)


@contextmanager
def _signals_to(handler: Any) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


def run(command: Callable[[Outputs], None]) -> int:
    """Run a command and return its exit status."""
    with warnings.catch_warnings(), ExitStack() as cleanup:
        warnings.showwarning = lambda message, *_, **__: tell("warning", message)
        try:
            cleanup.enter_context(_signals_to(_stop))
            with ExitStack() as pending:
                command(Outputs(pending))
                # From the first rename on, finishing is the only way to leave things whole.
                cleanup.enter_context(_signals_to(signal.SIG_IGN))
        except _Stopped as stopped:
            tell("error", "Interrupted. No file was written.")
            return 128 + stopped.args[0]
        except Exception as error:
            if sys.flags.dev_mode:
                raise
            tell("error", _explained(error))
            return 1
    return 0


def _explained(error: Exception) -> object:
    if isinstance(error, GpupcaError | OSError):
        return error
    if isinstance(error, MemoryError):
        return "Out of memory. Set --memory to what is free, or keep fewer components with -k."
    return (
        f"Unexpected {type(error).__name__}: {error}. For the traceback, run the command as "
        "python -X dev -m gpupca."
    )
