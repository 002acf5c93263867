"""Wrote the files in this folder. It is run with gpupca 0.1.0 on the path, and never again."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import gpupca
from gpupca.sklearn import PCA

assert gpupca.__version__ == "0.1.0"
FOLDER = Path(__file__).parent

rng = np.random.default_rng(0)
X = rng.standard_normal((40, 4)) @ rng.standard_normal((4, 4)) + 3
collinear = np.column_stack([X[:, :3], X[:, 0] + 1e-5 * X[:, 3]])
frame = pd.DataFrame(X, columns=["a", "b", "c", "höhe"])
expected = {"X": X, "collinear": collinear}


def keep(name, thing, use):
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(thing, 4))
    expected[name] = np.asarray(use(thing))
    (FOLDER / f"{name}-used.pickle").write_bytes(pickle.dumps(thing, 4))


def use_model(model):
    model.outliers(X)
    model.reconstruct(X)
    return model.transform(X)


def use_estimator(estimator):
    estimator.score(X)
    estimator.get_precision()
    return estimator.transform(X)


def use_moments(moments):
    return gpupca.fit(moments.merge(gpupca.Moments.of(X[:5])), 2).explained_variance


scatter = gpupca.Moments.of(X.astype(np.float32))
factor = gpupca.Moments.of(collinear)
assert (scatter._summary.form, factor._summary.form) == ("scatter", "factor")

keep("model-plain", gpupca.fit(X, 2), use_model)
keep("model-whitened", gpupca.fit(X.astype(np.float32), 2, whiten=True), use_model)
keep("model-named", gpupca.fit(frame, 2, scale=True), use_model)
keep("moments-scatter", scatter, use_moments)
keep("moments-factor", factor, use_moments)
keep("moments-empty", gpupca.Moments.of(X[:0]), use_moments)
keep("estimator-fit", PCA(2).fit(X), use_estimator)
keep("estimator-fit-all", PCA(whiten=True).fit(X), use_estimator)
keep("estimator-partial", PCA(2).partial_fit(X[:25]).partial_fit(X[25:]), use_estimator)
expected["score"] = PCA(2).fit(X).score(X)
np.savez(FOLDER / "expected.npz", **expected)
