"""From the arguments to the subcommand."""

from __future__ import annotations

from collections.abc import Sequence

from gpupca.cli._arguments import make_parser
from gpupca.cli._check import check
from gpupca.cli._fit import fit
from gpupca.cli._process import run
from gpupca.cli._show import devices, show
from gpupca.cli._transform import compress, transform

_COMMANDS = {
    "fit": fit,
    "transform": transform,
    "compress": compress,
    "show": show,
    "devices": devices,
    "check": check,
}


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
    return run(_COMMANDS[args.command], args)
