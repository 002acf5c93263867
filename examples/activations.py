"""Fit the activations of a transformer's layer from a forward hook, leaving out the padding.

The activations are never stored: the hook adds each batch to a `Moments`, with the attention mask
as its weights. Needs transformers and torch, and downloads a model of 90 MB.
"""

import re
from pydoc_data.topics import topics

import torch
from transformers import AutoModel, AutoTokenizer

import gpupca

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LAYER = 3
N_SENTENCES = 160
BATCH_SIZE = 32

# Python's language reference ships with it.
text = " ".join(" ".join(topics.values()).split())
sentences = re.findall(r"(?<=\. )[A-Z][^.*=>]{30,120}\.(?= )", text)[:N_SENTENCES]
tokenizer = AutoTokenizer.from_pretrained(ENCODER)
encoder = AutoModel.from_pretrained(ENCODER)
moments = gpupca.Moments()


def record(layer, inputs, output):
    """The output has the shape (batch, tokens, width), and the mask (batch, tokens)."""
    moments.add(output, feature_axes=1, weights=batch["attention_mask"])


real_tokens = 0
all_tokens = 0
with encoder.encoder.layer[LAYER].output.register_forward_hook(record), torch.no_grad():
    for start in range(0, len(sentences), BATCH_SIZE):
        batch = tokenizer(sentences[start : start + BATCH_SIZE], padding=True, return_tensors="pt")
        states = encoder(**batch, output_hidden_states=True).hidden_states[LAYER + 1]
        real_tokens += int(batch["attention_mask"].sum())
        all_tokens += batch["attention_mask"].numel()

model = gpupca.fit(moments, 0.9)
print(f"{real_tokens:,} of {all_tokens:,} tokens were not padding.")
print(f"{model.n_components} of {model.n_features} directions hold 90% of their variance.")

# The fitted projection is a layer like any other, and keeps the leading axes.
scores = model.to_torch()(states)
print(f"Activations of shape {tuple(states.shape)} give scores of shape {tuple(scores.shape)}.")
