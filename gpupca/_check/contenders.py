"""Each library's PCA, as a function of the rows and a count. The rows are NumPy's or CuPy's."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gpupca
from gpupca._backends import Array, is_sparse, namespace
from gpupca._backends.arrays import is_cupy

FLASHLIB_LOSSY_TOL = 1e-3  # chosen: any from 1e-4 turns on its TF32 and its randomized solver


class Fitted(NamedTuple):
    """What every contender gives."""

    variances: Array
    components: Array
    transform: Callable[[Array], Array] | None = None
    route: str = ""


Contender = Callable[[Array, int], Fitted]


def route_of(report: gpupca.Report) -> str:
    """Such as "covariance in mixed, 2 passes"."""
    passes = "1 pass" if report.passes == 1 else f"{report.passes} passes"
    restarts = report.why.count("was given up")
    route = f"{report.solver} in {report.precision}, {passes}"
    return f"{route}, start {restarts + 1}" if restarts else route


def ours(X: Array, k: int, package: Any = gpupca, **options: Any) -> Fitted:
    """`package` may be another release."""
    model = package.fit(X, k, **options)
    route = route_of(model.report)
    return Fitted(
        variances=model.explained_variance,
        components=model.components,
        transform=model.transform,
        route=route,
    )


def plain(X: Array, k: int) -> Fitted:
    """The lines that a user would write: center, multiply, and solve the smaller matrix."""
    X = _dense(X)
    xp = namespace(X)
    X = X.astype(np.result_type(X.dtype, np.float32), copy=False)
    n, p = X.shape
    mean = xp.ones(n, dtype=X.dtype) @ X / n
    centered = X - mean
    values, vectors = xp.linalg.eigh(centered.T @ centered if n >= p else centered @ centered.T)
    values = values[::-1][:k]
    components = vectors.T[::-1][:k]
    if n < p:
        components = components @ centered / xp.sqrt(values)[:, None]
    return Fitted(
        variances=values / (n - 1),
        components=components,
        transform=lambda rows: (_dense(rows) - mean) @ components.T,
    )


def _dense(X: Array) -> Array:
    return X.toarray() if is_sparse(X) else X


def sklearn(X: Array, k: int, solver: str = "auto") -> Fitted:
    """On CuPy it needs SCIPY_ARRAY_API=1 from before SciPy was imported."""
    from sklearn import config_context
    from sklearn.decomposition import PCA

    on_card = is_cupy(X)

    def dispatched(method: Callable[[Array], Any], rows: Array) -> Any:
        with config_context(array_api_dispatch=on_card):
            return method(rows)

    normalizer = "QR" if on_card else "auto"
    model = PCA(k, svd_solver=solver, power_iteration_normalizer=normalizer, random_state=0)
    dispatched(model.fit, X)
    transform = functools.partial(dispatched, model.transform)
    return Fitted(
        variances=model.explained_variance_, components=model.components_, transform=transform
    )


def _as_tensor(X: Array) -> Array:
    import torch

    return torch.from_dlpack(X) if is_cupy(X) else torch.as_tensor(X)


def torch_lowrank(X: Array, k: int) -> Fitted:
    import torch

    torch.manual_seed(0)
    _, values, vectors = torch.pca_lowrank(_as_tensor(X), q=k)
    return Fitted(variances=values.double() ** 2 / (len(X) - 1), components=vectors.T)


def cuml(X: Array, k: int) -> Fitted:
    from cuml.decomposition import PCA

    model = PCA(n_components=k, output_type="cupy").fit(X)
    return Fitted(
        variances=model.explained_variance_, components=model.components_, transform=model.transform
    )


def flashlib(X: Array, k: int, tol: float | None = None) -> Fitted:
    from flashlib import PCA

    model = PCA(k, tol=tol).fit(_as_tensor(X))
    variances = model.explained_variance_.double() * len(X) / (len(X) - 1)  # it divides by N
    return Fitted(
        variances=variances,
        components=model.components_,
        transform=lambda rows: model.transform(_as_tensor(rows)),
    )


def rivals(X: Array) -> dict[str, Contender]:
    """Those that are installed, and that take such rows where they lie."""
    on_card = is_cupy(X)
    is_dense = not is_sparse(X)
    found: dict[str, Contender] = {"plain CuPy" if on_card else "plain NumPy": plain}
    if _is_installed("sklearn") and (is_dense or not on_card):
        found["scikit-learn"] = sklearn
        if is_dense and X.shape[0] > X.shape[1]:
            by_covariance = functools.partial(sklearn, solver="covariance_eigh")
            found["scikit-learn covariance_eigh"] = by_covariance
    if _is_installed("torch") and is_dense:
        found["torch.pca_lowrank"] = torch_lowrank
    if _is_installed("cuml") and on_card:
        found["cuML"] = cuml
    if _is_installed("flashlib") and on_card and is_dense:
        found["FlashLib"] = flashlib
        found["FlashLib, lossy"] = functools.partial(flashlib, tol=FLASHLIB_LOSSY_TOL)
    return found


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None
