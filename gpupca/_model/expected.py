"""Rows whose sums of products are those that the complete data is expected to have had.

Each gap's expected value lacks the variance that a true value would have had about it. That
variance is added up in the smaller matrix of products, between the columns or between the rows, and
the filled rows are stretched until their own products include it. Any solver can then take them.
"""

from __future__ import annotations

import numpy as np

from gpupca._backends import Array, Backend, HostArray, spans, to_host
from gpupca._model.factors import FactorModel, Posterior
from gpupca._model.gappy import GappyRows

# Chosen: of the largest eigenvalue. Along a direction with less, the rows hold only rounding.
LEAST_STRETCHED = 1e-11


class Completion:
    """Fills the rows in place, and then stretches them."""

    def __init__(self, rows: GappyRows, model: FactorModel, block_entries: int) -> None:
        self._rows = rows
        self._model = model
        self._backend = backend = rows.backend
        self._block_entries = block_entries
        n, p = rows.values.shape
        self.is_wide = n <= p
        self._varies = backend.put(rows.varies, "float64")
        self._block_rows = model.block_rows(block_entries)

        # For each row: its scores. For each column: the sums of its values, squares and variances.
        self._scores = backend.zeros((n if self.is_wide else 0, model.rank + 1))
        self._score_covariances = backend.zeros((*self._scores.shape, model.rank + 1))
        self._between_columns = backend.zeros((0, 0) if self.is_wide else (p, p))
        sums = backend.zeros((3, p))
        for span, values, is_known in rows.blocks(self._block_rows):
            scores = model.scores(values, is_known)
            is_gap = self._varies - is_known
            values = values + is_gap * (scores.means @ model.loadings.means.T)
            rows.values[span, :] = backend.put(values, rows.precision)
            weights = backend.put(rows.weights[span])
            sums[0, :] += weights @ values
            sums[1, :] += weights @ values**2
            sums[2, :] += weights @ (is_gap * self._cell_variances(scores))
            if self.is_wide:
                self._scores[span, :] = scores.means
                self._score_covariances[span, ...] = scores.covariances
            else:
                is_gap = is_gap * backend.xp.sqrt(weights)[:, None]
                self._add_shared(self._between_columns, is_gap, scores, model.loadings.means)
        first, second, self._unseen = to_host(sums)
        self.mean = first / rows.weights.sum()
        """Expected, in the standardized units of the rows."""
        self.scatter = second - first * self.mean + self._unseen
        """Each column's expected sum of squares about its mean, in the same units."""

    def _cell_variances(self, scores: Posterior) -> Array:
        """The noise, and what is unsure in both the scores and the loadings."""
        xp = self._backend.xp
        loadings = self._model.loadings

        def inner(left: Array, right: Array) -> Array:
            return xp.reshape(left, (left.shape[0], -1)) @ xp.reshape(right, (right.shape[0], -1)).T

        squared_scores = scores.means[:, :, None] * scores.means[:, None, :]
        of_scores = inner(scores.covariances, loadings.second_moments())
        return self._model.noise + of_scores + inner(squared_scores, loadings.covariances)

    def _add_shared(self, total: Array, is_gap: Array, unsure: Posterior, others: Array) -> None:
        """The gaps of one row err alike, as far as its scores are unsure; so do a column's."""
        xp = self._backend.xp
        count, width = unsure.means.shape
        for span in spans(count, max(1, self._block_entries // (width * others.shape[0]))):
            masked = is_gap[span, None, :] * others.T
            weighted = unsure.covariances[span, ...] @ masked
            flat = (-1, others.shape[0])
            total += xp.reshape(masked, flat).T @ xp.reshape(weighted, flat)

    def stretch(self, units: HostArray) -> None:
        """Center the rows and stretch them. `units` weighs the columns, as the analysis does."""
        if self.is_wide:
            self._stretch_between_rows(units / units.max())
        else:
            self._stretch_between_columns()

    def _stretch_between_columns(self) -> None:
        rows = self._rows
        backend = self._backend
        mean = backend.put(self.mean)
        products = backend.zeros(self._between_columns.shape)
        for span, values, _ in rows.blocks(self._block_rows):
            centered = (values - mean) * backend.put(np.sqrt(rows.weights[span]))[:, None]
            products += centered.T @ centered
        growth = _growth(backend, products, self._between_columns, self._unseen) * self._varies
        for span, values, _ in rows.blocks(self._block_rows):
            centered = values - mean
            rows.values[span, :] = backend.put(centered + centered @ growth, rows.precision)

    def _stretch_between_rows(self, units: HostArray) -> None:
        rows = self._rows
        backend = self._backend
        put = backend.put
        n, p = rows.values.shape
        roots = put(np.sqrt(rows.weights))
        columns = list(spans(p, max(1, self._block_entries // n)))
        loadings = self._model.loadings
        products = backend.zeros((n, n))
        shared = backend.zeros((n, n))
        for span in columns:
            centered = put(rows.values[:, span], "float64") - put(self.mean[span])
            centered *= roots[:, None] * put(units[span])
            products += centered @ centered.T
            is_gap = (1 - put(rows.is_known[:, span], "float64")).T * put(units[span])[:, None]
            unsure = Posterior(loadings.means[span, :], loadings.covariances[span, ...])
            self._add_shared(shared, is_gap * roots, unsure, self._scores)

        unseen = np.zeros(n)
        for span, _, is_known in rows.blocks(self._block_rows):
            scores = Posterior(self._scores[span, :], self._score_covariances[span, ...])
            variances = (1 - is_known) * self._cell_variances(scores)
            unseen[span] = rows.weights[span] * to_host(variances @ put(units**2))
        growth = _growth(backend, products, shared, unseen).T * roots / roots[:, None]
        for span in columns:
            centered = put(rows.values[:, span], "float64") - put(self.mean[span])
            rows.values[:, span] = put(centered + growth @ centered, rows.precision)


def _growth(backend: Backend, products: Array, extra: Array, diagonal: HostArray) -> Array:
    """G such that ``A + A G`` has the products ``A'A + extra``, once `extra` has this diagonal."""
    xp = backend.xp
    identity = xp.eye(len(diagonal), dtype=xp.float64, device=backend.device)
    extra += identity * (backend.put(diagonal) - xp.linalg.diagonal(extra))
    del identity
    squares, axes = backend.kernels.eigh(products)
    rank = int(np.count_nonzero(squares > LEAST_STRETCHED * squares[0]))
    lengths = backend.put(np.sqrt(squares[:rank]))[:, None]
    axes = axes[:rank, :]
    gains, turns = backend.kernels.eigh((axes / lengths) @ extra @ (axes / lengths).T)
    gains = backend.put(np.sqrt(1 + np.maximum(gains, 0)) - 1)
    return (turns @ (axes / lengths)).T * gains @ (turns @ (axes * lengths))
