"""examples/compress_embeddings.py, on real sentences and a real encoder."""

import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "compress_embeddings.py"


def test_k_is_chosen_by_recall_and_centering_lowers_it():
    for library in ("torch", "transformers", "pyarrow"):
        pytest.importorskip(library)
    ran = runpy.run_path(str(EXAMPLE))
    assert ran["recalls"][384] > 0.99
    assert ran["recall_at"](ran["centered"], 256) < ran["recalls"][256] - 0.1
    assert ran["k"] <= 256
    assert ran["stored"].shape == (len(ran["corpus"]), ran["k"])
    assert ran["recall"](ran["found"], ran["true"]) > 0.94
