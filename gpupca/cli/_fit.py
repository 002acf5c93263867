"""`gpupca fit`, and what it refuses before it starts to work."""

from __future__ import annotations

from argparse import Namespace
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import gpupca
from gpupca import Files, InputError, Model, Rotation, _options
from gpupca._errors import require
from gpupca._io import (
    TableDefaults,
    check_output,
    holds_labels,
    open_with_defaults,
)
from gpupca._io.anndata_source import is_annotated
from gpupca._io.scores import WRITABLE
from gpupca._io.urls import Location, PathName
from gpupca._rows.budget import Room
from gpupca.cli import _text
from gpupca.cli._arguments import reading_options
from gpupca.cli._figures import RowSample, save_overview
from gpupca.cli._outliers import FileOutliers, has_limits, model_for_outliers, save_outliers
from gpupca.cli._outputs import Outputs, refuse_same_file, say, tell
from gpupca.cli._report import save_report
from gpupca.cli._tables import save_completed, save_loadings, save_scores, score_batches

_TABLES = tuple(suffix for suffix, format in WRITABLE.items() if format.holds_labels)
_PICTURES = (".png", ".svg", ".pdf")
_PAGES = (".html", ".htm")
_NOT_MODELS = (*WRITABLE, *_PICTURES, *_PAGES, ".txt")


def fit(args: Namespace, outputs: Outputs) -> None:
    """Fit files, write what was asked for, and print the result."""
    files = _open(args)
    sample = RowSample(files, args.color) if args.plot or args.report else None
    model = gpupca.fit(
        _data(args, files),
        args.k,
        center=args.center,
        scale=args.scale,
        whiten=args.whiten,
        device=args.device,
        memory=args.memory,
        missing=args.missing,
    )
    rotation = model.rotate(args.rotate) if args.rotate else None

    written = []
    if args.output:
        with outputs.new(args.output) as path:
            model.save(path)
        unrotated = "" if rotation is None else ", without the rotation"
        written.append(f"Wrote the model to {args.output}{unrotated}.")
    if args.loadings:
        loadings = (rotation or model).labelled_loadings()
        written.append(save_loadings(outputs, args.loadings, loadings))
    if args.completed:
        written.append(save_completed(outputs, args.completed, model, files, args.memory))
    written += _score(args, outputs, files, model, rotation, sample)
    if sample and args.plot:
        written.append(save_overview(outputs, args.plot, model, sample))
    outliers = _find_outliers(args, files, model) if args.outliers or args.report else None
    if outliers and args.outliers:
        written.append(save_outliers(outputs, args.outliers, outliers))
    if sample and args.report:
        written.append(save_report(outputs, args, files, model, rotation, sample, outliers))
    _print_result(args, files, model, rotation, written)


def _open(args: Namespace) -> Files:
    _check_flags(args)
    _check_outputs(args, args.files)  # already, because opening a table reads all of it
    defaults = TableDefaults(room=Room(_options.memory(args.memory)))  # it is read several times
    files = open_with_defaults(args.files, defaults, **reading_options(args))
    files._confirm_columns()
    _check_outputs(args, files.paths, files.n_rows)
    if files.n_rows < 2:
        names = _text.input_names(args.files)
        raise InputError(f"PCA needs at least 2 rows, and found {files.n_rows} in {names}.")
    return files


def _data(args: Namespace, files: Files) -> Files | Location:
    """A whole AnnData file is fitted from its path, which keeps a sparse matrix sparse."""
    first, *others = files.paths
    return first if is_annotated(first) and not others and not reading_options(args) else files


def _score(
    args: Namespace,
    outputs: Outputs,
    files: Files,
    model: Model,
    rotation: Rotation | None,
    sample: RowSample | None,
) -> list[str]:
    """Write the scores and fill the sample, in one pass if both are of the same axes."""
    if args.scores and sample and rotation is None:
        with score_batches(model, files, args.memory, labels=True) as batches:
            sampled = sample.take_from(batches, model)
            return save_scores(outputs, args.scores, sampled, model.summary().rows, files)
    if sample:
        first_two = model.truncate(min(2, model.n_components))
        with score_batches(first_two, files, args.memory, labels=True) as batches:
            deque(sample.take_from(batches, model), maxlen=0)
    if not args.scores:
        return []
    names = (rotation or model).labelled_loadings().columns
    labels = holds_labels(args.scores)
    with score_batches(
        model, files, args.memory, labels=labels, compute=(rotation or model).transform
    ) as batches:
        return save_scores(outputs, args.scores, batches, names, files)


def _find_outliers(args: Namespace, files: Files, model: Model) -> FileOutliers | None:
    """None if there are too few rows, which a report can do without."""
    if args.k is None:
        model = model_for_outliers(model)
    if has_limits(model):
        return FileOutliers(model, files, args.memory, keep_all=bool(args.outliers))
    if args.outliers:
        raise InputError(
            f"With -k {model.n_components}, {model.n_samples:g} rows are too few to set limits "
            "for --outliers. Keep fewer components, or give more rows."
        )
    return None


def _print_result(
    args: Namespace, files: Files, model: Model, rotation: Rotation | None, written: list[str]
) -> None:
    advice = [] if args.scale else _text.scale_advice(model)
    if args.json:
        more: dict[str, object] = {"label_names": files.label_names}
        if rotation is not None:
            more["rotation"] = _text.rotation_figures(rotation)
        say(_text.as_json(model, **more))
        for line in advice:
            tell("note", line)
        return
    if rotation is None:
        loadings = _text.main_loadings(model.labelled_loadings(), "Loadings")
    else:
        loadings = _text.describe_rotation(rotation)
    reading = [*_text.columns(model, files.label_names), *_text.gaps(model)]
    say("\n".join([repr(model), "", loadings, "", *reading, *advice, *written]))


def _check_flags(args: Namespace) -> None:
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


def _check_outputs(args: Namespace, inputs: Sequence[PathName], n_rows: int = 0) -> None:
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
    refuse_same_file(tables + _given(args.output, args.plot, args.report), inputs)


def _given(*paths: str | None) -> list[str]:
    return [path for path in paths if path is not None]


def _check_suffix(flag: str, path: str | None, suffixes: Sequence[str]) -> None:
    if path is not None and Path(path).suffix.lower() not in suffixes:
        raise InputError(f"{flag} cannot write {path}. End its name in {', '.join(suffixes)}.")
