"""Files behind fsspec URLs, with the few methods of a `Path` that the readers and writers use."""

from __future__ import annotations

import math
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from gpupca._errors import GpupcaError, InputError, MissingExtraError, require
from gpupca._io import web

# Two letters at least, for C://data is a path on Windows.
_SCHEME = re.compile(r"([a-zA-Z][\w+.-]+::)*[a-zA-Z][\w+.-]+://")
WEB = ("http://", "https://")
# Some file systems default to 50 MB, which they fetch even for a header. Less costs more requests.
_READ_AHEAD_BYTES = 1 << 20
# The fields in which file systems tell one version of a file from the next.
_VERSION_FIELDS = (
    *("size", "mtime", "created", "ETag", "etag", "generation", "blob_id"),
    *("LastModified", "Last-Modified", "last_modified"),
)


class Url:
    """A file or folder of an fsspec file system."""

    def __init__(self, filesystem: Any, key: str) -> None:
        self.filesystem = filesystem
        self.key = key
        """Its name within the file system."""
        self.is_web = key.startswith(WEB)
        self._pure = PurePosixPath(str(self))
        self.name = self._pure.name
        self.stem = self._pure.stem
        self.suffix = self._pure.suffix

    def __str__(self) -> str:
        return without_secrets(self.filesystem.unstrip_protocol(self.key))

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Url):
            return False
        return self.key == other.key and self.filesystem == other.filesystem

    def __hash__(self) -> int:
        return hash(self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (self.filesystem, self.key)  # without the local copy, which this one owns

    def __truediv__(self, name: str | os.PathLike[str]) -> Url:
        return Url(self.filesystem, f"{self.key.rstrip('/')}/{Path(name).as_posix()}")

    @property
    def parts(self) -> tuple[str, ...]:
        return self._pure.parts

    @property
    def parent(self) -> Url:
        """Itself at the top of its file system."""
        above = self.key.rstrip("/").rpartition("/")[0]
        return Url(self.filesystem, above) if above and not above.endswith(":/") else self

    def with_name(self, name: str) -> Url:
        return Url(self.filesystem, f"{self.key.rpartition('/')[0]}/{name}")

    @cached_property
    def info(self) -> dict[str, Any]:
        """What the file system knew of it when first asked. An error if it cannot be reached."""
        with reaching(self):
            return self.filesystem.info(self.key)

    def stamp(self) -> tuple[Any, ...]:
        """Changes when the file does."""
        self.filesystem.invalidate_cache(self.key)
        with reaching(self):
            info = self.filesystem.info(self.key)
        return tuple(info.get(field) for field in _VERSION_FIELDS)

    def exists(self) -> bool:
        with reaching(self):
            return self.filesystem.exists(self.key)

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def is_dir(self) -> bool:
        if self.is_web:  # A web server shows a folder as a page of links, or not at all.
            return self.suffix == ".zarr" or self.info.get("mimetype") == "text/html"
        return self.info["type"] == "directory"

    def iterdir(self) -> list[Url]:
        with reaching(self):
            if self.is_web:  # fsspec would take each spelling of a link for another file.
                page = self.filesystem.cat_file(self.key).decode(errors="replace")
                keys = web.entries(self.key, page)
            else:
                keys = self.filesystem.ls(self.key, detail=False)
        return [Url(self.filesystem, key) for key in keys]

    def matches(self) -> list[Url]:
        """Itself if it exists, and otherwise what it matches as a glob."""
        magic = "*[" if self.is_web else "*[?"
        if not any(mark in str(self) for mark in magic) or self.exists():
            return [self]
        if self.is_web:
            return self._web_matches()
        with reaching(self):
            return [Url(self.filesystem, key) for key in self.filesystem.glob(self.key)]

    def _web_matches(self) -> list[Url]:
        from fsspec.utils import glob_translate

        root = re.split(r"[^/]*[*[]", self.key, maxsplit=1)[0]
        pattern = web.address_of(self.key).path
        is_match = re.compile(glob_translate(pattern)).match
        deepest = math.inf if "**" in pattern else pattern.count("/")
        found: dict[str, Url] = {}
        folders = [Url(self.filesystem, root)]
        while folders:
            for url in folders.pop().iterdir():
                path = web.address_of(url.key).path
                if path not in found and url.key.endswith("/") and path.count("/") < deepest:
                    folders.append(url)
                found.setdefault(path, url)
        return [url for path, url in found.items() if is_match(path)]

    def open(self, mode: str = "rb") -> IO[bytes]:
        """A file that can seek."""
        if not self.can_seek:
            return self.local_copy.open(mode)
        with reaching(self):
            # The memory file system hands every reader the same object, with one position.
            if "memory" in self.filesystem.protocol:
                return BytesIO(self.filesystem.cat_file(self.key))
            return self.filesystem.open(self.key, mode, block_size=_READ_AHEAD_BYTES)

    @cached_property
    def can_seek(self) -> bool:
        """Simple web servers send only whole files."""
        if not self.is_web:
            return True
        with reaching(self), self.filesystem.open(self.key, cache_type="none") as file:
            try:
                file.seek(1)
                file.read(1)
            except ValueError:
                return False
        return True

    @cached_property
    def local_copy(self) -> Path:
        """A download under the same name, which lasts as long as this object."""
        folder = tempfile.mkdtemp(prefix="gpupca-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        path = Path(folder, self.name)
        with reaching(self):
            self.filesystem.get_file(self.key, str(path))
        return path

    def make_parents(self) -> None:
        with reaching(self):
            self.filesystem.makedirs(self.key.rpartition("/")[0], exist_ok=True)

    def upload(self, source: Path) -> None:
        with reaching(self):
            self.filesystem.put_file(str(source), self.key)

    def replace(self, target: Url) -> None:
        with reaching(target):
            self.filesystem.cp_file(self.key, target.key)
            self.filesystem.rm_file(self.key)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            with reaching(self):
                self.filesystem.rm_file(self.key)


Location = Path | Url
PathName = str | os.PathLike[str] | Url


def is_url(name: object) -> bool:
    return isinstance(name, Url) or (isinstance(name, str) and bool(_SCHEME.match(name)))


def locate(name: PathName) -> Location:
    """A `Url`, or a `Path` for anything on this machine's disks."""
    if isinstance(name, Url):
        return name
    if not is_url(name):
        return Path(name)
    url = os.fspath(name)
    shown = without_secrets(url)
    fsspec = require("fsspec", "urls", f"The URL {shown}")
    options = _web_options(fsspec, url)
    with reaching(shown):
        filesystem, key = fsspec.url_to_fs(url, **options)
    if not url.startswith(("file://", "local://")):
        return Url(filesystem, key)
    # `Path.as_uri` writes a space as %20, and fsspec takes that literally.
    is_literal = os.path.exists(key) or ("%" in os.path.dirname(key) and Path(key).parent.exists())
    return Path(key if is_literal else unquote(key))


def underlying(path: Location) -> Location:
    """The file itself, behind any wrapper such as ``simplecache::`` or ``dir::``."""
    if isinstance(path, Path):
        return path
    from fsspec.implementations.cached import CachingFileSystem
    from fsspec.implementations.dirfs import DirFileSystem
    from fsspec.implementations.local import LocalFileSystem

    filesystem = path.filesystem
    if isinstance(filesystem, CachingFileSystem):
        return underlying(Url(filesystem.fs, path.key))
    if isinstance(filesystem, DirFileSystem):
        return underlying(Url(filesystem.fs, filesystem.path) / path.key)
    return Path(path.key) if isinstance(filesystem, LocalFileSystem) else path


def open_binary(name: PathName) -> IO[bytes]:
    """Open a path or a URL for reading."""
    path = locate(name)
    return path.open("rb") if isinstance(path, Url) else open(os.path.expanduser(path), "rb")


def _web_options(fsspec: Any, url: str) -> dict[str, Any]:
    """The settings of a web address, also behind a wrapper such as ``simplecache::``."""
    address = re.search(r"(?:^|::)(https?)://", url)
    if not address:
        return {}
    scheme = address[1]
    configured = fsspec.config.conf.get(scheme, {}).get("client_kwargs", {})
    return {scheme: {"client_kwargs": web.client_settings(configured)}}


def without_secrets(text: str) -> str:
    """Messages and a model's notes must not hold a password, or the query of a signed URL."""
    text = re.sub(r"://[^/@\s]*:[^/@\s]*@", "://", text)
    return re.sub(r"(https?://[^?\s]*)\?[^\s']*", r"\1", text)


@contextmanager
def reaching(url: object) -> Iterator[None]:
    """Report whatever a file system raises as a fault of the URL."""
    try:
        yield
    except (GpupcaError, MemoryError):
        raise
    except ImportError as error:  # fsspec names the package
        raise MissingExtraError(f"The URL {url} needs another package: {error}") from error
    except Exception as error:  # file systems share no narrower base class
        root = error.__cause__ or error
        is_absent = isinstance(root, FileNotFoundError)
        cause = "no such file" if is_absent else str(root).partition("\n")[0] or type(root).__name__
        raise InputError(
            f"Cannot reach {url} ({without_secrets(cause)}). Check the address, the connection "
            "and your access to it."
        ) from error
