"""Dask arrays, in this process and on a real cluster of worker processes."""

import contextlib
import os
import pathlib
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca._backends import HOST
from gpupca._backends.cpu import threads
from gpupca._backends.cpu.threads import blas_threads
from tests.support import (
    assert_same_model,
    assert_within_contract,
    covariance_reference,
    decaying,
    host,
)

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

X = decaying(3000, 12, offset=100)


def test_uniform_square_array():
    values = np.random.default_rng(0).random((1000, 1000))
    assert_within_contract(gpupca.fit(da.from_array(values, (250, 500)), 5), values)


@pytest.mark.parametrize("solver", ["auto", "svd", "krylov"])
@pytest.mark.parametrize("chunks", [(400, -1), (400, 5), ((0, 1, 2999), -1)])
def test_any_chunking(chunks, solver):
    options = {"n_components": 3, "solver": solver, "scale": True, "weights": np.arange(3000) % 3}
    assert_same_model(gpupca.fit(da.from_array(X, chunks), **options), gpupca.fit(X, **options))


def test_unknown_chunk_sizes():
    array, keep = da.from_array(X, (400, 5)), X[:, 0] > np.median(X[:, 0])
    filtered = array[da.from_array(keep, 400)]
    model = gpupca.fit(filtered, 3)
    assert_same_model(model, gpupca.fit(X[keep], 3))
    assert_same_model(gpupca.fit(filtered, 3, weights=np.ones(1500)), model)
    assert_allclose(model.transform(filtered).compute(), model.transform(X[keep]))
    assert np.isnan(filtered.shape[0])


def test_sparse_chunks():
    sp = pytest.importorskip("scipy.sparse")
    values = np.random.default_rng(0).poisson(0.2, (900, 40))
    array = da.from_array(values, (200, -1)).map_blocks(sp.csr_array)
    model = gpupca.fit(array, 3)
    assert_same_model(model, gpupca.fit(values, 3))
    assert_allclose(model.transform(array).compute(), model.transform(values))


def test_chunks_on_a_card(card):
    array = da.from_array(X, (700, -1)).map_blocks(card, meta=card(X[:0, :0]))
    model = gpupca.fit(array, 3)
    assert model.report.backend == "cupy"
    assert_same_model(model, gpupca.fit(X, 3))
    assert_allclose(
        host(model.transform(array).to_delayed()[0, 0].compute()), model.transform(X[:700])
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.blas_threads
def test_tall_data_is_read_once_and_transform_is_lazy(dtype):
    limits = []

    def read(chunk):
        limits.append(blas_threads())
        return chunk

    values = decaying(3000, 12, dtype, power=3)
    array = da.from_array(values, (300, -1)).map_blocks(read, meta=values[:0])
    model = gpupca.fit(array)
    scores, errors = model.transform(array), model.reconstruction_error(array)
    assert limits == [1] * 10
    assert (scores.shape, scores.dtype, errors.shape) == ((3000, 12), dtype, (3000,))
    assert_allclose(scores.compute(), model.transform(values), atol=1e-6)
    assert_allclose(errors.compute(), model.reconstruction_error(values), atol=1e-6)


class PerThreadBlas(threading.local):
    """As in MKL and OpenMP builds, a limit holds only for the thread that set it."""

    num_threads = 8

    @contextlib.contextmanager
    def limit(self, limits):
        before = self.num_threads
        self.num_threads = limits
        yield
        self.num_threads = before


@pytest.mark.parametrize("kernel", ["scatter", "project"])
def test_tasks_use_one_blas_thread_where_the_limit_is_per_thread(monkeypatch, kernel):
    blas = PerThreadBlas()
    controller = SimpleNamespace(lib_controllers=[blas], limit=blas.limit)
    original = getattr(type(HOST.kernels), kernel)
    limits = []

    def recording(*arguments, **options):
        if threading.current_thread() is not threading.main_thread():
            limits.append(blas.num_threads)
        return original(*arguments, **options)

    monkeypatch.setattr(threads, "_blas", lambda: controller)
    monkeypatch.setattr(type(HOST.kernels), kernel, recording)
    array = da.from_array(X, (300, -1))
    with threads.own_cores():  # as another fit would, so that no task is the owner
        gpupca.fit(array, 3).transform(array).compute()
    assert set(limits) == {1}


def test_missing_values():
    values = X.copy()
    values[2345, 7] = np.nan
    array = da.from_array(values, (400, -1))
    with pytest.raises(gpupca.InputError, match="row 2345, column 7"):
        gpupca.fit(array)
    model = gpupca.fit(array, missing="drop")
    assert model.report.dropped_rows == 1
    assert_same_model(model, gpupca.fit(np.delete(values, 2345, axis=0)))


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    dashboards = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),  # it would move chunks
        distributed.LocalCluster(**options, **dashboards) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def test_on_a_cluster_only_summaries_travel(client):
    array = da.random.default_rng(0).standard_normal((400_000, 20), chunks=(25_000, -1)).persist()
    distributed.wait(array)

    def received():
        totals = client.run(
            lambda dask_worker: (
                dask_worker.state.transfer_incoming_bytes
                + sum(entry["total"] for entry in dask_worker.transfer_incoming_log)
            )
        )
        return sum(totals.values())

    model = gpupca.fit(array, 3)
    assert 0 < received() < array.nbytes / 100
    values = array.compute()
    for fitted in (model, gpupca.fit(array, 3, solver="krylov")):
        assert_within_contract(fitted, values, reference=covariance_reference)
    assert_allclose(model.transform(array).compute(), model.transform(values), atol=1e-12)


def test_a_worker_killed_mid_fit(client, tmp_path):
    def die_once(chunk, folder):
        reads = pathlib.Path(folder, "reads")
        with reads.open("a") as log:
            log.write(".")
        if reads.stat().st_size >= 12:
            try:
                pathlib.Path(folder, "killed").touch(exist_ok=False)
            except FileExistsError:
                return chunk
            os._exit(1)
        return chunk

    array = da.from_array(X, (150, -1)).map_blocks(die_once, str(tmp_path), meta=X[:0])
    model = gpupca.fit(array, 3)
    assert (tmp_path / "killed").exists()
    assert_same_model(model, gpupca.fit(X, 3))
