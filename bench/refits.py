"""What a refit does to an index of old scores: ``python -m bench.refits``.

It prints `results/refits.md`.
"""

import numpy as np

import gpupca
from bench import inputs

K = 256
OLD_ROWS = 20_000
QUERIES = 1000
NEIGHBOURS = 10

HEAD = f"""\
# Recall after a refit

By `python -m bench.refits`, on DistilGPT2's 50,257 x 768 token embeddings, from Hugging Face.
A model of {K} components is fitted to the first {OLD_ROWS:,} tokens, whose scores are the index.
The rarer tokens are then added to its `Moments`, and it is fitted again. The queries are
{QUERIES:,} of those. Recall is the share of each one's {NEIGHBOURS} nearest indexed tokens, by
Euclidean distance in all 768 columns, that the index finds.

| Queries scored by | Recall |
|---|---|"""


def nearest(index, queries):
    distances = (index**2).sum(axis=1) - 2 * queries @ index.T
    return np.argpartition(distances, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]


def main():
    X = inputs.token_embeddings()
    old, new = X[:OLD_ROWS], X[OLD_ROWS:]
    queries = new[np.random.default_rng(0).choice(len(new), QUERIES, replace=False)]
    truth = nearest(old, queries)

    moments = gpupca.Moments.of(old)
    reference = gpupca.fit(moments, K)
    index = reference.transform(old)
    moments.add(new)
    refit = gpupca.fit(moments, K)
    turned = refit.align(reference, "procrustes")
    searches = {
        "The old model": (reference, index),
        "The refit": (refit, index),
        "The refit, with its signs aligned": (refit.align(reference), index),
        "The refit, aligned by Procrustes": (turned, index),
        "The refit, with the whole index scored again": (refit, refit.transform(old)),
    }
    print(HEAD)
    for name, (model, indexed) in searches.items():
        found = nearest(indexed, model.transform(queries))
        recall = (found[:, :, None] == truth[:, None, :]).any(axis=1).mean()
        print(f"| {name} | {recall:.1%} |")
    angles = np.degrees(turned.principal_angles)
    print(
        f"\nThe median principal angle is {np.median(angles):.0f} degrees, and the largest "
        f"{angles[-1]:.0f}."
    )


if __name__ == "__main__":
    main()
