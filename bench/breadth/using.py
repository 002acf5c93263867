"""What is done with a fitted model."""

import pickle

import joblib
import numpy as np

import gpupca
from bench.breadth.race import COMPARED_ROWS, Race, by_rows, described, sklearn_fit

FITTED_ROWS = 2000
SCORED_ROWS = 100


def twins(X, k):
    """Our model, and scikit-learn's with the same mean and components."""
    model = gpupca.fit(X[:FITTED_ROWS], k)
    twin = sklearn_fit(X[:FITTED_ROWS], k)
    twin.mean_ = model.mean.astype(twin.mean_.dtype)
    twin.components_ = model.components.copy()
    return model, twin


def true_scores(model, X):
    rows = X[:COMPARED_ROWS]
    rows = rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)
    return (rows.astype(np.float64) - model.mean) @ model.components.T


def model_and_rows(inputs, n, p, dtype, k):
    X = inputs.matrix(max(n, 4 * k), p, dtype)
    return *twins(X, k), X[:n] if n < 4 * k else X


def transform_race(model, twin, X, kind=""):
    return Race(
        f"`transform`, {kind}{described(X, model.n_components)}",
        lambda: model.transform(X),
        "scikit-learn",
        lambda: twin.transform(X),
        by_rows(true_scores(model, X)),
    )


def transform(inputs, n, p, dtype, k):
    return transform_race(*model_and_rows(inputs, n, p, dtype, k))


def transform_beside_formula(inputs, n, p, dtype, k):
    model, twin, X = model_and_rows(inputs, n, p, dtype, k)
    mean, components = twin.mean_, twin.components_
    race = transform_race(model, twin, X)
    return race._replace(rival_name="`(X - mean) @ W.T`", rival=lambda: (X - mean) @ components.T)


def sparse_transform(inputs, n, p, density, k):
    X = inputs.log_counts(n, p, density)
    return transform_race(*twins(X, k), X, "sparse ")


def inverse_transform(inputs, n, p, dtype, k):
    model, twin, X = model_and_rows(inputs, n, p, dtype, k)
    scores = model.transform(X)
    return Race(
        f"`inverse_transform`, {described(X, k)}",
        lambda: model.inverse_transform(scores),
        "scikit-learn",
        lambda: twin.inverse_transform(scores),
        by_rows(scores[:COMPARED_ROWS].astype(np.float64) @ model.components + model.mean),
    )


def outliers(inputs, n, p, dtype, k):
    model, twin, X = model_and_rows(inputs, n, p, dtype, k)

    def rival(rows=X):
        scores = twin.transform(rows)
        t2 = (scores**2 / model.explained_variance).sum(1)
        q = ((rows - twin.inverse_transform(scores)) ** 2).sum(1)
        return q, (t2 > np.quantile(t2, 0.99)) | (q > np.quantile(q, 0.99))

    judge = by_rows(rival(X[:COMPARED_ROWS].astype(np.float64))[0])
    return Race(
        f"`outliers`, {described(X, k)}",
        lambda: [model.outliers(X).q],
        "NumPy and scikit-learn",
        rival,
        judge._replace(error=lambda found: judge.error(found[0])),
    )


def save(inputs, p, k):
    model, twin = twins(inputs.matrix(FITTED_ROWS, p), k)
    return Race(
        f"`save`, {model.n_features:,} columns, k={k}",
        lambda: model.save(inputs.folder / "model.npz"),
        "joblib",
        lambda: joblib.dump(twin, inputs.folder / "model.joblib"),
    )


def load(inputs, p, k):
    model, twin, X = model_and_rows(inputs, FITTED_ROWS, p, "float32", k)
    model.save(inputs.folder / "model.npz")
    joblib.dump(twin, inputs.folder / "model.joblib")
    X = X[:SCORED_ROWS]
    return Race(
        f"`load`, and `transform` {described(X, k)}",
        lambda: gpupca.load(inputs.folder / "model.npz").transform(X),
        "joblib and scikit-learn",
        lambda: joblib.load(inputs.folder / "model.joblib").transform(X),
        by_rows(true_scores(model, X)),
    )


def pickled(inputs, p, k):
    model, twin, X = model_and_rows(inputs, FITTED_ROWS, p, "float32", k)
    X = X[:SCORED_ROWS]
    return Race(
        f"A pickle's round trip, and `transform` {described(X, k)}",
        lambda: pickle.loads(pickle.dumps(model)).transform(X),
        "scikit-learn",
        lambda: pickle.loads(pickle.dumps(twin)).transform(X),
        by_rows(true_scores(model, X)),
    )


RACES = [
    (transform, 1, 256, "float32", 32),
    (transform, 100, 768, "float32", 8),
    (transform, 200_000, 256, "float32", 32),
    (transform, 500_000, 20, "float64", 3),
    (transform, 300, 20_000, "float64", 10),
    (sparse_transform, 20_000, 2000, 0.07, 30),
    (inverse_transform, 1, 256, "float32", 32),
    (inverse_transform, 100_000, 256, "float32", 32),
    (outliers, 500, 20, "float64", 3),
    (outliers, 100_000, 64, "float32", 8),
    (save, 768, 64),
    (load, 768, 64),
    (pickled, 768, 64),
]
YARDSTICKS = [(transform_beside_formula, 1, 256, "float32", 32)]
