"""Paths that are fsspec URLs. Web addresses are those of a server that the test starts."""

import functools
import http.server
import io
import re
import socket
import threading
from pathlib import Path

import numpy as np
import pytest

import gpupca
from gpupca import InputError
from tests.support import assert_same_model, decaying

fsspec = pytest.importorskip("fsspec")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

X = decaying(90, 6)
MODEL = gpupca.fit(X, 2)


class WholeFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


class Ranges(WholeFiles):
    def send_head(self):
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not span:
            return super().send_head()
        whole = Path(self.translate_path(self.path)).read_bytes()
        body = whole[int(span[1]) : int(span[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return io.BytesIO(body)


@pytest.fixture
def memory():
    filesystem = fsspec.filesystem("memory")
    yield filesystem
    filesystem.store.clear()
    filesystem.pseudo_dirs[:] = [""]


@pytest.fixture(params=["file", "memory", WholeFiles, Ranges])
def publish(request, tmp_path, memory):
    """Gives the URL of the test's folder, once the files are in it."""

    def copy():
        memory.put(str(tmp_path), "/data", recursive=True)
        return "memory://data"

    if isinstance(request.param, str):
        yield tmp_path.as_uri if request.param == "file" else copy
        return
    pytest.importorskip("aiohttp")
    handler = functools.partial(request.param, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield lambda: f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def save(path, values):
    table = pa.table({"e": list(values)})
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".parquet":
        pq.write_table(table, path)
    elif path.suffix == ".arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    elif path.suffix == ".h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file["x"] = values
    elif path.suffix == ".safetensors":
        pytest.importorskip("safetensors.numpy").save_file({"x": values}, path)
    else:
        pytest.importorskip("chardet")
        np.savetxt(path, values, delimiter=",", header="a,b,c,d,e,f", comments="")


@pytest.mark.parametrize("suffix", [".npy", ".parquet", ".arrow", ".h5", ".safetensors", ".csv"])
def test_files_globs_and_folders(publish, tmp_path, suffix):
    (tmp_path / "shards").mkdir()
    for number, rows in zip((1, 2, 10), np.split(X, 3), strict=True):
        save(tmp_path / "shards" / f"s{number}{suffix}", rows)
    save(tmp_path / "shards" / f".s3{suffix}", X)
    url = f"{publish()}/shards"
    assert_same_model(gpupca.fit(f"{url}/*{suffix}", 2), MODEL)
    np.testing.assert_allclose(MODEL.transform(url), MODEL.transform(X), atol=1e-12)
    assert gpupca.open_files(f"{url}/s2{suffix}").n_rows == 30


@pytest.mark.parametrize("name", ["a.npz", "a.h5ad"])
def test_sparse_and_annotated_files(publish, tmp_path, name):
    if name == "a.npz":
        sparse = pytest.importorskip("scipy.sparse")
        sparse.save_npz(tmp_path / name, sparse.csr_array(X))
    else:
        pytest.importorskip("anndata").AnnData(X).write_h5ad(tmp_path / name)
    url = f"{publish()}/{name}"
    assert_same_model(gpupca.fit(url, 2), MODEL)
    np.testing.assert_allclose(MODEL.transform(url), MODEL.transform(X), atol=1e-12)


def test_a_zarr_store(memory):
    zarr = pytest.importorskip("zarr")
    zarr.save_array("memory://a.zarr", X)
    assert_same_model(gpupca.fit("memory://a.zarr", 2), MODEL)


def test_what_is_absent_is_named(publish, tmp_path):
    save(tmp_path / "a.npy", X)
    url = publish()
    for name in ("b.npy", "b*.npy"):
        with pytest.raises(InputError, match=re.escape(name)):
            gpupca.fit(f"{url}/{name}")
    with pytest.raises(InputError, match=r"b\.npz"):
        gpupca.load(f"{url}/b.npz")
    with pytest.raises(InputError, match="named twice"):
        gpupca.fit([f"{url}/a.npy", f"{url}/a*"])


def test_a_model_is_loaded_from_a_url(publish, tmp_path):
    MODEL.save((tmp_path / "my model.npz").as_uri())
    assert_same_model(gpupca.load(tmp_path / "my model.npz"), MODEL)
    assert_same_model(gpupca.load(f"{publish()}/my model.npz"), MODEL)


def test_a_model_is_saved_whole_or_not_at_all(memory, monkeypatch):
    MODEL.save("memory://models/m.npz")

    def fail_halfway(self, source, key):
        memory.pipe_file(key, b"PK")
        raise OSError("the line dropped")

    monkeypatch.setattr(type(memory), "put_file", fail_halfway)
    with pytest.raises(InputError, match="the line dropped"):
        MODEL.truncate(1).save("memory://models/m.npz")
    assert memory.find("/") == ["/models/m.npz"]
    assert_same_model(gpupca.load("memory://models/m.npz"), MODEL)


def test_a_rewritten_file_is_noticed(memory, tmp_path):
    save(tmp_path / "a.npy", X)
    memory.put_file(tmp_path / "a.npy", "/a.npy")
    files = gpupca.open_files("memory://a.npy")
    save(tmp_path / "a.npy", X[::-1])
    memory.put_file(tmp_path / "a.npy", "/a.npy")
    with pytest.raises(InputError, match="changed while"):
        gpupca.fit(files)


@pytest.mark.parametrize("name", ["a.parquet", "*.parquet", "folder/", "a.npy?signature=secret"])
@pytest.mark.parametrize("call", [gpupca.fit, gpupca.load, MODEL.save])
def test_an_unreachable_url(name, call):
    pytest.importorskip("aiohttp")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/{name}"
        with pytest.raises(InputError, match=r"Cannot (reach|write) http://127\.0\.0\.1") as raised:
            call(url)
    assert "secret" not in str(raised.value)


def test_a_silent_server_is_given_up(monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr("gpupca._io.urls._SILENT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/a.npy"
        with pytest.raises(InputError, match=r"Cannot reach .*Timeout"):
            gpupca.fit(url)


def test_an_unknown_scheme():
    with pytest.raises(InputError, match=r"nosuch://a\.npy .*Protocol not known"):
        gpupca.fit("nosuch://a.npy")
