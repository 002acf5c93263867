"""Streams, shards and Dask."""

import functools
import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.decomposition import IncrementalPCA

from bench import inputs, peers
from bench.bench_fit import synthetic
from bench.conftest import ROWS
from bench.report import Row
from gpupca._check import contenders, data, hard_cases


def incremental(batches, k):
    model = IncrementalPCA(k)
    for batch in batches:
        model.partial_fit(batch)
    return model.explained_variance_, model.components_


@pytest.mark.parametrize("contender", ["gpupca", "gpupca, from a list", "IncrementalPCA"])
def test_stream(measure, shrink, turn, contender):
    X, truth = synthetic(shrink(500_000), 256, "float32", 32)
    batches = np.split(X, range(shrink(10_000), len(X), shrink(10_000)))
    run = {
        "gpupca": lambda: contenders.ours(iter(batches), 32),
        "gpupca, from a list": lambda: contenders.ours(batches, 32),
        "IncrementalPCA": lambda: incremental(batches, 32),
    }[contender]
    case = f"{len(X):,} x 256 float32 in batches of {len(batches[0]):,}, k=32"
    measure("stream", case, contender, run, lambda found: data.error_of(found[0], truth), 1e-4)


@pytest.mark.parametrize("contender", ["gpupca", "dask-ml full"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dask(measure, shrink, turn, dtype, contender):
    da, _ = pytest.importorskip("dask.array"), pytest.importorskip("dask_ml")
    X, truth = synthetic(shrink(500_000), 256, dtype, 32)
    array = da.from_array(X, (max(300, len(X) // 20), -1), name=False).persist()
    run = (
        contenders.ours
        if contender == "gpupca"
        else functools.partial(peers.dask_ml, solver="full")
    )
    case = f"{len(X):,} x 256 {dtype} in {array.npartitions} chunks, k=32"
    allowed = hard_cases.tolerance(dtype)[0]
    measure(
        "Dask",
        case,
        contender,
        lambda: run(array, 32),
        lambda found: data.error_of(found[0], truth),
        allowed,
    )


FIT_SHARDS = """
import json, re, sys, time, gpupca
start = time.perf_counter()
model = gpupca.fit(sys.argv[1:], 32, memory="512MB", device="cpu")
seconds = time.perf_counter() - start
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps([seconds, peak, model.explained_variance.tolist()]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_shards(shrink, tmp_path):
    """Copies of one 100 MB shard, whose variances are therefore known."""
    shard = data.synthetic(shrink(65_105), 768, "float16")
    truth, paths = inputs.true_variances(shard, 32), [tmp_path / f"{i}.npy" for i in range(50)]
    try:
        for path in paths:
            np.save(path, shard)
        for count in (5, 50) * 3:
            output = subprocess.check_output([sys.executable, "-c", FIT_SHARDS, *paths[:count]])
            seconds, peak, variances = json.loads(output)
            n = count * len(shard)
            error = data.error_of(np.array(variances), truth * (n - count) / (n - 1))
            case = f"{count * shard.nbytes / 1e9:.1f} GB: {n:,} x 768 float16, k=32"
            title = 'shards with memory="512MB" (the memory is the whole process\'s)'
            ROWS.append(Row(title, case, "gpupca", seconds, peak, error, 1e-4))
            assert error <= 1e-4
    finally:
        for path in paths:
            path.unlink(missing_ok=True)
