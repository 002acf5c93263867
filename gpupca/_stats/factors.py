"""A factor model of rows that have gaps, fitted by variational EM.

A row is ``x = W z + noise``. Its scores z are standard normal, but for the last, which is 1 and so
carries the mean. Each column has a noise variance of its own. The rows of W have a common normal
prior, which is learned too: it holds back columns with few values, and lets spare factors fade.
docs/mathematics.md has the formulas.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from gpupca._backends import Array, Backend, HostArray, spans, to_host
from gpupca._stats.gappy import GappyRows

MOST_ROUNDS = 200  # chosen: tens are usual, and a model that needs more is barely determined
SETTLED = 3e-4  # chosen: the relative change in one round, far below any sampling error
NOISE_SLACK = 10  # chosen: noise variances are far less well determined, and may change more
# Measured, as a share of a column's variance: data of exact rank still has a density, and the
# precisions that are inverted keep enough digits. At 1e-10 they do not.
LEAST_NOISE = 1e-7
LEAST_FIRST_NOISE = 0.05  # chosen: a column that starts with less is trusted too soon
PRIOR_ROWS = 1.0  # chosen: a column's noise leans on the others' as on so many rows of its own
LEAST_PRIOR = 1e-12  # chosen: the variance to which an unused factor's loadings can fade
MOST_SWEPT = 16  # measured: LAPACK inverts larger matrices faster, though it takes them one by one
LEAST_SHARED_BLOCKS = 8  # chosen: fewer are not worth threads

GROWTH = 4  # chosen: of the longest jump, each time that it is reached
FAST_RATE = 0.6  # chosen: steps that shrink faster need no jump, and one would unsettle them


class Posterior(NamedTuple):
    """Of the scores of some rows, or of the loadings of each column."""

    means: Array
    covariances: Array

    def second_moments(self) -> Array:
        return self.covariances + self.means[:, :, None] * self.means[:, None, :]


class Triangle:
    """Stacks of symmetric matrices as rows of their upper triangles, which halves the products.

    In memory the stack is the last axis, so that NumPy's inner loops are long.
    """

    def __init__(self, backend: Backend, size: int) -> None:
        rows, columns = np.triu_indices(size)
        places = np.zeros((size, size), np.int64)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        self._xp = backend.xp
        self._size = size
        self._upper = backend.put(rows * size + columns)
        self._places = backend.put(places.ravel())

    def pack(self, matrices: Array) -> Array:
        xp = self._xp
        entries = xp.reshape(xp.permute_dims(matrices, (1, 2, 0)), (self._size**2, -1))
        return xp.take(entries, self._upper, axis=0).T

    def unpack(self, rows: Array) -> Array:
        xp = self._xp
        entries = xp.reshape(xp.take(rows.T, self._places, axis=0), (self._size, self._size, -1))
        return xp.permute_dims(entries, (2, 0, 1))


def _inverses(backend: Backend, matrices: Array) -> Array:
    """Of positive definite matrices, which are used up. Sweeping each pivot leaves minus these."""
    size = matrices.shape[1]
    if size > MOST_SWEPT or backend.is_gpu:
        return backend.xp.linalg.inv(matrices)
    for i in range(size):
        reciprocal = 1 / matrices[:, i, i]
        row = matrices[:, i, :] * reciprocal[:, None]
        matrices -= matrices[:, :, i : i + 1] * row[:, None, :]
        matrices[:, i, :] = row
        matrices[:, :, i] = row
        matrices[:, i, i] = -reciprocal
    return -matrices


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
        xp = self.backend.xp
        terms = self.triangle.unpack((self._precision_terms.T @ is_known.T).T)
        evidence = (self._weighted_loadings.T @ values.T).T - terms[:, :rank, rank]
        inverses = _inverses(self.backend, terms[:, :rank, :rank] + self._identity)
        means = xp.ones_like(terms[:, :, rank])
        means[:, :rank] = xp.sum(inverses * evidence[:, None, :], axis=2)
        covariances = xp.zeros_like(terms)
        covariances[:, :rank, :rank] = inverses
        return Posterior(means, covariances)


class Fit(NamedTuple):
    model: FactorModel
    rounds: int
    converged: bool


def fit(rows: GappyRows, first_loadings: HostArray, block_entries: int, workers: int) -> Fit:
    """From rough loadings of shape (p, rank)."""
    backend = rows.backend
    p, rank = first_loadings.shape
    means = np.column_stack([first_loadings, np.zeros(p)])
    noise = np.maximum(1 - (first_loadings**2).sum(axis=1), LEAST_FIRST_NOISE)
    covariances = backend.zeros((p, rank + 1, rank + 1))
    extrapolator = Extrapolator()
    for rounds in range(1, MOST_ROUNDS + 1):
        model = FactorModel(backend, Posterior(backend.put(means), covariances), backend.put(noise))
        loadings, new_noise = _em_step(rows, model, model.block_rows(block_entries), workers)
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


def _sums_over(rows: GappyRows, model: FactorModel, span: slice) -> tuple[Array, Array, Array]:
    """The scores' moments; and for each column, where known, those and its products with them."""
    values, is_known = rows.block(span)
    weights = rows.backend.put(rows.weights[span])[:, None]
    scores = model.scores(values, is_known)
    packed = model.triangle.pack(scores.second_moments()) * weights
    total = rows.backend.xp.sum(packed, axis=0)
    return total, is_known.T @ packed, values.T @ (scores.means * weights)


