"""Random calls of `fit_each`, with every group scored against the contract.

Run it as ``python -m tests.contract.campaign_each [COUNT [FIRST]]``.
"""

import sys
import warnings
from collections import Counter

import numpy as np

import gpupca
from tests.contract import campaign
from tests.support import hard_cases

GROUPS = 8


def faults(seed, routes=None):
    rng = np.random.default_rng([seed, 8])
    p = round(2 ** rng.uniform(0, 5.5))
    n = round(2 ** rng.uniform(1.5, 9))
    is_table = rng.random() < 0.5
    sizes = rng.integers(2, n + 1, GROUPS) if is_table else np.full(GROUPS, n)
    dtype = rng.choice(["float32"] * 4 + ["float64"] * 4 + ["float16", "int32", "uint8"])
    matrices = [_matrix(rng, (size, p), dtype) for size in sizes.tolist()]
    table = np.vstack(matrices)
    options = campaign._analysis(rng, len(table))
    k = int(rng.integers(1, p + 1))

    data, arguments = table, {"groups": np.repeat(np.arange(GROUPS), sizes)}
    if not is_table:
        data, arguments = np.stack(matrices), {}
    with warnings.catch_warnings(action="ignore", category=gpupca.GpupcaWarning):
        models = gpupca.fit_each(data, k, **options, **arguments)

    found = []
    for group, (model, X) in enumerate(zip(models, matrices, strict=True)):
        own = dict(options)
        if "weights" in own:
            own["weights"] = np.split(own["weights"], np.cumsum(sizes))[group]
        trial = campaign.Trial(X, "array", own, [])
        if routes is not None:
            routes[f"{model.report.solver}: {model.report.why.rpartition('; ')[2]}"] += 1
        outcome = campaign._judge(trial, model, hard_cases.reference)
        if outcome[0] != "ok":
            outcome = campaign._judge(trial, model, campaign._sharper_reference)
        if outcome[0] != "ok":
            found.append((seed, group, X.shape, dtype, k, list(own), outcome))
    return found


def _matrix(rng, shape, dtype):
    X = campaign._table(rng, *shape) if rng.random() < 0.2 else campaign._values(rng, [], shape)
    return campaign._typed(rng, X, dtype)


def main(count=1000, first=0):
    routes = Counter()
    found = [fault for seed in range(first, first + count) for fault in faults(seed, routes)]
    print(*found, dict(routes), f"{len(found)} faults", sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
