"""Long integers and decimals keep their digits when an origin is subtracted."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from gpupca import InputError, open_files

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

STEPS = np.random.default_rng(0).integers(0, 100, 150).tolist()
TIMES = [1_700_000_000_000_000_001 + step for step in STEPS]
FLOATS = np.random.default_rng(1).normal(size=150).tolist()
COLUMNS = {
    "int64": pa.array(TIMES),
    "negative": pa.array([-time for time in TIMES]),
    "uint64": pa.array([2**64 - 1 - step for step in STEPS], pa.uint64()),
    "nulls first": pa.array([None] * 100 + TIMES[100:]),
    "decimals": pa.array([Decimal(time) + Decimal("0.25") for time in TIMES]),
    "cents": pa.array([None] + [10**12 + Decimal(step) / 100 for step in STEPS[1:]]),
}


def assert_exact(files, rows, origin):
    expected = [
        [
            np.nan if value is None else float(Fraction(value) - Fraction(offset))
            for value, offset in zip(row, origin, strict=True)
        ]
        for row in rows
    ]
    found = np.vstack([batch.values for batch in files.batches(40, origin=origin)])
    np.testing.assert_allclose(found, expected, rtol=1e-15, atol=1e-16, strict=True)
    return found


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_parquet_shards(tmp_path, column):
    table = pa.table({"x": FLOATS, "t": column})
    pq.write_table(table[:120], tmp_path / "1.parquet")
    pq.write_table(table[120:].select(["t", "x"]), tmp_path / "2.parquet")
    files = open_files(tmp_path)
    rows = list(zip(FLOATS, column.to_pylist(), strict=True))
    assert files.origin[0] == 0
    assert np.nanmax(np.abs(assert_exact(files, rows, files.origin))) < 4096
    for other in (0.1, 1e300):
        assert_exact(files, rows, np.array([0.3, other]))
    plain = np.vstack([batch.values for batch in files.batches(40)])
    np.testing.assert_allclose(plain, np.array(rows, float), rtol=1e-15)


def test_list_column(tmp_path):
    rows = [[time, step or None] for time, step in zip(TIMES, [0, *STEPS[1:]], strict=True)]
    pq.write_table(pa.table({"e": rows}), tmp_path / "a.parquet")
    files = open_files(tmp_path)
    assert np.nanmax(assert_exact(files, rows, files.origin)) < 4096


@pytest.mark.parametrize("line", ["{x!r};{t}", "{x!r};{t:,}", "{x!r};{t}.0"])
@pytest.mark.parametrize("sign", [1, -1])
def test_text(tmp_path, line, sign):
    rows = [(x, sign * t) for x, t in zip(FLOATS, TIMES, strict=True)]
    (tmp_path / "a.csv").write_text("x;t\n" + "\n".join(line.format(x=x, t=t) for x, t in rows))
    files = open_files(tmp_path)
    assert np.abs(assert_exact(files, rows, files.origin)).max() < 4096


def test_integer_shard_beside_a_float_one(tmp_path):
    rows = [*zip(TIMES, STEPS, strict=True), (1.7e18, 0.5)]
    np.save(tmp_path / "1.npy", rows[:-1])
    np.save(tmp_path / "2.npy", rows[-1:])
    files = open_files(tmp_path)
    assert np.abs(assert_exact(files, rows, files.origin)).max() < 4096


def test_ordinary_files_have_no_origin(tmp_path):
    prices = [Decimal(step) / 4 for step in STEPS]
    pq.write_table(pa.table({"x": FLOATS, "n": STEPS, "price": prices}), tmp_path / "a.parquet")
    files = open_files(tmp_path)
    assert files.origin is None
    with pytest.raises(InputError, match="3 finite numbers"):
        next(files.batches(5, origin=np.zeros(2)))
