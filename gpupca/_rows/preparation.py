"""What is done to every row before the PCA sees it: select, mark as missing, fill, clip.

Each step keeps the rows on their device, keeps sparse rows sparse, and changes none of the
caller's values.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import array_api_compat as compat
import numpy as np

from gpupca._backends import (
    Array,
    Element,
    HostArray,
    element_of,
    is_sparse,
    namespace,
    own_device,
    result_backend_of,
    spans,
    sparse,
    take,
    to_host,
)
from gpupca._errors import InputError
from gpupca._rows.origin import EXACT_INTEGERS
from gpupca._rows.selection import Selection

HOST_BLOCK_ENTRIES = 1 << 15  # chosen: the bounds that are gathered for a block stay in cache


class Preparation(NamedTuple):
    """The steps, in order. `fill` and the bounds have an entry for each column that is left."""

    chosen: Selection | None = None
    """The columns that were asked for."""
    observed: Selection | None = None
    """Of those, the ones that were not always missing."""
    na: tuple[float, ...] = ()
    """The values that mean missing."""
    fill: HostArray | None = None
    """What takes the place of a gap."""
    lower: HostArray | None = None
    upper: HostArray | None = None
    needs_float64: bool = False
    """Whether float32 is too coarse for the fill or the bounds, beside the columns' spread."""
    offset: HostArray | None = None
    """What a fit subtracts before it fills and clips, to keep their digits. A model has none."""

    @property
    def changes_values(self) -> bool:
        return bool(self.na) or any(
            each is not None for each in (self.offset, self.fill, self.upper)
        )

    @property
    def is_empty(self) -> bool:
        return self.chosen is None and self.observed is None and not self.changes_values

    @property
    def input_width(self) -> int | None:
        """None if no column is left out."""
        first = self.chosen or self.observed
        return None if first is None else first.width

    def positions(self, width: int | None) -> HostArray | None:
        """The columns to take from rows this wide. None if that is no width to select from."""
        if self.chosen is not None and width == self.chosen.width:
            if self.observed is None:
                return self.chosen.positions
            return self.chosen.positions[self.observed.positions]
        if self.observed is not None and width == self.observed.width:
            return self.observed.positions
        return None

    def element_for(self, element: Element) -> Element:
        """The type of prepared values."""
        if not self.changes_values:
            return element
        return element_of(np.dtype("float64" if self.needs_float64 else element.precision))

    def moved(self, offset: HostArray) -> Preparation:
        """The same steps, for rows to which this has been added."""
        return self._replace(
            fill=None if self.fill is None else self.fill + offset,
            lower=None if self.lower is None else self.lower + offset,
            upper=None if self.upper is None else self.upper + offset,
        )

    def apply(self, values: Array) -> Array:
        """All the steps."""
        return self.fill_and_clip(self._shifted(self.mark_missing(self.select(values))))

    def select(self, values: Array) -> Array:
        positions = self.positions(values.shape[1])
        return values if positions is None else take_columns(values, positions)

    def mark_missing(self, values: Array) -> Array:
        """Floats with NaN for each of the `na` values."""
        if not self.na:
            return values
        with own_device(values):
            if not is_sparse(values):
                return _marked(self._where_it_can_widen(values), self.na)
            if 0 in self.na:  # what is not stored is then missing too
                return _marked(values.toarray(), self.na)
            return sparse.with_data(values, _marked(values.data, self.na))

    def _shifted(self, values: Array) -> Array:
        if self.offset is None:
            return values
        with own_device(values):
            if is_sparse(values):
                floats = sparse.with_data(values, _as_floats(values.data))
                return sparse.canonical(sparse.shift_and_weight(floats, self.offset, None))
            values = _as_floats(self._where_it_can_widen(values), needs_float64=True)
            return values - like(values, self.offset)

    def fill_and_clip(self, values: Array) -> Array:
        may_fill = self.fill is not None and element_of(values.dtype).is_float
        if not may_fill and self.upper is None:
            return values
        with own_device(values):
            if is_sparse(values):
                return self._fill_and_clip_sparse(values)
            values = _as_floats(self._where_it_can_widen(values), self.needs_float64)
            xp = namespace(values)
            if self.fill is not None:
                values = xp.where(xp.isnan(values), like(values, self.fill), values)
            if self.lower is not None:
                values = xp.maximum(values, like(values, self.lower))
            if self.upper is not None:
                values = xp.minimum(values, like(values, self.upper))
            return values

    def _where_it_can_widen(self, values: Array) -> Array:
        """On the host, if these values need float64 and their device has none."""
        if self.element_for(element_of(values.dtype)).precision == "float32":
            return values
        return values if result_backend_of(values).has_float64 else to_host(values)

    def _fill_and_clip_sparse(self, matrix: Array) -> Array:
        data = _as_floats(matrix.data, self.needs_float64)
        xp = namespace(data)
        if self.fill is not None:
            gaps = xp.isnan(data)
            data = data.copy()
            data[gaps] = like(data, self.fill)[matrix.indices[gaps]]
        if self.upper is None:
            return sparse.with_data(matrix, data)

        clipped = _clipped_entries(data, matrix.indices, self.lower, self.upper)
        matrix = sparse.with_data(matrix, clipped)
        clipped_zeros = np.clip(0.0, self.lower, self.upper)
        if not clipped_zeros.any():
            return matrix
        # A zero is out of bounds only in a column that has few, so storing them adds little.
        stored = sparse.with_data(matrix, -like(data, clipped_zeros)[matrix.indices])
        unstored = sparse.shift_and_weight(stored, -clipped_zeros, None)
        return sparse.canonical(matrix + unstored)


