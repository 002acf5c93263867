"""Data with a known answer, and the contract as an assertion."""

import contextlib
import io
import os
import tracemalloc
from unittest import mock

import numpy as np

from gpupca._backends import to_host as host
from gpupca._check import hard_cases

IN_CI = bool(os.environ.get("CI"))
SOLVERS = ["covariance", "gram", "svd", "krylov"]


def peak_bytes(function, *args, **kwargs):
    """The result, and the most that NumPy and Python had allocated on the way."""
    tracemalloc.start()
    try:
        return function(*args, **kwargs), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@contextlib.contextmanager
def calls_to(owner, name):
    """Yields a list of the positional arguments of each call to this method, its object first."""
    calls = []
    method = getattr(owner, name)

    def spy(*args, **options):
        calls.append(args)
        return method(*args, **options)

    with mock.patch.object(owner, name, spy):
        yield calls


def command(*words):
    """Run `gpupca` in this process. Returns its exit status and its standard error."""
    from gpupca.cli import main

    with contextlib.redirect_stderr(io.StringIO()) as errors:
        return main([str(word) for word in words]), errors.getvalue()


def decaying(n, p, dtype=np.float64, *, power=1.0, offset=0.5, seed=0):
    """Eigenvalues near ``i ** -power`` along random directions; means near `offset` spreads."""
    rng, rank = np.random.default_rng(seed), min(n, p)
    directions = np.linalg.qr(rng.standard_normal((p, rank)))[0].T
    X = rng.standard_normal((n, rank)) * np.arange(1, rank + 1) ** (-power / 2) @ directions
    return (X + offset * X.std(axis=0) * rng.standard_normal(p)).astype(dtype)


def covariance_reference(X, k):
    """As good as `hard_cases.reference` if X is well conditioned, and far faster if it is tall."""
    mean = X.mean(axis=0, dtype=float)
    centered = X - mean
    eigenvalues, vectors = np.linalg.eigh(centered.T @ centered / (len(X) - 1))
    eigenvalues, components = eigenvalues[::-1], vectors.T[::-1]
    assert eigenvalues[-1] > 1e-5 * eigenvalues[0]
    factor = np.sqrt(eigenvalues)[:, None] * components
    return hard_cases.Reference(eigenvalues[:k], components[:k], mean, factor)


def assert_within_contract(model, X, dtype=None, reference=hard_cases.reference):
    """Score a centered, unscaled model against the true PCA of X."""
    truth = reference(X, model.n_components)
    figures = (model.explained_variance, model.components, model.mean)
    score = hard_cases.score(truth, dtype or X.dtype, *map(host, figures))
    assert score.ok, (score, model.report)
    return score


def assert_same_model(model, other, rtol=1e-8):
    """Signs included. Components get the root of the eigenvalues' tolerance."""
    largest = float(host(other.explained_variance)[0])
    for name, atol in (("explained_variance", 1e-3 * rtol * largest), ("mean", rtol), ("scale", 0)):
        np.testing.assert_allclose(
            host(getattr(model, name)), host(getattr(other, name)), rtol, atol
        )
    np.testing.assert_allclose(host(model.components), host(other.components), 0, rtol**0.5)
    np.testing.assert_allclose(model.total_variance, other.total_variance, rtol)
    assert model.n_samples == other.n_samples
