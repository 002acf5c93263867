"""Random fits, each scored against the contract: ``python -m tests.campaign [COUNT [FIRST]]``."""

import functools
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gpupca
from tests import hard_cases

SPECTRA = {
    "flat": lambda rng, i: np.ones(len(i)),
    "slow": lambda rng, i: i**-0.25,
    "1/i": lambda rng, i: i**-0.5,
    "fast": lambda rng, i: np.geomspace(1, 10.0 ** -rng.uniform(1, 14), len(i)),
    "spiked": lambda rng, i: np.where(i <= rng.integers(1, 30), 10.0 ** rng.uniform(0, 3), 1),
    "repeated": lambda rng, i: 1 / (1 + (i - 1) // rng.integers(2, 60)),
    "near repeated": lambda rng, i: (1 - i * 10.0 ** -rng.uniform(4, 9)) / (1 + i // 40),
    "low rank": lambda rng, i: 1.0 * (i <= rng.integers(1, len(i) + 1)) / i,
}
DTYPES = ["float32"] * 6 + ["float64"] * 4 + ["float16", "int64", "int32", "uint8", "bool"]
KINDS = ["array"] * 6 + ["iterator", "list", "callable", "moments", "sparse", "files", "dask"]
SOLVERS = ["auto"] * 5 + ["covariance", "gram", "svd", "krylov", "krylov"]


class Trial(NamedTuple):
    X: np.ndarray
    kind: str
    options: dict
    traits: list


def _shape(rng):
    ranges = [((2, 60), (1, 60)), ((100, 6000), (1, 120)), ((300, 1500), (130, 500))]
    ranges += [((5, 200), (200, 4000)), ((20_000, 200_000), (1, 24))]
    chosen = ranges[rng.choice(len(ranges), p=[0.2, 0.3, 0.3, 0.12, 0.08])]
    return tuple(round(np.exp(rng.uniform(*np.log(bounds)))) for bounds in chosen)


def _values(rng, traits):
    def has(trait, odds):
        if found := rng.random() < odds:
            traits.append(trait)
        return found

    (n, p), spectrum = _shape(rng), str(rng.choice(list(SPECTRA)))
    traits.append(spectrum)
    rank = min(n - 1, p)
    scores = rng.standard_normal((n, rank))
    if has("exact spectrum", 0.5):
        scores = np.linalg.qr(scores - scores.mean(axis=0))[0] * np.sqrt(n)
    axes = (
        np.eye(rank, p) if has("axes", 0.1) else np.linalg.qr(rng.standard_normal((p, rank)))[0].T
    )
    X = scores * SPECTRA[spectrum](rng, np.arange(1.0, rank + 1)) @ axes
    X /= X.std() or 1
    if has("few levels", 0.15):  # equal terms make roundings add up instead of cancelling
        X = (rng.uniform(-1, 1.5) < X) * rng.uniform(0.1, 3)
    if has("drift", 0.1):
        X += np.linspace(0, 10.0 ** rng.uniform(0, 3), n)[:, None] * rng.standard_normal(p)
    if has("padding rows", 0.1):
        X[rng.integers(1, n) :] = rng.standard_normal(p) * rng.uniform(0, 3)
    if has("outliers", 0.15):
        X[rng.integers(n, size=rng.integers(1, 4))] *= 10.0 ** rng.uniform(1, 6)
    if has("twin columns", 0.1):
        X[:, rng.integers(p, size=1 + p // 4)] = X[:, :1]
    if has("constant columns", 0.1):
        X[:, rng.integers(p, size=2)] = rng.choice([0, 0.1])
    if has("offset", 0.5):
        X += 10.0 ** rng.uniform(-1, rng.choice([0.5, 4, 8])) * (
            rng.random(p) - rng.choice([0, 0.5])
        )
    if has("column scales", 0.25):
        X *= 10.0 ** rng.uniform(0, rng.uniform(0, 8), p)
    return X * 10.0 ** rng.uniform(-25, 20) if has("extreme range", 0.08) else X


def _typed(rng, X, dtype):
    if dtype == "bool":
        return np.median(X) < X
    largest = np.abs(X).max() or 1
    if np.dtype(dtype).kind == "f":
        return (X * min(1, float(np.finfo(dtype).max) / 2 / float(largest))).astype(dtype)
    limits = np.iinfo(dtype)
    X = np.rint(X / largest * (limits.max // 2.5) ** rng.uniform(0.3, 1)).astype(np.int64)
    return (X + (limits.max // 2 if dtype == "uint8" or rng.random() < 0.3 else 0)).astype(dtype)


def draw(seed):
    rng, traits = np.random.default_rng(seed), []
    X = _typed(rng, _values(rng, traits), rng.choice(DTYPES))
    X = [X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[::-1, ::2]][
        rng.choice(3, p=[0.6, 0.2, 0.2])
    ]
    (n, p), kind, solver = X.shape, str(rng.choice(KINDS)), str(rng.choice(SOLVERS))
    if p > 1200 and kind in ("iterator", "moments"):
        kind = "list"
    impossible = {
        "gram": kind not in ("array", "sparse") or n > 1500,
        "krylov": kind == "iterator",
        "covariance": p > 1200,
    }
    solver = "auto" if kind == "moments" or impossible.get(solver) else solver
    k = round(np.exp(rng.uniform(0, np.log(min(n, p, 120) + 0.49))))
    count = [k, None if solver != "krylov" else k, rng.uniform(0.3, 0.99)][
        rng.choice(3, p=[0.75, 0.15, 0.1])
    ]
    options = {"n_components": count, "solver": solver, "seed": seed}
    if (
        solver in ("auto", "covariance")
        and kind not in ("iterator", "moments")
        and rng.random() < 0.15
    ):
        options["precision"] = "mixed"
    if rng.random() < 0.2:
        options["weights"] = rng.integers(0, 4, n) + 2 * (np.arange(n) == rng.integers(n))
    options |= [{}, {"scale": True}, {"center": False}][rng.choice(3, p=[0.75, 0.15, 0.1])]
    return Trial(X, kind, options, traits)


def _as_kind(trial, folder):
    X, options = trial.X, dict(trial.options)
    edges = np.sort(np.random.default_rng(options["seed"]).integers(0, len(X), 4))
    batches = np.split(X, edges)
    if trial.kind == "moments":
        weights = np.split(options.pop("weights"), edges) if "weights" in options else [None] * 5
        parts = (gpupca.Moments.of(b, weights=w) for b, w in zip(batches, weights, strict=True))
        return functools.reduce(gpupca.Moments.merge, parts), options
    if trial.kind == "sparse":
        import scipy.sparse

        return scipy.sparse.csr_array(X.astype(np.float32) if X.dtype == np.float16 else X), options
    if trial.kind == "dask":
        import dask.array

        return dask.array.from_array(X, chunks=(len(X) // 3 + 1, -1)), options
    if trial.kind == "files":
        for index, batch in enumerate(batches):
            np.save(Path(folder, f"{index}.npy"), batch)
        return folder, options
    kinds = {"array": X, "iterator": iter(batches), "list": batches, "callable": lambda: batches}
    return kinds[trial.kind], options


def _sharper_reference(X, k):
    """LAPACK's own SVD can miss the floor on rows that repeat, so rotate in long double first."""
    centered = X.astype(np.longdouble) - X[0]
    centered -= centered.mean(axis=0)
    u, _, vt = np.linalg.svd(centered.astype(float), full_matrices=False)
    if len(X) > X.shape[1]:
        graded = np.linalg.qr((centered @ vt.T).astype(float), mode="r") @ vt
    else:
        graded = (u.T @ centered).astype(float)
    factor = graded / np.sqrt(len(X) - 1)
    s = np.linalg.svd(factor, compute_uv=False)
    return hard_cases.reference(X, k)._replace(eigenvalues=s[:k] ** 2, factor=factor)


def _truth(trial, k, reference):
    """The reference for what was asked, by reducing it to a plain PCA of other rows."""
    X = np.repeat(trial.X, trial.options.get("weights", 1), axis=0)
    if trial.options.get("scale"):
        X = X.astype(np.longdouble) - X[0]
        X -= X.mean(axis=0)
        spread = X.std(axis=0, ddof=1)
        X /= np.where(spread > 0, spread, 1)
    elif not trial.options.get("center", True):
        X = np.vstack([X, -X.astype(np.longdouble)]) * np.sqrt(
            np.longdouble(2 * len(X) - 1) / (2 * len(X))
        )
    truth = reference(X, k)
    missing = k - len(truth.eigenvalues)
    return truth._replace(
        eigenvalues=np.pad(truth.eigenvalues, (0, missing)),
        components=np.pad(truth.components, ((0, missing), (0, 0))),
    )


def run(seed):
    """The trial's outcome; anything but "ok" or "named solver refused" is a fault."""
    trial = draw(seed)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", gpupca.GpupcaWarning)
        data, options = _as_kind(trial, folder)
        try:
            model = gpupca.fit(data, **options)
        except gpupca.AccuracyError as error:
            if options["solver"] not in ("auto", "svd"):
                return "named solver refused", None
            return "refused", error
    plain = not {"scale", "center"} & set(options)
    figures = model.explained_variance, model.components, model.mean if plain else None
    for reference in (hard_cases.reference, _sharper_reference):
        truth = _truth(trial, model.n_components, reference)
        if (score := hard_cases.score(truth, trial.X.dtype, *figures)).ok:
            break
    else:
        return "silent miss", (score, model.report)
    # The reference is itself a float64 SVD, good to a few eps of the largest deviation
    # and to the drift of its sums over repeated rows.
    values = truth.eigenvalues
    eps = hard_cases.tolerance(trial.X.dtype)[1]
    counted = values[values > (hard_cases.EPS_MULTIPLE * eps) ** 2 * values[0]]
    doubt = 8 * np.finfo(float).eps * np.sqrt(values[0] / counted[-1]) if len(counted) else 0
    doubt += min(len(truth.factor.T) + len(trial.X), 4096) * np.finfo(float).eps / 4
    if score.relative_error > model.report.error_estimate + doubt:
        return "error underestimated", (score.relative_error, model.report)
    return "ok", None


FINE = ("ok", "named solver refused")


def main(count=2000, first=0):
    outcomes = Counter()
    for seed in range(first, first + count):
        outcome, detail = run(seed)
        outcomes[outcome] += 1
        if outcome not in FINE:
            X, kind, options, traits = draw(seed)
            shown = {name: "..." if name == "weights" else value for name, value in options.items()}
            print(seed, outcome, X.shape, X.dtype, kind, shown, traits, detail, flush=True)
    print(dict(outcomes))
    return int(any(outcome not in FINE for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
