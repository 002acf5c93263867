"""Labelled figures that print well in a terminal and in a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpupca._backends import HostArray
from gpupca._model.results import refuse_newer_pickle

PICKLE_VERSION = 1
MOST_ROWS = 40  # chosen, to fit a screen
MOST_COLUMNS = 10  # chosen, to fit its width


def _shown(count: int, most: int) -> Sequence[int | None]:
    """The positions to print, with None where some are left out."""
    return range(count) if count <= most else [*range(most - 3), None, count - 2, count - 1]


def _printable(label: str) -> str:
    return label if label.isprintable() else ascii(label)


class Table:
    """Figures with named rows and columns, which print well in a terminal or a notebook.

    ``table["PC1"]`` is a column as a NumPy array, and ``table["age", "PC1"]`` one figure.

    Attributes
    ----------
    values : numpy.ndarray
        The figures, in rows and columns.
    rows : tuple of str
        The names of the rows.
    columns : tuple of str
        The names of the columns.
    """

    def __init__(self, values: HostArray, rows: Sequence[str], columns: Sequence[str]) -> None:
        self.values = values
        self.rows = tuple(rows)
        self.columns = tuple(columns)

    def __getstate__(self) -> dict[str, Any]:
        return {"format_version": PICKLE_VERSION, **vars(self)}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        refuse_newer_pickle(saved, PICKLE_VERSION)
        vars(self).update(values=saved["values"], rows=saved["rows"], columns=saved["columns"])

    def __getitem__(self, key: str | tuple[str, str]) -> Any:
        row, column = key if isinstance(key, tuple) else (None, key)
        if column not in self.columns or row not in (None, *self.rows):
            raise KeyError(f"{key!r} is not in the table, whose columns are {self.columns}")
        figures = self.values[:, self.columns.index(column)]
        return figures if row is None else float(figures[self.rows.index(row)])

    def to_pandas(self) -> Any:
        """The table as a pandas DataFrame, with the row names as its index."""
        import pandas

        return pandas.DataFrame(self.values, list(self.rows), list(self.columns))

    def _cells(self) -> list[list[str]]:
        columns = _shown(len(self.columns), MOST_COLUMNS)
        cells = [["", *("..." if j is None else self.columns[j] for j in columns)]]
        for i in _shown(len(self.rows), MOST_ROWS):
            figures = (
                "..." if i is None or j is None else _number(self.values[i, j]) for j in columns
            )
            cells.append(["..." if i is None else _printable(self.rows[i]), *figures])
        return cells

    def __repr__(self) -> str:
        cells = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        return "\n".join(
            "  ".join([label.ljust(first), *map(str.rjust, rest, widths)]) for label, *rest in cells
        )

    def _repr_html_(self) -> str:
        from html import escape

        def line(label: str, rest: list[str], tag: str) -> str:
            cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in rest)
            return f"<tr><th>{escape(label)}</th>{cells}</tr>"

        head, *body = self._cells()
        rows = "".join(line(label, rest, "td") for label, *rest in body)
        return f"<table><thead>{line('', head[1:], 'th')}</thead><tbody>{rows}</tbody></table>"


def _number(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 1e-4 <= abs(value) < 1e7 else f"{value:.2e}"


# Pickles then use the public name, which does not move.
Table.__module__ = "gpupca"
