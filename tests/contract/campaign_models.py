"""Random whitening, imputation and outlier checks on columns in very different units.

``python -m tests.contract.campaign_models [COUNT [FIRST]]``
"""

import sys
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

import gpupca
from tests.support import hard_cases

NEW_ROWS = 100
COLUMN_KINDS = {
    "normal": 0.5, "large": 0.1, "small": 0.05, "offset": 0.05, "flag": 0.1, "count": 0.1,
    "constant": 0.05, "copy": 0.05,
}  # fmt: skip


class Trial(NamedTuple):
    X: np.ndarray
    new: np.ndarray
    """More rows from the same distribution."""
    kinds: np.ndarray
    options: dict


def _column(rng, kind, values, first):
    if kind == "large":
        return (values + 1.5) * 10.0 ** rng.uniform(3, 8)
    if kind == "small":
        return values * 10.0 ** -rng.uniform(1, 3)
    if kind == "offset":
        return values + 10.0 ** rng.uniform(1, 4)
    if kind == "flag":
        return values > rng.uniform(-0.5, 0.5)
    if kind == "count":
        return np.clip(np.rint(values + 3), 1, 5)
    if kind == "constant":
        return rng.choice([0, 0.1, 2020])
    return 2 * first if kind == "copy" else values


def draw(seed, most_rows=1000, most_columns=60):
    rng = np.random.default_rng(seed)
    n = round(np.exp(rng.uniform(np.log(20), np.log(most_rows))))
    p = round(np.exp(rng.uniform(np.log(3), np.log(most_columns))))
    factors = rng.integers(1, 4)
    X = rng.standard_normal((n + NEW_ROWS, factors)) @ rng.standard_normal((factors, p))
    X += rng.uniform(0.2, 1.5) * rng.standard_normal(X.shape)
    X /= X.std(axis=0)
    kinds = rng.choice(list(COLUMN_KINDS), p, p=list(COLUMN_KINDS.values()))
    kinds[0] = rng.choice(["normal", "large"])
    for column, kind in enumerate(kinds):
        X[:, column] = _column(rng, kind, X[:, column], X[:, 0])
    X = X.astype(rng.choice(["float32", "float64"], p=[0.7, 0.3]))
    k = round(np.exp(rng.uniform(0, np.log(min(n // 2, p) + 0.49))))
    options = {"n_components": k, "scale": bool(rng.random() < 0.3), "seed": seed}
    if rng.random() < 0.25:
        options["weights"] = rng.uniform(0.5, 1.5, n)
    return Trial(X[:n], X[n:], kinds, options)


def _analysed(X, options):
    """A float64 matrix whose cross-product is the covariance that was asked for."""
    weights = options.get("weights", np.ones(len(X)))
    X = X.astype(np.float64) - X[0]
    X -= np.average(X, axis=0, weights=weights)
    X *= np.sqrt(weights / (weights.sum() - 1))[:, None]
    deviations = np.linalg.norm(X, axis=0)
    return X / np.where(deviations > 0, deviations, 1) if options["scale"] else X


def _deviations_and_floors(X, options):
    """The true deviation of each kept component, and the contract's floor for it."""
    analysed, k = _analysed(X, options), options["n_components"]
    _, deviations, directions = np.linalg.svd(analysed, full_matrices=False)
    diagonal_variance = np.sqrt(directions[:k] ** 2 @ (analysed**2).sum(axis=0))
    floors = np.maximum(
        np.finfo(X.dtype).eps * diagonal_variance, np.finfo(float).eps * deviations[0]
    )
    return deviations[:k], hard_cases.EPS_MULTIPLE * floors


def check_whitening(seed):
    X, _, _, options = draw(seed)
    model = gpupca.fit(X, whiten=True, **options)
    deviations, floors = _deviations_and_floors(X, options)
    # The values themselves were rounded at the size of their mean.
    floors += np.finfo(X.dtype).eps * np.abs(model.components) @ np.abs(model.mean / model.scale)
    resolved = np.array(model.resolved)
    if (~resolved & (deviations > 10 * floors)).any():
        return "real component zeroed", (deviations / floors)[~resolved]
    scores = model.transform(X)
    if scores[:, ~resolved].any():
        return "rounding whitened", model.resolved
    spreads = np.linalg.norm(_analysed(scores, options | {"scale": False}), axis=0)[resolved]
    allowed = hard_cases.tolerance(X.dtype)[0] + 2 * floors[resolved] / deviations[resolved]
    if (np.abs(spreads - 1) > allowed).any():
        return "not white", (np.abs(spreads - 1) / allowed).max()
    return "ok", None


def check_imputation(seed):
    X, new, kinds, options = draw(seed, most_rows=150, most_columns=16)
    rng = np.random.default_rng([seed, 1])
    gaps = rng.random(X.shape) < rng.uniform(0.01, 0.08)
    gaps[0, 0] = True
    gappy = np.where(gaps, np.nan, X)
    model = gpupca.fit(gappy, missing="impute", **options)
    completed = model.complete(gappy)
    if not np.array_equal(completed[~gaps], X[~gaps]):
        return "observed value changed", None
    constant = kinds == "constant"
    if np.ptp(completed[:, constant], axis=0).any() or (model.scale[constant] != 1).any():
        return "constant column varies", model.scale[constant]
    if (np.abs(completed - X) > 10 * np.ptp(np.vstack([X, new]), axis=0)).any():
        return "wild filling", None
    # The contract is for the expected covariance, which does not depend on the solver.
    by_svd = gpupca.fit(gappy, missing="impute", solver="svd", precision="full", **options)
    deviations = np.sqrt(by_svd.explained_variance)
    _, floors = _deviations_and_floors(completed, options)
    errors = np.abs(np.sqrt(model.explained_variance) - deviations)
    allowed = hard_cases.tolerance(X.dtype)[0] / 2 * deviations + floors
    if (errors > allowed).any():
        return "silent miss", ((errors / allowed).max(), model.report)
    if not np.isfinite(model.transform(np.where(rng.random(new.shape) < 0.3, np.nan, new))).all():
        return "gap not filled", None
    return "ok", None


def check_outliers(seed):
    X, new, kinds, options = draw(seed)
    rng = np.random.default_rng([seed, 2])
    model = gpupca.fit(X, missing="drop", **options)
    fitted, found = model.outliers(X), model.outliers(new, 1e-3)
    if "weights" not in options and fitted.limits_for != "fitted rows":
        return "fitted rows not recognised", None
    # Twenty rows can mislead, but not so far that a third of all rows pass a limit of 0.1%.
    if fitted.flagged.mean() > 0.21 or found.flagged.mean() > 0.33:
        return "false alarms", (fitted.flagged.mean(), found.flagged.mean())

    analysed = _analysed(X, options)
    deviations = np.linalg.svd(analysed, compute_uv=False)
    k, independent = sum(model.resolved), np.isin(kinds, ["constant", "copy"], invert=True).sum()
    if k >= independent and (fitted.q > fitted.q_limit).any():
        return "rounding flagged", fitted.q.max() / fitted.q_limit

    # Gross: far beyond both the column's own spread and all that the model leaves out.
    column = rng.integers(X.shape[1])
    spread = np.linalg.norm(analysed[:, column]) + np.linalg.norm(deviations[k:])
    if kinds[column] == "constant":
        spread += 1
    if "copy" in kinds:  # the rounding of a copy is noise too
        spread += 1e-5 * deviations[0]
    wild = new[:2].copy()
    wild[:, column] += 1000 * spread * model.scale[column] + abs(wild[0, column])
    wild[1, (column + rng.integers(1, X.shape[1])) % X.shape[1]] = np.nan
    if not model.outliers(wild).flagged.all():
        return "gross outlier missed", (kinds[column], model.outliers(wild))

    gappy = np.where(rng.random(new.shape) < 0.1, np.nan, new)
    share = np.mean(model.outliers(gappy, 1e-3).flagged & ~found.flagged)
    if share > 0.05:
        return "false alarms with gaps", share
    return "ok", None


CHECKS = [check_whitening, check_imputation, check_outliers]


def run(seed):
    """The trial's outcome, and a detail. Anything but "ok" is a fault."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", gpupca.GpupcaWarning)
        try:
            return CHECKS[seed % len(CHECKS)](seed)
        except gpupca.GpupcaError as error:
            return "refused", error


def main(count=2000, first=0):
    outcomes = Counter()
    for seed in range(first, first + count):
        outcome, detail = run(seed)
        outcomes[outcome] += 1
        if outcome != "ok":
            print(seed, CHECKS[seed % len(CHECKS)].__name__, outcome, detail, flush=True)
    print(dict(outcomes))
    return int(set(outcomes) != {"ok"})


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