NO_PREPARATION = Preparation()


def take_columns(values: Array, positions: HostArray) -> Array:
    """A copy of these columns, in the layout that the kernels want."""
    if type(values) is np.ndarray and values.flags.c_contiguous:
        return values.take(positions, axis=1)  # indexing would give a column-major copy
    taken = take(values, positions, 1)
    if is_sparse(taken):
        with own_device(taken):
            taken.sort_indices()
            return sparse.canonical(taken)
    return taken


def like(values: Array, vector: HostArray) -> Array:
    """The vector in the library, type and place of these float32 or float64 values."""
    with np.errstate(over="ignore"):  # a bound past the type's range is no bound
        vector = vector.astype(element_of(values.dtype).precision)
    return namespace(values).asarray(vector, device=compat.device(values))


def codes_in(element: Element, na: tuple[float, ...]) -> list[float]:
    """The `na` values that this type can hold, as it would hold them."""
    if not element.is_float:
        if element.name == "bool":
            return [bool(code) for code in na if code in (0, 1)]
        limits = np.iinfo(element.name)
        whole = [int(code) for code in na if math.isfinite(code) and code == int(code)]
        # The largest 64-bit integers round up, to just outside their range.
        whole = [limits.max if code == float(limits.max) else code for code in whole]
        return [code for code in whole if limits.min <= code <= limits.max]
    largest = float(np.finfo("float16" if element.name == "float16" else element.precision).max)
    codes = [code for code in na if abs(code) <= largest or math.isinf(code)]
    if element.name == "float64":  # a float32 column may have been widened beside others
        inexact = [code for code in codes if code % 1 or abs(code) > EXACT_INTEGERS]
        with np.errstate(over="ignore"):
            rounded = {float(np.float32(code)) for code in inexact}
        codes += [code for code in rounded if math.isfinite(code) and code and code not in codes]
    return codes


def _marked(values: Array, na: tuple[float, ...]) -> Array:
    xp = namespace(values)
    codes = codes_in(element_of(values.dtype), na)
    if not codes:
        return _as_floats(values)
    gaps = values == codes[0]
    for code in codes[1:]:
        gaps = gaps | (values == code)
    if element_of(values.dtype).exceeds_float64:  # a huge code has no digits to lose
        values = xp.where(gaps, xp.zeros_like(values), values)
    return xp.where(gaps, math.nan, _as_floats(values))


def _as_floats(values: Array, needs_float64: bool = False) -> Array:
    xp = namespace(values)
    element = element_of(values.dtype)
    precision = "float64" if needs_float64 else element.precision
    floats = xp.astype(values, getattr(xp, precision), copy=False)
    may_round = element.exceeds_float64 and not element.is_float and 0 not in values.shape
    if may_round and float(xp.max(xp.abs(floats))) > EXACT_INTEGERS:
        raise too_many_digits()
    return floats


def too_many_digits() -> InputError:
    return InputError(
        "A column has more digits than float64, as nanosecond timestamps do, and would lose them "
        "as its values are marked or clipped. Subtract an offset from it, or convert it to floats."
    )


def _clipped_entries(
    data: Array, columns: Array, lower: HostArray | None, upper: HostArray
) -> Array:
    """Each stored value within the bounds of its column. NaN stays."""
    xp = namespace(data)
    clipped = xp.empty_like(data)
    count = data.shape[0]
    if not count:
        return clipped
    ceilings = like(data, upper)
    floors = None
    # Counts are never negative, and their lower bounds mostly are.
    if lower is not None and not float(data.min()) >= lower.max():
        floors = like(data, lower)
    for span in spans(count, HOST_BLOCK_ENTRIES if isinstance(data, np.ndarray) else count):
        block = clipped[span]
        xp.minimum(data[span], ceilings.take(columns[span]), out=block)
        if floors is not None:
            xp.maximum(block, floors.take(columns[span]), out=block)
    return clipped
