"""Each tuned CPU kernel beside its portable twin, on one thread."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from gpupca._backends import HOST, ShiftedRows
from gpupca._core.kernels import Kernels

KERNELS = {
    "scatter": lambda kernels, rows, V: kernels.scatter(rows, "float32"),
    "squares": lambda kernels, rows, V: kernels.squares(rows, "float32"),
    "apply": lambda kernels, rows, V: kernels.apply(rows, V, V[:, 0], "float32"),
    "project": lambda kernels, rows, V: kernels.project(rows, V.T, V[:, 0], "float32"),
}


@pytest.mark.parametrize("contender", ["gpupca", "portable"])
@pytest.mark.parametrize("p", [32, 768])
@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel(measure, shrink, turn, kernel, p, contender):
    rng = np.random.default_rng(0)
    kernels = HOST.kernels if contender == "gpupca" else Kernels(HOST)
    rows = ShiftedRows(rng.random((shrink(16_000_000 // p), p), np.float32), np.full(p, 0.5))
    V = rng.random((16, p), np.float32)
    with threadpool_limits(1):
        measure(
            "kernels",
            f"{kernel}, {p} columns",
            contender,
            lambda: KERNELS[kernel](kernels, rows, V),
        )
