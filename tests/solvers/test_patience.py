"""When an iteration is given up for another method."""

import numpy as np
import pytest

import gpupca
from gpupca._accuracy.contract import Contract, TooSlow, Wanted
from gpupca._backends import HOST
from gpupca._eigen import deflation, dense, lanczos
from gpupca._eigen.basis import Task

SIZE = 600
WIDTH = 8
# A few large eigenvalues over a flat bulk, as in single-cell counts.
VALUES = np.concatenate([np.linspace(60, 10, 12), np.linspace(2, 1, SIZE - 12)])
VALUES /= VALUES.sum()


def steps_to_converge(time_limit):
    """With steps that count as a second each."""
    steps = []
    task = Task(
        apply=lambda vectors: steps.append(1) or vectors * VALUES,
        backend=HOST,
        shares=VALUES,
        rank=SIZE,
        wanted=Wanted(16),
        contract=Contract.of("float32", None),
        step_seconds=1.0,
        time_limit=time_limit,
    )
    found = deflation.leading(task, WIDTH, seed=0)
    np.testing.assert_allclose(found.leading, VALUES[:16], rtol=1e-4)
    return len(steps)


def test_an_iteration_near_its_end_is_allowed_to_finish(monkeypatch):
    needed = steps_to_converge(np.inf)
    time_limit = 0.85 * needed / lanczos.BACKSTOP
    assert steps_to_converge(time_limit) == needed
    monkeypatch.setattr(lanczos, "NEAR_END", 0)
    with pytest.raises(TooSlow):
        steps_to_converge(time_limit)


def test_an_iteration_far_from_its_end_is_given_up():
    with pytest.raises(TooSlow):
        steps_to_converge(steps_to_converge(np.inf) / 6)


def test_a_spectrum_too_steep_for_filters_needs_no_full_eigensolve(monkeypatch):
    monkeypatch.setattr(dense, "solve_whole", lambda *_: pytest.fail("the whole was solved"))
    variances = np.maximum(0.88 ** np.arange(1200), 1e-8)
    half = np.diag(np.sqrt(variances))
    X = np.vstack([half, -half])
    model = gpupca.fit(X, 100, solver="covariance", precision="full", device="cpu")
    np.testing.assert_allclose(model.explained_variance, variances[:100] * 2 / 2399, rtol=1e-9)
