"""Zarr arrays, of format 2 or 3, sharded or not."""

from __future__ import annotations

import asyncio
import base64
import math
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore

from gpupca._errors import InputError
from gpupca._io.chunked import ChunkedReader
from gpupca._io.common import choose_array, option, reading
from gpupca._io.formats import is_store
from gpupca._io.options import FileOptions
from gpupca._io.unwritten import ChunkLayout, chunk_grid, runs_of
from gpupca._io.urls import WEB, Location, Url

OPTIONS = ("array", "accept_unwritten")

# A shard's index has an offset and a length for each chunk, with all bits set if it is absent.
_INDEX_ENTRY_BYTES = 16  # derived, like the next two, from the format
_NO_CHUNK = 2**64 - 1
_CHECKSUM_BYTES = 4
# More overflow the queue of a small server; fewer are slow for a store of many chunks.
_REQUESTS_AT_ONCE = 4


class ZarrReader(ChunkedReader):
    def _backing_paths(self, stored: Any) -> list[Path]:
        root = getattr(stored.store, "root", None)
        return [root / stored.path] if isinstance(root, Path) else []

    def _attributes(self, stored: Any) -> Mapping[str, Any]:
        attributes = dict(stored.attrs)
        # In format 2 xarray keeps _FillValue as the array's own, which otherwise is a value.
        if stored.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:
            attributes.setdefault("_FillValue", stored.metadata.fill_value)
        # In format 3 it writes a float as the base64 of its bytes, for JSON has no NaN.
        if isinstance(fill := attributes.get("_FillValue"), str) and fill.endswith("="):
            attributes["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
        return attributes

    def _layout(self, stored: Any) -> ChunkLayout:
        is_stored = sync(_stored_chunks(stored))
        fill = 0 if stored.fill_value is None else stored.fill_value
        notes = []
        if not is_stored.all():
            notes.append(
                f"{np.count_nonzero(~is_stored)} of the {is_stored.size} chunks of {self.source} "
                f"are not stored, and read as {fill}. If the data has no such blocks, the store "
                "is incomplete."
            )
        absent = runs_of(~is_stored.any(axis=1), stored.chunks[0], self.n_rows)
        return ChunkLayout(
            fill=fill,
            chunk_rows=stored.chunks[0],
            absent=absent,
            omits_fill=True,
            notes=tuple(notes),
        )


async def _stored_chunks(stored: Any) -> NDArray[np.bool_]:
    """Which chunks are in the store, or within a shard that is."""
    prefix = f"{stored.path}/" if stored.path else ""
    unit = stored.shards or stored.chunks
    down, across = chunk_grid(unit, stored.chunks)
    is_stored = np.zeros(chunk_grid(stored.shape, stored.chunks), bool)
    places = np.ndindex(chunk_grid(stored.shape, unit))
    wanted = {prefix + stored.metadata.encode_chunk_key(place): place for place in places}
    keys = await _stored_keys(stored.store, prefix, list(wanted))
    for key, (i, j) in wanted.items():
        if key in keys:
            block = is_stored[i * down : (i + 1) * down, j * across : (j + 1) * across]
            if stored.shards:
                within = await _shard_index(stored, key, (down, across))
                block[:] = within[: block.shape[0], : block.shape[1]]
            else:
                block[:] = True
    return is_stored


async def _stored_keys(store: Any, prefix: str, wanted: list[str]) -> set[str]:
    if not str(getattr(store, "path", "")).startswith(WEB):
        return {key async for key in store.list_prefix(prefix)}
    # A web server may list a folder in part, or not at all.
    keys: set[str] = set()
    for start in range(0, len(wanted), _REQUESTS_AT_ONCE):
        asked = wanted[start : start + _REQUESTS_AT_ONCE]
        keys.update(compress(asked, await asyncio.gather(*map(store.exists, asked))))
    return keys


async def _shard_index(stored: Any, key: str, shape: tuple[int, int]) -> NDArray[np.bool_]:
    settings = stored.metadata.codecs[0].to_dict()["configuration"]
    size = math.prod(shape) * _INDEX_ENTRY_BYTES
    checksums = _CHECKSUM_BYTES * sum(
        codec["name"] == "crc32c" for codec in settings["index_codecs"]
    )
    is_first = settings["index_location"] == "start"
    span = (
        RangeByteRequest(start=0, end=size)
        if is_first
        else SuffixByteRequest(suffix=size + checksums)
    )
    index = await stored.store.get(key, default_buffer_prototype(), span)
    offsets = np.frombuffer(index.to_bytes()[:size], np.uint64)[::2]
    return (offsets != _NO_CHUNK).reshape(shape)


def open_file(path: Location, options: FileOptions) -> ZarrReader:
    array = options.array
    if not is_store(path):
        raise InputError(
            f"{path} is not a Zarr store: it has no zarr.json, .zarray or .zgroup. Give the "
            "folder that has one, or copy the store again with its hidden files."
        )
    with reading(path, "a Zarr store"):
        stored = zarr.open(path if isinstance(path, Path) else _remote_store(path), mode="r")
        if isinstance(stored, zarr.Group):
            stored = _member(path, stored, array and array.strip("/"))
        elif array is not None:
            raise InputError(f"{path} is one array, with no name. Leave out ", option("array"), ".")
        if stored.shards and isinstance(path, Url) and not (path / "zarr.json").can_seek:
            raise InputError(
                f"{path} is sharded, and its server sends only whole files, not byte ranges. "
                "Download the store, or serve it with a server that sends ranges."
            )
    return ZarrReader(str(path), partial(nullcontext, stored), options.accept_unwritten)


def name_of(stored: Any) -> str:
    return f"the zarr array {stored.name or '/'!r}"


def open_object(stored: Any, options: FileOptions) -> ZarrReader:
    return ZarrReader(name_of(stored), partial(nullcontext, stored), options.accept_unwritten)


def _remote_store(url: Url) -> Any:
    """Given the file system itself, Zarr would copy it through JSON, which its settings are not."""
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    filesystem = AsyncFileSystemWrapper(url.filesystem, asynchronous=True)
    return FsspecStore(filesystem, read_only=True, path=url.key.rstrip("/"))


def _member(path: Location, group: Any, array: str | None) -> Any:
    # A named array needs no listing, which a web server may not give.
    if array and isinstance(named := group.get(array), zarr.Array):
        return named
    if isinstance(path, Url) and path.is_web and not group.metadata.consolidated_metadata:
        raise InputError(
            f"{path} is a group that does not list its arrays. Name one that it holds with ",
            option("array"),
            ".",
        )
    members = group.members(max_depth=None)
    arrays = {name: node for name, node in members if isinstance(node, zarr.Array)}
    shapes = {name: arrays[name].shape for name in sorted(arrays)}
    return arrays[choose_array(path, shapes, array)]
