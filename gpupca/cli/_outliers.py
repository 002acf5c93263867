"""Finds and lists the outliers among the rows of files, in memory that need not grow with them."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Files, Model, Outliers
from gpupca._io import FileBatch, write_scores
from gpupca._io.scores import holds_labels
from gpupca._stats.judge import judge_new_rows
from gpupca._stats.outliers import DISTANCE_NAMES
from gpupca.cli import _text
from gpupca.cli._outputs import Outputs
from gpupca.cli._tables import read_batches, save_rows, score_batches
from gpupca.plot._text import as_texts, counted

# Rows in the report's table. More outgrow the picture beside it; fewer hide outliers.
MOST_LISTED = 20
# Their distances take some 30 MB, and more would take more. Only rows that are judged together are
# recognised as the fitted ones; with fewer, the limits of new rows would differ from theirs.
MOST_AT_ONCE = 200_000
# Rows behind the worst in the report's picture. More are slow and only darken it; fewer lose the
# shape of the cloud.
_MOST_PLOTTED = 15_000
# Of the variance. A larger share models the outliers too; a smaller one leaves structure in the
# residuals, which hides them.
_MODELLED_SHARE = 0.9
# Times the mean of the later eigenvalues. If larger, real components stay in the residuals; if
# smaller, noise is modelled.
_ABOVE_THE_REST = 10


@dataclasses.dataclass
class FlaggedRow:
    """A row that is over a limit."""

    number: int
    """Its position in the files, from 0."""
    place: str
    """Such as "line 5 of a.csv"."""
    labels: dict[str, str]
    t_squared: float
    q: float
    excess: float
    """The larger of its two distances, each over its limit."""
    blame: NDArray[Any] = dataclasses.field(init=False)
    """Each variable's share."""


def model_for_outliers(model: Model) -> Model:
    """Stands in for a model of all components, which would leave no residual to judge."""
    resolved = int(model.resolved.sum())
    shares = model.to("cpu").explained_variance_ratio[:resolved]
    k = int(np.searchsorted(shares.cumsum(), _MODELLED_SHARE)) + 1
    # A small component that is plainly no noise would, if left out, swamp the residuals.
    while k < resolved / 2 and shares[k] > _ABOVE_THE_REST * shares[k + 1 :].mean():
        k += 1
    return model.truncate(max(1, min(k, resolved - 1)))


def has_limits(model: Model) -> bool:
    """Whether the components leave a degree of freedom from which to set control limits."""
    return (model.n_samples or 0) - model.center - int(model.resolved.sum()) >= 1


class FileOutliers:
    """The outliers of files under a model.

    Attributes
    ----------
    flagged : list of FlaggedRow
        Worst first. Only the worst few, unless ``keep_all``.
    n_flagged, n_judged : int
    sample : Outliers
        The distances of random rows, or of all if they are few, with the limits.
    sampled_rows : numpy.ndarray
        Their positions in the files.
    name_column : str or None
        The first label column that seems to tell the rows apart.
    """

    def __init__(self, model: Model, files: Files, memory: int | None, *, keep_all: bool) -> None:
        self.model = model.to("cpu")
        self.files = files
        self.flagged: list[FlaggedRow] = []
        self.n_flagged = 0
        self.n_judged = 0
        self.name_column: str | None = None
        self._most_kept = None if keep_all else MOST_LISTED
        size = min(_MOST_PLOTTED, files.n_rows)
        rng = np.random.default_rng(0)
        self.sampled_rows = np.sort(rng.choice(files.n_rows, size, replace=False))
        self.sample = self._scan(memory)

    def _scan(self, memory: int | None) -> Outliers:
        together = None
        if self.files.n_rows <= MOST_AT_ONCE:
            together = self.model.outliers(self.files)
        sampled = []
        start = 0
        for batch in read_batches(self.model, self.files, memory, labels=True):
            stop = start + len(batch.values)
            if together is None:
                found = self.model.outliers(batch)
                rows = self._take_flagged(batch, found, start)
                _add_blame(rows, found, start)
            else:
                found = _with_distances(
                    together, together.t_squared[start:stop], together.q[start:stop]
                )
                self._take_flagged(batch, found, start)
            if start == 0:
                self.name_column = _first_distinct_column(batch)
            first, last = np.searchsorted(self.sampled_rows, [start, stop])
            wanted = self.sampled_rows[first:last] - start
            sampled.append(np.column_stack([found.t_squared[wanted], found.q[wanted]]))
            start = stop

        self._keep_worst()
        if together is not None:
            _add_blame(self.flagged, together, 0)
        return _with_distances(found, *np.concatenate(sampled).T)

    def _take_flagged(self, batch: FileBatch, found: Outliers, start: int) -> list[FlaggedRow]:
        with np.errstate(all="ignore"):  # a limit may be zero
            excess = np.fmax(found.t_squared / found.t_squared_limit, found.q / found.q_limit)
        over = np.flatnonzero(found.flagged)
        self.n_flagged += len(over)
        self.n_judged += int(found.judged.sum())

        worst = over[np.argsort(-excess[over], kind="stable")][: self._most_kept]
        texts = {name: as_texts(column[worst]) for name, column in batch.labels.items()}
        rows = [
            FlaggedRow(
                number=start + row,
                place=batch.locate(row),
                labels={name: column[rank] for name, column in texts.items()},
                t_squared=float(found.t_squared[row]),
                q=float(found.q[row]),
                excess=float(excess[row]),
            )
            for rank, row in enumerate(worst.tolist())
        ]
        self.flagged += rows
        if self._most_kept is not None:
            self._keep_worst()
        return rows

    def _keep_worst(self) -> None:
        self.flagged = sorted(self.flagged, key=lambda row: -row.excess)[: self._most_kept]

    def describe(self) -> str:
        """How many rows are flagged, and by what."""
        confidence = f"{1 - self.sample.alpha:.0%}"
        text = (
            f"Over a {confidence} limit of the model with "
            f"{counted(self.model.n_components, 'component')}: {self.n_flagged:,} of "
            f"{counted(self.n_judged, 'row')}."
        )
        if empty := self.files.n_rows - self.n_judged:
            text += f" Not judged, for lack of values: {empty:,}."
        return text


