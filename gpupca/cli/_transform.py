"""`gpupca transform`."""

from __future__ import annotations

from argparse import Namespace

import gpupca
from gpupca import Files, InputError, Model
from gpupca._io import (
    TableDefaults,
    UnknownColumnsError,
    check_output,
    holds_labels,
    open_with_defaults,
)
from gpupca.cli import _text
from gpupca.cli._arguments import reading_options
from gpupca.cli._outputs import Outputs
from gpupca.cli._scoring import save_scores, score_batches
from gpupca.cli._terminal import say


def transform(args: Namespace, outputs: Outputs) -> None:
    """Write the scores of files under a saved model."""
    check_output(args.output, [args.model, *args.files])
    model = gpupca.load(args.model)
    if args.device != "auto":
        model = model.to(args.device)
    defaults = TableDefaults(model.missing_codes, model.decimal)
    files = open_with_defaults(args.files, defaults, **reading_options(args))
    files = _match_columns(files, model)
    check_output(args.output, [args.model, *files.paths], n_rows=files.n_rows)
    notes = list(files.notes)
    if (files.feature_names is None) != (model.feature_names is None):
        names = _text.listed(files.feature_names or model.feature_names or ())
        notes.append(f"Columns were matched by position, as only one side names them: {names}.")
    with score_batches(model, files, args.memory, labels=holds_labels(args.output)) as batches:
        say(
            "\n".join(
                [*notes, *save_scores(outputs, args.output, batches, model.summary().rows, files)]
            )
        )


def _match_columns(files: Files, model: Model) -> Files:
    """The files, with the model's columns in the model's order."""
    if model.feature_names:
        try:
            files = files.select(model.feature_names)
        except UnknownColumnsError as error:
            absent = _text.listed([repr(name) for name in error.names])
            raise InputError(
                f"{error.source} has no column {absent} that the model needs. Its columns are "
                f"{_text.listed(error.present)}."
            ) from error
    if files.n_features != model.n_features:
        remedy = "Pick them with --columns." if files.feature_names else "Check the file and model."
        raise InputError(
            f"{files.paths[0]} has {files.n_features:,} features, and the model was fitted to "
            f"{model.n_features:,}. {remedy}"
        )
    return files
