"""Each tuned CPU kernel beside its portable twin, on one thread."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from gpupca._backends import HOST, Backend, ShiftedRows

KERNELS = {
    "scatter": lambda backend, slab, V: backend.scatter(slab, "float32"),
    "squares": lambda backend, slab, V: backend.squares(slab, "float32"),
    "apply": lambda backend, slab, V: backend.apply(slab, V, V[:, 0], "float32"),
    "project": lambda backend, slab, V: backend.project(slab, V.T, V[:, 0], "float32"),
}


@pytest.mark.parametrize("contender", ["gpupca", "portable"])
@pytest.mark.parametrize("p", [32, 768])
@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel(measure, shrink, turn, kernel, p, contender):
    rng, backend = np.random.default_rng(0), HOST if contender == "gpupca" else Backend(np, "cpu")
    slab = ShiftedRows(rng.random((shrink(16_000_000 // p), p), np.float32), np.full(p, 0.5))
    V = rng.random((16, p), np.float32)
    with threadpool_limits(1):
        measure(
            "kernels",
            f"{kernel}, {p} columns",
            contender,
            lambda: KERNELS[kernel](backend, slab, V),
        )
