"""A factor model of rows that have gaps, fitted by variational EM.

A row is ``x = W z + noise``. Its scores z are standard normal, but for the last, which is 1 and so
carries the mean. Each column has a noise variance of its own. The rows of W have a common normal
prior, which is learned too: it holds back columns with few values, and lets spare factors fade.
docs/mathematics.md has the formulas.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._backends import Array, Backend, HostArray, to_host
from gpupca._model.extrapolation import Extrapolator
from gpupca._model.gappy import GappyRows

MOST_ROUNDS = 200  # chosen
SETTLED = 3e-4  # chosen: the relative change in one round, far below any sampling error
NOISE_SLACK = 10  # chosen: noise variances are far less well determined, and may change more
LEAST_NOISE = 1e-10  # chosen, of a column's variance: data of exact rank still has a density
LEAST_FIRST_NOISE = 0.05  # chosen: a column that starts with less is trusted too soon
PRIOR_ROWS = 1.0  # chosen: a column's noise leans on the others' as on so many rows of its own
LEAST_PRIOR = 1e-12  # chosen: the variance to which an unused factor's loadings can fade


class Posterior(NamedTuple):
    """Of the scores of some rows, or of the loadings of each column."""

    means: Array
    covariances: Array

    def second_moments(self) -> Array:
        return self.covariances + self.means[:, :, None] * self.means[:, None, :]


class Triangle:
    """Stacks of symmetric matrices as rows of their upper triangles, which halves the products."""

    def __init__(self, backend: Backend, size: int) -> None:
        rows, columns = np.triu_indices(size)
        places = np.zeros((size, size), np.int64)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        self._xp = backend.xp
        self._size = size
        self._upper = backend.put(rows * size + columns)
        self._places = backend.put(places.ravel())

    def pack(self, matrices: Array) -> Array:
        return self._xp.take(self._xp.reshape(matrices, (-1, self._size**2)), self._upper, axis=1)

    def unpack(self, rows: Array) -> Array:
        entries = self._xp.take(rows, self._places, axis=1)
        return self._xp.reshape(entries, (-1, self._size, self._size))


class FactorModel:
    """The loadings, with the mean as their last column, and the noise."""

    def __init__(self, backend: Backend, loadings: Posterior, noise: Array) -> None:
        self.backend = backend
        self.loadings = loadings
        self.noise = noise
        self.rank = loadings.means.shape[1] - 1
        self.triangle = Triangle(backend, self.rank + 1)
        self._precision_terms = self.triangle.pack(loadings.second_moments()) / noise[:, None]
        self._weighted_loadings = loadings.means[:, : self.rank] / noise[:, None]
        self._identity = backend.put(np.eye(self.rank))

    def block_rows(self, entries: int) -> int:
        """So that neither the rows nor their covariances have more entries than this."""
        return max(1, entries // max(self.noise.shape[0], (self.rank + 1) ** 2))

    def scores(self, values: Array, is_known: Array) -> Posterior:
        """The E-step, for a block of `GappyRows`."""
        rank = self.rank
        terms = self.triangle.unpack(is_known @ self._precision_terms)
        covariances = self.backend.zeros(terms.shape)
        inverses = self.backend.xp.linalg.inv(terms[:, :rank, :rank] + self._identity)
        covariances[:, :rank, :rank] = inverses
        evidence = values @ self._weighted_loadings - terms[:, :rank, rank]
        means = self.backend.zeros(terms.shape[:2]) + 1
        means[:, :rank] = (inverses @ evidence[:, :, None])[:, :, 0]
        return Posterior(means, covariances)


class Fit(NamedTuple):
    model: FactorModel
    rounds: int
    converged: bool


def fit(rows: GappyRows, first_loadings: HostArray, block_entries: int) -> Fit:
    """From rough loadings of shape (p, rank)."""
    backend = rows.backend
    p, rank = first_loadings.shape
    means = np.column_stack([first_loadings, np.zeros(p)])
    noise = np.maximum(1 - (first_loadings**2).sum(axis=1), LEAST_FIRST_NOISE)
    covariances = backend.zeros((p, rank + 1, rank + 1))
    extrapolator = Extrapolator()
    for rounds in range(1, MOST_ROUNDS + 1):
        model = FactorModel(backend, Posterior(backend.put(means), covariances), backend.put(noise))
        loadings, new_noise = _em_step(rows, model, model.block_rows(block_entries))
        del model
        new_means = to_host(loadings.means)
        covariances = loadings.covariances
        is_settled = _change(means, noise, new_means, new_noise) <= SETTLED
        if is_settled or rounds == MOST_ROUNDS:
            break
        jumped = extrapolator.go_on_from(np.column_stack([new_means, np.sqrt(new_noise)]))
        means = jumped[:, :-1]
        # A jump may overshoot, and a column with too little noise is slow to recover.
        noise = np.maximum(jumped[:, -1], np.sqrt(new_noise) / 2) ** 2
    return Fit(FactorModel(backend, loadings, backend.put(new_noise)), rounds, is_settled)


def _em_step(rows: GappyRows, model: FactorModel, block_rows: int) -> tuple[Posterior, HostArray]:
    """Better loadings and noise."""
    backend = rows.backend
    xp = backend.xp
    triangle = model.triangle
    p, width = model.loadings.means.shape

    # For each column, sums over the rows in which it is known.
    moments = backend.zeros((p, width * (width + 1) // 2))
    products = backend.zeros((p, width))
    all_moments = backend.zeros(moments.shape[1:])
    for span, values, is_known in rows.blocks(block_rows):
        weights = backend.put(rows.weights[span])
        scores = model.scores(values, is_known)
        packed = triangle.pack(scores.second_moments())
        all_moments += weights @ packed
        moments += is_known.T @ (packed * weights[:, None])
        products += values.T @ (scores.means * weights[:, None])
    moments = triangle.unpack(moments)

    # The M-step is a ridge regression of each column on the scores.
    prior = backend.put(_prior_precision(rows, model))
    covariances = xp.linalg.inv(moments / model.noise[:, None, None] + prior)
    means = (covariances @ (products / model.noise[:, None])[:, :, None])[:, :, 0]
    loadings = Posterior(means, covariances)
    explained = xp.sum(moments * loadings.second_moments(), axis=(1, 2))
    explained = to_host(2 * xp.sum(means * products, axis=1) - explained)
    noise = _noise(rows, rows.known_weights - explained)

    # Making the scores standard again changes no prediction, and saves most of the rounds.
    score_moments = to_host(triangle.unpack(all_moments[None, :]))[0] / rows.weights.sum()
    turn = backend.put(_standardizing(score_moments))
    return Posterior(means @ turn, turn.T @ covariances @ turn), noise


def _prior_precision(rows: GappyRows, model: FactorModel) -> HostArray:
    """The loadings' own mean square. A mean's prior is one deviation wide."""
    backend = rows.backend
    rank = model.rank
    shares = backend.put(rows.varies / rows.varies.sum())
    moments = backend.xp.reshape(model.loadings.second_moments(), (len(rows.varies), -1))
    covariance = to_host(shares @ moments).reshape(rank + 1, rank + 1)[:rank, :rank]
    precision = np.eye(rank + 1)
    precision[:rank, :rank] = np.linalg.inv(covariance + LEAST_PRIOR * np.eye(rank))
    return precision


def _noise(rows: GappyRows, residual_squares: HostArray) -> HostArray:
    squares = np.maximum(residual_squares, LEAST_NOISE * rows.known_weights)
    typical = np.median(squares[rows.varies] / rows.known_weights[rows.varies])
    return (squares + PRIOR_ROWS * typical) / (rows.known_weights + PRIOR_ROWS)


def _standardizing(moments: HostArray) -> HostArray:
    """The matrix that takes standard scores, and their 1, to scores with these second moments."""
    mean = moments[:-1, -1]
    variances, axes = np.linalg.eigh(moments[:-1, :-1] - np.outer(mean, mean))
    turn = np.eye(len(moments))
    turn[:-1, :-1] = axes * np.sqrt(variances) @ axes.T
    turn[:-1, -1] = mean
    return turn


def _change(
    means: HostArray, noise: HostArray, new_means: HostArray, new_noise: HostArray
) -> float:
    """The largest of three: of the covariance W W', of the mean and of the noise."""
    old = means[:, :-1]
    new = new_means[:, :-1]
    size = np.linalg.norm(new.T @ new) ** 2
    moved = size + np.linalg.norm(old.T @ old) ** 2 - 2 * np.linalg.norm(old.T @ new) ** 2
    of_covariance = max(moved, 0) / (size + len(noise))
    of_mean = np.mean((new_means[:, -1] - means[:, -1]) ** 2)
    of_noise = np.mean(np.log(new_noise / noise) ** 2) / NOISE_SLACK**2
    return math.sqrt(max(of_covariance, of_mean, of_noise))
