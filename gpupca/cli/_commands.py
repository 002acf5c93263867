"""The subcommands other than `fit`, each of a few lines."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterable

import gpupca
from gpupca import AccuracyError, Files, InputError, Model
from gpupca._api.compress import Encoding, open_for, write_compressed
from gpupca._io import check_destination, check_output, holds_labels
from gpupca._io.common import NESTED_NOTE
from gpupca._io.urls import PathName
from gpupca.cli import _text
from gpupca.cli._arguments import reading_options
from gpupca.cli._outliers import save_verdicts
from gpupca.cli._outputs import Outputs, refuse_same_file, say
from gpupca.cli._tables import save_scores, score_batches


def transform(args: Namespace, outputs: Outputs) -> None:
    """Write the scores of files under a saved model, or their distances from it, or both."""
    if not (args.output or args.outliers):
        raise InputError("There is nothing to write. Give -o FILE, --outliers FILE, or both.")
    _check_tables(args, args.files)
    model, files = _open(args)
    _check_tables(args, files.paths, files.n_rows)
    written = []
    if args.outliers:
        written += save_verdicts(outputs, args.outliers, model, files, args.memory, args.alpha)
    if args.output:
        with score_batches(model, files, args.memory, labels=holds_labels(args.output)) as batches:
            written += save_scores(outputs, args.output, batches, model.summary().rows, files)
    say("\n".join([*files.notes, *_note_positions(model, files), *written]))


def _check_tables(args: Namespace, paths: Iterable[PathName], n_rows: int = 0) -> None:
    inputs = [args.model, *paths]
    tables = [table for table in (args.output, args.outliers) if table]
    for table in tables:
        check_output(table, inputs, n_rows=n_rows)
    refuse_same_file(tables, inputs)


def compress(args: Namespace, outputs: Outputs) -> None:
    """Write each shard again, with its scores as one list column."""
    encoding = Encoding.checked(args.dtype, args.unit_length, args.name)
    model, files = _open(args)
    shards = write_compressed(model, files, args.output, encoding, args.memory, outputs.transaction)
    for shard in shards:
        check_destination(shard, [args.model])
    replaced = _text.listed(files.feature_names or [files.vector_column or "the features"])
    noun = "shard" if len(shards) == 1 else "shards"
    written = (
        f"Wrote {len(shards):,} {noun} to {args.output}, with {files.n_rows:,} x "
        f"{model.n_components:,} scores in place of {replaced}."
    )
    # Here nested columns are kept too.
    notes = [note for note in files.notes if not note.startswith(NESTED_NOTE)]
    say("\n".join([*notes, *_note_positions(model, files), written]))


def _open(args: Namespace) -> tuple[Model, Files]:
    model = _load(args.model)
    if args.device != "auto":
        model = model.to(args.device)
    return model, open_for(model, args.files, reading_options(args))


def _load(path: str) -> Model:
    model = gpupca.load(path)
    if not isinstance(model, Model):
        raise InputError(
            f"{path} holds a model for each of many groups. Save one of them from Python, as with "
            "gpupca.load(path)[0].save(other)."
        )
    return model._flat()


def _note_positions(model: Model, files: Files) -> list[str]:
    if (files.feature_names is None) == (model.feature_names is None):
        return []
    names = _text.listed(files.feature_names or model.feature_names or ())
    return [f"Columns were matched by position, as only one side names them: {names}."]


def show(args: Namespace, outputs: Outputs) -> None:
    """Print a saved model."""
    model = _load(args.model)
    if args.json:
        say(_text.as_json(model))
    else:
        loadings = f"Loadings\n{model.labelled_loadings()}"
        say("\n".join([repr(model), "", loadings, "", *_text.columns(model), str(model.report)]))


def devices(args: Namespace, outputs: Outputs) -> None:
    """Print the values that --device takes here."""
    for device in gpupca.devices():
        if device.available:
            say(f"{device.name:8}{device.description}")
        else:
            say(f"{device.name:8}not available: {device.description}")


def check(args: Namespace, outputs: Outputs) -> None:
    """Print the page, and fail if anything on it is a miss."""
    os.environ.setdefault("SCIPY_ARRAY_API", "1")  # for scikit-learn on CuPy, before SciPy loads
    from gpupca._check.check import Check  # slow to import, and only this command needs it

    run = Check(args.device, args.memory)
    for section in run.sections():
        say(f"{section}\n")
    if run.misses:
        raise AccuracyError(
            "The check found misses, which the page marks. Please report them, with the page."
        )
