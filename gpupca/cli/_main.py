"""From the arguments to the exit status.

A run ends with all of its files or none, and with a message in place of a traceback.
"""

from __future__ import annotations

import signal
import sys
import threading
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from gpupca import GpupcaError
from gpupca._io import Transaction
from gpupca.cli._arguments import make_parser
from gpupca.cli._commands import check, compress, devices, show, transform
from gpupca.cli._fit import fit
from gpupca.cli._outputs import Outputs, tell

_COMMANDS = {
    "fit": fit,
    "transform": transform,
    "compress": compress,
    "show": show,
    "devices": devices,
    "check": check,
}

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_KILLED_BY_SIGNAL = 128  # derived: shells add the signal's number to it


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default those of the process.

    Returns
    -------
    int
        The exit status: 0, 1 after an error, 2 for bad usage, or 128 plus a signal's number.
    """
    try:
        args = make_parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    return _run(_COMMANDS[args.command], args)


class _Stopped(KeyboardInterrupt):
    """Its argument is the signal."""


def _stop(number: int, frame: object) -> None:
    if not isinstance(sys.exception(), _Stopped):  # a second signal would cut the clean-up short
        raise _Stopped(number)


@contextmanager
def _handle_signals(handler: Any) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _run(command: Callable[[Namespace, Outputs], None], args: Namespace) -> int:
    """Run a command and return its exit status."""
    with warnings.catch_warnings(), ExitStack() as cleanup:
        warnings.showwarning = lambda message, *_, **__: tell("warning", message)
        try:
            cleanup.enter_context(_handle_signals(_stop))
            with Transaction() as transaction:
                command(args, Outputs(transaction))
                # From the first rename on, finishing is the only way to leave things whole.
                cleanup.enter_context(_handle_signals(signal.SIG_IGN))
        except _Stopped as stopped:
            tell("error", "Interrupted. No file was written.")
            return _KILLED_BY_SIGNAL + stopped.args[0]
        except Exception as error:
            if sys.flags.dev_mode:
                raise
            tell("error", _explain(error))
            return 1
    return 0


def _explain(error: Exception) -> object:
    if isinstance(error, GpupcaError | OSError):
        return error
    if isinstance(error, MemoryError):
        return "Out of memory. Set --memory to what is free, or keep fewer components with -k."
    return (
        f"Unexpected {type(error).__name__}: {error}. For the traceback, run the command as "
        "python -X dev -m gpupca."
    )
