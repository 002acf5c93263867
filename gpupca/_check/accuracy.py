"""Hard inputs on each device, against a float64 reference and against each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

import gpupca
from gpupca._backends import HostArray, to_host
from gpupca._check import data, hard_cases, page
from gpupca._check.contenders import route_of
from gpupca._check.hard_cases import Case, Reference
from gpupca._check.machine import Machine, cpu_kernels

# More slow the check; fewer would not span two blocks of a transform.
SCORED_ROWS = 2000
BATCHES = 3
# Chosen: scores are compared for components that the contract pins down. Those are this far from
# their neighbours, relatively, and have at least this share of the largest deviation.
LEAST_GAP = 0.1
LEAST_DEVIATION = 1e-3


class Trial(NamedTuple):
    """A case, and how it is handed to `fit`."""

    case: Case
    kind: Literal["array", "host array", "iterator", "sparse"] = "array"
    options: Mapping[str, Any] = MappingProxyType({})

    @property
    def name(self) -> str:
        kind = [] if self.kind == "array" else [self.kind]
        return ", ".join([self.case.name, *kind, *self.options.values()])


def _spectrum_case(name: str, n: int, p: int, k: int, spectrum: str) -> Case:
    reason = f"Eigenvalues fall as {spectrum}."
    return Case(
        name=name, reason=reason, k=k, build=lambda _: data.synthetic(n, p, "float32", spectrum)
    )


def _log_counts(_: np.random.Generator) -> HostArray:
    return np.log1p(np.vstack(list(data.count_blocks(3000, 400, 0.07))))


_TALL = _spectrum_case("tall_f32", 30_000, 160, 16, "1/i")
_STEEP = _spectrum_case("steep_f32", 70_000, 96, 32, "1/i^2")
_WIDE = _spectrum_case("wide_decay_f32", 300, 5000, 10, "1/i")
_COUNTS = Case(
    name="log_counts_f32", reason="Few distinct values, and mostly zeros.", k=10, build=_log_counts
)
_MIXED = {"solver": "covariance", "precision": "mixed"}

# These take the routes that large data takes, which the small hard cases may not.
ROUTE_TRIALS = [
    Trial(_TALL),
    Trial(_TALL, options=_MIXED),
    Trial(_TALL, options={"solver": "krylov"}),
    Trial(_TALL, kind="host array"),
    Trial(_TALL, kind="iterator"),
    Trial(_STEEP),
    Trial(_STEEP, options=_MIXED),
    Trial(_WIDE, options={"solver": "gram"}),
    Trial(_COUNTS, kind="sparse", options={"solver": "covariance"}),
    Trial(_COUNTS, kind="sparse", options={"solver": "krylov"}),
]
TRIALS = [*ROUTE_TRIALS, *map(Trial, hard_cases.CASES.values())]


class Runner(NamedTuple):
    """A device, and for the CPU perhaps one variant of its kernels."""

    machine: Machine
    kernels: str | None = None

    @property
    def name(self) -> str:
        return self.machine.device if self.kernels is None else f"cpu, {self.kernels}"


class Outcome(NamedTuple):
    """Of one trial on one runner. Errors are over what is allowed, so at most 1 passes."""

    error: float = 0.0
    route: str = ""
    fault: str = ""
    """What is wrong, if the error does not say so."""
    scores: HostArray | None = None
    """None if the trial was not run, or raised."""

    @property
    def misses(self) -> bool:
        return bool(self.fault) or not self.error <= 1


class Row(NamedTuple):
    """One trial on every runner."""

    name: str
    outcomes: list[Outcome]
    disagreement: float | None
    """Between the runners' scores, over what is allowed. None if there are not two."""

    @property
    def misses(self) -> bool:
        disagrees = self.disagreement is not None and not self.disagreement <= 1
        return disagrees or any(outcome.misses for outcome in self.outcomes)


def run(trials: Sequence[Trial], runners: Sequence[Runner]) -> Iterator[Row]:
    case = None
    for trial in trials:
        if trial.case is not case:
            case = trial.case
            X = case.X
            truth = hard_cases.reference(X, case.k)
        outcomes = [_outcome(trial, X, truth, runner) for runner in runners]
        yield Row(
            name=trial.name, outcomes=outcomes, disagreement=_disagreement(outcomes, truth, X.dtype)
        )


def _outcome(trial: Trial, X: HostArray, truth: Reference, runner: Runner) -> Outcome:
    machine = runner.machine
    if trial.kind == "sparse" and not machine.has_sparse:
        return Outcome(route="needs SciPy")
    try:
        with machine.current(), cpu_kernels(runner.kernels):
            rows = _handed_over(trial, X, machine)
            model = gpupca.fit(rows, trial.case.k, device=machine.device, **trial.options)
            figures = [*map(to_host, (model.explained_variance, model.components, model.mean))]
            scores = to_host(model.transform(_handed_over(trial, X[:SCORED_ROWS], machine, 1)))
    except Exception as error:  # whatever it is, the page should say so and go on
        return Outcome(fault=page.failure(error))
    score = hard_cases.score(truth, X.dtype, *figures)
    fault = ""
    if score.relative_error > model.report.error_estimate:
        fault = "the error is larger than the report's estimate"
    return Outcome(error=max(score[:5]), route=route_of(model.report), fault=fault, scores=scores)


def _handed_over(trial: Trial, X: HostArray, machine: Machine, batches: int = BATCHES) -> Any:
    if trial.kind == "sparse":
        return machine.sparse(X)
    if trial.kind == "host array":
        return X
    if trial.kind == "iterator" and batches > 1:
        return map(machine.put, np.array_split(X, batches))
    return machine.put(X)


def _disagreement(outcomes: list[Outcome], truth: Reference, dtype: Any) -> float | None:
    """How far the scores of the others are from the first runner's, signs included."""
    found = [outcome.scores for outcome in outcomes if outcome.scores is not None]
    if len(found) < 2:
        return None
    largest = np.sqrt(truth.eigenvalues[0]) or 1.0
    shares = ((truth.factor / largest) ** 2).sum(axis=1)
    gaps = -np.diff(shares, prepend=np.inf, append=0)
    is_apart = np.minimum(gaps[:-1], gaps[1:]) > LEAST_GAP * shares
    is_pinned = (is_apart & (shares > LEAST_DEVIATION**2))[: len(truth.eigenvalues)]
    first, *others = (scores[:, is_pinned].astype(np.float64) / largest for scores in found)
    # A residual r turns a direction by at most r / gap, and each of the two may have one.
    allowed = 2 * hard_cases.RESIDUAL_TOL[hard_cases.tolerance(dtype)[0]] / LEAST_GAP
    distances = np.linalg.norm(np.array(others) - first, axis=1) / np.linalg.norm(first, axis=0)
    return float(distances.max(initial=0)) / allowed


def table(rows: Sequence[Row], runners: Sequence[Runner]) -> str:
    header = ["Case", *(runner.name for runner in runners), "Between them"]
    return page.table(header, map(_cells, rows))


def _cells(row: Row) -> list[str]:
    between = "" if row.disagreement is None else _share(row.disagreement)
    return [row.name, *map(_outcome_cell, row.outcomes), between]


def _outcome_cell(outcome: Outcome) -> str:
    if outcome.fault:
        return f"**miss**: {outcome.fault}"
    if outcome.scores is None:
        return outcome.route
    return f"{_share(outcome.error)} ({outcome.route})"


def _share(of_allowed: float) -> str:
    return f"{of_allowed:.2f}" if of_allowed <= 1 else f"**miss**: {of_allowed:.3g}"
