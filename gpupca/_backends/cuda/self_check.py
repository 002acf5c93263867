"""The card checks itself: a tuned kernel is used only once it has matched its portable twin.

Each is tried at first use, for each card, type of input and precision. The twin's side is
computed with NumPy, so a trial on dense rows compiles no kernel of its own, and waits once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpupca._backends.arrays import HostArray, element_of, is_sparse
from gpupca._backends.cpu.backend import HOST
from gpupca._backends.cuda import fused, products, runtime
from gpupca._backends.cuda.kernels import TunedKernels
from gpupca._core.arrays import Array, Element, Precision
from gpupca._core.device import Abilities
from gpupca._core.kernels import CHAIN, Float16Figures, Kernels, ShiftedRows, Sums
from gpupca._errors import USE_CPU, DeviceError

# Chosen: so ragged a matrix has several blocks, runs and panels, each with a short last one.
ROWS = 1400
COLUMNS = 13
VECTORS = 3
BLOCK_BYTES = 8 * COLUMNS * 160
PANEL_WIDTH = 4
# Chosen: of the largest entry; above honest rounding, and below that of the next narrower type.
TOLERANCES = {"float16": 3e-4, "float32": 3e-5, "float64": 1e-12}


class Case(NamedTuple):
    """What selects the code that a call runs."""

    kernel: str
    card: str
    type_name: str
    is_sparse: bool
    precision: Precision


verdicts: dict[Case, str | None] = {}
"""What was wrong in each case that has been tried, or None."""

# A trial runs one kernel, and gives each result with the type in which it was multiplied.
_Results = list[tuple[Array, str]]
_Trial = Callable[[Kernels, ShiftedRows, Precision], _Results]


def _operand(*shape: int) -> HostArray:
    """Numbers that float32 holds exactly."""
    return np.random.default_rng(shape).random(shape, np.float32).astype(np.float64)


def _try_blocks(kernels: Kernels, rows: ShiftedRows, precision: Precision) -> _Results:
    return [(block.copy(), precision) for _, block in kernels.blocks(rows, precision, CHAIN)]


def _try_scatter(kernels: Kernels, rows: ShiftedRows, precision: Precision) -> _Results:
    return [(each, precision) for each in kernels.scatter(rows, precision)]


def _try_squares(kernels: Kernels, rows: ShiftedRows, precision: Precision) -> _Results:
    return [(each, precision) for each in kernels.squares(rows, precision)]


def _try_float16_scatter(kernels: Kernels, rows: ShiftedRows, precision: Precision) -> _Results:
    """What rounding adds to the squares is random. Were it wrong, every estimate would fail."""
    each_row, product = kernels.float16_scatter(rows, 1 + _operand(rows.values.shape[1]), seed=0)
    figures = Float16Figures(*each_row)
    return [
        (figures.sums, precision),
        (figures.squares, precision),
        (figures.fourth_powers, "float32"),
        (figures.sixth_powers, "float32"),
        (product, "float16"),
    ]


def _try_apply(kernels: Kernels, rows: ShiftedRows, precision: Precision) -> _Results:
    vectors = kernels.backend.put(_operand(VECTORS, rows.values.shape[1]))
    centre = kernels.backend.put(_operand(VECTORS))
    return [(each, precision) for each in kernels.apply(rows, vectors, centre, precision)]


def _try_project(kernels: Kernels, rows: ShiftedRows, precision: Precision) -> _Results:
    matrix = kernels.backend.put(_operand(rows.values.shape[1], VECTORS), precision)
    minus = kernels.backend.put(_operand(VECTORS), precision)
    return [(kernels.project(rows, matrix, minus, precision), precision)]


class _SmallKernels(TunedKernels):
    """The tuned kernels, with panels narrow enough for the small input."""

    def _panels(self, width: int, tunable: str) -> list[slice]:
        return products.panels(width, PANEL_WIDTH)


class _PortableKernels(Kernels):
    """The portable kernels, in place of tuned ones that were trusted to keep float32's digits."""

    def _safe(self, precision: Precision) -> Precision:
        return precision if self.multiplies_in_float32() else "float64"

    def scatter(self, rows: ShiftedRows, precision: Precision) -> Sums:
        return super().scatter(rows, self._safe(precision))

    def squares(self, rows: ShiftedRows, precision: Precision) -> Sums:
        return super().squares(rows, self._safe(precision))

    def apply(self, rows: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        return super().apply(rows, vectors, centre, self._safe(precision))

    def project(
        self, rows: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        put = self.backend.put
        safe = self._safe(precision)
        return put(super().project(rows, put(matrix, safe), put(minus, safe), safe), precision)


def _small_rows(type_name: str) -> list[ShiftedRows]:
    """On the host: as they are; shifted and weighted in the other order; and one column alone."""
    values = np.maximum(100 * _operand(ROWS, COLUMNS) - 30, 0).astype(type_name)
    return [
        ShiftedRows(values),
        ShiftedRows(np.asfortranarray(values), _operand(COLUMNS) / 4, _operand(ROWS)),
        ShiftedRows(values[:, :1].copy()),  # its sums are added in two stages
    ]


def _on_card(rows: ShiftedRows, as_sparse: bool) -> ShiftedRows:
    cupy = runtime.load()
    values = rows.values
    if not as_sparse:
        return rows._replace(values=cupy.asarray(values))
    from cupyx.scipy.sparse import csr_matrix

    row_numbers, columns = np.nonzero(values)
    starts = np.searchsorted(row_numbers, np.arange(ROWS + 1))
    arrays = values[row_numbers, columns], columns.astype(np.int32), starts.astype(np.int32)
    return rows._replace(values=csr_matrix(tuple(map(cupy.asarray, arrays)), shape=values.shape))


def _mismatch(kernels: Kernels, trial: _Trial, case: Case) -> str | None:
    """How these kernels on the card differ from the portable ones on the host, if they do."""
    found: _Results = []
    expected: _Results = []
    for rows in _small_rows(case.type_name):
        found += trial(kernels, _on_card(rows, case.is_sparse), case.precision)
        expected += trial(Kernels(HOST), rows, case.precision)
    fetched = kernels.fetch(*(values for values, _ in found))
    for ours, (truth, multiplied_in) in zip(fetched, expected, strict=True):
        error = np.abs(ours - truth).max() / np.abs(truth).max()
        if not error <= TOLERANCES[multiplied_in]:
            return f"was off by {error:.1e}"
    return None


def _judge(backend: Any, trial: _Trial, case: Case) -> str | None:
    """What is wrong with the tuned kernel. If the card itself is at fault, this raises."""
    small = backend.with_block_bytes(BLOCK_BYTES)
    try:
        fault = _mismatch(_SmallKernels(small), trial, case)
    except MemoryError:
        raise
    except Exception as error:  # whatever it was, the twin may do without it
        fault = f"raised {runtime.gist(error)}"
    if fault is not None and (other := _mismatch(_PortableKernels(small), trial, case)) is not None:
        raise DeviceError(
            f"{case.card} fails its self-check: even the portable kernel `{case.kernel}` "
            f"{other}. Check the driver and the CUDA libraries.",
            *USE_CPU,
        )
    return fault


class CudaKernels(TunedKernels):
    """The tuned kernels that pass on this card, and the portable twins of any others."""

    def _passes(self, name: str, trial: _Trial, rows: ShiftedRows, precision: Precision) -> bool:
        values = rows.values
        element = element_of(values.dtype)
        is_sent_as_it_is = isinstance(values.dtype, np.dtype) and element.name in fused.C_TYPES
        if element.name in ("float16", "float32") or (is_sent_as_it_is and not is_sparse(values)):
            type_name = element.name
        else:
            type_name = element.precision
        case = Case(
            kernel=name,
            card=self.backend.device_name,
            type_name=type_name,
            is_sparse=is_sparse(values),
            precision=precision,
        )
        if case not in verdicts:
            verdicts[case] = _judge(self.backend, trial, case)
        return verdicts[case] is None

    def _faults(self) -> dict[str, str]:
        return {
            case.kernel: fault
            for case, fault in verdicts.copy().items()
            if fault is not None and case.card == self.backend.device_name
        }

    @property
    def description(self) -> str:
        replaced = ", ".join(self._faults())
        return f"tuned for CUDA, but portable for {replaced}" if replaced else "tuned for CUDA"

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"The tuned kernel `{name}` {fault} in its self-check on {self.backend.device_name}, "
            "so its slower portable twin is used."
            for name, fault in self._faults().items()
        )

    def abilities(self, element: Element) -> Abilities:
        return Abilities(has_float16="float16_scatter" not in self._faults())

    def chains(self, width: int, precision: Precision) -> tuple[int, int]:
        of_products, of_sums = super().chains(width, precision)
        if "scatter" in self._faults():
            return max(of_products, CHAIN), max(of_sums, CHAIN)
        return of_products, of_sums

    def blocks(
        self, rows: ShiftedRows, precision: Precision, length: int
    ) -> Iterator[tuple[slice, Array]]:
        if self._passes("blocks", _try_blocks, rows, precision):
            return super().blocks(rows, precision, length)
        return _PortableKernels(self.backend).blocks(rows, precision, length)

    def scatter(self, rows: ShiftedRows, precision: Precision) -> Sums:
        if self._passes("scatter", _try_scatter, rows, precision):
            return super().scatter(rows, precision)
        return _PortableKernels(self.backend).scatter(rows, precision)

    def squares(self, rows: ShiftedRows, precision: Precision) -> Sums:
        if self._passes("squares", _try_squares, rows, precision):
            return super().squares(rows, precision)
        return _PortableKernels(self.backend).squares(rows, precision)

    def float16_scatter(self, rows: ShiftedRows, units: HostArray, seed: int) -> Sums:
        if self._passes("float16_scatter", _try_float16_scatter, rows, "float64"):
            return super().float16_scatter(rows, units, seed)
        return _PortableKernels(self.backend).float16_scatter(rows, units, seed)

    def apply(self, rows: ShiftedRows, vectors: Array, centre: Array, precision: Precision) -> Sums:
        if self._passes("apply", _try_apply, rows, precision):
            return super().apply(rows, vectors, centre, precision)
        return _PortableKernels(self.backend).apply(rows, vectors, centre, precision)

    def project(
        self, rows: ShiftedRows, matrix: Array, minus: Array, precision: Precision
    ) -> Array:
        if self._passes("project", _try_project, rows, precision):
            return super().project(rows, matrix, minus, precision)
        return _PortableKernels(self.backend).project(rows, matrix, minus, precision)
