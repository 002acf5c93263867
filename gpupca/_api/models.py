"""The result of `fit_each`: a model for each group."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpupca._api.grouped import equal_groups, map_stacks, open_grouped
from gpupca._api.model import Model
from gpupca._backends import (
    HOST,
    Array,
    Backend,
    HostArray,
    backend_named,
    deliver,
    element_of,
    to_host,
    tracing,
)
from gpupca._core import pca
from gpupca._errors import InputError, NonFiniteError
from gpupca._model.projector import refuse_overflow
from gpupca._model.results import copy_for_user, pickled, restore_backend
from gpupca._model.stack import FittedStack, entries_of
from gpupca._rows.groups import Groups, Stack, in_row_order, numbered
from gpupca._rows.layout import Expected, Layout
from gpupca._rows.mapping import Output, in_kind
from gpupca._rows.matrix import reshaped
from gpupca._rows.source import Source

if TYPE_CHECKING:
    from gpupca._model.storage import PathOrFile

Formula = Callable[[Backend, Array, Any], Array]
"""From a stack of rows in float64 on a backend, and the place of its groups, to their results."""


class Models:
    """A fitted PCA for each group of rows, made by `fit_each` or `load`.

    The attributes are those of a `Model`, after the axes along which the groups lie. Indexing
    along all of those gives a `Model`, and along some of them another `Models`. An index counts
    positions, and `of_group` takes a label.

    It is immutable, so each array attribute is a fresh copy. It can be pickled or saved.
    """

    def __init__(self, stack: FittedStack, result_backend: Backend = HOST) -> None:
        self._stack = stack
        self._figures = stack.figures
        self._result_backend = result_backend
        self._numbers = np.arange(math.prod(stack.shape)).reshape(stack.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled(entries_of(self._stack), self._result_backend)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._result_backend = restore_backend(state)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            raise InputError(f"An index counts positions. For a label, use of_group({index!r}).")
        numbers = self._numbers[index]
        if not numbers.size:
            raise InputError("That index selects no model. Check it against `shape`.")
        if numbers.ndim:
            return Models(self._stack.only(numbers), self._result_backend)
        return Model(self._stack.fitted(int(numbers)), self._result_backend)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def of_group(self, label: object) -> Model:
        """The model of the table's group that has this label."""
        return self[self._numbers_of(np.array([label]))[0]]

    def _for_user(self, values: HostArray) -> Array:
        shaped = values.reshape(self.shape + values.shape[1:])
        return copy_for_user(shaped, self._result_backend)

    @property
    def shape(self) -> tuple[int, ...]:
        """The axes along which the groups lie. A table's groups lie along one."""
        return self._stack.shape

    @property
    def groups(self) -> HostArray | None:
        """The labels of a table's groups, in the order of their models. None for an array."""
        return None if self._stack.labels is None else self._stack.labels.copy()

    @property
    def components(self) -> Array:
        """(..., k, p): one unit direction per row, with its largest entry positive."""
        return self._for_user(self._figures.components)

    @property
    def explained_variance(self) -> Array:
        """(..., k): the variance along each direction, descending."""
        return self._for_user(self._figures.explained_variance)

    @property
    def explained_variance_ratio(self) -> Array:
        """(..., k): each variance over its group's total; zeros if that is zero."""
        totals = self._figures.total_variance[:, None]
        return self._for_user(self._figures.explained_variance / np.where(totals, totals, 1.0))

    @property
    def singular_values(self) -> Array:
        """(..., k): of the centered, scaled groups."""
        divisors = np.maximum(self._figures.n_samples[:, None] - self.center, 0)
        return self._for_user(np.sqrt(self._figures.explained_variance * divisors))

    @property
    def total_variance(self) -> Array:
        """(...): the sum of the variances of the centered, scaled columns."""
        return self._for_user(self._figures.total_variance)

    @property
    def noise_variance(self) -> Array:
        """(...): the mean of the min(N, p) - k eigenvalues that were dropped."""
        figures = self._figures
        others = np.minimum(self.n_features, np.ceil(figures.n_samples)) - self.n_components
        dropped = figures.total_variance * figures.residual_moments[:, 0]
        return self._for_user(dropped / np.maximum(others, 1))

    @property
    def mean(self) -> Array:
        """(..., p): what is subtracted from each row; zeros without centering."""
        return self._for_user(self._figures.mean)

    @property
    def scale(self) -> Array:
        """(..., p): what each centered row is divided by; ones without scaling."""
        return self._for_user(self._figures.scale)

    @property
    def loadings(self) -> Array:
        """(..., p, k): directions times their deviations."""
        deviations = np.sqrt(self._figures.explained_variance)
        return self._for_user(self._figures.components.mT * deviations[:, None, :])

    @property
    def resolved(self) -> Array:
        """(..., k): True for a component above the rounding floor."""
        return self._for_user(self._figures.resolved)

    @property
    def error_estimate(self) -> Array:
        """(...): the `Report.error_estimate` of each group."""
        return self._for_user(self._figures.error_estimate)

    @property
    def n_samples(self) -> Array:
        """(...): the number of rows, or the sum of their weights."""
        return self._for_user(self._figures.n_samples)

    @property
    def n_components(self) -> int:
        """k, the number of components."""
        return int(self._figures.components.shape[1])

    @property
    def n_features(self) -> int:
        """p, the number of columns."""
        return int(self._figures.components.shape[2])

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the columns, if the data had any."""
        return self._stack.feature_names

    @property
    def center(self) -> bool:
        """Whether each group's mean is subtracted."""
        return self._stack.center

    @property
    def whiten(self) -> bool:
        """Whether the scores have unit variance."""
        return self._stack.whiten

    def transform(self, X: object, *, groups: ArrayLike | None = None) -> Any:
        """Project each group's rows onto its own components.

        Parameters
        ----------
        X : array of shape (..., m, p), or a table
            Any number of rows for each group. Named columns are matched by name.
        groups : array of shape (N,) or str, optional
            For a table, as in `fit_each`. Each label must be among the fitted ones.

        Returns
        -------
        scores : array of shape (..., m, k), or a table
            A table's rows keep their order, and a dataframe gives one of the same kind.
        """
        figures = self._figures
        gains = self._stack.gains()

        def formula(backend: Backend, rows: Array, place: Any) -> Array:
            weights = figures.components[place] * gains[place, :, None] / figures.scale[place, None]
            centered = pca.center(rows, backend.put(figures.mean[place, None]))
            return pca.scores(centered, backend.put(weights))

        output = Output((self.n_components,), names=lambda: self._stack.fitted(0).score_names)
        return self._map(formula, X, groups, Expected(self.feature_names), self.n_features, output)

    def inverse_transform(self, Z: object, *, groups: ArrayLike | None = None) -> Any:
        """Map each group's scores back to the units of the data. See `transform`."""
        figures = self._figures
        gains = self._stack.gains()
        deviations = (gains > 0) / np.where(gains > 0, gains, 1.0)

        def formula(backend: Backend, scores: Array, place: Any) -> Array:
            weights = figures.components[place] * deviations[place, :, None]
            weights *= figures.scale[place, None]
            mean = backend.put(figures.mean[place, None])
            return pca.reconstruct(scores, backend.put(weights), mean)

        first = self._stack.fitted(0)
        expected = Expected(first.score_names, are_scores=True)
        output = Output((self.n_features,), names=lambda: first.column_names)
        return self._map(formula, Z, groups, expected, self.n_components, output)

    def _map(
        self,
        formula: Formula,
        data: Any,
        groups: Any,
        expected: Expected,
        width: int,
        output: Output,
    ) -> Any:
        if tracing.is_recorded(data):
            raise InputError(
                "No gradient or trace passes through the models of fit_each. Pass X.detach(), or "
                "use one group's model, result[i]."
            )
        source, labels = open_grouped(data, groups, Layout(expected=expected))
        if source.n_features != width:
            raise InputError(
                f"The data has {source.n_features} columns, and these models take {width}. Pass "
                "rows with those columns, in the same order."
            )
        members = self._groups_in(source, labels)
        backend = source.backend.float64_backend
        precision = source.element.precision

        def work(stack: Stack) -> tuple[Stack, Array]:
            rows = backend.put(stack.of(source.values), "float64")
            results = backend.put(formula(backend, rows, stack.place), precision)
            if not backend.all_finite(results):
                self._refuse_nonfinite(stack, to_host(rows), to_host(results))
            return stack, reshaped(results, (-1, results.shape[-1]))

        parts = map_stacks(work, members, source, self.n_components)
        with backend.active():
            results = (
                in_row_order(parts)
                if parts
                else backend.zeros((0, *(output.shape or ())), precision)
            )
        return in_kind(source, deliver(results, source.result_backend), output)

    def _groups_in(self, source: Source, labels: HostArray | None) -> Groups:
        if labels is not None:
            return Groups.of(self._numbers_of(labels), len(self))
        shape, groups = equal_groups(source)
        if shape != self.shape:
            raise InputError(
                f"The data's groups lie along the axes {shape}, and the models' along "
                f"{self.shape}. Give each model its rows, or choose models as in result[:2]."
            )
        return groups

    def _numbers_of(self, labels: HostArray) -> HostArray:
        if self._stack.labels is None:
            raise InputError(
                "These models are of an array, and have no labels. Take one by its index, or "
                "give rows with the same leading axes."
            )
        present, places = numbered(labels)
        numbers = [self._number_by_label.get(label) for label in present]
        if None in numbers:
            label = present[numbers.index(None)].item()
            raise InputError(f"No model was fitted to group {label!r}. Check `groups` for them.")
        return np.array(numbers, np.intp)[places]

    @functools.cached_property
    def _number_by_label(self) -> dict[Any, int]:
        assert self._stack.labels is not None
        return {label: number for number, label in enumerate(self._stack.labels)}

    def _refuse_nonfinite(self, stack: Stack, rows: HostArray, results: HostArray) -> None:
        if np.isfinite(rows).all():
            refuse_overflow(results, element_of(results.dtype).precision)
            return
        group, row, column = np.argwhere(~np.isfinite(rows))[0]
        kind: Any = "missing" if np.isnan(rows[group, row, column]) else "infinite"
        row = row if stack.rows is None else stack.rows[group, row]
        place = f"row {row}, column {column} of {self._stack.name_of(stack.groups[group])}"
        raise NonFiniteError(kind, place, "Remove or fill it.")

    def to(self, device: str) -> Models:
        """These models with their arrays on "cpu", "cuda" or "cuda:N"."""
        return Models(self._stack, backend_named(device, self._result_backend))

    def save(self, path: PathOrFile) -> None:
        """Write the models as one .npz file, whole or not at all. `load` opens it."""
        from gpupca._model import storage

        storage.write(entries_of(self._stack), path)

    def __repr__(self) -> str:
        groups = " x ".join(f"{length:,}" for length in self.shape)
        return (
            f"<Models of {groups} groups with {self.n_features:,} features, and "
            f"{self.n_components:,} components each>"
        )
