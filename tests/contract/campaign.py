"""Random fits, each scored against the contract.

Run it as ``python -m tests.contract.campaign [COUNT [FIRST]] [FLAGS]``.

--compiled  Every trial suits the compiled kernels, and a third are large enough for int16.
            Without it, one in four is of this kind.
--krylov    Every trial is a dense array for Krylov, which works between the rows of wide ones.
            Half run with the CPU tuned to the narrow blocks that it takes on large data.
--polished  Every trial has float64's contract, and the planner is told that int16 is cheap. Half
            have their matrix solved by filters from a random block.
--narrow    Every trial is long and float32, for tensor cores or for an iterator's float32 products.
--float16   Every trial asks for float16, or is an iterator long enough for it. Many have repeated
            rows or two-valued columns. Half have their matrix solved by filters.
--cuda      The work is done on a card, or on ci/cupy-emulator.

It counts the routes that gave the results, and fails if one of `EXPECTED_ROUTES` never did.
"""

import contextlib
import functools
import sys
import tempfile
import warnings
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import gpupca
from gpupca._backends import HOST, backend_named
from gpupca._backends.cpu import native
from tests.support import hard_cases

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
# For these traits, the price that is lowered, so that data of a testable size takes the method.
CHEAP = {
    "cheap int16": "gpupca._solve.polish.seconds",
    "cheap filters": "gpupca._eigen.filtered.seconds",
    "cheap float16": "gpupca._solve.float16.product_seconds",
}
INT16_PRODUCTS = 3e8  # measured: from about so many multiplications, int16 is the cheapest route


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


def _values(rng, traits, shape=None):
    def has(trait, odds):
        if found := rng.random() < odds:
            traits.append(trait)
        return found

    (n, p), spectrum = shape or _shape(rng), str(rng.choice(list(SPECTRA)))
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


