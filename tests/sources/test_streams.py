"""Streams and files give the model of the same rows in memory."""

import itertools
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.support import (
    assert_same_model,
    assert_within_contract,
    covariance_reference,
    decaying,
    host,
    peak_bytes,
)

X = decaying(102, 6, offset=50)
SIZES = [0, 1, *[10] * 10, 1]
BATCHES = np.split(X, np.cumsum(SIZES)[:-1])


@pytest.mark.parametrize("order", range(3))
@pytest.mark.parametrize("kind", [iter, list, lambda batches: batches.__iter__])
def test_batches_of_any_size_in_any_order(place, kind, order):
    shuffled = [
        BATCHES[i].astype(place.dtype)
        for i in np.random.default_rng(order).permutation(len(BATCHES))
    ]
    data = [place(batch) for batch in shuffled]
    model = gpupca.fit(kind(data), 2)
    assert_same_model(model, gpupca.fit(X.astype(place.dtype), 2), place.rtol)
    assert model.report.passes == 1
    assert type(model.components) is type(data[0])


@pytest.mark.parametrize(
    "options",
    [{"scale": True}, {"center": False}, {"weights": np.arange(102) % 3}, {"n_components": 0.8}],
)
def test_options_work_in_one_pass(options):
    assert_same_model(gpupca.fit(iter(BATCHES), **options), gpupca.fit(X, **options))


def test_a_generator_may_refill_its_buffer():
    data = decaying(400_000, 16, np.float32)

    def refilled(length):
        buffer = np.empty((length, 16), np.float32)
        for batch in np.split(data, len(data) // length):
            buffer[:] = batch
            yield buffer

    for length in (100, 100_000):
        assert_within_contract(
            gpupca.fit(refilled(length), 4), data, reference=covariance_reference
        )


def test_a_wide_stream_keeps_to_its_memory_or_says_what_it_needs():
    def batches():
        rng = np.random.default_rng(0)
        directions = rng.standard_normal((3, 20_000), np.float32)
        for _ in range(4):
            yield rng.standard_normal((200, 3), np.float32) @ directions

    with pytest.raises(gpupca.MemoryLimitError, match=r"needs about \d+ GB.*make it repeatable"):
        gpupca.fit(batches(), 2, memory="100MB")
    model, peak = peak_bytes(gpupca.fit, batches, 2, memory="100MB")
    assert peak < 100e6
    assert_same_model(model, gpupca.fit(np.vstack(list(batches())), 2), 1e-4)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_memory_is_kept_and_does_not_grow_with_the_rows(dtype):
    batch = decaying(5000, 40, dtype)
    _, peak = peak_bytes(gpupca.fit, itertools.repeat(batch, 100), 4, memory="8MB")
    assert peak < 8e6


def test_transform_of_a_stream_is_lazy():
    model = gpupca.fit(X, 2)
    assert_allclose(np.vstack(model.transform(BATCHES)), model.transform(X))
    assert_allclose(next(model.transform(itertools.repeat(X))), model.transform(X))
    assert_allclose(model.outliers(iter(BATCHES)).q, model.outliers(X).q)


def exhausted_on_the_second_call():
    once = iter([decaying(500, 200)])
    return lambda: once


@pytest.mark.parametrize(
    ("stream", "options", "message"),
    [
        (lambda: iter([]), {}, "no rows"),
        (lambda: iter([X[:0]]), {}, "no rows"),
        (lambda: iter([X[:1]]), {}, "1 row"),
        (lambda: iter(X), {}, "Batch 0.*1-D"),
        (lambda: iter([X, X[:, :2]]), {}, "Batch 1 of the stream has 2 columns"),
        (lambda: iter([X, X * np.nan]), {}, "NaN.*row 102, column 0"),
        (lambda: iter([X.astype("f4"), X]), {}, "same type"),
        (lambda: iter([X]), {"solver": "krylov"}, "make it repeatable"),
        (lambda: [X], {"solver": "gram"}, "whole matrix in memory"),
        (lambda: iter([X]), {"weights": np.ones(5)}, "more rows than the 5 weights"),
        (lambda: iter([X]), {"weights": np.ones(500)}, "102 rows and 500 weights"),
        (exhausted_on_the_second_call, {"solver": "krylov"}, "new iterator each time"),
    ],
)
def test_bad_streams(stream, options, message):
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.fit(stream(), 2, **options)


@pytest.fixture
def shards(tmp_path):
    for index, batch in enumerate(BATCHES):
        np.save(tmp_path / f"part-{index}.npy", batch)
    return tmp_path


def test_paths_globs_and_lists(shards):
    expected = gpupca.fit(X, 2)
    for data in (
        shards,
        str(shards / "*.npy"),
        sorted(shards.iterdir()),
        gpupca.open_files(shards),
    ):
        assert_same_model(gpupca.fit(data, 2), expected)
    assert_same_model(gpupca.fit(shards, 2, solver="krylov"), expected)
    assert_allclose(expected.transform(shards), expected.transform(X), atol=1e-12)


def test_open_arrays(tmp_path):
    h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
    np.save(tmp_path / "x.npy", X)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        opened = [
            np.load(tmp_path / "x.npy", mmap_mode="r"),
            file.create_dataset("x", data=X),
            zarr.array(X),
        ]
        for data in opened:
            model = gpupca.fit(data, 2)
            assert_same_model(model, gpupca.fit(X, 2))
            assert_allclose(host(model.transform(data)), model.transform(X), atol=1e-12)


def test_a_nan_in_a_shard_names_the_file_and_its_row(shards):
    bad = BATCHES[7].copy()
    bad[4, 1] = np.nan
    np.save(shards / "part-7.npy", bad)
    for run in (gpupca.fit, gpupca.fit(X).transform):
        with pytest.raises(gpupca.InputError, match=r"row 4 of \S*part-7.npy, column 1"):
            run(shards)


def test_files_keep_to_the_memory_limit(tmp_path):
    data = decaying(100_000, 64, np.float16)
    np.save(tmp_path / "x.npy", data)
    model, peak = peak_bytes(gpupca.fit, tmp_path / "x.npy", 4, memory="5MB", device="cpu")
    assert peak < 5e6 < data.nbytes / 2
    assert_within_contract(model, data, reference=covariance_reference)


@pytest.mark.parametrize(
    ("terminal", "shown", "expected"),
    [(False, None, False), (True, None, True), (False, True, True), (True, False, False)],
)
def test_the_progress_bar_is_for_terminals(capsys, monkeypatch, terminal, shown, expected):
    slow_clock = itertools.count(time.monotonic(), 10)
    monkeypatch.setattr(time, "monotonic", lambda: next(slow_clock))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    gpupca.fit(BATCHES, progress=shown)
    captured = capsys.readouterr()
    assert ("gpupca pass 1" in captured.err) == expected
    assert expected or not captured.err + captured.out


@pytest.mark.parametrize("kind", [iter, list])
@pytest.mark.parametrize("cards", [(0, 1, 0), (1, 0, 1), (1, 1, 1)])
def test_blocks_on_other_cards(card, second_card, kind, cards):
    places = [(card, second_card)[index] for index in cards]
    blocks = [place(block) for place, block in zip(places, np.split(X, 3), strict=True)]
    model = gpupca.fit(kind(blocks), 2)
    assert model.report.device == f"cuda:{cards[0]}"
    assert_same_model(model, gpupca.fit(X, 2))
    assert_same_model(gpupca.fit(blocks, 2, solver="krylov", missing="drop"), model)
    scores = [host(part) for part in model.transform(kind(blocks))]
    assert_allclose(np.vstack(scores), model.transform(X), atol=1e-9)
