"""Every number that tunes the CUDA path. `ci/gpu` sweeps or measures those that set speed."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from gpupca._backends.base import Speeds, Tuning
from gpupca._backends.cuda.card import Card

MIB = 1 << 20
BUFFERS = 6  # derived: two uploads, the shifted block, and the products' temporaries
RESIDENT_BLOCKS = 4  # derived: of those, what one buffer may take if nothing is uploaded
# Of a sparse product, as a share of the dense rate. If larger, plans favour sparse products that
# turn out slow; if smaller, they pass over fast ones.
SPARSE_RATE = 0.02
EIGH_WORKSPACE = 8 * 3.4  # reported: the bytes that cuSOLVER's syevd asks for, for each entry


class Tunable(NamedTuple):
    """A number, with where it came from."""

    value: float
    status: Literal["measured", "estimated"]
    meaning: str


# fmt: off
TUNABLES = {
    "block_bytes":     Tunable(128 * MIB, "estimated", "one block of rows, counted in float64"),
    "float64_rows":    Tunable(65536,     "estimated", "most rows in one float64 sum of products"),
    "one_pass_rows":   Tunable(2048,      "estimated", "most rows in a float64 sum, if read once"),
    "float32_rows":    Tunable(16384,     "estimated", "most rows in one float32 sum"),
    "float16_rows":    Tunable(2048,      "estimated", "most rows in a truncating tensor-core sum"),
    "panel_width":     Tunable(256,       "estimated", "narrowest column panel of a Gram triangle"),
    "float16_panel":   Tunable(1024,      "estimated", "the same in float16, where traffic rules"),
    "most_panels":     Tunable(4,         "estimated", "panels; 4 do 10/16 of a full product"),
    "product_entries": Tunable(1 << 20,   "estimated", "results of a product that fills a card"),
    "syrk_width":      Tunable(2**31,     "estimated", "columns from which syrk replaces panels"),
    "krylov_width":    Tunable(32,        "estimated", "vectors in a Krylov block"),
    "host_eigh_size":  Tunable(128,       "estimated", "largest eigensolve done on the host"),
    "eigh_latency":    Tunable(1.2e-5,    "estimated", "seconds per row of a device eigensolve"),
    "eigh_traffic":    Tunable(2.7,       "estimated", "its bytes moved, for each cubed row"),
    "eigh_flops":      Tunable(5,         "estimated", "its operations, for each cubed row"),
    "step_seconds":    Tunable(8e-4,      "estimated", "launches and waits in one Lanczos step"),
    "sum_threads":     Tunable(1 << 18,   "estimated", "threads in the column kernels"),
    "fill_threads":    Tunable(8,         "estimated", "host threads that fill a pinned buffer"),
    "stream_bytes":    Tunable(256 * MIB, "estimated", "rows of a stream gathered for one upload"),
    "memory_share":    Tunable(0.8,       "estimated", "of free device memory, used by default"),
    "cheap_float64":   Tunable(4,         "estimated", "largest float32:float64 ratio to widen at"),
    "flops_share":     Tunable(0.75,      "estimated", "of the peak, in a float32 product"),
    "tensor_share":    Tunable(0.5,       "estimated", "of the peak, in short float16 sums"),
    "bandwidth_share": Tunable(0.6,       "estimated", "of the peak, in a pass over the rows"),
    "upload_rate":     Tunable(2e10,      "estimated", "bytes per second from host arrays"),
    "cold_start":      Tunable(1.5,       "estimated", "seconds to import CuPy and start CUDA"),
    "warm_start":      Tunable(0.01,      "estimated", "seconds of overhead after that"),
}
# fmt: on


def tuned(name: str) -> float:
    """A tunable's value."""
    return TUNABLES[name].value


def count(name: str) -> int:
    """A tunable's value, as a whole number."""
    return int(TUNABLES[name].value)


def tuning_for(card: Card) -> Tuning:
    """The settings for this card."""
    has_slow_float64 = card.float64_ratio > tuned("cheap_float64")
    # Data-center cards run float64 products on tensor cores, as fast as float32.
    slowdown = card.float64_ratio if has_slow_float64 else 1
    rate = tuned("flops_share") * card.float32_flops
    speeds = Speeds(
        float32=rate,
        float64=rate / slowdown,
        float16=tuned("tensor_share") * card.float16_flops,
        memory=tuned("bandwidth_share") * card.bandwidth,
        upload=tuned("upload_rate"),
        step=tuned("step_seconds"),
        start=tuned("step_seconds") / 2,
        sparse=SPARSE_RATE,
    )
    eigh_seconds = tuned("eigh_traffic") / speeds.memory + tuned("eigh_flops") / speeds.float64
    return Tuning(
        speeds=speeds,
        krylov_width=count("krylov_width"),
        block_bytes=count("block_bytes"),
        buffers=BUFFERS,
        resident_batch_bytes=math.inf,
        streamed_batch_bytes=tuned("stream_bytes"),
        qr_batch_bytes=count("block_bytes"),
        has_slow_float64=has_slow_float64,
        host_eigh_size=count("host_eigh_size"),
        eigh_latency=tuned("eigh_latency"),
        eigh_rate=1 / eigh_seconds,
        eigh_workspace=EIGH_WORKSPACE,
    )
