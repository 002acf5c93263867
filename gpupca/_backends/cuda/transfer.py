"""Copies between host and card through pinned buffers, so that the card need not wait for them."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpupca._backends.arrays import HostArray, element_of, is_column_major, is_cupy, to_host
from gpupca._backends.cuda import runtime
from gpupca._backends.cuda.tuning import count
from gpupca._core.arrays import Array, spans
from gpupca._errors import DeviceError

THREADED_BYTES = 4 << 20  # chosen: a smaller copy is over before threads would start
MOST_PINNED_BYTES = 16 << 20  # chosen: pinning more for a download costs more than a wait

_this_thread = threading.local()


def start_download(values: Array) -> HostArray:
    """A host array that holds the values once the current stream has next been waited for."""
    import cupyx

    if not 0 < values.nbytes <= MOST_PINNED_BYTES:
        return to_host(values)
    pinned: HostArray = cupyx.empty_pinned(values.shape, values.dtype)
    values.get(out=pinned, blocking=False)
    # If the caller gives up, the pool must not hand out this memory while it is being written.
    unfinished = [each for each in getattr(_this_thread, "downloads", ()) if not each[0].done]
    _this_thread.downloads = [
        *unfinished,
        (runtime.load().cuda.get_current_stream().record(), pinned),
    ]
    return pinned


def is_pinned(values: HostArray) -> bool:
    """Whether the card can read these values as they lie."""
    if not (values.flags.c_contiguous and values.dtype.isnative):
        return False
    return bool(runtime.load().cuda.pinned_memory.is_memory_pinned(values.ctypes.data))


class _UploadBuffer:
    """A buffer on the card and its pinned twin, with the events that guard each."""

    def __init__(self, cupy: Any, size: int) -> None:
        self.device = cupy.empty((size,), np.uint8)
        self.sent: Any = None
        # The pool may have handed out memory that earlier work on this stream still reads.
        self.used = cupy.cuda.get_current_stream().record()

    @functools.cached_property
    def pinned(self) -> HostArray:
        import cupyx

        return cupyx.empty_pinned(self.device.shape, np.uint8)


def _fill(pool: ThreadPoolExecutor, threads: int, target: HostArray, source: HostArray) -> None:
    # One thread cannot copy as fast as the bus.
    shares = spans(len(source), -(-len(source) // threads))
    if source.nbytes < THREADED_BYTES:
        np.copyto(target, source)
    else:
        list(pool.map(lambda span: np.copyto(target[span], source[span]), shares))


def uploaded_sparse(values: Array) -> Array:
    """A CSR matrix on the current card, copied only if it is elsewhere."""
    from cupyx.scipy.sparse import csr_matrix

    cupy = runtime.load()
    if is_cupy(values) and values.data.device.id == cupy.cuda.runtime.getDevice():
        return values
    matrix = to_host(values)
    data = cupy.asarray(np.asarray(matrix.data, element_of(matrix.dtype).precision))
    arrays = (data, cupy.asarray(matrix.indices), cupy.asarray(matrix.indptr))
    return csr_matrix(arrays, shape=matrix.shape)


def uploaded(values: Array, length: int) -> Iterator[tuple[slice, Array]]:
    """Blocks on the card, in their own type. Each is valid until the next is taken."""
    cupy = runtime.load()
    threads = min(count("fill_threads"), os.cpu_count() or 1)
    compute = cupy.cuda.get_current_stream()
    copier = cupy.cuda.Stream(non_blocking=True)
    slots: list[_UploadBuffer] = []
    try:
        with ThreadPoolExecutor(threads, "gpupca-fill") as pool:
            for index, span in enumerate(spans(values.shape[0], length)):
                rows = to_host(values[span, :])
                if rows.itemsize > 8:
                    raise DeviceError('A GPU has no long double. Use float64, or device="cpu".')
                if index < 2:
                    slots.append(_UploadBuffer(cupy, rows.nbytes))
                # Columns are sent as they lie, because transposing on the host is slow.
                slot = slots[index % 2]
                flipped = is_column_major(rows)
                source = rows.T if flipped else rows
                size = rows.nbytes
                dtype = source.dtype.newbyteorder("=")
                if is_pinned(source):
                    pinned = source
                else:
                    if slot.sent is not None:
                        slot.sent.synchronize()
                    pinned = slot.pinned[:size].view(dtype).reshape(source.shape)
                    _fill(pool, threads, pinned, source)
                copier.wait_event(slot.used)
                slot.device[:size].set(pinned.reshape(-1).view(np.uint8), stream=copier)
                slot.sent = copier.record()
                compute.wait_event(slot.sent)
                block = slot.device[:size].view(dtype).reshape(source.shape)
                yield span, block.T if flipped else block
                slot.used = compute.record()
    finally:
        copier.synchronize()  # the buffers are about to be freed