def _table(rng, n, p):
    """Columns in very different units beside flags and counts, some in proportion to others."""
    factors = rng.standard_normal((n, 3)) * rng.uniform(0, 1.5)
    latent = rng.standard_normal((n, p)) + factors @ rng.standard_normal((3, p))
    X = (latent > rng.uniform(0, 2.5, p)).astype(float)
    counts = rng.random(p) < rng.choice([0, 0.3])
    X[:, counts] = np.rint(np.exp(latent[:, counts] / 2))
    large = rng.permutation(p)[: rng.choice([1, 1, 2, 5, 1 + p // 3])]
    units = 10.0 ** rng.uniform(1, rng.choice([3, 7, 11]), len(large))
    X[:, large] = (latent[:, large] + rng.choice([0, 1.5, 100])) * units
    if rng.random() < 0.25:
        X[:, rng.integers(p)] = X[:, large[0]] * rng.choice([1, 1.2, -100])
    if rng.random() < 0.25:
        levels = min(p, rng.integers(2, 9))
        X[:, -levels:] = np.eye(levels)[rng.integers(levels, size=n)]
    return X


def draw(seed):
    """The trials of `draw_spectrum`, of which some become tables or get fractional weights."""
    X, kind, options, traits = draw_spectrum(seed)
    rng = np.random.default_rng([seed, 1])
    if rng.random() < 0.4:
        dtype = rng.choice(["float32"] * 3 + ["float64"])
        X = _table(rng, *X.shape).astype(dtype)
        traits = ["table"]
    if rng.random() < 0.15:
        weights = rng.lognormal(0, rng.choice([0.3, 3]), len(X))
        options["weights"] = weights * rng.uniform(2, max(3, len(X))) / weights.sum()
    return Trial(X, kind, options, traits)


def draw_compiled(seed):
    """A trial in a type and for a solver that the compiled kernels serve."""
    if seed % 3 == 0:
        return draw_int16(seed)
    X, kind, options, traits = draw(seed)
    rng = np.random.default_rng([seed, 2])
    if X.dtype.itemsize > 4 or X.dtype == np.int32:
        X = _typed(rng, X.astype(float), rng.choice(["float32"] * 6 + ["float16", "uint8", "int8"]))
    if rng.random() < 0.25 and X.size < 100_000:  # batches that repeat must not round alike
        X = np.tile(X, (3, 1))
        if "weights" in options:
            options["weights"] = np.tile(options["weights"], 3)
    if kind in ("iterator", "moments"):
        kind = str(rng.choice(["array", "dask", "sparse"]))
    options.pop("precision", None)
    if kind == "sparse" and options["n_components"] is not None:
        options["solver"] = "krylov"
        X = X * (rng.random(X.shape) < rng.choice([0.05, 0.3, 1]))
    elif options["solver"] == "svd":
        options["solver"] = "auto"
    options["memory"] = "2GB"  # a small fit with a limit is planned like a large one
    return Trial(X, kind, options, traits)


def draw_int16(seed):
    """Just large enough that the planner considers 16-bit integers."""
    rng = np.random.default_rng([seed, 5])
    traits = []
    size = int(rng.integers(160, 300))
    shape = size, int(rng.uniform(1, 1.5) * INT16_PRODUCTS / size**2)
    kind = "array"
    if rng.random() < 0.7:
        shape = shape[::-1]
        kind = str(rng.choice(["array"] * 3 + ["list", "list", "callable", "files"]))
    X = _table(rng, *shape) if rng.random() < 0.2 else _values(rng, traits, shape)
    if rng.random() < 0.25 and len(X) > size:  # batches that repeat must not round alike
        X = np.resize(X[: len(X) // 3 + 1], shape)
    X = _typed(rng, X, rng.choice(["float32"] * 6 + ["float16", "uint8", "int8"]))
    # With few components, a sample turns hard data away. With many, only the estimate can.
    count = int(rng.choice([rng.integers(1, 10), rng.integers(10, 70)]))
    options = {"n_components": count if rng.random() < 0.9 else rng.uniform(0.1, 0.7), "seed": seed}
    options["solver"] = str(rng.choice(["auto", "covariance" if len(X) > size else "gram"]))
    options |= _analysis(rng, len(X))
    return Trial(np.asarray(X, order=rng.choice(["C", "F"])), kind, options, traits)


def _analysis(rng, n):
    """Sometimes weights, and sometimes scaling or no centering."""
    options = {}
    if rng.random() < 0.2:
        options["weights"] = 1 + rng.lognormal(0, rng.choice([0.3, 3]), n)
    return options | [{}, {"scale": True}, {"center": False}][rng.choice(3, p=[0.7, 0.15, 0.15])]


def draw_krylov(seed):
    rng = np.random.default_rng([seed, 3])
    traits = ["narrow blocks"] if seed % 2 else []
    shape = [int(rng.integers(130, 330)), int(rng.integers(330, 1500))]
    if rng.random() < 0.3:
        shape.reverse()
    X = _table(rng, *shape) if rng.random() < 0.15 else _values(rng, traits, shape)
    X = _typed(rng, X, rng.choice(["float32"] * 5 + ["float64"] * 3 + ["float16"]))
    count = int(rng.integers(1, 40)) if rng.random() < 0.9 else rng.uniform(0.1, 0.7)
    options = {"n_components": count, "solver": "krylov", "seed": seed}
    options |= _analysis(rng, len(X))
    return Trial(np.asarray(X, order=rng.choice(["C", "F"])), "array", options, traits)


def draw_polished(seed):
    rng = np.random.default_rng([seed, 6])
    traits = ["cheap int16", "cheap filters"] if seed % 2 else ["cheap int16"]
    shape = [int(rng.integers(2000, 9000)), int(rng.integers(40, 220))]
    if rng.random() < 0.3:
        shape.reverse()
    X = _table(rng, *shape) if rng.random() < 0.15 else _values(rng, traits, shape)
    X = _typed(rng, X, rng.choice(["float64"] * 5 + ["int32", "int64"]))
    count = int(rng.integers(1, 20)) if rng.random() < 0.85 else rng.uniform(0.1, 0.7)
    solver = "covariance" if shape[0] > shape[1] else "gram"
    options = {"n_components": count, "solver": solver, "seed": seed} | _analysis(rng, len(X))
    kind = "list" if solver == "covariance" and rng.random() < 0.2 else "array"
    return Trial(np.asarray(X, order=rng.choice(["C", "F"])), kind, options, traits)


def draw_narrow(seed):
    rng = np.random.default_rng([seed, 4])
    traits = []
    shape = int(rng.integers(3000, 40_000)), int(rng.integers(40, 130))
    X = _table(rng, *shape) if rng.random() < 0.15 else _values(rng, traits, shape)
    if rng.random() < 0.2:  # runs of rows that repeat are rounded alike
        X = np.resize(X[: rng.choice([64, 512, 2048])], shape)
    options = {"n_components": int(rng.integers(1, 33)), "solver": "auto", "seed": seed}
    kind = str(rng.choice(["array", "array", "list", "iterator", "iterator"]))
    if kind != "iterator":
        options["precision"] = str(rng.choice(["mixed", "mixed", "full"]))
    options |= _analysis(rng, len(X))
    return Trial(_typed(rng, X, rng.choice(["float32"] * 5 + ["float16"])), kind, options, traits)


def draw_float16(seed):
    rng = np.random.default_rng([seed, 7])
    traits = ["cheap float16", "cheap filters"] if seed % 2 else ["cheap float16"]
    kind = str(rng.choice(["array", "list", "sparse", "iterator"], p=[0.55, 0.15, 0.2, 0.1]))
    p = round(2 ** rng.uniform(1, 8))
    n = max(2 * p, round(2 ** rng.uniform(14, 21) / p))
    count = round(2 ** rng.uniform(0, np.log2(1 + p / 4)))
    if kind == "iterator":
        n, p, count = int(rng.integers(400_000, 600_000)), int(rng.integers(10, 14)), 2
    X = _table(rng, n, p) if rng.random() < 0.1 else _values(rng, traits, (n, p))
    if rng.random() < 0.2:
        traits.append("two-valued")
        X = np.sign(X - np.median(X, axis=0)) * rng.uniform(1, 2, rng.choice([1, p]))
    if rng.random() < 0.25:
        traits.append("repeated rows")
        X = np.resize(X[: rng.choice([8, 64, 512, 2048])], (n, p))
    if kind == "sparse":
        X = X * (rng.random(X.shape) < rng.choice([0.02, 0.1, 0.5]))
    options = {"n_components": count, "solver": "auto", "seed": seed}
    if kind != "iterator":
        options |= {"precision": "mixed"} | _analysis(rng, n)
    dtype = rng.choice(["float32"] * 8 + ["float16", "float64"])
    return Trial(_typed(rng, X, dtype), kind, options, traits)


@contextlib.contextmanager
def block_shapes():
    """Yields a set of the shapes of the blocks of vectors that the compiled pass multiplies."""
    shapes = set()
    native.available()  # the first use checks the kernels, which is no part of a fit
    apply = native.Variant.apply

    def spy(variant, values, shift, factors, vectors, *rest):
        shapes.add(vectors.shape)
        return apply(variant, values, shift, factors, vectors, *rest)

    with mock.patch.object(native.Variant, "apply", spy):
        yield shapes


def draw_spectrum(seed):
    """Never change what this draws: test_properties.py names trials by their seeds."""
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


def _as_kind(trial, folder, device):
    X, options = trial.X, trial.options | {"device": device}
    if device != "auto" and trial.kind not in ("sparse", "files", "dask"):
        X = backend_named(device).put(X)
    edges = np.sort(np.random.default_rng(options["seed"]).integers(0, len(X), 4))
    batches = [X[start:stop] for start, stop in pairwise([0, *edges, len(X)])]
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


def _equivalent_rows(X, options):
    """Rows whose plain PCA is the weighted, scaled or uncentered one that was asked for."""
    if not {"weights", "scale", "center"} & set(options):
        return X
    weights = np.asarray(options.get("weights", np.ones(len(X))), np.longdouble)
    eps = np.finfo(X.dtype).eps if X.dtype in (np.float32, np.float64) else 0.0
    X, weights = X[weights > 0].astype(np.longdouble), weights[weights > 0]
    rounding = 4 * eps * np.abs(weights @ X / weights.sum())
    divisor = weights.sum()
    if options.get("center", True):
        X -= X[weights.argmax()].copy()
        X -= weights @ X / weights.sum()
        divisor -= 1
    X *= np.sqrt(weights / divisor)[:, None]
    if options.get("scale"):
        spread = np.sqrt((X**2).sum(axis=0))
        varies = spread * np.sqrt(divisor / weights.sum()) > rounding  # with divisor N
        X /= np.where(varies, spread, np.inf)  # mere rounding counts as constant
    # With their negatives, the rows have a mean of zero.
    return np.vstack([X, -X]) * np.sqrt(np.longdouble(2 * len(X) - 1) / 2)


def _truth(trial, k, reference):
    X = _equivalent_rows(trial.X, trial.options)
    truth = reference(X, k)
    if "weights" in trial.options:
        weights = trial.options["weights"].astype(np.longdouble)
        truth = truth._replace(mean=(weights @ trial.X / weights.sum()).astype(float))
    missing = k - len(truth.eigenvalues)
    return truth._replace(
        eigenvalues=np.pad(truth.eigenvalues, (0, missing)),
        components=np.pad(truth.components, ((0, missing), (0, 0))),
    )


def _floors(truth, components, dtype):
    variances = (truth.factor**2).sum(axis=0)
    diagonal_variance = np.sqrt(np.asarray(components, float) ** 2 @ variances)
    stable_svd = np.finfo(float).eps * np.sqrt(truth.eigenvalues[0])
    return hard_cases.EPS_MULTIPLE * np.maximum(
        hard_cases.tolerance(dtype)[1] * diagonal_variance, stable_svd
    )


def _has_right_noise(model, truth, dtype):
    """The dropped variance is good to 1%, or to the floors of the dropped components."""
    k = model.n_components
    others = min(model.n_features, int(np.ceil(model.n_samples))) - k
    rest = truth.factor[k:]
    lengths = np.linalg.norm(rest, axis=1, keepdims=True)
    if others <= 0 or not lengths.any():
        return True
    floors = _floors(truth, rest / np.where(lengths > 0, lengths, 1), dtype)
    floor = np.sqrt((floors**2).sum() + _floors(truth, model.components, dtype)[-1] ** 2)
    dropped = np.sqrt((rest**2).sum())
    return abs(np.sqrt(model.noise_variance * others) - dropped) <= 0.005 * dropped + floor


def _fit(trial, device):
    tuning = HOST.tuning
    if "narrow blocks" in trial.traits:
        tuning = tuning._replace(krylov_width=8)
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore", category=gpupca.GpupcaWarning),
        mock.patch.object(HOST, "tuning", tuning),
        contextlib.ExitStack() as prices,
    ):
        for trait in CHEAP.keys() & set(trial.traits):
            prices.enter_context(mock.patch(CHEAP[trait], return_value=-1.0))
        data, options = _as_kind(trial, folder, device)
        return gpupca.fit(data, **options).to("cpu")


def _route(trial, report, blocks):
    """A report does not tell Krylov between the rows from Krylov, but its vectors do."""
    rows = "sparse" if trial.kind == "sparse" else "8-bit" if trial.X.itemsize == 1 else "dense"
    if trial.kind == "iterator":
        rows += " iterator"
    solver = report.solver
    n, p = trial.X.shape
    if solver == "krylov" and n < p and {length for _, length in blocks} == {n}:
        solver += " between rows"
    passes = ", one pass" if report.precision == "mixed" and report.passes == 1 else ""
    return f"{rows} {solver} in {report.precision}{passes}"


def run(trial, routes=None, device="auto"):
    """The trial's outcome; anything but "ok" or "named solver refused" is a fault.

    `routes` is a Counter of those that gave the results.
    """
    try:
        with block_shapes() as blocks:
            model = _fit(trial, device)
    except gpupca.AccuracyError as error:
        if trial.options["solver"] not in ("auto", "svd"):
            return "named solver refused", None
        return "refused", error
    except gpupca.MemoryLimitError as error:
        return "refused", error
    if routes is not None:
        routes[_route(trial, model.report, blocks)] += 1
    outcome = _judge(trial, model, hard_cases.reference)
    return outcome if outcome[0] == "ok" else _judge(trial, model, _sharper_reference)


def _judge(trial, model, reference):
    plain = not {"scale", "center"} & set(trial.options)
    figures = model.explained_variance, model.components, model.mean if plain else None
    truth = _truth(trial, model.n_components, reference)
    score = hard_cases.score(truth, trial.X.dtype, *figures)
    if not score.ok:
        return "silent miss", (score, model.report)
    # The reference is itself a float64 SVD, good to a few eps of the largest deviation
    # and to the drift of its sums over repeated rows.
    values = truth.eigenvalues
    counted = values[values > _floors(truth, model.components, trial.X.dtype) ** 2]
    doubt = 8 * np.finfo(float).eps * np.sqrt(values[0] / counted[-1]) if len(counted) else 0
    doubt += min(len(truth.factor.T) + len(trial.X), 4096) * np.finfo(float).eps / 4
    if score.relative_error > model.report.error_estimate + doubt:
        return "error underestimated", (score.relative_error, model.report)
    if not _has_right_noise(model, truth, trial.X.dtype):
        return "wrong noise variance", (model.noise_variance, model.report)
    return "ok", None


FINE = ("ok", "named solver refused")


def draw_any(seed):
    return draw_compiled(seed) if seed % 4 == 3 else draw(seed)


# On a CPU that has the compiled kernels, in a campaign of at least FULL_COUNT trials.
FULL_COUNT = 1000
EXPECTED_ROUTES = {
    draw_any: {
        *(f"dense {solver} in float32" for solver in ("covariance", "gram", "krylov")),
        *(f"dense {solver} in float64" for solver in ("covariance", "gram", "krylov", "svd")),
        "dense covariance in mixed",
        "dense covariance in int16",
    },
    draw_compiled: {
        "dense covariance in int16",
        "dense gram in int16",
        "8-bit covariance in float64",
        "8-bit gram in float64",
        "sparse krylov in float32",
    },
    draw_polished: {"dense covariance in int16", "dense gram in int16"},
    draw_float16: {"dense covariance in mixed", "dense covariance in mixed, one pass"},
    draw_krylov: {
        f"dense {solver} in {precision}"
        for solver in ("krylov", "krylov between rows")
        for precision in ("float32", "float64")
    },
}


def main(count=2000, first=0, drawing=draw_any, device="auto"):
    outcomes = Counter()
    routes = Counter()
    for seed in range(first, first + count):
        trial = drawing(seed)
        outcome, detail = run(trial, routes, device)
        outcomes[outcome] += 1
        if outcome not in FINE:
            X, kind, options, traits = trial
            shown = {name: "..." if name == "weights" else value for name, value in options.items()}
            print(seed, outcome, X.shape, X.dtype, kind, shown, traits, detail, flush=True)
    print(dict(sorted(routes.items())))
    print(dict(outcomes))
    unreached = set()
    if device == "auto" and native.faster_at("gram") is not None:
        unreached = EXPECTED_ROUTES.get(drawing, set()) - set(routes)
    if unreached:
        print("Never reached:", sorted(unreached))
    has_faults = any(outcome not in FINE for outcome in outcomes)
    return int(has_faults or (bool(unreached) and count >= FULL_COUNT))


if __name__ == "__main__":
    flags = {
        "--compiled": draw_compiled,
        "--float16": draw_float16,
        "--krylov": draw_krylov,
        "--narrow": draw_narrow,
        "--polished": draw_polished,
    }
    numbers = [int(word) for word in sys.argv[1:] if word not in (*flags, "--cuda")]
    drawing = next((flags[word] for word in sys.argv[1:] if word in flags), draw_any)
    sys.exit(main(*numbers, drawing=drawing, device="cuda" if "--cuda" in sys.argv else "auto"))
