"""The verdict on each row, and the table that says why."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from gpupca._backends import Array, HostArray, own_device, to_host
from gpupca._errors import InputError
from gpupca._model.results import refuse_newer_pickle
from gpupca._model.table import Table
from gpupca._rows.dask import is_dask
from gpupca._stats.judged_rows import JudgedRows

PICKLE_VERSION = 1
SAVED_FIELDS = ("t_squared", "q", "t_squared_limit", "q_limit", "alpha", "limits_for")
DISTANCE_NAMES = ("T-squared", "Q")


@dataclass(frozen=True)
class Outliers:
    """Two distances for each row, and the limits that a normal row exceeds by chance.

    Made by `Model.outliers`.

    Attributes
    ----------
    t_squared : array of shape (N,)
        Hotelling's T-squared: how unusual each row is within the resolved components.
    q : array of shape (N,)
        The squared distance from those components, in scaled units. A change in a constant
        column counts here.
    t_squared_limit : float
        The T-squared that a row of normal data exceeds with probability about `alpha`.
    q_limit : float
        The Q that such a row exceeds with that probability. It is never below what rounding
        can give.
    alpha : float
        The false-alarm rate of each limit.
    limits_for : {"new rows", "fitted rows"}
        Which limits were used. The fitted rows lie closer to the model than new ones do.
    """

    t_squared: Array
    q: Array
    t_squared_limit: float
    q_limit: float
    alpha: float
    limits_for: Literal["new rows", "fitted rows"] = "new rows"
    _given_names: tuple[str, ...] | None = field(default=None, repr=False, compare=False)
    _rows: JudgedRows | None = field(default=None, repr=False, compare=False)

    @property
    def flagged(self) -> Array:
        """Which rows are over either limit."""
        with own_device(self.q):
            return (self.t_squared > self.t_squared_limit) | (self.q > self.q_limit)

    @property
    def judged(self) -> Array:
        """False for a row with no values at all. Its distances are NaN."""
        with own_device(self.q):
            return self.q >= 0

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each row: as given, or from a frame's index or a file's first label column.

        Otherwise its number, from 0.
        """
        return self._names_of(np.arange(len(_on_host(self.q))))

    def blame(self, rows: Any = None) -> HostArray:
        """Each column's share of the blame for some rows. The data is read again for it.

        Parameters
        ----------
        rows : row numbers or a boolean mask, optional
            By default the flagged rows, worst first, as in `table`.

        Returns
        -------
        numpy.ndarray of shape (rows, p)
            In proportion to how far ``t_squared / t_squared_limit + q / q_limit`` would fall if
            that column alone were corrected. Each row adds up to one.
        """
        if self._rows is None or not self._rows.can_be_read_again:
            raise InputError(
                "The blame needs the rows again, and these came from an iterator or a pickle. "
                "Call outliers with a list of batches, or a function that returns an iterator."
            )
        numbers = self._worst_first(all_rows=False) if rows is None else self._row_numbers(rows)
        return self._rows.blame(numbers, self.t_squared_limit, self.q_limit)

    def table(self, *, all_rows: bool = False) -> Table:
        """The flagged rows, worst first, with their names, distances and blame.

        Parameters
        ----------
        all_rows : bool
            Include the rows that are not flagged.

        Returns
        -------
        Table
            Its columns are "T-squared", "Q", and then one for each feature, with its share of
            the blame. Those are absent if the rows came from an iterator, and so are gone.
        """
        rows = self._worst_first(all_rows)
        figures = np.column_stack([_on_host(self.t_squared)[rows], _on_host(self.q)[rows]])
        columns: tuple[str, ...] = DISTANCE_NAMES
        if self._rows is not None and self._rows.can_be_read_again:
            figures = np.hstack([figures, self.blame(rows)])
            features = self._rows.projector.fitted.column_names
            columns += tuple(f"{name} (blame)" if name in columns else name for name in features)
        return Table(figures, self._names_of(rows), columns)

    def _worst_first(self, all_rows: bool) -> HostArray:
        """Row numbers, by the larger of their two distances over its limit."""
        t_squared = _on_host(self.t_squared)
        q = _on_host(self.q)
        with np.errstate(all="ignore"):  # a limit may be zero
            excess = np.fmax(t_squared / self.t_squared_limit, q / self.q_limit)
        rows = np.arange(len(q)) if all_rows else np.flatnonzero(_on_host(self.flagged))
        return rows[np.argsort(-excess[rows], kind="stable")]

    def _row_numbers(self, rows: Any) -> HostArray:
        count = len(_on_host(self.q))
        wanted = _on_host(rows) if hasattr(rows, "device") or is_dask(rows) else np.asarray(rows)
        try:
            return np.arange(count)[wanted if wanted.size else []].ravel()
        except IndexError as error:
            raise InputError(
                f"rows must be numbers from 0 to {count - 1:,}, or a mask of {count:,} booleans."
            ) from error

    @functools.cached_property
    def _known_names(self) -> Any:
        if self._given_names is None and self._rows is not None:
            return self._rows.read_names()
        return self._given_names

    def _names_of(self, rows: HostArray) -> tuple[str, ...]:
        names = self._known_names
        if names is None:
            return tuple(map(str, rows.tolist()))
        return tuple(str(row if names[row] is None else names[row]) for row in rows.tolist())

    def __getstate__(self) -> dict[str, Any]:
        """The rows' names are kept, but not the rows."""
        saved = {name: getattr(self, name) for name in SAVED_FIELDS}
        names = None if self._known_names is None else self.names
        return {"format_version": PICKLE_VERSION, "names": names, **saved}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        refuse_newer_pickle(saved, PICKLE_VERSION)
        vars(self).update({name: saved[name] for name in SAVED_FIELDS if name in saved})
        vars(self).update(_given_names=saved.get("names"))


def _on_host(values: Array) -> HostArray:
    return np.atleast_1d(to_host(values.compute() if is_dask(values) else values))


# Pickles then use the public name, which does not move.
Outliers.__module__ = "gpupca"
