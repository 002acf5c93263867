"""Each library's defaults on the hard cases: ``python -m bench.accuracy``."""

import warnings
from collections import Counter

import numpy as np

from bench import peers, report
from gpupca._check import contenders, hard_cases, page


def _chunked(X, k):
    import dask.array

    return peers.dask_ml(dask.array.from_array(X, (max(len(X) // 4, X.shape[1]), -1)), k)


LIBRARIES = {
    "gpupca": contenders.ours,
    "scikit-learn": contenders.sklearn,
    "torch.pca_lowrank": contenders.torch_lowrank,
    "faiss": peers.faiss,
    "dask-ml": _chunked,
}


def outcome(fit, case, truth):
    X = case.X
    try:
        variances, components = map(np.asarray, fit(X, case.k)[:2])
    except Exception:
        return "raises"
    score = hard_cases.score(truth, X.dtype, variances, components)
    return "ok" if score.ok else "wrong by over 1%" if score.relative_error > 0.01 else "outside"


def main():
    warnings.simplefilter("ignore")
    lines = []
    for name, case in hard_cases.CASES.items():
        truth = hard_cases.reference(case.X, case.k)
        lines.append([name, *(outcome(fit, case, truth) for fit in LIBRARIES.values())])
    counts = [Counter(column) for column in list(zip(*lines, strict=True))[1:]]
    kinds = ("ok", "outside", "wrong by over 1%", "raises")
    totals = [[f"**{kind}**", *(str(count[kind]) for count in counts)] for kind in kinds]
    print(report.machine(), page.table(["Case", *LIBRARIES], totals + lines), sep="\n\n")


if __name__ == "__main__":
    main()
