"""Checking that rows are the same in the passes that prepare them and in those that fit them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpupca._backends import HostArray
from gpupca._rows.batch import Batch
from gpupca._rows.fingerprint import Probe
from gpupca._rows.preparation import Preparation
from gpupca._rows.scan import PassLog, refuse_changed_rows
from gpupca._rows.source import Rows, Source, Wrapper, shared_fields


def watched(source: Source, steps: Preparation) -> Source:
    """`steps` choose the columns and mark the gaps. Later steps differ from pass to pass."""
    positions = steps.positions(source.n_features)
    width = source.n_features if positions is None else len(positions)
    fill: HostArray = np.zeros(width)
    sample = source.sample()
    if sample is not None:
        fill = np.nan_to_num(np.fmax.reduce(steps.apply(sample), axis=0))
    steps = steps._replace(fill=fill)
    if sample is not None:
        sample = steps.apply(sample)
    probe = Probe(width, source.element, sample, source.density is not None)
    return WatchedSource(
        **shared_fields(source), raw=source, steps=steps, probe=probe, log=PassLog()
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class WatchedSource(Wrapper):
    """Another source's rows, of which every whole pass is compared with the first."""

    steps: Preparation
    probe: Probe
    log: PassLog

    @property
    def may_change(self) -> bool:
        return False  # a pass that ends has been checked here

    def sample(self) -> HostArray | None:
        return self.raw.sample()

    def read_weighted(self, batch_rows: int, workers: int) -> Iterator[Rows]:
        fingerprint: HostArray = np.zeros((3, 1))
        for rows in self.raw.read_weighted(batch_rows, workers):
            with self.backend.active():
                batch = Batch(self.backend, self.steps.apply(rows.values), rows.weights)
                fingerprint = fingerprint + self.probe.fingerprint(batch)
            del batch
            yield rows
        self.log.passes += 1
        refuse_changed_rows(self, self.log, self.probe, fingerprint)
