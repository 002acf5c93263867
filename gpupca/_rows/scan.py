"""Passes over a source. `Scan.fold` summarises every batch, and merges the results."""

from __future__ import annotations

import functools
import math
import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from gpupca._backends import Backend, HostArray
from gpupca._errors import InputError
from gpupca._rows.batch import Batch, numbered, offset_by
from gpupca._rows.fingerprint import Probe
from gpupca._rows.source import RemotePass, Source, refuse_too_few
from gpupca._rows.weights import widened

QUIET_SECONDS = 1.0  # chosen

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

    def close(self) -> None:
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
    fingerprint: HostArray | None = None

    def forget_fingerprint(self) -> None:
        """Before a pass over other columns, or other values, which give another."""
        self.probe = None
        self.fingerprint = None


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
        batch = Batch(self.backend, source.resident, widened(source.weights))
        return batch if batch.n_rows else None

    def batches(self) -> Generator[Batch, None, None]:
        """One pass over local rows."""
        source = self.source
        expected = source.n_rows if source.n_rows is not None else self.log.rows_read
        start = 0
        for values, locate, weights in source.read_weighted(self.batch_rows, self.workers):
            stop = start + values.shape[0]
            yield Batch(
                backend=self.backend,
                values=values,
                weights=weights,
                start=start,
                locate=locate or offset_by(numbered, start),
                names=source.names or source.places,
            )
            self.log.progress.show(self.log.passes, stop, expected)
            start = stop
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
            is_sparse = source.density is not None
            log.probe = Probe(source.n_features, source.element, source.sample(), is_sparse)
        visit = functools.partial(_visit, summarise, source.drops_gaps, log.probe)
        combine = functools.partial(_combine, merge)

        total: _Total[S] = _Total()
        if source.is_local:
            results: Any = self.backend.map(visit, self.batches(), self.workers)
            with closing(results):
                total = functools.reduce(combine, results, total)
        else:
            task = RemotePass(self.backend, self.batch_rows, visit, combine, total)
            total = source.run_remotely(task)

        if log.probe is not None and total.summary is not None:
            refuse_changed_rows(source, log, log.probe, total.fingerprint)
        log.rows_used = total.rows
        if 0 < total.squared_weight < math.inf:
            log.independent_rows = total.weight / total.squared_weight * total.weight
        if total.rows + source.weightless_rows < log.fewest_rows:
            refuse_too_few(total.rows, dropped=source.drops_gaps)
        if total.summary is None:
            raise no_weight()
        return total.summary


def refuse_changed_rows(source: Source, log: PassLog, probe: Probe, fingerprint: HostArray) -> None:
    """Note the first pass's fingerprint, and compare each later one with it."""
    if log.fingerprint is None:
        log.fingerprint = fingerprint
    elif probe.differ(log.fingerprint, fingerprint):
        order = "" if source.weights is None else ", in the order of the weights"
        raise InputError(
            f"The data changed between pass 1 and pass {log.passes} of the fit. Every pass "
            f"must give the same rows{order}. Seed or switch off what is random, such as "
            "augmentation or dropout, or store the rows first, or pass an iterator, which is "
            "read only once."
        )


def rows_dropped(source: Source, log: PassLog) -> int:
    """How many rows a fit left out because they had a NaN."""
    n_rows = log.rows_read or source.n_rows
    if source.drops_gaps and n_rows is not None:
        return n_rows - log.rows_used
    return source.rows_dropped


def _visit(
    summarise: Callable[[Batch], S], drops_gaps: bool, probe: Probe | None, batch: Batch
) -> _Total[S]:
    with batch.backend.active():
        if drops_gaps:
            batch = batch.without_gaps()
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
