"""`gpupca check`."""

from __future__ import annotations

import os
from argparse import Namespace

from gpupca import AccuracyError
from gpupca.cli._outputs import Outputs
from gpupca.cli._terminal import say


def check(args: Namespace, outputs: Outputs) -> None:
    """Print the page, and fail if anything on it is a miss."""
    os.environ.setdefault("SCIPY_ARRAY_API", "1")  # for scikit-learn on CuPy, before SciPy loads
    from gpupca._check.check import Check

    run = Check(args.device, args.memory)
    for section in run.sections():
        say(f"{section}\n")
    if run.misses:
        raise AccuracyError(
            "The check found misses, which the page marks. Please report them, with the page."
        )
