"""Compress sentence embeddings, and choose the number of components by recall.

Search ranks sentences by their inner product with a query. PCA subtracts the mean m by default,
and (q - m).(x - m) = q.x - m.x + a term in q alone. As m.x differs from sentence to sentence, the
ranking changes, even with every component kept. With center=False nothing is subtracted, and the
scores keep the inner products as well as any k numbers can. Distances need no such care.

Needs transformers, torch and pyarrow, and downloads a model of 90 MB. Writes to the current folder.
"""

import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from transformers import AutoModel, AutoTokenizer

import gpupca

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
N_SENTENCES = 1000
N_QUERIES = 100
NEIGHBOURS = 10
WANTED_RECALL = 0.95


def read_sentences():
    """Short sentences of Python's language reference, which ships with it, in a random order."""
    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][^.*=>]{30,120}\.(?= )", text)))
    return np.random.default_rng(0).permutation(sentences)[:N_SENTENCES].tolist()


@torch.inference_mode()
def embed(sentences):
    """The mean of each sentence's token vectors, at unit length."""
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    encoder = AutoModel.from_pretrained(ENCODER)
    sums = []
    for start in range(0, len(sentences), 50):
        tokens = tokenizer(sentences[start : start + 50], padding=True, return_tensors="pt")
        states = encoder(**tokens).last_hidden_state
        sums.append((states * tokens["attention_mask"][..., None]).sum(dim=1))
    return torch.nn.functional.normalize(torch.cat(sums)).numpy()


def nearest(queries, corpus):
    return np.argsort(-queries @ corpus.T, axis=1)[:, :NEIGHBOURS]


def recall(found, true):
    """The share of the true neighbours that were found."""
    return np.mean([np.isin(row, best).mean() for row, best in zip(found, true, strict=True)])


sentences = read_sentences()
queries, corpus = np.split(embed(sentences), [N_QUERIES])
true = nearest(queries, corpus)

Path("embeddings").mkdir(exist_ok=True)
table = pa.table({"sentence": sentences[N_QUERIES:], "embedding": list(corpus)})
pq.write_table(table[: len(table) // 2], "embeddings/shard-0.parquet")
pq.write_table(table[len(table) // 2 :], "embeddings/shard-1.parquet")

centered = gpupca.fit("embeddings")
uncentered = gpupca.fit("embeddings", center=False)


def recall_at(model, k):
    model = model.truncate(k)
    return recall(nearest(model.transform(queries), model.transform(corpus)), true)


print(f"Recall@{NEIGHBOURS} of {len(queries)} queries among {len(corpus)} sentences")
print("  k  default  center=False")
recalls = {k: recall_at(uncentered, k) for k in (32, 64, 128, 192, 256, 384)}
for k in recalls:
    print(f"{k:3}  {recall_at(centered, k):7.2f}  {recalls[k]:12.2f}")

k = min(k for k in recalls if recalls[k] >= WANTED_RECALL)
model = uncentered.truncate(k)
model.save("pca.npz")  # Queries must go through the same model.
outputs = gpupca.compress(model, "embeddings", "compressed", dtype="float16")

stored = np.stack(pq.read_table(outputs)["embedding"].to_numpy())
found = nearest(model.transform(queries), stored)
print(f"Chose k={k}. In float16, recall is {recall(found, true):.2f}, ", end="")
print(f"and the vectors are {corpus.nbytes / stored.nbytes:.1f} times smaller.")
