"""Reading the emulator's list of calls, and watching a card's memory."""

import contextlib
import gc
import re
from types import SimpleNamespace


def library_calls(calls, routine):
    """The type, first size and operation count of each call of a cuBLAS or cuSOLVER routine."""
    found = []
    for call in calls:
        if call.kind == "library" and call.name.startswith(routine):
            dtype, size = re.match(r"\w+ (\w+) \D*(\d+)", call.name).groups()
            found.append(SimpleNamespace(dtype=dtype, size=int(size), flops=call.amount))
    return found


def row_bytes_sent(calls):
    uploads = [call for call in calls if call.kind == "upload"]
    return sum(call.amount for call in uploads if call.line.startswith("transfer.py"))


def streams_used(calls):
    return {call.stream for call in calls if call.kind in ("kernel", "library")}


@contextlib.contextmanager
def device_memory(cupy):
    """Measure the most that is allocated at once inside the block."""
    gc.collect()
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.used_bytes()

    class Peak(cupy.cuda.MemoryHook):
        peak = 0

        def malloc_postprocess(self, **_):
            self.peak = max(self.peak, pool.used_bytes() - before)

    with Peak() as hook:
        yield hook
