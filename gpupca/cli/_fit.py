"""`gpupca fit`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import gpupca
from gpupca import InputError
from gpupca._io import (
    check_destination,
    check_output,
    holds_labels,
)
from gpupca.cli import _text
from gpupca.cli._arguments import reading_options
from gpupca.cli._outputs import Outputs
from gpupca.cli._overview import check_picture, draw_overview
from gpupca.cli._sample import Sample
from gpupca.cli._scoring import save_scores, score_batches
from gpupca.cli._terminal import say, tell

_NOT_MODELS = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".npy", ".png", ".svg", ".pdf")


def fit(args: Namespace, outputs: Outputs) -> None:
    _check_outputs(args, args.files)  # already, because opening a table reads all of it
    files = gpupca.open_files(args.files, **reading_options(args))
    _check_outputs(args, files.paths, files.n_rows)
    if files.n_rows < 2:
        names = _text.listed([str(path) for path in files.paths])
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
        with score_batches(projector, files, args.memory, labels=labels) as all_batches:
            batches = sample.take_from(all_batches, model) if sample else all_batches
            if args.scores:
                written += save_scores(outputs, args.scores, batches, model, files)
            else:
                deque(batches, maxlen=0)
    if sample:
        with outputs.new(args.plot) as path:
            draw_overview(model, sample, path)
        written.append(f"Wrote the overview to {args.plot}.")

    advice = [] if args.scale else _text.scale_advice(model)
    if args.json:
        say(_text.as_json(model, label_names=files.label_names))
        for line in advice:
            tell("note", line)
    else:
        reading = [*_text.columns(model, files.label_names), *_text.gaps(model)]
        say("\n".join([repr(model), "", *reading, *advice, *written]))


def _check_outputs(args: Namespace, inputs: Sequence[str | Path], n_rows: int = 0) -> None:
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
