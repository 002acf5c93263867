"""The page of `fit --report`: what each section says and shows."""

from __future__ import annotations

import dataclasses
import io
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

import gpupca
from gpupca import Files, Model, Rotation, Table
from gpupca._errors import Option
from gpupca._io.urls import locate
from gpupca.cli import _html, _text
from gpupca.cli._arguments import as_flag, reading_options
from gpupca.cli._figures import (
    RowSample,
    draw_first_loadings,
    draw_sample,
    first_warning_only,
    new_figure,
)
from gpupca.cli._html import Html
from gpupca.cli._outliers import MOST_LISTED, FileOutliers, FlaggedRow
from gpupca.cli._outputs import Outputs
from gpupca.plot._biplot import draw_circle
from gpupca.plot._loadings import (
    USUAL_COMPONENTS,
    USUAL_FEATURES,
    is_spectrum,
    select_columns,
    select_strongest,
)
from gpupca.plot._outliers import draw_outliers
from gpupca.plot._scree import draw_scree
from gpupca.plot._text import counted, percent

# Limits that give the page the same size for any data. Higher ones make tables that nobody reads;
# lower ones cut those of ordinary surveys.
_MOST_VARIANCES = 15
_MOST_VARIABLES = 50
_MOST_COMPONENTS = 8
_MOST_NOTES = 50
_SCREEN_DPI = 96  # derived: a CSS pixel is 1/96 inch
# More makes the page heavy; less is blurred on a dense screen, and in print.
_PICTURE_DPI = 144
# In inches. Wider pictures do not fit the page, alone or two side by side; narrower ones crowd
# their names.
_FULL_WIDTH = 9
_HALF_WIDTH = 5.6


def save_report(
    outputs: Outputs,
    args: Namespace,
    files: Files,
    model: Model,
    rotation: Rotation | None,
    sample: RowSample,
    outliers: FileOutliers | None,
) -> str:
    """Write the page. Returns the line that reports it.

    ``outliers`` is None if the rows could not be judged.
    """
    model = model.to("cpu")
    with first_warning_only():
        body = [
            *_introduction(model, args),
            *_variance(model),
            *_scores(model, sample),
            *_loadings(model),
            *_rotation(rotation),
            *_outliers(outliers),
            *_reading(model, files, args),
        ]
    names = _text.input_names([locate(path).name or path for path in args.files])
    page = _html.page(f"Principal component analysis of {names}", body)
    with outputs.new(args.report) as path:
        path.write_text(page, encoding="utf-8")
    return f"Wrote the report to {args.report}."


def _picture(ax: Any, description: str) -> Html:
    png = io.BytesIO()
    ax.figure.savefig(png, format="png", dpi=_PICTURE_DPI)
    return _html.image(png.getvalue(), description, round(ax.figure.get_figwidth() * _SCREEN_DPI))


def _new_axes(width: float = _HALF_WIDTH, height: float = 4.4) -> Any:
    return new_figure(width, height).subplots()


def _figures(table: Table, row_title: str) -> Html:
    spec = "z.3f" if 0.1 <= np.abs(table.values).max() < 1e6 else "z.3g"  # three digits or more
    rows = [
        [name, *(format(value, spec) for value in values)]
        for name, values in zip(table.rows, table.values, strict=True)
    ]
    return _html.table([row_title, *table.columns], rows)


def _introduction(model: Model, args: Namespace) -> Iterator[Html]:
    size = (
        f"{counted(int(model.n_samples or 0), 'row')} and {counted(model.n_features, 'variable')}"
    )
    kept = counted(model.n_components, "component")
    share = percent(float(model.explained_variance_ratio.sum()))
    yield _html.paragraph(
        f"{size} ({_text.preparation(model)}). Kept: {kept}, with {share} of the variance."
    )
    if not args.scale:
        yield from map(_html.paragraph, _text.scale_advice(model))


def _variance(model: Model) -> Iterator[Html]:
    yield _html.heading("Variance")
    yield _html.paragraph(
        "Each component is the direction of most variance that those before it leave. Its "
        "eigenvalue is the variance along it."
    )
    ax = _new_axes(height=4)
    draw_scree(ax, model)
    shares = model.explained_variance_ratio[:_MOST_VARIANCES]
    columns = zip(model.explained_variance, shares, shares.cumsum(), strict=False)
    rows = [
        [f"PC{number}", f"{eigenvalue:.4g}", percent(share), percent(total)]
        for number, (eigenvalue, share, total) in enumerate(columns, 1)
    ]
    table = _html.table(["Component", "Eigenvalue", "Share", "Cumulative"], rows)
    yield _html.side_by_side(_picture(ax, "Each component's share of the variance"), table)
    if len(rows) < model.n_components:
        yield _html.paragraph(f"The table has the first {len(rows)} of {model.n_components:,}.")


def _scores(model: Model, sample: RowSample) -> Iterator[Html]:
    yield _html.heading("Scores")
    yield _html.paragraph("Each point is a row. Rows that lie close are alike on these components.")
    ax = _new_axes(_FULL_WIDTH, 6)
    draw_sample(ax, model, sample, title="")
    yield _picture(ax, "The rows on the first components")


