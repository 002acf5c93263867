"""What is measured on a card. Each part yields rows."""

import functools
import importlib.util
import statistics
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import numpy as np

import gpupca
from bench import data
from gpupca._backends import backend_named, to_host
from gpupca._backends.cuda import tuning
from gpupca._solvers.linalg import eigen

RESIDENT = [
    (1_000_000, 1024, "float32", 64),
    (10_000_000, 128, "float32", 16),
    (200_000, 4096, "float32", 64),
    (1_000_000, 1024, "float16", 64),
    (20_000, 20_000, "float32", 32),
]
SWEEPS = {  # tunable: the case, the precision, the values
    "block_bytes": [(0, "full", [2**24, 2**25, 2**27, 2**29]), (1, "full", [2**24, 2**25, 2**29])],
    "most_panels": [(0, "full", [1, 2, 4]), (2, "full", [1, 4, 8, 16])],
    "panel_width": [(0, "full", [128, 512]), (1, "full", [64])],
    "syrk_width": [(0, "full", [1]), (1, "full", [1]), (2, "full", [1])],
    "cheap_float64": [(0, "full", [0]), (1, "full", [0])],
    "float64_rows": [(1, "float64", [16384, 131072])],
    "float32_rows": [(0, "float32", [512, 2048])],
    "product_entries": [(0, "float64", [2**16, 2**22]), (1, "float64", [2**16, 2**18, 2**22])],
    "float16_rows": [(0, "mixed", [4096, 16384, 32768])],
    "sum_threads": [(0, "mixed", [2**16, 2**20])],
    "host_eigh_size": [(1, "full", [0, 256]), (2, "full", [0, 512])],
    "krylov_width": [(2, "full", [16, 64]), (4, "full", [16, 32, 64])],
}
# Left to itself, the planner takes Krylov on the wide shapes, where the others would be idle.
SWEPT_SOLVERS = dict.fromkeys(SWEEPS, "covariance") | {"krylov_width": "krylov"}
OPTIONS = {
    "full": {"precision": "full"},
    "mixed": {"precision": "mixed", "solver": "covariance"},
}


def _route(report):
    return f"{report.solver} in {report.precision}, {report.passes} passes"


def _fitted(variances, transform, route=""):
    return SimpleNamespace(variances=variances, transform=transform, route=route)


def _ours(X, k, **options):
    model = gpupca.fit(X, k, **options)
    return _fitted(model.explained_variance, model.transform, _route(model.report))


def _sklearn(X, k, solver):
    import sklearn
    from sklearn.decomposition import PCA

    def dispatched(function, *arguments):
        with sklearn.config_context(array_api_dispatch=True):
            return function(*arguments)

    model = dispatched(PCA(k, svd_solver=solver, power_iteration_normalizer="QR").fit, X)
    return _fitted(model.explained_variance_, functools.partial(dispatched, model.transform))


def _torch(X, k):
    import torch

    tensor = torch.from_dlpack(X).float()
    _, values, vectors = torch.pca_lowrank(tensor, q=k)
    mean = tensor.mean(0)
    return _fitted(
        values**2 / (len(X) - 1), lambda rows: (torch.from_dlpack(rows) - mean) @ vectors
    )


def _plain(xp, X, k):
    """Center, gemm, eigh: cuML's steps, with a fast mean."""
    X = X.astype(np.float32, copy=False)
    mean = xp.ones(len(X), X.dtype) @ X / len(X)
    centered = X - mean
    values, vectors = xp.linalg.eigh(centered.T @ centered / (len(X) - 1))
    return _fitted(values[::-1][:k], lambda rows: (rows - mean) @ vectors[:, ::-1][:, :k])


def _cuml(X, k):
    from cuml.decomposition import PCA

    model = PCA(n_components=k, output_type="cupy").fit(X)
    return _fitted(model.explained_variance_, model.transform)


def _contenders(machine):
    rivals = {
        "scikit-learn auto": ("sklearn", functools.partial(_sklearn, solver="auto")),
        "scikit-learn covariance_eigh": (
            "sklearn",
            functools.partial(_sklearn, solver="covariance_eigh"),
        ),
        "plain CuPy": ("numpy", functools.partial(_plain, machine.xp)),
        "torch.pca_lowrank": ("torch", _torch),
        "cuML": ("cuml", _cuml),
    }
    ours = {
        f"gpupca {name}": functools.partial(_ours, **options) for name, options in OPTIONS.items()
    }
    return ours | {
        name: run for name, (needs, run) in rivals.items() if importlib.util.find_spec(needs)
    }