def _em_step(
    rows: GappyRows, model: FactorModel, block_rows: int, workers: int
) -> tuple[Posterior, HostArray]:
    """Better loadings and noise."""
    backend = rows.backend
    xp = backend.xp
    triangle = model.triangle
    blocks = list(spans(len(rows.weights), block_rows))
    if len(blocks) < LEAST_SHARED_BLOCKS:
        workers = 1
    sums = backend.map(functools.partial(_sums_over, rows, model), blocks, workers)
    all_moments, moments, products = next(sums)
    for block_total, block_moments, block_products in sums:
        all_moments += block_total
        moments += block_moments
        products += block_products
    moments = triangle.unpack(moments)

    # The M-step is a ridge regression of each column on the scores.
    prior = backend.put(_prior_precision(rows, model))
    covariances = _inverses(backend, moments / model.noise[:, None, None] + prior)
    means = xp.sum(covariances * (products / model.noise[:, None])[:, None, :], axis=2)
    loadings = Posterior(means, covariances)
    explained = xp.sum(moments * loadings.second_moments(), axis=(1, 2))
    explained = to_host(2 * xp.sum(means * products, axis=1) - explained)
    noise = _noise(rows, rows.known_weights - explained)

    # Making the scores standard again changes no prediction, and saves most of the rounds.
    score_moments = to_host(triangle.unpack(all_moments[None, :]))[0] / rows.weights.sum()
    turn = backend.put(_standardizing(score_moments))
    half_turned = xp.tensordot(covariances, turn, axes=((1,), (0,)))
    return Posterior(means @ turn, xp.tensordot(half_turned, turn, axes=((1,), (0,)))), noise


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


class Extrapolator:
    """SQUAREM (Varadhan and Roland, 2008): after two slow steps, a jump along their parabola."""

    def __init__(self) -> None:
        self._iterates: list[HostArray] = []
        self._longest = 1.0

    def go_on_from(self, iterate: HostArray) -> HostArray:
        """The input of the next step, given the output of the last."""
        self._iterates.append(iterate)
        if len(self._iterates) < 3:
            return iterate
        first, second, third = self._iterates
        step = second - first
        if np.linalg.norm(third - second) < FAST_RATE * np.linalg.norm(step):
            del self._iterates[0]
            return iterate
        self._iterates = []  # the step after a jump only settles it
        bend = third - second - step
        bend_length = np.linalg.norm(bend)
        if not bend_length > 0:
            return iterate
        length = min(max(1.0, float(np.linalg.norm(step) / bend_length)), self._longest)
        if length == self._longest:
            self._longest *= GROWTH
        return first + 2 * length * step + length**2 * bend
