"""Rows whose sums of products are those that the complete data is expected to have had.

Each gap's expected value lacks the variance that a true value would have had about it. That
variance is added up in the smaller matrix of products, between the columns or between the rows, and
the filled rows are stretched until their own products include it. Any solver can then take them.
"""

from __future__ import annotations

import numpy as np

from gpupca._backends import Array, Backend, HostArray, spans, to_host
from gpupca._stats.factors import FactorModel, Posterior
from gpupca._stats.gappy import GappyRows

# Chosen: of the largest eigenvalue. Along a direction with less, the rows hold only rounding.
LEAST_STRETCHED = 1e-11
SQUARE_BLOCKS = 8  # chosen: a block may have this part of the entries of the square matrices


class Completion:
    """Fills the rows in place, and then stretches them."""

    def __init__(self, rows: GappyRows, model: FactorModel, block_entries: int) -> None:
        self._rows = rows
        self._model = model
        self._backend = backend = rows.backend
        self._loading_moments = model.loadings.second_moments()
        n, p = rows.values.shape
        self.is_wide = n <= p
        self._varies = backend.put(rows.varies, "float64")
        self._block_rows = model.block_rows(block_entries)
        # Shorter blocks would spend their time on adding to the square matrices.
        self._square_block = max(1, block_entries // min(n, p), min(n, p) // SQUARE_BLOCKS)

        # For each row: its scores. For each column: the sums of its values, squares and variances.
        self._scores = backend.zeros((n if self.is_wide else 0, model.rank + 1))
        self._score_covariances = backend.zeros((*self._scores.shape, model.rank + 1))
        self._shared = _SharedErrors(backend, min(n, p), model.rank + 1)
        sums = backend.zeros((3, p))
        length = self._block_rows if self.is_wide else max(self._block_rows, p // SQUARE_BLOCKS)
        for span, values, is_known in rows.blocks(length):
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
                self._shared.add(is_gap, scores.covariances, model.loadings.means)
        first, second, self._unseen = to_host(sums)
        self.mean = first / rows.weights.sum()
        """Expected, in the standardized units of the rows."""
        self.scatter = second - first * self.mean + self._unseen
        """Each column's expected sum of squares about its mean, in the same units."""

    def _cell_variances(self, scores: Posterior) -> Array:
        """The noise, and what is unsure in both the scores and the loadings."""
        loadings = self._model.loadings
        of_scores = _inner(self._backend, scores.covariances, self._loading_moments)
        of_loadings = _inner(self._backend, _outer(scores.means), loadings.covariances)
        return self._model.noise + of_scores + of_loadings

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
        products = backend.zeros((len(self.mean), len(self.mean)))
        for span, values, _ in rows.blocks(self._square_block):
            centered = (values - mean) * backend.put(np.sqrt(rows.weights[span]))[:, None]
            products += centered.T @ centered
        shared = self._shared.total(self._model.loadings.means)
        growth = _growth(backend, products, shared, self._unseen) * self._varies
        for span, values, _ in rows.blocks(self._square_block):
            centered = values - mean
            rows.values[span, :] = backend.put(centered + centered @ growth, rows.precision)

    def _stretch_between_rows(self, units: HostArray) -> None:
        rows = self._rows
        backend = self._backend
        put = backend.put
        n, p = rows.values.shape
        roots = put(np.sqrt(rows.weights))
        columns = list(spans(p, self._square_block))
        loadings = self._model.loadings
        products = backend.zeros((n, n))
        for span in columns:
            centered = put(rows.values[:, span], "float64") - put(self.mean[span])
            centered *= roots[:, None] * put(units[span])
            products += centered @ centered.T
            is_gap = (1 - put(rows.is_known[:, span], "float64")).T * put(units[span])[:, None]
            self._shared.add(is_gap * roots, loadings.covariances[span, ...], self._scores)

        unseen = np.zeros(n)
        for span, _, is_known in rows.blocks(self._block_rows):
            scores = Posterior(self._scores[span, :], self._score_covariances[span, ...])
            variances = (1 - is_known) * self._cell_variances(scores)
            unseen[span] = rows.weights[span] * to_host(variances @ put(units**2))
        shared = self._shared.total(self._scores)
        growth = _growth(backend, products, shared, unseen).T * roots / roots[:, None]
        for span in columns:
            centered = put(rows.values[:, span], "float64") - put(self.mean[span])
            rows.values[:, span] = put(centered + growth @ centered, rows.precision)


class _SharedErrors:
    """The gaps of one row err alike, as far as its scores are unsure; so do a column's.

    Each gap has its own deviation. Their correlations are those of the average row, which makes the
    sum one product, where exact ones would take a product for each factor.
    """

    def __init__(self, backend: Backend, size: int, width: int) -> None:
        self._backend = backend
        self._products = backend.zeros((size, size))
        self._covariance = backend.zeros((width, width))

    def add(self, is_gap: Array, covariances: Array, others: Array) -> None:
        """Some rows' gaps, their scores' covariances, and the loadings. Or the reverse."""
        xp = self._backend.xp
        variances = _inner(self._backend, covariances, _outer(others))
        deviations = is_gap * xp.sqrt(xp.abs(variances))  # rounding may have left one below zero
        self._products += deviations.T @ deviations
        self._covariance += xp.sum(covariances * xp.sum(is_gap**2, axis=1)[:, None, None], axis=0)

    def total(self, others: Array) -> Array:
        """Once, as it uses the products up."""
        xp = self._backend.xp
        turned = others @ self._covariance
        lengths = xp.sqrt(xp.abs(xp.sum(turned * others, axis=1)))
        lengths = xp.where(lengths > 0, lengths, 1.0)[:, None]
        self._products *= (turned / lengths) @ (others / lengths).T
        return self._products


def _outer(vectors: Array) -> Array:
    return vectors[:, :, None] * vectors[:, None, :]


def _inner(backend: Backend, left: Array, right: Array) -> Array:
    """Of each matrix in one stack with each in the other."""
    xp = backend.xp
    return xp.reshape(left, (left.shape[0], -1)) @ xp.reshape(right, (right.shape[0], -1)).T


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
