"""Noticing batches that are not blocks of one table's rows: images, or different variables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from gpupca._backends import HostArray, to_host
from gpupca._errors import InputError, Option
from gpupca._rows.dimensions import RowAxis
from gpupca._rows.tables import ArrayTable, MemoryTable, SlicedTable

# Chosen: a sample that is small under any memory limit.
SAMPLED_BLOCKS = 32
SAMPLED_ROWS = 32
SAMPLED_COLUMNS = 16
FEWEST_IMAGES = 3  # chosen: two stretches of a slow series are often alike by chance
# Chosen: the share of a column's variance that a row's position explains in images. Less will do
# if they are square, as blocks of rows seldom are.
IMAGE_SHARE = 0.5
SQUARE_IMAGE_SHARE = 0.1
CHANCE_DEVIATIONS = 5  # chosen: of the logarithm of the F statistic


def checked(tables: Iterable[MemoryTable], feature_axes: int | None) -> Iterator[MemoryTable]:
    """The batches as they come, until there is evidence against stacking them as rows."""
    variable = None
    row_axes: tuple[RowAxis, ...] = ()
    shape = None
    may_be_images = feature_axes is None
    samples: dict[bytes, HostArray] = {}
    for table in tables:
        if shape is None:
            variable = table.variable
            row_axes = table.row_axes
            shape = table.shape
        elif table.variable != variable:
            if _share_rows(row_axes, table.row_axes):
                raise _different_variables(variable, table.variable)
        elif feature_axes is None and _repeat_rows(row_axes, table.row_axes):
            raise _not_row_blocks("The DataArrays have the same coordinates for their rows")
        may_be_images = may_be_images and table.shape == shape and _may_be_image(table)
        if may_be_images and len(samples) < SAMPLED_BLOCKS:
            _add_sample(samples, table)
        yield table
    if shape is None or not may_be_images or len(samples) < FEWEST_IMAGES:
        return
    n_rows, n_columns = shape
    least_share = SQUARE_IMAGE_SHARE if n_rows == n_columns else IMAGE_SHARE
    if _depend_on_position(np.stack([*samples.values()]), least_share):
        raise _not_row_blocks(
            f"The batches look like images: all are {n_rows} x {n_columns}, and they have similar "
            "values at the same position"
        )


def _share_rows(first: tuple[RowAxis, ...], other: tuple[RowAxis, ...]) -> bool:
    """Whether some coordinates are in both, along every axis that has any."""
    pairs = [(a.labels, b.labels) for a, b in zip(first, other, strict=False)]
    shared = [a.isin(b).any() for a, b in pairs if a is not None and b is not None]
    return bool(shared) and all(shared)


def _repeat_rows(first: tuple[RowAxis, ...], other: tuple[RowAxis, ...]) -> bool:
    """Whether the rows of two matrices have the same labels, which do more than number them."""
    if not _share_rows(first, other):
        return False
    index = first[0].labels
    is_numbering = np.array_equal(index, np.arange(len(index)))
    return bool(index.is_unique and index.equals(other[0].labels) and not is_numbering)


def _may_be_image(table: MemoryTable) -> bool:
    is_dense = isinstance(table, ArrayTable | SlicedTable) and table.stored_entries is None
    return is_dense and table.names is None and table.weights is None and min(table.shape) > 1


def _add_sample(samples: dict[bytes, HostArray], table: MemoryTable) -> None:
    n_rows, n_columns = table.shape
    with table.backend.active():
        rows = table.converted(slice(0, n_rows, math.ceil(n_rows / SAMPLED_ROWS)))
        sample = np.array(to_host(rows[:, :: math.ceil(n_columns / SAMPLED_COLUMNS)]), np.float64)
    samples[sample.tobytes()] = sample  # a block that is given twice only counts its rows twice


def _depend_on_position(samples: HostArray, least_share: float) -> bool:
    """By each column's analysis of variance, of samples that are blocks by rows by columns."""
    n_blocks, n_rows, _ = samples.shape
    with np.errstate(all="ignore"):  # a column that is constant, empty or huge gives NaN
        is_present = np.isfinite(samples)
        means = samples.sum(axis=(0, 1), where=is_present) / is_present.sum(axis=(0, 1))
        deviations = np.where(is_present, samples - means, 0)
        between = n_blocks * deviations.mean(axis=0).var(axis=0, ddof=1)
        within = deviations.var(axis=0, ddof=1).mean(axis=0)
        varies = np.ptp(deviations, axis=(0, 1)) > 0
        ratios = (between / within)[varies]
    ratios = ratios[~np.isnan(ratios)]
    if not len(ratios):
        return False
    # The F statistic at which the intraclass correlation is that share.
    strong = 1 + n_blocks * least_share / (1 - least_share)
    # The columns count as one, since they may all be correlated.
    log_deviation = math.sqrt(2 / (n_rows - 1) + 2 / (n_rows * (n_blocks - 1)))
    by_chance = math.exp(CHANCE_DEVIATIONS * log_deviation)
    return bool(np.median(ratios) > max(strong, by_chance))


def _not_row_blocks(evidence: str) -> InputError:
    return InputError(
        f"{evidence}. If each is one observation, pass ",
        Option("feature_axes", 2),
        ". If they are different variables of the same rows, join them side by side. If they are "
        "blocks of rows after all, pass ",
        Option("feature_axes", 1),
        ".",
    )


def _different_variables(first: object, other: object) -> InputError:
    return InputError(
        f"The DataArrays {first!r} and {other!r} have rows with the same coordinates, so they seem "
        "to be different variables, and not blocks of rows. Join them side by side, as with "
        "xarray.merge(arrays).to_stacked_array('feature', sample_dims). To stack them as rows "
        "after all, join them with xarray.concat."
    )
