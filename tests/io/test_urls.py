"""Paths that are fsspec URLs. Web addresses are those of a server that the test starts."""

import contextlib
import functools
import http.server
import io
import itertools
import re
import socket
import threading
from pathlib import Path
from urllib.parse import urlsplit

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
        span = re.fullmatch(r"bytes=(\d*)-(\d+)", self.headers.get("Range", ""))
        if not span:
            return super().send_head()
        whole = Path(self.translate_path(self.path)).read_bytes()
        body = whole[int(span[1]) : int(span[2]) + 1] if span[1] else whole[-int(span[2]) :]
        self.send_response(206)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return io.BytesIO(body)


class Unlisted(Ranges):
    def list_directory(self, path):
        self.send_error(403)


@contextlib.contextmanager
def serving(handler, folder):
    pytest.importorskip("aiohttp")
    handler = functools.partial(handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def without_the_machines_proxy(monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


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
    with serving(request.param, tmp_path) as url:
        yield lambda: url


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


@pytest.mark.parametrize("handler", [WholeFiles, Unlisted])
@pytest.mark.parametrize("format", [2, 3])
def test_a_zarr_store_on_a_web_server(handler, format, tmp_path):
    zarr = pytest.importorskip("zarr")
    zarr.create_array("a.zarr", data=X, chunks=(20, 4), zarr_format=format)
    group = zarr.create_group("g.zarr", zarr_format=format)
    group.create_array("x", data=X, chunks=(20, 4))
    group.create_array("part", shape=X.shape, dtype="f8", chunks=(20, 6))[20:] = X[20:]
    with serving(handler, tmp_path) as url:
        for name in ("a.zarr", "a.zarr/"):
            assert_same_model(gpupca.fit(f"{url}/{name}", 2), MODEL)
        files = gpupca.open_files(f"{url}/g.zarr", array="x")
        assert_same_model(gpupca.fit(files, 2), MODEL)
        assert not files.notes
        with pytest.raises(InputError, match=r"rows 0 to 19 .* never"):
            gpupca.open_files(f"{url}/g.zarr", array="part")
        with pytest.raises(InputError, match=r"Name one .*array"):
            gpupca.fit(f"{url}/g.zarr")


def test_a_sharded_zarr_store_needs_ranges(tmp_path):
    zarr = pytest.importorskip("zarr")
    # Given as `data=`, Zarr 3.1.0 would lose chunks of each shard.
    zarr.create_array("a.zarr", shape=X.shape, dtype=X.dtype, chunks=(10, 6), shards=(40, 6))[:] = X
    with serving(Unlisted, tmp_path) as url:
        assert_same_model(gpupca.fit(f"{url}/a.zarr", 2), MODEL)
    with serving(WholeFiles, tmp_path) as url, pytest.raises(InputError, match="byte ranges"):
        gpupca.fit(f"{url}/a.zarr")


def list_shards(html):
    Path("d/2").mkdir(parents=True)
    np.save("d/0.npy", X[:40])
    np.save("d/next 1.npy", X[40:])
    Path("d/index.html").write_text(
        f'<a href="0.npy">0</a> <a href="next%201.npy">next 1.npy</a> {html}', "utf-8"
    )


@pytest.mark.parametrize("name", ["d", "d/", "d/*.npy", "d/**/*.npy"])
def test_a_listing_that_links_to_a_file_twice(name, tmp_path):
    with serving(Ranges, tmp_path) as url:
        spellings = ["./0.npy", "/d/0.npy", "../d/0.npy", "0.npy#top", "%30.npy", ".//0.npy"]
        others = [f"{url}/d/0.npy", "next 1.npy", "?C=N;O=D", "../", "./", "2/"]
        list_shards("".join(f'<a href="{link}">{link}</a>' for link in spellings + others))
        assert_same_model(gpupca.fit(f"{url}/{name}", 2), MODEL)
        with pytest.raises(InputError, match="named twice"):
            gpupca.fit([f"{url}/d/0.npy", f"{url}/d/./0.npy"])


@pytest.mark.parametrize(
    "link",
    [
        '<a href="?page=2">here</a>',
        '<a href="/d?marker=1.npy"><img></a>',
        '<a href="b.html">Next page</a>',
        '<a href="/list?x=b">2</a>',
        '<a href="page2.html">rest</a>',
        '<link rel="next" href="b">',
        '<a href="0.npy?part=2">0.npy</a>',
    ],
)
def test_a_listing_that_may_hide_rows(link, tmp_path):
    list_shards(link)
    with serving(Ranges, tmp_path) as url:
        for name in ("d", "d/*.npy"):
            with pytest.raises(InputError, match="Give a list of the files' URLs"):
                gpupca.fit(f"{url}/{name}")


def busy(status, is_busy):
    count = itertools.count()

    class Busy(Ranges):
        def send_head(self):
            if not is_busy(next(count)):
                return super().send_head()
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            return None

    return Busy


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("wrapper", ["", "simplecache::"])
def test_a_busy_server_is_asked_again(status, wrapper, tmp_path):
    np.save("a.npy", X)
    with serving(busy(status, lambda request: request % 3 < 2), tmp_path) as url:
        assert_same_model(gpupca.fit(f"{wrapper}{url}/a.npy", 2), MODEL)
    with (
        serving(busy(status, lambda request: True), tmp_path) as url,
        pytest.raises(InputError, match=f"answered {status}"),
    ):
        gpupca.fit(f"{wrapper}{url}/a.npy")


def test_the_proxy_of_the_environment_is_used(tmp_path, monkeypatch):
    class Proxy(Ranges):
        def translate_path(self, path):
            return super().translate_path(urlsplit(path).path)

    np.save("a.npy", X)
    Path("empty").mkdir()
    with serving(Proxy, tmp_path) as proxy, serving(Ranges, tmp_path / "empty") as url:
        monkeypatch.setenv("HTTP_PROXY", proxy)
        assert_same_model(gpupca.fit(f"{url}/a.npy", 2), MODEL)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        with pytest.raises(InputError, match="404"):
            gpupca.fit(f"{url}/a.npy")


def test_a_delta_table_behind_a_url(publish, tmp_path):
    Path("t/_delta_log").mkdir(parents=True)
    Path("t/_delta_log/0.json").write_text("{}")
    save(tmp_path / "t/a.parquet", X)
    url = publish()
    for name in ("t", "t/*.parquet"):
        with pytest.raises(gpupca.GpupcaError, match="Delta table"):
            gpupca.fit(f"{url}/{name}")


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
    aiohttp = pytest.importorskip("aiohttp")
    timeout = aiohttp.ClientTimeout

    def hurried(**seconds):
        return timeout(**{name: limit and limit / 200 for name, limit in seconds.items()})

    monkeypatch.setattr(aiohttp, "ClientTimeout", hurried)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/a.npy"
        with pytest.raises(InputError, match=r"Cannot reach .*Timeout"):
            gpupca.fit(url)


def test_an_unknown_scheme():
    with pytest.raises(InputError, match=r"nosuch://a\.npy .*Protocol not known"):
        gpupca.fit("nosuch://a.npy")
