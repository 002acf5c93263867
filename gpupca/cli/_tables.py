"""The tables of `fit --loadings`, `--completed` and `--outliers`."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from gpupca import Files, Model, Table
from gpupca._io import write_scores
from gpupca.cli import _text
from gpupca.cli._judging import Findings
from gpupca.cli._outputs import Outputs
from gpupca.cli._scoring import read_batches
from gpupca.cli._terminal import tell
from gpupca.plot._text import counted


def save_loadings(outputs: Outputs, name: str, loadings: Table) -> str:
    """Write a row for each variable. Returns the line that reports it."""
    labels = {"variable": np.array(loadings.rows, object)}
    with outputs.new(name) as path:
        write_scores(
            path, [(loadings.values, labels)], loadings.columns, list(labels), title="loadings"
        )
    return f"Wrote {len(loadings.rows):,} x {len(loadings.columns):,} loadings to {name}."


def save_completed(
    outputs: Outputs, name: str, model: Model, files: Files, memory: int | None
) -> str:
    """Write the labels and the variables, with gaps filled. Returns the line that reports it."""
    model = model.to("cpu")
    variables = model.labelled_loadings().rows
    if files.origin is not None:
        too_long = _text.listed([variables[j] for j in np.flatnonzero(files.origin)])
        tell(
            "warning",
            f"{name} holds float64, which may round the long numbers in {too_long}. Take those "
            "from the input, whose rows are in the same order.",
        )
    batches = read_batches(model, files, memory, labels=True, exact=False)
    completed = ((model.complete(batch.values), batch.labels) for batch in batches)
    with outputs.new(name) as path:
        write_scores(path, completed, variables, files.label_names, title="completed")
    return f"Wrote the table to {name}, with {counted(model.report.imputed_cells, 'cell')} filled."


def save_outliers(outputs: Outputs, name: str, findings: Findings) -> str:
    """Write the flagged rows, worst first. Returns the line that reports it."""
    rows = findings.flagged
    variables = findings.model.labelled_loadings().rows
    texts = {column: [row.labels[column] for row in rows] for column in findings.files.label_names}
    texts[_unused("where", texts)] = [row.place for row in rows]
    texts[_unused("most to blame", texts)] = [_text.blamed(row.blame, variables) for row in rows]
    labels = {column: np.array(values, object) for column, values in texts.items()}

    columns = ["T-squared", "Q", *(f"{variable} (blame)" for variable in variables)]
    figures = np.empty((len(rows), len(columns)))
    for line, row in zip(figures, rows, strict=True):
        line[:2] = row.t_squared, row.q
        line[2:] = row.blame
    with outputs.new(name) as path:
        write_scores(path, [(figures, labels)], columns, list(labels), title="outliers")
    return f"Wrote the outliers to {name}. {findings.describe()}"


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
