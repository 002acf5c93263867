"""`fit_each`: a PCA for each of many groups of rows."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpupca._accuracy.contract import Wanted
from gpupca._api.grouped import equal_groups, map_stacks, open_grouped
from gpupca._api.models import Models
from gpupca._backends import HOST, Backend, HostArray
from gpupca._core.pca import peak_signs
from gpupca._errors import GpupcaError, InputError, NonFiniteError, Option, warn
from gpupca._model.fitted import SIGN_TIES, build
from gpupca._model.report import Report
from gpupca._model.stack import FittedStack, figures_of, unfilled_figures
from gpupca._options import FitOptions, is_count
from gpupca._rows.groups import Groups, Stack, numbered, take_rows
from gpupca._rows.scan import PassLog
from gpupca._rows.source import Source
from gpupca._solve import each, plan, small
from gpupca._solve.each import Figures
from gpupca._solve.plan import SOLVER_NAMES
from gpupca._solve.solver import Job

# The first of a stack's reports, by their numbers.
UNSOLVED, BY_COVARIANCE, BY_SVD = -1, 0, 1
GROUPS_PER_WORKER = 2  # chosen: with fewer, a worker would often be idle
REMEDY = "Remove or fill it, or give its row weight zero."


def fit_each(
    data: object,
    n_components: int | None = None,
    *,
    groups: ArrayLike | None = None,
    center: bool = True,
    scale: bool | ArrayLike = False,
    whiten: bool = False,
    weights: ArrayLike | None = None,
) -> Models:
    """Fit a principal component analysis to each matrix of an array, or each group of a table.

    Every one is within the accuracy contract, or this raises an error that names its group. A
    group that is constant, or has one row, gets variances of zero.

    Parameters
    ----------
    data : array of shape (..., n, p), or a table
        Dense, and in memory or on a card. With `groups`, a 2-D array or a dataframe.
    n_components : int, optional
        A count from 1 to p. By default p, or the rows of the largest group if they are fewer.
    groups : array of shape (N,) or str, optional
        A label for each row of a table, or the name of the dataframe's column that holds them.
        The groups may differ in size. Their models are in the sorted order of the labels.
    center : bool
        Subtract each group's own mean.
    scale : bool or array of shape (p,)
        Divide each column by its standard deviation within the group, or by these numbers.
    whiten : bool
        Give each group's scores unit variance.
    weights : array of shape (..., n), or (N,) for a table, optional
        How many times each row counts. A row of weight zero may hold anything, as padding does.

    Returns
    -------
    Models
        Its arrays are of the data's library and on its device, where the products were taken.
    """
    options = FitOptions(n_components, scale, weights, center=center, whiten=whiten)
    options = options.checked(SOLVER_NAMES)
    if n_components is not None and not is_count(n_components, 1):
        raise InputError(
            Option("n_components", n_components),
            " is not valid here, since every group gets as many. Give a count, and choose for "
            "one group with result[i].truncate(share).",
        )
    source, row_labels = open_grouped(data, groups, options.layout)
    if not source.n_rows:
        raise InputError("The data has no rows. Give at least one group, with at least one row.")
    fits = _Fits(source, row_labels, options)
    with source.backend.busy():
        stack = fits.solve()
    fits.warn_of_surprises()
    return Models(stack, source.result_backend)


class _Fits:
    """The work of one call. Threads fill in the figures, each for groups of its own."""

    def __init__(self, source: Source, row_labels: HostArray | None, options: FitOptions) -> None:
        labels = None
        if row_labels is None:
            shape, groups = equal_groups(source)
        else:
            labels, numbers = numbered(row_labels)
            shape, groups = labels.shape, Groups.of(numbers, len(labels))
        if source.weights is not None:
            groups = groups.without_weightless(source.weights)
        count = len(groups.sizes)
        p = source.n_features
        problem = options.problem(source)
        k = problem.wanted.number or max(1, min(p, int(groups.sizes.max())))

        self._source = source
        self._groups = groups
        self._may_lose_digits = small.may_lose_digits(source, source.resident)
        self._problem = problem._replace(wanted=Wanted(k))
        self._has_constant_column = np.zeros(count, bool)
        self._stack = FittedStack(
            figures=unfilled_figures(count, k, p, source.element.precision),
            reports=(
                _report_of("covariance", "the groups are small", source.backend.float64_backend),
                _report_of("svd", "the covariance would have been in doubt, or wide", HOST),
            ),
            report_numbers=np.full(count, UNSOLVED),
            shape=shape,
            labels=labels,
            center=options.center,
            whiten=options.whiten,
            feature_names=source.names,
        )

    def solve(self) -> FittedStack:
        source = self._source
        if not self._groups.sizes.all():
            name = self._stack.name_of(int(self._groups.sizes.argmin()))
            raise InputError(f"Every row of {name} has weight zero. Leave the group out.")
        map_stacks(self._solve_together, self._groups, source, source.n_features)

        stack = self._stack
        left = np.flatnonzero(stack.report_numbers == UNSOLVED).tolist()
        workers = source.backend.workers()
        if len(left) < GROUPS_PER_WORKER * workers:  # each fit then has all the workers
            workers = 1
        numbers = {report: number for number, report in enumerate(stack.reports)}
        reports = source.backend.map(self._solve_alone, left, workers)
        for group, report in zip(left, reports, strict=True):
            stack.report_numbers[group] = numbers.setdefault(report, len(numbers))
        return stack._replace(reports=tuple(numbers))

    def _solve_together(self, stack: Stack) -> None:
        source = self._source
        shape = (stack.length, source.n_features)
        if self._may_lose_digits and stack.length > 1:
            return
        if each.suits_covariance(source.backend, *shape):
            solved = each.by_covariance(self._problem, self._rows_of(stack), source.element)
            stack = self._keep(stack, solved, BY_COVARIANCE)
        if len(stack.groups) and each.suits_svd(*shape):
            solved = each.by_svd(self._problem, self._rows_of(stack), source.element)
            self._keep(stack, solved, BY_SVD)

    def _rows_of(self, stack: Stack) -> each.Rows:
        source = self._source
        backend = source.backend.float64_backend
        return each.Rows(
            backend=backend,
            values=backend.put(stack.of(source.values)),
            weights=stack.weights(source.weights),
            sizes=self._groups.sizes[stack.groups],
        )

    def _keep(self, stack: Stack, solved: each.Solved, report_number: int) -> Stack:
        """Note the figures, and give back the groups for which they are not accurate."""
        components = solved.figures.components
        components *= peak_signs(components, SIGN_TIES[self._source.element.precision])[..., None]
        self._note(stack.place, solved.figures)
        self._has_constant_column[stack.place] = solved.has_constant_column
        self._stack.report_numbers[stack.groups[solved.is_accurate]] = report_number
        return stack.only(~solved.is_accurate)

    def _note(self, place: Any, figures: Figures) -> None:
        for of_all, own in zip(self._stack.figures, figures, strict=True):
            of_all[place] = own

    def _solve_alone(self, group: int) -> Report:
        """By the planner, as `fit` would. The report has only what is not among the figures."""
        source = self._source
        backend = source.backend
        rows = self._groups.rows_of(group)
        weights = None if source.weights is None else source.weights[rows].astype(np.float64)
        name = self._stack.name_of(group)
        own = Source.of(
            take_rows(source.values, rows),
            backend,
            names=source.names,
            weights=weights,
            locate=lambda row: f"row {self._row_number(int(rows[row]))}",
        )
        options = FitOptions(device="cpu" if backend.is_host else "auto")
        job = Job(self._problem, own, options, PassLog(fewest_rows=1))
        try:
            outcome = plan.solve(job)
            fitted = build(outcome, job)
        except NonFiniteError as error:
            raise NonFiniteError(error.kind, f"{error.place} of {name}", REMEDY) from None
        except GpupcaError as error:
            error.args = (f"For {name}: ", *error.args)
            raise
        self._note(group, figures_of(fitted))
        self._has_constant_column[group] = outcome.solution.columns.constant.any()
        return dataclasses.replace(fitted.report, error_estimate=0.0, covered=())

    def _row_number(self, row: int) -> int:
        """In the table, or within its own matrix."""
        leading = self._source.leading_shape
        return row % leading[-1] if leading else row

    def warn_of_surprises(self) -> None:
        if self._problem.scale is True:
            self._warn(self._has_constant_column, "A constant column is left unscaled")
        if self._stack.whiten:
            unresolved = np.any(~self._stack.figures.resolved, axis=1)
            self._warn(unresolved, "A component with no variance above rounding scores zero")

    def _warn(self, applies: HostArray, what: str) -> None:
        if count := int(np.count_nonzero(applies)):
            others = f" and {count - 1:,} more" if count > 1 else ""
            warn(f"{what} in {self._stack.name_of(int(applies.argmax()))}{others}.")


def _report_of(solver: str, why: str, backend: Backend) -> Report:
    return Report(
        solver=solver,
        why=why,
        precision="float64",
        backend=backend.name,
        device=backend.device_name,
        passes=1,
        error_estimate=0.0,
        covered=(),
        kernels=backend.kernels.description,
    )
