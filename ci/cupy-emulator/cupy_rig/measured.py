"""Compares the tensor cores' model with results that were measured on cards.

    ci/cupy-emulator/run VENV -m cupy_rig.measured FOLDER

FOLDER is `model_validation` in Khattak and Mikaitis's repository, which README.md names.
"""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np

from cupy_rig import sums
from cupy_rig.cards import CARDS

MODELS = {"H100": "h100", "H200": "h100", "Ada": "ada", "L40S": "ada"}
TYPES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32}


def read_floats(path, base):
    """Each line holds the bits of some float32 numbers."""
    lines = [line.split() for line in path.read_text().splitlines() if line.strip()]
    words = [[int(word, base) for word in line] for line in lines]
    return np.array(words, np.uint32).view(np.float32)


def count_matches(folder, card, kind):
    """Of the results ``d = c + a @ b`` in that folder: how many the model gives, and in all."""
    a, b = (read_floats(folder / f"{name}_{card}_{kind}.txt", 16) for name in "ab")
    c, d = (read_floats(folder / f"{name}_{card}_fp32.txt", 2) for name in "cd")
    examples = zip(a.astype(TYPES[kind]), b.astype(TYPES[kind]), c, strict=True)
    model = CARDS[MODELS[card]]
    found = [sums.on_tensor_cores(model, x[None], y[:, None], start) for x, y, start in examples]
    return np.count_nonzero(np.vstack(found) == d), len(d)


def main(root):
    differs = False
    for card in MODELS:
        for kind in TYPES:
            matches, count = count_matches(Path(root, card, kind), card, kind)
            print(f"{card} {kind}: {matches} of {count} to the bit")
            differs |= matches < count
    return int(differs)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
