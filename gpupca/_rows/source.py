"""What every kind of input tells a fit about itself, and how it gives its rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from gpupca._backends import Array, Backend, Element, HostArray, sparse
from gpupca._errors import InputError, Option
from gpupca._rows import dimensions, labels
from gpupca._rows.batch import Batch, Locate
from gpupca._rows.dimensions import Dimension, RowAxis
from gpupca._rows.matrix import Shape
from gpupca._rows.selection import ColumnChoice, Selection
from gpupca._rows.weights import widened

ROW_START_BYTES = 8  # derived: a sparse row takes room even when it is empty


class Opening(NamedTuple):
    """How a source is to be opened."""

    memory: int | None = None
    use_origin: bool = False
    """If so, the caller must add `Source.origin` to any mean that it takes."""
    columns: ColumnChoice | None = None
    """A source that reads only these says so in `Source.selection`. The others give all."""
    missing_codes: tuple[str, ...] = ()
    """The texts that mean missing in a table on disk."""
    needs_index: bool = True
    """Whether the labels of the rows are worth reading from a file."""
    feature_axes: int | None = None
    """How many of an array's last axes are features."""
    batch_weights: str | int | Sequence[Any] | None = None
    """For a stream: the key of the weights in each batch, or a mask for each batch."""
    dimensions: tuple[Dimension, ...] = ()
    """Those of earlier rows, to which a DataArray is matched."""


class Provenance(NamedTuple):
    """How a table was read, which the model remembers."""

    notes: tuple[str, ...] = ()
    missing_codes: tuple[str, ...] = ()
    decimal: str = ""
    vector_column: str = ""
    """The name of the column of vectors that was chosen, if one was."""
    batch_item: str = ""
    """The key of the rows in batches that were dicts or tuples."""
    feature_shape: Shape = ()
    """Of one row, if axes were flattened."""
    dimensions: tuple[Dimension, ...] = ()
    """Of one row, if it came from a DataArray."""


NO_PROVENANCE = Provenance()


class Rows(NamedTuple):
    """A batch as a source gives it."""

    values: Array
    locate: Locate | None
    weights: HostArray | None


