"""Saved models."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from tests.support import decaying, host

X = decaying(50, 5)
FIGURES = [
    "components",
    "explained_variance",
    "explained_variance_ratio",
    "singular_values",
    "total_variance",
    "noise_variance",
    "mean",
    "scale",
    "loadings",
    "n_samples",
    "n_components",
    "whiten",
    "center",
    "resolved",
]


@pytest.fixture
def saved(tmp_path):
    gpupca.fit(X, 2).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def test_round_trip_and_use_with_numpy_alone(place, tmp_path):
    values = X.astype(place.dtype)
    model = gpupca.fit(place(values), 3, scale=True, whiten=True, missing="drop")
    model.save(tmp_path / "no suffix")
    loaded, model = gpupca.load(tmp_path / "no suffix"), model.to("cpu")
    assert loaded.report == model.report
    assert_array_equal(loaded.transform(values), model.transform(values))
    with np.load(tmp_path / "no suffix", allow_pickle=False) as file:
        for name in FIGURES:
            assert_array_equal(getattr(loaded, name), getattr(model, name))
            assert_array_equal(file[name], getattr(model, name))
        scores = (values - file["mean"]) / file["scale"] @ file["components"].T
        assert_allclose(
            scores / np.sqrt(file["explained_variance"]), host(model.transform(values)), atol=1e-5
        )


def test_a_model_with_no_row_count(tmp_path):
    gpupca.from_covariance(np.cov(X.T)).save(tmp_path / "m.npz")
    assert gpupca.load(tmp_path / "m.npz").n_samples is None


def test_the_committed_version_1_file_opens_whole():
    """It holds ``fit(frame, 2, scale=True, whiten=True, missing="drop")`` of the rows below."""
    rows = np.array([[1, 2, 7], [2, 1, 5], [4, 6, 4], [5, 4, 4], [9, 7, 1], [3, 3, np.nan]])
    model = gpupca.load(Path(__file__).with_name("model-v1.npz"))
    fresh = gpupca.fit(rows, 2, scale=True, whiten=True, missing="drop")
    for name in FIGURES:
        assert_allclose(getattr(model, name), getattr(fresh, name), 1e-9)
    assert model.feature_names == ("length", "width", "höhe")
    assert (model.report.solver, model.report.dropped_rows) == ("covariance", 1)
    assert_allclose(model.transform(rows), fresh.transform(rows), 1e-9)
    assert_allclose(model.outliers(rows).q_limit, fresh.outliers(rows).q_limit, 1e-6)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def fail(file, **arrays):
        file.write(b"half")
        raise OSError("disk full")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="disk full"):
        gpupca.fit(X, 3).save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_no_damage_goes_unnoticed(saved):
    good, model = saved.read_bytes(), gpupca.load(saved)
    flips = (
        good[:at] + bytes([good[at] ^ 0x41]) + good[at + 1 :] for at in range(0, len(good), 13)
    )
    refused = 0
    for damaged in (b"", good[:100], good[:-30], *flips):
        saved.write_bytes(damaged)
        try:
            loaded = gpupca.load(saved)
        except gpupca.InputError:
            refused += 1
        else:  # the byte was one that zip files do not use
            for name in FIGURES:
                assert_array_equal(getattr(loaded, name), getattr(model, name))
    assert refused > len(good) / 13 / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "version 2.*Upgrade gpupca"),
        ({"format": "other"}, "not a gpupca model"),
        ({"mean": np.zeros(4)}, "damaged.*mean"),
        ({"scale": np.zeros(5)}, "damaged"),
        ({"components": np.full((2, 5), np.nan)}, "damaged.*components"),
        ({"mean": np.array([None] * 5)}, "damaged"),
    ],
)
def test_newer_foreign_or_inconsistent_files(saved, change, message):
    with np.load(saved) as file:
        entries = dict(file)
    np.savez(saved, **entries | change)
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.load(saved)


def test_not_a_model(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with pytest.raises(gpupca.InputError, match="not a gpupca model"):
        gpupca.load(tmp_path / "x.npy")
    with pytest.raises(gpupca.InputError, match="Check the path"):
        gpupca.load(tmp_path / "absent.npz")