def _scored(machine, X, k):
    truth = data.true_variances(X, k, machine.xp)
    return lambda fitted: data.error_of(to_host(fitted.variances), truth)


def resident(machine):
    """Fit and transform, and the ratio to the fastest rival that meets the contract."""
    ratios = {"gpupca full": [], "gpupca mixed": []}
    for n, p, dtype, k in RESIDENT:
        X, rows = machine.synthetic(n, p, dtype), {}
        case, error = f"{X.shape} {dtype} k={k}", _scored(machine, X, k)
        for name, fit in _contenders(machine).items():
            kept = []
            rows[name] = row = machine.time(lambda: kept.append(fit(X, k)) or kept[0], error)  # noqa: B023
            if name in ratios and not row.get("error", 0) <= 1e-4:
                row["failure"] = "outside the contract"
            route = kept[0].route if kept else ""
            yield {"case": case, "work": "fit", "contender": name, "route": route} | row
            if kept:
                timing = machine.time(functools.partial(kept[0].transform, X))
                yield {"case": case, "work": "transform", "contender": name} | timing
        right = {name: row["warm"] for name, row in rows.items() if row.get("error", 1) <= 1e-4}
        best = min((seconds for name, seconds in right.items() if name not in ratios), default=None)
        for name in ratios.keys() & right.keys() if best else ():
            ratios[name] += [best / right[name]] * (dtype == "float32")
            yield {"case": case, "work": "fit", "contender": name, "speed-up": best / right[name]}
    for name, found in ratios.items():
        if found:
            yield {
                "case": f"geometric mean of {len(found)} float32 cases",
                "contender": name,
                "speed-up": statistics.geometric_mean(found),
            }


def _pinned_copy(machine, size):
    source, target = np.ones(size, np.uint8), machine.xp.empty(size, np.uint8)
    if not machine.on_gpu:
        return machine.time(lambda: np.copyto(target, source))
    import cupyx

    pinned = cupyx.empty_like_pinned(source)
    return machine.time(lambda: target.set(pinned))


def ceilings(machine):
    """What the card can do at best, and what starting it costs."""
    xp, size = machine.xp, 2**30 if machine.on_gpu else 2**20

    def rate(what, amount, row):
        return {"what": what, **row} | (
            {"G per second": amount / row["warm"] / 1e9} if "warm" in row else {}
        )

    source = xp.ones(size, np.uint8)
    yield rate("copy on the card, bytes read and written", 2 * size, machine.time(source.copy))
    yield rate("pinned upload, bytes", size, _pinned_copy(machine, size))
    for dtype in ("float64", "float32", "float16"):
        A = xp.random.default_rng(0).standard_normal((machine.size(8192),) * 2).astype(dtype)
        yield rate(
            f"{dtype} product, flops",
            2 * len(A) ** 3,
            machine.time(functools.partial(xp.matmul, A, A)),
        )
    code = f"import gpupca, numpy; gpupca.fit(numpy.eye(300), 2, device='{machine.device}')"
    yield {"what": "a new process, to its first fit"} | machine.time(
        lambda: subprocess.run([sys.executable, "-c", code], check=True)
    )
    tiny = functools.partial(
        gpupca.fit, np.random.default_rng(0).random((1000, 50)), 2, device=machine.device
    )
    yield {"what": "a tiny fit"} | machine.time(tiny)


def _tuned(name, value):
    changed = tuning.TUNABLES[name]._replace(value=value)
    return mock.patch.dict(tuning.TUNABLES, {name: changed})