def _with_distances(limits: Outliers, t_squared: NDArray[Any], q: NDArray[Any]) -> Outliers:
    return Outliers(
        t_squared=t_squared,
        q=q,
        t_squared_limit=limits.t_squared_limit,
        q_limit=limits.q_limit,
        alpha=limits.alpha,
    )


def _add_blame(rows: list[FlaggedRow], found: Outliers, start: int) -> None:
    shares = found.blame([row.number - start for row in rows])
    for row, own in zip(rows, shares, strict=True):
        row.blame = own


def _first_distinct_column(batch: FileBatch) -> str | None:
    for name, column in batch.labels.items():
        if len(set(as_texts(column))) == len(column):
            return name
    return None


def save_outliers(outputs: Outputs, name: str, outliers: FileOutliers) -> str:
    """Write the flagged rows, worst first. Returns the line that reports it."""
    rows = outliers.flagged
    variables = outliers.model.labelled_loadings().rows
    texts = {column: [row.labels[column] for row in rows] for column in outliers.files.label_names}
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
    return f"Wrote the outliers to {name}. {outliers.describe()}"


def save_verdicts(
    outputs: Outputs, name: str, model: Model, files: Files, memory: int | None, alpha: float
) -> list[str]:
    """Write every row's distances and flag, in order. Returns the lines that report it."""
    model = model.to("cpu")
    judge = functools.partial(judge_new_rows, model._for_complete_rows, alpha=alpha)
    limits = judge(np.zeros((0, model.n_features)))  # which refuses a bad alpha or model at once
    counts: Counter[str] = Counter()

    def verdicts(batch: FileBatch) -> NDArray[Any]:
        found = judge(batch)
        counts.update(flagged=int(found.flagged.sum()), judged=int(found.judged.sum()))
        flags = np.where(found.judged, found.flagged, np.nan)
        return np.column_stack([found.t_squared, found.q, flags])

    labels = holds_labels(name)
    with score_batches(model, files, memory, labels=labels, compute=verdicts) as batches:
        beside = save_rows(outputs, name, batches, (*DISTANCE_NAMES, "flagged"), files, "outliers")
    lines = [
        f"Wrote each row's distances to {name}{beside}.",
        f"Flagged: {counts['flagged']:,} of {counted(counts['judged'], 'row')}, for T-squared over "
        f"{limits.t_squared_limit:.4g} or Q over {limits.q_limit:.4g}.",
    ]
    if empty := files.n_rows - counts["judged"]:
        lines.append(f"Not judged, for lack of values: {empty:,}.")
    return lines


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