class RemotePass(NamedTuple):
    """One pass, for a source that runs it where its rows are."""

    backend: Backend
    batch_rows: int
    visit: Callable[[Batch], Any]
    combine: Callable[[Any, Any], Any]
    empty: Any
    """What `combine` starts from."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """Rows to fit. It never changes: what a fit does with it is in a `Scan`."""

    is_local: ClassVar[bool] = True
    """Whether the rows can be read in this process."""

    n_rows: int | None
    """None if that is unknown until the rows have been read."""
    n_features: int
    element: Element
    backend: Backend
    """Where the values are."""
    result_backend: Backend
    """Where the user wants the results."""
    names: tuple[str, ...] | None = None
    places: tuple[int, ...] | None = None
    """Where unnamed columns were in the input, for messages, if some have been left out."""
    selection: Selection | None = None
    """Which columns of the input these are, if they were chosen as it was opened."""
    index: Any = None
    """The labels of the rows, as a pandas Index."""
    row_axes: tuple[RowAxis, ...] = ()
    """The leading dimensions of a DataArray."""
    density: float | None = None
    """The share of entries stored, for sparse rows."""
    weights: HostArray | None = None
    """In float64, or booleans for a mask that `counted_rows` has not yet applied."""
    carries_weights: bool = False
    """Whether weights come batch by batch, and so are not in `weights`."""
    leading_shape: Shape | None = None
    """Of an array whose axes were flattened."""
    drops_gaps: bool = False
    """Whether each pass must leave out the rows that have a NaN."""
    rows_dropped: int = 0
    """Rows with a NaN that were left out beforehand."""
    weightless_rows: int = 0
    """Rows of weight zero that were left out beforehand."""
    held_bytes: float = 0.0
    """What the source has allocated, which the solver therefore cannot."""
    provenance: Provenance = NO_PROVENANCE

    def __post_init__(self) -> None:
        if self.n_features == 0:
            raise InputError("The data has no columns. PCA needs at least one numeric column.")

    @property
    def repeatable(self) -> bool:
        """Whether the rows can be read more than once."""
        return True

    @property
    def may_change(self) -> bool:
        """Whether a later pass could find other rows, so that each must be checked."""
        return False

    @property
    def seconds_per_byte(self) -> float:
        """What reading the rows again costs, beyond reading memory."""
        return 0.0

    @property
    def resident(self) -> Array | None:
        """The whole matrix, if it is in memory and every row of it counts."""
        return None

    @property
    def origin(self) -> HostArray | None:
        """What has been subtracted from every row, to keep digits that float64 would lose."""
        return None

    @property
    def row_bytes(self) -> float:
        if self.density is None:
            return self.n_features * self.element.size
        entries = self.n_features * self.density
        return entries * (self.element.size + sparse.INDEX_BYTES) + ROW_START_BYTES

    def sample(self) -> HostArray | None:
        """A few typical rows in float64, if they are known before the first pass."""
        return None

    def read(self, batch_rows: int, workers: int) -> Iterator[tuple[Array, Locate | None]]:
        """One pass in batches of about that length, each with its own way to name rows, if any."""
        raise NotImplementedError

    def read_weighted(self, batch_rows: int, workers: int) -> Iterator[Rows]:
        """`read`, with each batch's weights. A fit reads through this alone."""
        weights = self.weights
        start = 0
        for values, locate in self.read(batch_rows, workers):
            stop = start + values.shape[0]
            if weights is not None and stop > len(weights):
                raise InputError(
                    f"There are more rows than the {len(weights)} weights. Give one each."
                )
            yield Rows(values, locate, widened(weights, slice(start, stop)))
            start = stop
        if weights is not None and start < len(weights):
            raise wrong_weight_count(start, len(weights))

    def run_remotely(self, task: RemotePass) -> Any:
        """In place of `read`, for rows that are not local."""
        raise NotImplementedError

    def head(self) -> Source:
        """The first rows, for a source whose passes cannot be stopped early."""
        return self

    def in_row_order(self, weights: Any) -> Any:
        """The user's weights, matched to the rows by whatever labels both have."""
        weights = dimensions.aligned_weights(weights, self.row_axes, self.provenance.dimensions)
        return labels.aligned_weights(weights, self.index)

    def with_weights(self, weights: HostArray, labels: Any) -> Source:
        """These rows with a weight each. `labels` is the pandas Index that came with them."""
        return dataclasses.replace(self, weights=weights)

    def for_mask(self, shape: Shape) -> Source:
        """These rows, if weights of this shape, with several axes, are in their order."""
        leading = self.leading_shape or (self.n_rows or 0,)
        if shape != leading:
            raise wrong_mask_shape(shape, leading)
        return self

    def without_gaps(self, memory: int | None) -> Source:
        """These rows, less those that have a NaN."""
        return dataclasses.replace(self, drops_gaps=True)

    def bound_for(self, backend: Backend) -> Source:
        """These rows, read in the way that suits work on that backend."""
        return self

    def staged_on(self, backend: Backend) -> Source:
        """These rows, in the place from which many passes on that backend are cheapest."""
        return self


@dataclass(frozen=True, kw_only=True, eq=False)
class Wrapper(Source):
    """Rows that come from a pass over another source."""

    raw: Source

    @property
    def repeatable(self) -> bool:
        return self.raw.repeatable

    @property
    def may_change(self) -> bool:
        return self.raw.may_change

    @property
    def seconds_per_byte(self) -> float:
        return self.raw.seconds_per_byte

    @property
    def origin(self) -> HostArray | None:
        return self.raw.origin


def refuse_too_few(n_rows: int, *, dropped: bool = False) -> None:
    """Raise unless there are rows enough for a variance."""
    if n_rows >= 2:
        return
    rows = "row" if n_rows == 1 else "rows"
    if dropped:
        cause = f"The data has {n_rows} complete {rows}, and PCA needs at least 2."
        raise InputError(f"{cause} Try ", Option("missing", "impute"), ".")
    cause = f"The data has {n_rows} {rows}, and PCA needs at least 2."
    raise InputError(f"{cause} Rows are observations: is it transposed?")


def wrong_weight_count(n_rows: int, n_weights: int) -> InputError:
    return InputError(f"There are {n_rows} rows and {n_weights} weights. Give one each.")


def wrong_mask_shape(shape: Shape, leading: Shape) -> InputError:
    return InputError(
        f"weights has shape {shape}, and the rows have the leading shape {leading}. Give one "
        "number for each row, in that shape."
    )


def shared_fields(source: Source) -> dict[str, Any]:
    """What every kind of source has, for one that wraps this one."""
    return {field.name: getattr(source, field.name) for field in dataclasses.fields(Source)}
