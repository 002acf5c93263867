"""What `gpupca fit` refuses before it starts to work."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from gpupca import InputError
from gpupca._errors import require
from gpupca._io import check_destination, check_output
from gpupca._io.urls import PathName

_TABLES = (".csv", ".tsv", ".parquet", ".xlsx")
_PICTURES = (".png", ".svg", ".pdf")
_PAGES = (".html", ".htm")
_NOT_MODELS = (*_TABLES, *_PICTURES, *_PAGES, ".txt", ".npy")


def check_flags(args: Namespace) -> None:
    """Refuse flags that lack the one that gives them a meaning."""
    if args.color is not None and args.plot is None and args.report is None:
        raise InputError("--color is for plotted scores. Add --plot FILE or --report FILE.")
    if args.rotate is not None and args.k is None:
        raise InputError(
            "The result of --rotate depends on how many components are kept. Add a count, such "
            "as -k 3, or -k parallel."
        )
    if args.completed is not None and args.missing != "impute":
        raise InputError("--completed writes the imputed table. Add --missing impute.")


def check_outputs(args: Namespace, inputs: Sequence[PathName], n_rows: int = 0) -> None:
    """Refuse an output that could not be written, or would replace an input or another output."""
    if args.output is not None and Path(args.output).suffix.lower() in _NOT_MODELS:
        raise InputError(
            f"-o saves the model, and {args.output} is named like another kind of file. End the "
            "name in .npz, or use --scores, --plot or --report."
        )
    _check_suffix("--loadings", args.loadings, _TABLES)
    _check_suffix("--outliers", args.outliers, _TABLES)
    _check_suffix("--completed", args.completed, _TABLES)
    _check_suffix("--plot", args.plot, _PICTURES)
    _check_suffix("--report", args.report, _PAGES)

    for path in _given(args.scores, args.completed):
        check_output(path, inputs, n_rows=n_rows)
    for path in _given(args.loadings, args.outliers):
        check_output(path, inputs)
    if args.plot is not None:
        require("matplotlib.figure", "plot", "--plot")
    if args.report is not None:
        require("matplotlib.figure", "plot", "--report")
        require("scipy.special", "stats", "--report")
    if args.outliers is not None:
        require("scipy.special", "stats", "--outliers")

    tables = _given(args.scores, args.loadings, args.outliers, args.completed)
    seen: dict[str, str] = {}
    for path in tables + _given(args.output, args.plot, args.report):
        target = os.path.normcase(str(check_destination(path, inputs)))
        if target in seen:
            raise InputError(f"Two outputs are the same file ({seen[target]}, {path}). Rename one.")
        seen[target] = path


def _given(*paths: str | None) -> list[str]:
    return [path for path in paths if path is not None]


def _check_suffix(flag: str, path: str | None, suffixes: Sequence[str]) -> None:
    if path is not None and Path(path).suffix.lower() not in suffixes:
        raise InputError(f"{flag} cannot write {path}. End its name in {', '.join(suffixes)}.")
