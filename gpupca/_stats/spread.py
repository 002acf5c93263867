"""Variances about the means, which a truncated SVD reports although it does not center."""

from __future__ import annotations

from typing import Any

from gpupca._backends import Array, HostArray
from gpupca._core.moments import Summary
from gpupca._inputs import open_source
from gpupca._model.fitted import Fitted
from gpupca._rows.budget import SMALL_BYTES
from gpupca._rows.layout import Layout
from gpupca._rows.scan import Scan
from gpupca._rows.source import Source
from gpupca._solve.arithmetic import IN_FLOAT64, summarise


def centered_variances(fitted: Fitted, matrix: Any, scores: Array) -> tuple[HostArray, HostArray]:
    """Of the scores, with divisor N, and their shares of the columns' total.

    Taking the mean's square from an eigenvalue instead would cancel most of its digits.
    """
    of_scores = column_summary(open_source(scores, Layout()))
    variances = of_scores.norms() ** 2 / of_scores.weight
    columns = column_summary(fitted.preparation.of(open_source(matrix, Layout())))
    total = float(((columns.norms() / fitted.scale) ** 2).sum()) / columns.weight
    return variances, variances / (total or 1.0)


def column_summary(source: Source) -> Summary:
    """The means and variances, in float64."""
    backend = source.backend
    batch_rows = max(1, int(SMALL_BYTES / source.row_bytes))
    with backend.active():
        return summarise(
            Scan(source, backend, batch_rows, backend.workers()), "diagonal", IN_FLOAT64
        )
