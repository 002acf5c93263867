"""How many components to keep, and the conventions that make them unique."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpupca._core.arrays import Array, Backend, HostArray, namespace

MOST_ATTEMPTS = 12  # chosen: two or three are usual
LEAST_GRAM = 1e-200  # chosen: rows whose squares are smaller count as zero
GRAM_RESOLUTION = 1e-15  # derived: a few eps; smaller eigenvalues of a Gram matrix are noise
WELL_CONDITIONED = 1e-2  # chosen: with eigenvalues within this ratio, one pass loses two digits
SHARE_TIE = 1e-15  # derived: a few eps; a total this near a share does not exceed it
NUDGE = 1e-16  # derived: under eps, so that it changes only rows that are zero


class Wanted(NamedTuple):
    """A number of components, a share of the variance, or (with neither) all of them."""

    number: int | None = None
    share: float | None = None

    def among(self, shares: HostArray, most: int) -> int:
        """How many to keep, given the leading variances over the total.

        More than ``len(shares)`` if those are not enough, but never more than `most`.
        """
        if self.share is None:
            return most if self.number is None else min(self.number, most)
        xp = namespace(shares)
        is_short = xp.cumulative_sum(shares) <= self.share * (1 + SHARE_TIE)
        return min(int(xp.count_nonzero(is_short)) + 1, most)

    def after(self, shares: HostArray) -> Wanted:
        """What is still wanted once components with these shares have been found."""
        if self.share is not None:
            return Wanted(share=self.share - float(namespace(shares).sum(shares)))
        return self if self.number is None else Wanted(number=self.number - shares.shape[0])


def peak_signs(vectors: Array, tolerance: float) -> Array:
    """The sign of each row's largest entry, or of the first of those that tie."""
    xp = namespace(vectors)
    sizes = xp.abs(vectors)
    least_tied = xp.max(sizes, axis=1, keepdims=True) * (1 - tolerance)
    first = xp.argmax(xp.minimum(sizes, least_tied), axis=1)
    rows = xp.arange(first.shape[0], dtype=first.dtype, device=vectors.device)
    return xp.sign(vectors[rows, first])


def orthonormalized(
    backend: Backend,
    rows: Array,
    against: Array,
    draw: Callable[[tuple[int, ...]], Array],
    *,
    projected: bool = False,
) -> Array:
    """Orthonormal rows, perpendicular to `against`, that span what `rows` add to it.

    Where they add too little, the rest is random. Everything large here is a product, which
    is much faster than Householder QR on any device. `projected` says that the rows are
    perpendicular to `against` to working precision already.
    """
    for attempt in range(MOST_ATTEMPTS):
        removed = 0.0
        if against.shape[0] and (attempt or not projected):
            overlap = rows @ against.T
            rows = rows - overlap @ against
            removed = float(backend.to_host(backend.xp.sum(overlap**2, axis=1)).max())
        gram = backend.to_host(rows @ rows.T)
        host = namespace(gram)
        sizes, axes = host.linalg.eigh(gram)
        largest = float(sizes[-1])
        if not largest > LEAST_GRAM:
            rows = draw(rows.shape)
            projected = False
            continue
        root = axes.T / host.sqrt(host.maximum(sizes, GRAM_RESOLUTION * largest))[:, None]
        if sizes[0] > WELL_CONDITIONED * max(largest, removed):
            return backend.put(axes @ root) @ rows  # the symmetric root moves the rows least
        # Not that one here: it would mix magnified noise into the dominant direction.
        rows = backend.put(root) @ rows
        if sizes[0] < GRAM_RESOLUTION * largest and attempt:
            rows = rows + NUDGE * draw(rows.shape)
    raise FloatingPointError("the basis could not be orthonormalized")
