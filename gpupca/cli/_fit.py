"""`gpupca fit`."""

from __future__ import annotations

from argparse import Namespace
from collections import deque

import gpupca
from gpupca import Files, InputError, Model, Rotation
from gpupca._io import holds_labels
from gpupca._io.urls import Location
from gpupca._sources.annotated import is_annotated
from gpupca.cli import _text
from gpupca.cli._arguments import reading_options
from gpupca.cli._checks import check_flags, check_outputs
from gpupca.cli._figures import save_overview
from gpupca.cli._judging import Findings, has_limits, model_for_outliers
from gpupca.cli._outputs import Outputs
from gpupca.cli._report import save_report
from gpupca.cli._sample import Sample
from gpupca.cli._scoring import save_scores, score_batches
from gpupca.cli._tables import save_completed, save_loadings, save_outliers
from gpupca.cli._terminal import say, tell


def fit(args: Namespace, outputs: Outputs) -> None:
    """Fit files, write what was asked for, and print the result."""
    files = _open(args)
    sample = Sample(files, args.color) if args.plot or args.report else None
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
    findings = _judge(args, files, model) if args.outliers or args.report else None
    if findings and args.outliers:
        written.append(save_outliers(outputs, args.outliers, findings))
    if sample and args.report:
        written.append(save_report(outputs, args, files, model, rotation, sample, findings))
    _print_result(args, files, model, rotation, written)


def _open(args: Namespace) -> Files:
    check_flags(args)
    check_outputs(args, args.files)  # already, because opening a table reads all of it
    files = gpupca.open_files(args.files, **reading_options(args))
    check_outputs(args, files.paths, files.n_rows)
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
    sample: Sample | None,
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
    with score_batches(model, files, args.memory, labels=labels, rotation=rotation) as batches:
        return save_scores(outputs, args.scores, batches, names, files)


def _judge(args: Namespace, files: Files, model: Model) -> Findings | None:
    """None if there are too few rows, which a report can do without."""
    if args.k is None:
        model = model_for_outliers(model)
    if has_limits(model):
        return Findings(model, files, args.memory, keep_all=bool(args.outliers))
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
