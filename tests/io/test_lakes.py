"""Tables that keep Parquet files after their rows are gone."""

import json
import sys
from pathlib import Path

import pytest

import gpupca
from gpupca import InputError
from tests.support import assert_same_model, decaying

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

X = decaying(90, 6)


def table_of(values):
    columns = dict(zip("abcdef", values.T, strict=True))
    return pa.table({**columns, "site": ["x y", "z"] * (len(values) // 2)})


@pytest.mark.parametrize("partitions", [None, ["site"]])
def test_a_delta_table_stands_for_its_live_files(partitions):
    deltalake = pytest.importorskip("deltalake")
    for values, mode in ((100 * X, "error"), (X[:40], "overwrite"), (X[40:], "append")):
        deltalake.write_deltalake("my t", table_of(values), mode=mode, partition_by=partitions)
    live = deltalake.DeltaTable("my t").file_uris()
    for data in ("my t", "my t/**/*.parquet"):
        assert_same_model(gpupca.fit(data, 2), gpupca.fit(X, 2))
    assert len(gpupca.open_files("my t").paths) == len(live)
    with pytest.raises(InputError, match="no longer counts"):
        gpupca.fit(sorted(Path("my t").rglob("*.parquet")))


def test_a_delta_table_that_renames_its_columns():
    pytest.importorskip("deltalake").write_deltalake("t", table_of(X))
    (log,) = Path("t/_delta_log").glob("*.json")
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for action in actions:
        action.get("metaData", {})["configuration"] = {"delta.columnMapping.mode": "name"}
    log.write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(InputError, match="scan_delta"):
        gpupca.fit("t")


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/a"),
        ("Iceberg", "metadata/1.metadata.json"),
    ],
)
def test_a_table_whose_log_cannot_be_read(kind, log, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    for file in (Path("t", log), Path("t/data/a.parquet")):
        file.parent.mkdir(parents=True)
        pq.write_table(table_of(X), file)
    for data in ("t/data", "t/**/*.parquet"):
        with pytest.raises(gpupca.GpupcaError, match=f"{kind} table"):
            gpupca.fit(data)
