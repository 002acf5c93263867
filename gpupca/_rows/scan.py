"""Passes over a source. `Scan.fold` summarises every batch, and merges the results."""

from __future__ import annotations

import functools
import math
import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from gpupca._backends import Backend
from gpupca._errors import InputError
from gpupca._rows.fingerprint import Probe
from gpupca._rows.nonfinite import complete_rows
from gpupca._rows.source import Batch, Reading, Source, refuse_too_few

QUIET_SECONDS = 1.0  # chosen: a bar that came sooner would only flicker

S = TypeVar("S")


class Progress:
    """``shown`` is True, False, or None for long work on a terminal or in a notebook."""

    def __init__(self, shown: bool | None = False) -> None:
        self._shown = shown
        self._bar: Any = None
        self._begins = time.monotonic() + (0 if shown else QUIET_SECONDS)

    def show(self, pass_number: int, done: int, total: int | None) -> None:
        if self._shown is False or time.monotonic() < self._begins:
            return
        bar = self._bar
        if bar is None:
            watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            if not (self._shown or watched):
                self._shown = False
                return
            from tqdm.auto import tqdm

            bar = self._bar = tqdm(total=total, unit=" rows", unit_scale=True, leave=False)
        label = f"gpupca pass {pass_number}"
        if bar.desc != label:
            bar.set_description_str(label, refresh=False)
            bar.reset(total)
        bar.update(done - bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()


class NoWeight(InputError):
    """No row counts."""


def no_weight() -> NoWeight:
    return NoWeight("Every row has weight zero. Give at least one row a positive weight.")


@dataclass
class PassLog:
    """What the passes of one fit have found so far, over all its attempts."""

    progress: Progress = field(default_factory=Progress)
    fewest_rows: int = 2
    passes: int = 0
    rows_read: int | None = None
    rows_used: int = 0
    """Those that had no gap, if gaps are dropped."""
    independent_rows: float = math.inf
    """How many rows of equal weight would say as much as these, by Kish's formula."""
    probe: Probe | None = None

    def note_weights(self, total: float, squares: float) -> None:
        """From the sum of the rows' weights, and of their squares."""
        if 0 < squares < math.inf:
            self.independent_rows = total / squares * total

    def forget_fingerprint(self) -> None:
        """Before a pass over other columns, or other values, which give another."""
        self.probe = None

    def start_again(self) -> None:
        """Before a stream is fitted afresh."""
        self.passes = 0
        self.rows_read = None
        self.forget_fingerprint()


class _Total(NamedTuple, Generic[S]):
    """The result of some batches."""

    rows: int = 0
    summary: S | None = None
    """None if no row had any weight."""
    fingerprint: Any = 0.0
    weight: float = 0.0
    squared_weight: float = 0.0


@dataclass(frozen=True)
class Scan:
    """How one attempt reads a source: on which backend, and in how many batches at once."""

    source: Source
    backend: Backend
    """Does the work. The values may be elsewhere, and are then moved block by block."""
    batch_rows: int
    workers: int = 1
    log: PassLog = field(default_factory=PassLog)

    def whole(self) -> Batch | None:
        """All the rows as one batch, if they are in memory and some have weight."""
        source = self.source
        if source.resident is None:
            return None
        batch = source.whole()._replace(backend=self.backend)
        return batch if batch.n_rows else None

    def batches(self) -> Generator[Batch, None, None]:
        """One pass over local rows."""
        source = self.source
        expected = source.n_rows if source.n_rows is not None else self.log.rows_read
        start = 0
        for batch in source.batches(self.batch_rows, self.workers, self.backend):
            start += batch.values.shape[0]
            yield batch
            self.log.progress.show(self.log.passes, start, expected)
        if expected not in (None, start):
            raise InputError(
                f"The data changed: it had {expected} rows, and {start} when it was read again. It "
                "must be the same on every pass: a callable should return a new iterator each time."
            )
        self.log.rows_read = start

    def fold(self, summarise: Callable[[Batch], S], merge: Callable[[S, S], S]) -> S:
        """Summarise every batch and merge the results in order. `merge` may use up both.

        Both functions may be sent to other processes.
        """
        source = self.source
        log = self.log
        log.passes += 1
        if source.may_change and log.probe is None:
            log.probe = Probe(source)
        visit = functools.partial(_visit, summarise, source.drops_gaps, log.probe)
        combine = functools.partial(_combine, merge)

        total: _Total[S] = _Total()
        if source.chunks is not None:
            reading = Reading(self.batch_rows, workers=1, destination=self.backend)
            total = source.chunks.fold(reading, visit, combine, total)
        elif self.workers == 1:
            total = functools.reduce(combine, map(visit, self.batches()), total)
        else:
            results: Any = self.backend.map(visit, self.batches(), self.workers)
            with closing(results):
                total = functools.reduce(combine, results, total)

        if log.probe is not None and total.summary is not None:
            log.probe.refuse_change(total.fingerprint, log.passes)
        log.rows_used = total.rows
        log.note_weights(total.weight, total.squared_weight)
        if total.rows + source.weightless_rows < log.fewest_rows:
            refuse_too_few(total.rows, dropped=source.drops_gaps)
        if total.summary is None:
            raise no_weight()
        return total.summary


def rows_dropped(source: Source, log: PassLog) -> int:
    """How many rows a fit left out because they had a NaN."""
    n_rows = log.rows_read or source.n_rows
    if source.drops_gaps and n_rows is not None:
        return source.rows_dropped + n_rows - log.rows_used
    return source.rows_dropped


def _visit(
    summarise: Callable[[Batch], S], drops_gaps: bool, probe: Probe | None, batch: Batch
) -> _Total[S]:
    with batch.backend.active():
        if drops_gaps:
            batch = complete_rows(batch)
        rows = batch.values.shape[0]
        if not batch.n_rows:
            return _Total(rows)
        if drops_gaps and batch.weights is not None:  # what does not count may hold anything
            batch = batch.only(np.flatnonzero(batch.weights))
        summary = summarise(batch)
        weights = batch.weights
        return _Total(
            rows=rows,
            summary=summary,
            fingerprint=0.0 if probe is None else probe.fingerprint(batch),
            weight=batch.weight,
            squared_weight=rows if weights is None else float(np.square(weights).sum()),
        )


def _combine(merge: Callable[[S, S], S], left: _Total[S], right: _Total[S]) -> _Total[S]:
    if left.summary is None:
        summary = right.summary
    elif right.summary is None:
        summary = left.summary
    else:
        summary = merge(left.summary, right.summary)
    return _Total(
        rows=left.rows + right.rows,
        summary=summary,
        fingerprint=left.fingerprint + right.fingerprint,
        weight=left.weight + right.weight,
        squared_weight=left.squared_weight + right.squared_weight,
    )
