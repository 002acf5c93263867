"""Saved models."""

import dataclasses
import gzip
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from tests.support import decaying, host, peak_bytes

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


def entries_of(path):
    with np.load(path) as file:
        return dict(file)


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


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_committed_files_open_whole_and_can_be_saved_again(version, tmp_path):
    """They hold ``fit(frame, 2, scale=True, whiten=True, missing="drop")`` of the rows below."""
    rows = np.array([[1, 2, 7], [2, 1, 5], [4, 6, 4], [5, 4, 4], [9, 7, 1], [3, 3, np.nan]])
    fresh = gpupca.fit(rows, 2, scale=True, whiten=True, missing="drop")
    opened = gpupca.load(Path(__file__).with_name(f"model-v{version}.npz"))
    opened.save(tmp_path / "again.npz")
    for model in (opened, gpupca.load(tmp_path / "again.npz")):
        for name in FIGURES:
            assert_allclose(getattr(model, name), getattr(fresh, name), 1e-9)
        assert model.feature_names == ("length", "width", "höhe")
        assert (model.report.solver, model.report.dropped_rows) == ("covariance", 1)
        assert_allclose(model.transform(rows), fresh.transform(rows), 1e-9)
        assert_allclose(model.outliers(rows).q_limit, fresh.outliers(rows).q_limit, 1e-6)
        reading = ((), "") if version == 1 else (("-999", "n/a"), ",")
        assert (model.missing_codes, model.decimal) == reading
    column_variances = entries_of(tmp_path / "again.npz")["column_variances"]
    assert_allclose(column_variances, [] if version == 1 else [1, 1, 1])


def test_every_entry_survives(saved):
    entries = entries_of(saved) | {
        "missing_codes": np.array(["-999", ""]),
        "decimal": ",",
        "feature_names": np.array(list("abcde")),
        "n_samples": 1e30,
    }
    np.savez(saved, **entries)
    model = gpupca.load(saved)
    model.save(saved)
    again = entries_of(saved)
    assert again.keys() == entries.keys()
    for name, value in (entries | {"singular_values": model.singular_values}).items():
        assert_array_equal(again[name], value, name)


def test_a_report_may_have_more_or_fewer_fields(saved):
    report = gpupca.load(saved).report
    fields = dataclasses.asdict(report) | {"a later field": 1}
    del fields["iterations"]
    entries = entries_of(saved)
    np.savez(saved, **entries | {"report": json.dumps(fields)})
    assert gpupca.load(saved).report == report


class Pipe(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *where):
        raise io.UnsupportedOperation("seek")


def test_binary_file_objects(saved, tmp_path):
    model, buffer, pipe = gpupca.load(saved), io.BytesIO(), Pipe()
    model.save(buffer)
    model.save(pipe)
    with gzip.open(tmp_path / "model.gz", "wb") as file:
        model.save(file)
    after_a_prefix = io.BytesIO(b"prefix" + buffer.getvalue())
    after_a_prefix.seek(6)
    with saved.open("rb") as plain, gzip.open(tmp_path / "model.gz") as zipped:
        for file in (buffer, Pipe(pipe.getvalue()), after_a_prefix, plain, zipped):
            assert_array_equal(gpupca.load(file).transform(X), model.transform(X))
            assert not file.closed
    with pytest.raises(gpupca.InputError, match="more than one"):
        gpupca.load(io.BytesIO(2 * buffer.getvalue()))
    for wrong in (io.StringIO(), buffer.getvalue(), None):
        for function in (model.save, gpupca.load):
            with pytest.raises(gpupca.InputError, match="binary mode"):
                function(wrong)


def test_no_flipped_bit_in_a_header_goes_unnoticed():
    buffer = io.BytesIO()
    gpupca.fit(decaying(30, 800), 20).save(buffer)
    good = buffer.getvalue()
    start = good.index(b"\x93NUMPY", good.index(b"components.npy"))
    for bit in range(8 * 128):
        damaged = bytearray(good)
        damaged[start + bit // 8] ^= 1 << bit % 8
        with pytest.raises(gpupca.InputError, match="checksum"):
            gpupca.load(io.BytesIO(damaged))


def with_components(saved, shape, megabytes, compression):
    """The model, with components that declare a shape and hold so many zeros."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(buffer, "w", compression, True, 1) as new:
        for name in set(old.namelist()) - {"components.npy"}:
            new.writestr(name, old.read(name))
        with new.open("components.npy", "w") as entry:
            header = {"descr": "<f8", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(entry, header)
            for _ in range(megabytes):
                entry.write(bytes(10**6))
    return buffer


@pytest.mark.parametrize(
    ("shape", "megabytes", "compression", "message"),
    [
        ((10**6, 10**6), 0, zipfile.ZIP_STORED, "does not hold"),
        ((100, 125_000), 100, zipfile.ZIP_DEFLATED, "expands.*uncompressed"),
        ((1, 125_000), 1, zipfile.ZIP_BZIP2, "compression"),
    ],
)
def test_files_that_claim_too_much_are_refused_unread(
    saved, shape, megabytes, compression, message
):
    file = with_components(saved, shape, megabytes, compression)

    def refuse():
        with pytest.raises(gpupca.InputError, match=message):
            gpupca.load(file)

    assert peak_bytes(refuse)[1] < 5e6


def test_a_file_that_declares_more_than_the_limit(saved):
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("padding.npy", b"")
        archive.getinfo("padding.npy").file_size = 65 * 10**9
    with pytest.raises(gpupca.InputError, match="declares 65 GB"):
        gpupca.load(saved)


def test_a_recompressed_model_expands_less_than_is_allowed(saved):
    """So one of any size opens, whatever a small file is allowed beyond that."""
    model = gpupca.fit(decaying(30, 5000, np.float32), 2)
    model.save(saved)
    size = saved.stat().st_size
    np.savez_compressed(saved, **entries_of(saved))
    assert size < 16 * saved.stat().st_size
    assert_array_equal(gpupca.load(saved).components, model.components)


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
        ({"format_version": 4}, "version 4.*Upgrade gpupca"),
        ({"format": "other"}, "not a gpupca model"),
        ({"mean": np.zeros(4)}, "damaged.*mean"),
        ({"scale": np.zeros(5)}, "damaged"),
        ({"components": np.full((2, 5), np.nan)}, "damaged.*components"),
        ({"mean": np.array([None] * 5)}, "damaged"),
    ],
)
def test_newer_foreign_or_inconsistent_files(saved, change, message):
    entries = entries_of(saved)
    np.savez(saved, **entries | change)
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.load(saved)


def test_not_a_model(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with pytest.raises(gpupca.InputError, match="not a gpupca model"):
        gpupca.load(tmp_path / "x.npy")
    with pytest.raises(gpupca.InputError, match="Check the path"):
        gpupca.load(tmp_path / "absent.npz")
