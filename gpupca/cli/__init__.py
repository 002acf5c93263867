"""The `gpupca` command. See docs/command-line.md."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import gpupca
from gpupca import Files, InputError, Model
from gpupca._io import (
    TableDefaults,
    check_destination,
    check_output,
    holds_labels,
    open_with_defaults,
    write_scores,
)
from gpupca.cli import _arguments as arguments
from gpupca.cli import _text as text
from gpupca.cli._picture import Sample, check_picture
from gpupca.cli._process import Outputs, run, say, tell
from gpupca.cli._scoring import Scored, matched, scored

__all__ = ["main"]

_NOT_MODELS = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".npy", ".png", ".svg", ".pdf")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default those of the process.

    Returns
    -------
    int
        The exit status: 0, 1 after an error, 2 for bad usage, or 128 plus a signal's number.
    """
    try:
        args = arguments.parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    commands = {"fit": _fit, "transform": _transform, "show": _show, "devices": _devices}
    return run(lambda outputs: commands[args.command](args, outputs))


def _check_fit_outputs(args: Namespace, inputs: Sequence[str | Path], n_rows: int = 0) -> None:
    if args.output is not None and Path(args.output).suffix.lower() in _NOT_MODELS:
        raise InputError(
            f"-o saves the model, and {args.output} is named like another kind of file. End the "
            "name in .npz, or use --scores or --plot."
        )
    if args.scores is not None:
        check_output(args.scores, inputs, n_rows=n_rows)
    if args.plot is not None:
        check_picture(args.plot)
    elif args.color is not None:
        raise InputError("--color is for the overview. Add --plot FILE.")
    paths = [path for path in (args.output, args.scores, args.plot) if path is not None]
    targets = {os.path.normcase(check_destination(path, inputs)) for path in paths}
    if len(targets) < len(paths):
        raise InputError(f"Two outputs are the same file ({', '.join(paths)}). Rename one.")


def _fit(args: Namespace, outputs: Outputs) -> None:
    _check_fit_outputs(args, args.files)  # already, because opening a table reads all of it
    files = gpupca.open_files(args.files, **arguments.reading_options(args))
    _check_fit_outputs(args, files.paths, files.n_rows)
    if files.n_rows < 2:
        names = text.listed([str(path) for path in files.paths])
        raise InputError(f"PCA needs at least 2 rows, and found {files.n_rows} in {names}.")
    sample = Sample(files, args.color) if args.plot else None
    model = gpupca.fit(
        files,
        args.k,
        center=args.center,
        scale=args.scale,
        whiten=args.whiten,
        device=args.device,
        memory=args.memory,
        missing=args.missing,
    )

    written = []
    if args.output:
        with outputs.new(args.output) as path:
            model.save(path)
        written.append(f"Wrote the model to {args.output}.")
    if args.scores or sample:
        projector = model if args.scores else model.truncate(min(2, model.n_components))
        labels = bool(sample) or holds_labels(args.scores)
        with scored(projector, files, args.memory, labels=labels) as all_batches:
            batches = sample.taken_from(all_batches, model) if sample else all_batches
            if args.scores:
                written += _write_scores(outputs, args.scores, batches, model, files)
            else:
                deque(batches, maxlen=0)
    if sample:
        with outputs.new(args.plot) as path:
            sample.draw(model, path)
        written.append(f"Wrote the overview to {args.plot}.")

    advice = [] if args.scale else text.scale_advice(model)
    if args.json:
        say(text.as_json(model, label_names=files.label_names))
        for line in advice:
            tell("note", line)
    else:
        reading = [*text.columns(model, files.label_names), *text.gaps(model)]
        say("\n".join([repr(model), "", *reading, *advice, *written]))


def _write_scores(
    outputs: Outputs, name: str, batches: Iterable[Scored], model: Model, files: Files
) -> list[str]:
    """Returns the lines that report it."""
    unscored = 0

    def counted(batch: Scored) -> Scored:
        nonlocal unscored
        unscored += int(np.isnan(batch[0][:, 0]).sum())
        return batch

    with outputs.new(name) as path:
        labels = write_scores(path, map(counted, batches), model.summary().rows, files.label_names)
    if files.label_names and not holds_labels(name):
        tell(
            "warning",
            f".npy cannot hold labels, so {name} lacks {text.listed(files.label_names)}. Its rows "
            "are in the order of the input; write .csv or .parquet to keep the labels.",
        )
    beside = f", labelled by {text.listed(labels)}" if labels else ""
    return [
        f"Wrote {files.n_rows:,} x {model.n_components:,} scores to {name}{beside}.",
        *[f"Rows whose scores are NaN because of missing values: {unscored:,}."] * bool(unscored),
    ]


def _transform(args: Namespace, outputs: Outputs) -> None:
    check_output(args.output, [args.model, *args.files])
    model = gpupca.load(args.model)
    if args.device != "auto":
        model = model.to(args.device)
    defaults = TableDefaults(model.missing_codes, model.decimal)
    files = open_with_defaults(args.files, defaults, **arguments.reading_options(args))
    files = matched(files, model)
    check_output(args.output, [args.model, *files.paths], n_rows=files.n_rows)
    notes = list(files.notes)
    if (files.feature_names is None) != (model.feature_names is None):
        names = text.listed(files.feature_names or model.feature_names or ())
        notes.append(f"Columns were matched by position, as only one side names them: {names}.")
    with scored(model, files, args.memory, labels=holds_labels(args.output)) as batches:
        say("\n".join([*notes, *_write_scores(outputs, args.output, batches, model, files)]))


def _show(args: Namespace, outputs: Outputs) -> None:
    model = gpupca.load(args.model)
    if args.json:
        say(text.as_json(model))
    else:
        loadings = f"Loadings\n{model.labelled_loadings()}"
        say("\n".join([repr(model), "", loadings, "", *text.columns(model), str(model.report)]))


def _devices(args: Namespace, outputs: Outputs) -> None:
    for device in gpupca.devices():
        say(f"{device.name:8}{'' if device.available else 'not available: '}{device.description}")
