"""`gpupca compress`, and URLs on the command line."""

from pathlib import Path

import numpy as np
import pytest

import gpupca
from tests.cli.support import X

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def save(name, values):
    Path(name).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"e": list(values), "tags": [["a"]] * len(values)}), name)


def test_each_shard_gets_an_output(run):
    save("en/0.parquet", X[:30])
    save("fr/0.parquet", X[30:])
    out, _ = run("compress m.npz en fr -o small --dtype float16 --unit-length --name z")
    assert "Wrote 2 shards to small, with 40 x 2 scores in place of e." in out
    assert "left out" not in out
    table = pq.read_table(["small/en/0.parquet", "small/fr/0.parquet"])
    assert table["tags"].to_pylist() == [["a"]] * 40
    scores = gpupca.load("m.npz").transform(X)
    stored = np.stack(table["z"].to_numpy())
    assert stored.dtype == np.float16
    np.testing.assert_allclose(stored, scores / np.linalg.norm(scores, axis=1)[:, None], atol=5e-4)


def test_a_failure_names_flags_and_writes_nothing(run):
    save("in/0.parquet", X)
    save("in/1.parquet", 1e5 * X)
    _, err = run("compress m.npz in -o small --dtype float16", status=1)
    assert "row 0 of in/1.parquet" in err
    assert "--dtype, or pass --unit-length" in err
    assert not Path("small").exists()


def test_models_inputs_and_outputs_may_be_urls(run):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.put_file("x.npy", "/run/x.npy")
    try:
        run("fit memory://run/x.npy -k 2 -o memory://run/m.npz")
        run("transform memory://run/m.npz memory://run/x.npy -o memory://run/z.npy")
        with memory.open("/run/z.npy") as file:
            np.testing.assert_allclose(np.load(file), gpupca.load("m.npz").transform(X))
        _, err = run("transform m.npz memory://run/x* -o memory://run/x.npy", status=1)
        assert "would overwrite the input" in err
    finally:
        memory.rm("/run", recursive=True)
