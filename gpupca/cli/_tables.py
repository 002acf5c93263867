"""The tables of scores, loadings and completed rows, computed and written a batch at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Files, Model, Table
from gpupca._api.compress import BYTES_PER_VALUE, batch_bytes, origin_for
from gpupca._io import FileBatch, holds_labels, write_scores
from gpupca._io.urls import locate
from gpupca.cli._outputs import Outputs, tell
from gpupca.cli._text import listed
from gpupca.plot._text import counted

ScoreBatch = tuple[NDArray[Any], Mapping[str, NDArray[Any]]]

# Larger batches take more memory and are no faster; smaller ones spend their time in Python.
_MOST_ROWS = 1 << 16
_LABEL_COPIES = 4  # derived: as for the values
# Read to size the labels. More may themselves break the memory limit; fewer miss long labels.
_PROBED_ROWS = 64
# Before a progress bar shows. If longer, a run seems stuck; if shorter, the bar only flashes.
QUIET_SECONDS = 1.0


def _batch_rows(model: Model, files: Files, memory: int | None, labels: bool) -> int:
    """How many rows may be read and projected at once."""
    row_bytes = BYTES_PER_VALUE * (model.n_features + model.n_components)
    if labels and files.label_names and files.n_rows:
        # A label may be an id or a whole document.
        probe = next(files.batches(_PROBED_ROWS, labels=True)).labels.values()
        row_bytes += _LABEL_COPIES * sum(max(map(sys.getsizeof, column)) for column in probe)
    return max(1, min(_MOST_ROWS, batch_bytes(model, files, memory) // row_bytes))


def read_batches(
    model: Model, files: Files, memory: int | None, *, labels: bool, exact: bool = True
) -> Iterator[FileBatch]:
    """One pass over the files, in batches that the model can work on within the memory.

    With ``exact``, long integers keep their digits as differences from the model's mean, which
    only the model's methods understand. Without, the values are those in the files.
    """
    origin = origin_for(model, files) if exact else None
    return files.batches(_batch_rows(model, files, memory, labels), labels=labels, origin=origin)


def score_batches(
    model: Model,
    files: Files,
    memory: int | None,
    *,
    labels: bool,
    compute: Callable[[FileBatch], NDArray[Any]] | None = None,
) -> closing[Generator[ScoreBatch, None, None]]:
    """Each batch's scores, or what else is computed, and its labels, in order.

    Leaving the context clears the progress bar.
    """
    from tqdm import tqdm  # slow to import, and most runs write no scores

    def batches() -> Generator[ScoreBatch, None, None]:
        with tqdm(
            desc="gpupca scores",
            total=files.n_rows,
            unit=" rows",
            unit_scale=True,
            leave=False,
            delay=QUIET_SECONDS,
            disable=not (sys.stderr and sys.stderr.isatty()),
        ) as bar:
            for batch in read_batches(model, files, memory, labels=labels):
                yield (compute or model.transform)(batch), batch.labels
                bar.update(len(batch.values))

    return closing(batches())


def save_scores(
    outputs: Outputs, name: str, batches: Iterable[ScoreBatch], columns: Sequence[str], files: Files
) -> list[str]:
    """Write the scores to a file. Returns the lines that report it."""
    unscored = 0

    def count_unscored(batch: ScoreBatch) -> ScoreBatch:
        nonlocal unscored
        scores, _ = batch
        unscored += int(np.isnan(scores[:, 0]).sum())
        return batch

    beside = save_rows(outputs, name, map(count_unscored, batches), columns, files, "scores")
    lines = [f"Wrote {files.n_rows:,} x {len(columns):,} scores to {name}{beside}."]
    if unscored:
        lines.append(f"Rows whose scores are NaN because of missing values: {unscored:,}.")
    return lines


def save_rows(
    outputs: Outputs,
    name: str,
    batches: Iterable[ScoreBatch],
    columns: Sequence[str],
    files: Files,
    title: str,
) -> str:
    """Write figures for every row of the files. Returns the words that name any labels."""
    with outputs.new(name) as path:
        labels = write_scores(path, batches, columns, files.label_names, title=title)
    if files.label_names and not holds_labels(name):
        suffix = locate(name).suffix.lower()
        tell(
            "warning",
            f"{suffix} cannot hold labels, so {name} lacks {listed(files.label_names)}. Its "
            "rows are in the order of the input; write .csv or .parquet to keep the labels.",
        )
    return f", labelled by {listed(labels)}" if labels else ""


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
        too_long = listed([variables[j] for j in np.flatnonzero(files.origin)])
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
