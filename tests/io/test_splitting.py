"""A text table reads alike before and after the first cell whose quotes hide a separator."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpupca

pytest.importorskip("pyarrow")
pytest.importorskip("chardet")

ROWS = 9000  # several blocks
WIDTH = 6


def messy_table(separator, hiding_row):
    """Its text, and each row's numbers, label and line."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(ROWS, WIDTH)).round(4)
    labels = [f"plot {chr(97 + i % 26)}" for i in range(ROWS)]
    if hiding_row is not None:
        labels[hiding_row] = f"north{separator} west"
    lines = [separator.join(["site", *(f"v{j}" for j in range(WIDTH))])]
    numbers = []
    styles = ["{}", " {} ", '"{}"', ' "{}"']
    for row, label, style, extra in zip(
        values, labels, *rng.integers(40, size=(2, ROWS)), strict=True
    ):
        cells = [f'"{label}"', *map(styles[style % 4].format, row)]
        lines.append(separator.join(cells) + separator * int(extra == 0))
        numbers.append(len(lines))
        if extra in (1, 2):
            lines.append(separator * WIDTH * int(extra == 1))
    return lines, values, labels, numbers


@pytest.mark.parametrize("hiding_row", [None, 0, 7000])
@pytest.mark.parametrize(("separator", "line_end"), [(",", "\n"), (";", "\r\n"), ("\t", "\r")])
def test_values_labels_and_lines(tmp_path, separator, line_end, hiding_row):
    lines, values, labels, numbers = messy_table(separator, hiding_row)
    path = tmp_path / "plots.csv"
    path.write_bytes(line_end.join(lines).encode())
    batches = list(gpupca.open_files(path).batches(4000, labels=True))
    assert [len(batch.values) for batch in batches] == [4000, 4000, 1000]
    assert_array_equal(np.vstack([batch.values for batch in batches]), values)
    assert np.concatenate([batch.labels["site"] for batch in batches]).tolist() == labels
    assert batches[2].locate(999) == f"line {numbers[-1]} of plots.csv"


@pytest.mark.parametrize("hiding_row", [None, 0])
@pytest.mark.parametrize(("cells", "count"), [("x,1,2", 3), ("x,1,2,3,4,5,6,7", 8)])
def test_a_row_of_another_length_is_named(tmp_path, hiding_row, cells, count):
    lines = messy_table(",", hiding_row)[0]
    lines[8000] = cells
    path = tmp_path / "plots.csv"
    path.write_text("\n".join(lines))
    with pytest.raises(gpupca.InputError, match=rf"line 8001 of plots\.csv has {count}"):
        gpupca.open_files(path)
