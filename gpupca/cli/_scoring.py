"""Scores of files, a batch at a time."""

from __future__ import annotations

import sys
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupca import Files, InputError, Model
from gpupca._io import UnknownColumnsError
from gpupca.cli._text import listed

Scored = tuple[NDArray[Any], Mapping[str, NDArray[Any]]]

_DEFAULT_BYTES, _MOST_ROWS = 512 << 20, 1 << 16
# The batch being read, the one before it and two working copies, each as float64.
_BYTES_PER_VALUE = 32
_PROBED_ROWS = 64
QUIET_SECONDS = 1.0


def matched(files: Files, model: Model) -> Files:
    """The files, with the model's columns in the model's order."""
    if model.feature_names:
        try:
            files = files.select(model.feature_names)
        except UnknownColumnsError as error:
            raise InputError(
                f"{error.source} has no column {listed([repr(name) for name in error.names])} that "
                f"the model needs. Its columns are {listed(error.present)}."
            ) from error
    if files.n_features != model.n_features:
        remedy = "Pick them with --columns." if files.feature_names else "Check the file and model."
        raise InputError(
            f"{files.paths[0]} has {files.n_features:,} features, and the model was fitted to "
            f"{model.n_features:,}. {remedy}"
        )
    return files


def _batch_rows(model: Model, files: Files, memory: int | None, labels: bool) -> int:
    row_bytes = _BYTES_PER_VALUE * (model.n_features + model.n_components)
    if labels and files.label_names and files.n_rows:
        # A label may be an id or a whole document.
        probe = next(files.batches(_PROBED_ROWS, labels=True)).labels.values()
        row_bytes += 4 * sum(max(map(sys.getsizeof, column)) for column in probe)
    budget = _DEFAULT_BYTES
    if memory is not None:
        model_bytes = _BYTES_PER_VALUE * model.n_features * model.n_components
        budget = min(budget, max(memory - model_bytes - files.buffer_bytes, memory // 8))
    return max(1, min(_MOST_ROWS, budget // row_bytes))


def _origin(model: Model, files: Files) -> NDArray[np.float64] | None:
    """The model's mean, in the columns that float64 would round."""
    if files.origin is None:
        return None
    return np.where(files.origin != 0, model.to("cpu").mean, 0.0)


def scored(
    model: Model, files: Files, memory: int | None, *, labels: bool
) -> closing[Generator[Scored, None, None]]:
    """Each batch's scores and labels, in order. Leaving the context clears the progress bar."""
    from tqdm import tqdm

    def batches() -> Generator[Scored, None, None]:
        with tqdm(
            desc="gpupca scores",
            total=files.n_rows,
            unit=" rows",
            unit_scale=True,
            leave=False,
            delay=QUIET_SECONDS,
            disable=not (sys.stderr and sys.stderr.isatty()),
        ) as bar:
            max_rows = _batch_rows(model, files, memory, labels)
            for batch in files.batches(max_rows, labels=labels, origin=_origin(model, files)):
                yield model.transform(batch), batch.labels
                bar.update(len(batch.values))

    return closing(batches())