def _loadings(model: Model) -> Iterator[Html]:
    yield _html.heading("Loadings")
    yield _html.paragraph(
        "A loading says how strongly a variable follows a component. For centered and scaled "
        "variables it is their correlation. A component's sign is arbitrary."
    )
    loadings = model.labelled_loadings()
    has_lines = is_spectrum(loadings)
    ax = _new_axes(_FULL_WIDTH if has_lines else _HALF_WIDTH)
    draw_first_loadings(ax, loadings, model.explained_variance_ratio, USUAL_COMPONENTS)
    pictures = [_picture(ax, "The loadings of the first components")]
    if model.n_components > 1 and not has_lines:
        ax = _new_axes()
        draw_circle(ax, model, model.truncate(2).correlations, [0, 1], USUAL_FEATURES)
        pictures.append(_picture(ax, "The variables' correlations with two components"))
    yield _html.side_by_side(*pictures)
    if not has_lines:
        yield from _loadings_table(loadings)


def _loadings_table(loadings: Table) -> Iterator[Html]:
    first = select_columns(loadings, range(min(_MOST_COMPONENTS, len(loadings.columns))))
    shown = select_strongest(first, _MOST_VARIABLES)
    yield _figures(shown, "Variable")
    if cuts := _text.what_is_shown(shown, loadings):
        yield _html.paragraph(f"The table has {cuts}.")


def _rotation(rotation: Rotation | None) -> Iterator[Html]:
    if rotation is None:
        return
    yield _html.heading(f"After {rotation.method} rotation")
    yield _html.paragraph(
        "The rotated components span the same space, each with a few strong loadings. They are "
        "no longer principal components. The other sections show the unrotated ones."
    )
    summary = rotation.summary()
    first = slice(_MOST_COMPONENTS)
    yield _figures(
        Table(values=summary.values[first], rows=summary.rows[first], columns=summary.columns),
        "Component",
    )
    yield from _loadings_table(rotation.labelled_loadings())


def _outliers(outliers: FileOutliers | None) -> Iterator[Html]:
    yield _html.heading("Outliers")
    if outliers is None:
        yield _html.paragraph("There are too few rows to judge by this many components.")
        return
    yield _html.paragraph(
        f"{outliers.describe()} T² is a row's distance within the components, and Q its distance "
        f"from them. Of normal rows, {outliers.sample.alpha:.0%} exceed each limit by chance."
    )
    worst = outliers.flagged[:MOST_LISTED]
    names = [_row_name(outliers, row) for row in worst]
    elements = []
    has_residual = outliers.model.n_components < outliers.model.n_features
    if has_residual and outliers.model.total_variance:
        elements.append(_outliers_picture(outliers, worst, names))
    if worst:
        variables = outliers.model.labelled_loadings().rows
        rows = [
            [
                name,
                f"{row.t_squared:.4g}",
                f"{row.q:.4g}",
                _text.blamed(row.blame, variables),
            ]
            for name, row in zip(names, worst, strict=True)
        ]
        elements.append(_html.table(["Row", "T²", "Q", "Most to blame"], rows, ends_in_words=True))
    yield _html.side_by_side(*elements)
    if len(worst) < outliers.n_flagged:
        yield _html.paragraph(f"The table has the worst {len(worst)}.")


def _row_name(outliers: FileOutliers, row: FlaggedRow) -> str:
    if outliers.name_column is not None and row.labels[outliers.name_column]:
        return row.labels[outliers.name_column]
    if len(outliers.files.paths) == 1:
        return row.place.partition(" of ")[0]  # the title names the file
    return row.place


def _outliers_picture(outliers: FileOutliers, worst: list[FlaggedRow], names: list[str]) -> Html:
    """The worst rows, with their names, among the sampled ones."""
    sample = outliers.sample
    is_other = ~np.isin(outliers.sampled_rows, [row.number for row in worst])
    shown = dataclasses.replace(
        sample,
        t_squared=np.concatenate([[row.t_squared for row in worst], sample.t_squared[is_other]]),
        q=np.concatenate([[row.q for row in worst], sample.q[is_other]]),
    )
    texts = np.full(len(shown.q), "", object)
    texts[: len(names)] = names
    ax = _new_axes()
    draw_outliers(ax, outliers.model, shown, texts)
    is_sampled = len(shown.q) < outliers.files.n_rows
    ax.set_title("The worst rows, and a sample of the others" if is_sampled else "")
    return _picture(ax, "Each row's T-squared and Q, with their limits")


def _reading(model: Model, files: Files, args: Namespace) -> Iterator[Html]:
    yield _html.heading("How the data was read")
    lines = [f"{_text.input_names(args.files)}: {counted(files.n_rows, 'row')}."]
    if flags := [as_flag(Option(name, value)) for name, value in reading_options(args).items()]:
        lines.append(f"Options given: {' '.join(flags)}")
    lines += [*_text.columns(model, files.label_names), *_text.gaps(model)]
    notes = model.report.notes
    lines += notes[:_MOST_NOTES]
    if len(notes) > _MOST_NOTES:
        lines.append(f"And {counted(len(notes) - _MOST_NOTES, 'further note')}.")
    yield _html.bullets(lines)

    yield _html.heading("How it was computed")
    computation = dataclasses.replace(model.report, notes=())
    yield _html.bullets([f"gpupca {gpupca.__version__}", *str(computation).splitlines()])
