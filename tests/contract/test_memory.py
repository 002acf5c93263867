"""`memory=` holds on every route, results included, or the fit is refused."""

import numpy as np
import pytest

import gpupca
from gpupca._backends.cpu.backend import HostBackend
from tests.support import SOLVERS, peak_bytes

rng = np.random.default_rng


def falling(n, p, dtype=np.float32):
    return (rng(0).standard_normal((n, p)) / np.sqrt(np.arange(1, p + 1))).astype(dtype)


def assert_holds_at_the_least_limit(data, k, **options):
    gpupca.fit(falling(300, 150), 2, solver="krylov")  # imports are not the fit's memory
    for limit in 1e6 * 1.3 ** np.arange(20):
        try:
            _, peak = peak_bytes(gpupca.fit, data, k, memory=int(limit), device="cpu", **options)
        except gpupca.MemoryLimitError:
            continue
        assert peak < limit
        return
    pytest.fail("no limit was enough")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("k", [2, 60, 0.9])
def test_every_solver_and_count(solver, k):
    assert_holds_at_the_least_limit(falling(400, 300, np.float64), k, solver=solver)


@pytest.mark.parametrize("solver", ["gram", "svd", "krylov"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_very_wide_rows(solver, is_sparse):
    X = falling(30, 10_000)
    if is_sparse:
        X = pytest.importorskip("scipy.sparse").csr_array(X * (rng(1).random(X.shape) < 0.1))
    assert_holds_at_the_least_limit(X, 2, solver=solver, scale=not is_sparse)


@pytest.mark.parametrize("options", [{}, {"precision": "mixed"}, {"solver": "krylov"}], ids=str)
def test_very_narrow_rows(options):
    assert_holds_at_the_least_limit(falling(200_000, 4, np.float64), 1, **options)


def test_a_list_of_blocks_and_a_share():
    assert_holds_at_the_least_limit(np.array_split(falling(400, 400, np.float64), 7), 0.9)


def test_components_past_the_rank_count():
    """With these weights N is 100,000, so all 30,000 components are asked for."""
    X = falling(100, 30_000)

    def refused():
        with pytest.raises(gpupca.MemoryLimitError, match="fewer components"):
            gpupca.fit(X, weights=np.full(100, 1000), memory="500MB")

    assert peak_bytes(refused)[1] < 1e6


def test_a_share_that_needs_many_components_is_refused_before_they_are_made():
    X = rng(0).standard_normal((200, 10_000), np.float32)

    def refused():
        with pytest.raises(gpupca.MemoryLimitError, match="components would not fit"):
            gpupca.fit(X, 0.95, memory="50MB", solver="gram")

    assert peak_bytes(refused)[1] < 50e6


def test_moments_keep_to_the_limit():
    assert_holds_at_the_least_limit(gpupca.Moments.of(falling(2000, 300)), None)


def test_many_cores_get_no_more_workers_than_the_work_repays(monkeypatch):
    asked, mapped = [], HostBackend.map
    monkeypatch.setattr(HostBackend, "workers", lambda self: 128)
    monkeypatch.setattr(HostBackend, "map", lambda *args: asked.append(args[3]) or mapped(*args))
    gpupca.fit(falling(10_000, 500), 100, device="cpu")
    assert 2 <= max(asked) <= 5
