"""What is measured on a card. Each part yields rows."""

import functools
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import numpy as np

import gpupca
from gpupca._backends import backend_named, to_host
from gpupca._backends.cuda import tuning
from gpupca._check import contenders, data, speed
from gpupca._eigen import dense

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
    "float16_rows": [(0, "mixed", [1024, 2048, 8192])],
    "float16_panel": [(0, "mixed", [256, 512]), (2, "mixed", [512, 2048, 4096])],
    "sum_threads": [(0, "mixed", [2**16, 2**20])],
    "host_eigh_size": [(1, "full", [0, 256]), (2, "full", [0, 512])],
    "krylov_width": [(2, "full", [16, 64]), (4, "full", [16, 32, 64])],
}
# Left to itself, the planner takes Krylov on the wide shapes, where the others would be idle.
SWEPT_SOLVERS = dict.fromkeys(SWEEPS, "covariance") | {"krylov_width": "krylov"}
OPTIONS = {
    "auto": {},
    "full": {"precision": "full"},
    "mixed": {"precision": "mixed", "solver": "covariance"},
}


def _workloads(machine):
    size = machine.size
    for n, p, dtype, k in RESIDENT:
        yield "1/i", speed.dense(machine, size(n), size(p), k, dtype)
    yield "1/i^2", speed.dense(machine, size(1_000_000), size(1024), 32, spectrum="1/i^2")
    yield "log counts", speed.log_counts(machine, size(500_000), size(2000), 50)


def resident(machine):
    """Fit and transform, and the ratio to the fastest rival that meets the contract."""
    ours = {
        f"gpupca {name}": functools.partial(contenders.ours, **options)
        for name, options in OPTIONS.items()
    }
    for kind, workload in _workloads(machine):
        case = f"{workload.name}, {kind}"
        results = []
        for result in speed.race(machine, workload, ours):
            results.append(result)
            yield from _rows_of(machine, workload, result, {"case": case})
        accurate = [result for result in results if result.is_accurate]
        best = min((each.timing.warm for each in accurate if not each.is_ours), default=None)
        for result in accurate:
            if result.is_ours and best:
                speed_up = best / result.timing.warm
                yield {"case": case, "contender": result.contender, "speed-up": speed_up}


def _rows_of(machine, workload, result, row):
    row = row | {"contender": result.contender}
    if result.timing is None:
        yield row | {"work": "fit", "failure": result.note}
        return
    fit = {"work": "fit", "route": result.note, **result.timing._asdict(), "error": result.error}
    yield row | fit | ({"failure": "outside the contract"} if result.misses else {})
    if result.fitted.transform is not None:
        transform = functools.partial(result.fitted.transform, workload.X)
        yield row | {"work": "transform"} | machine.row(transform)


def _pinned_copy(machine, size):
    source, target = np.ones(size, np.uint8), machine.xp.empty(size, np.uint8)
    if not machine.is_card:
        return machine.row(lambda: np.copyto(target, source))
    import cupyx

    pinned = cupyx.empty_like_pinned(source)
    return machine.row(lambda: target.set(pinned))


def ceilings(machine):
    """What the card can do at best, and what starting it costs."""
    xp, size = machine.xp, 2**20 if machine.is_small else 2**30

    def rate(what, amount, row):
        return {"what": what, **row} | (
            {"G per second": amount / row["warm"] / 1e9} if "warm" in row else {}
        )

    source = xp.ones(size, np.uint8)
    yield rate("copy on the card, bytes read and written", 2 * size, machine.row(source.copy))
    yield rate("pinned upload, bytes", size, _pinned_copy(machine, size))
    for dtype in ("float64", "float32", "float16"):
        A = xp.random.default_rng(0).standard_normal((machine.size(8192),) * 2).astype(dtype)
        yield rate(
            f"{dtype} product, flops",
            2 * len(A) ** 3,
            machine.row(functools.partial(xp.matmul, A, A)),
        )
    code = f"import gpupca, numpy; gpupca.fit(numpy.eye(300), 2, device='{machine.device}')"
    yield {"what": "a new process, to its first fit"} | machine.row(
        lambda: subprocess.run([sys.executable, "-c", code], check=True)
    )
    tiny = functools.partial(
        gpupca.fit, np.random.default_rng(0).random((1000, 50)), 2, device=machine.device
    )
    yield {"what": "a tiny fit"} | machine.row(tiny)


def _tuned(name, value):
    changed = tuning.TUNABLES[name]._replace(value=value)
    return mock.patch.dict(tuning.TUNABLES, {name: changed})


def host_data(machine):
    """End to end from a NumPy array, against the pinned-copy rate."""
    part = machine.synthetic(1_000_000, 1024)
    truth = data.repeated_variances(data.true_variances(part, 64, machine.xp), len(part), 4)
    X, size = np.tile(to_host(part), (4, 1)), 2**20 if machine.is_small else 2**28
    ceiling = size / _pinned_copy(machine, size)["warm"]
    fit = functools.partial(gpupca.fit, X, 64, device=machine.device)

    def timed(work, function, error=None):
        row = machine.row(function, error)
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
                for name in ("scatter", "squares", "float16_scatter", "apply", "eigh"):
                    patches.enter_context(
                        mock.patch.object(kind, name, clocked(name, getattr(kind, name)))
                    )
                total, model = machine.once(fit)
            yield {
                "case": f"{X.shape} {dtype}",
                "route": contenders.route_of(model.report),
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
        } | machine.row(functools.partial(backend.kernels.eigh, C))
        yield {"p": len(C), "way": "fit, as planned"} | machine.row(fit)
        for way, seconds in (("fit by eigh", np.inf), ("fit by iteration", 0.0)):
            with mock.patch.object(dense, "_iteration_seconds", return_value=seconds):
                yield {"p": len(C), "way": way} | machine.row(fit)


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
                row = machine.row(fit, lambda model: model.report.error_estimate)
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