def host_data(machine):
    """End to end from a NumPy array, against the pinned-copy rate."""
    part = machine.synthetic(1_000_000, 1024)
    truth = data.true_variances(part, 64, machine.xp) * (4 * len(part) - 4) / (4 * len(part) - 1)
    X, size = np.tile(to_host(part), (4, 1)), 2**28 if machine.on_gpu else 2**20
    ceiling = size / _pinned_copy(machine, size)["warm"]
    fit = functools.partial(gpupca.fit, X, 64, device=machine.device)

    def timed(work, function, error=None):
        row = machine.time(function, error)
        return {
            "work": work,
            **row,
            "share of pinned rate": X.nbytes / row.get("warm", np.inf) / ceiling,
        }

    yield timed(f"fit {X.shape}", fit, lambda model: data.error_of(model.explained_variance, truth))
    yield timed("transform", functools.partial(fit().transform, X))
    yield timed("fit with memory=1GB", functools.partial(fit, memory="1GB"))
    for threads in (2, 4, 16):
        with _tuned("fill_threads", threads):
            yield timed(f"fit, fill_threads={threads}", fit)
    for size in (2**26, 2**28, 2**30):
        with _tuned("stream_bytes", size):
            yield timed(
                f"fit a list, stream_bytes={size}",
                functools.partial(gpupca.fit, [X], 64, device=machine.device),
            )


def stages(machine):
    """Where a fit's time goes, with a wait around each kernel."""
    kind = type(backend_named(machine.device).kernels)
    for n, p, dtype, k in RESIDENT:
        X = machine.synthetic(n, p, dtype)
        for options in OPTIONS.values():
            spent = Counter()
            fit = functools.partial(gpupca.fit, X, k, **options)

            def clocked(name, method, spent=spent):
                def call(*arguments, **keywords):
                    seconds, result = machine.once(lambda: method(*arguments, **keywords))
                    spent[f"{name} ms"] += 1e3 * seconds
                    return result

                return call

            fit()
            with ExitStack() as patches:
                for name in ("scatter", "squares", "rounded_scatter", "apply", "eigh"):
                    patches.enter_context(
                        mock.patch.object(kind, name, clocked(name, getattr(kind, name)))
                    )
                total, model = machine.once(fit)
            yield {
                "case": f"{X.shape} {dtype}",
                "route": _route(model.report),
                "warm": total,
                "other ms": 1e3 * total - spent.total(),
                **spent,
            }


def eigensolvers(machine):
    """A full eigh against iteration on the covariance, and what the planner expects of eigh."""
    backend = backend_named(machine.device)
    for p in (128, 512, 1024, 2048, 4096):
        X = machine.synthetic(4 * p, p)
        fit = functools.partial(gpupca.fit, X, 16 if p < 1000 else 64, solver="covariance")
        C = (X.T @ X).astype(np.float64)
        yield {
            "p": len(C),
            "way": "eigh alone",
            "planned ms": 1e3 * backend.tuning.eigh_seconds(len(C)),
        } | machine.time(functools.partial(backend.kernels.eigh, C))
        yield {"p": len(C), "way": "fit, as planned"} | machine.time(fit)
        for way, seconds in (("fit by eigh", np.inf), ("fit by iteration", 0.0)):
            with mock.patch.object(eigen, "_iteration_seconds", return_value=seconds):
                yield {"p": len(C), "way": way} | machine.time(fit)


def sweeps(machine):
    """Each tunable at other values, with the rest as they are."""
    for index, (n, p, dtype, k) in enumerate(RESIDENT):
        trials = [
            (name, precision, value)
            for name, cases in SWEEPS.items()
            for case, precision, values in cases
            if case == index
            for value in values
        ]
        if not trials:
            continue
        X = machine.synthetic(n, p, dtype)
        for name, precision, value in trials:
            fit = functools.partial(
                gpupca.fit,
                X,
                k,
                solver=SWEPT_SOLVERS[name],
                precision="mixed" if precision == "mixed" else "full",
            )
            with ExitStack() as changes:
                changes.enter_context(_tuned(name, value))
                if precision == "float32":  # as on a consumer card
                    changes.enter_context(_tuned("cheap_float64", 0))
                elif precision == "float64":  # as on a data-center card
                    changes.enter_context(_tuned("cheap_float64", np.inf))
                row = machine.time(fit, lambda model: model.report.error_estimate)
            yield {
                "case": str(X.shape),
                "solver": SWEPT_SOLVERS[name],
                "precision": precision,
                "tunable": name,
                "value": value,
            } | row


PARTS = {
    part.__name__: part for part in (resident, ceilings, host_data, stages, eigensolvers, sweeps)
}
