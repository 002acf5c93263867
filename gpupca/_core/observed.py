"""What the columns of a dense matrix hold outside their gaps."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpupca._core.arrays import Array, HostArray, namespace
from gpupca._core.device import Device


class Observed(NamedTuple):
    """Each column's figures over the rows of positive weight in which it has a value."""

    weight: HostArray
    mean: HostArray
    """Zero for a column that has none."""
    lowest: HostArray
    highest: HostArray
    has_gaps: HostArray

    @classmethod
    def of(cls, backend: Device, values: Array, weights: Array) -> Observed:
        """For a block of floats and its float64 weights, both on this device."""
        xp = backend.xp
        is_gap = xp.isnan(values)
        present = ~is_gap & (weights > 0)[:, None]
        weight = weights @ xp.astype(present, xp.float64)
        highest = xp.max(xp.where(present, values, -math.inf), axis=0)
        # About one of its own values, so that a column far from zero keeps its digits.
        shift = xp.where(weight > 0, highest, 0.0)
        filled = xp.where(present, values, shift)
        shift = xp.astype(shift, xp.float64)
        sums = weights @ (xp.astype(filled, xp.float64) - shift)
        lowest = xp.where(weight > 0, xp.min(filled, axis=0), math.inf)
        return cls(
            weight=backend.to_host(weight),
            mean=backend.to_host(shift + sums / xp.where(weight > 0, weight, 1.0)),
            lowest=backend.to_host(xp.astype(lowest, xp.float64)),
            highest=backend.to_host(xp.astype(highest, xp.float64)),
            has_gaps=backend.to_host(xp.any(is_gap, axis=0)),
        )

    def merge(self, other: Observed) -> Observed:
        host = namespace(self.weight)
        weight = self.weight + other.weight
        share = other.weight / host.where(weight > 0, weight, 1.0)
        return Observed(
            weight=weight,
            mean=self.mean + (other.mean - self.mean) * share,
            lowest=host.minimum(self.lowest, other.lowest),
            highest=host.maximum(self.highest, other.highest),
            has_gaps=self.has_gaps | other.has_gaps,
        )
