"""The only tests that lower a private limit, since an input that crosses it is too large to run."""

import numpy as np
import pytest

import gpupca
from tests.support import command, decaying


def test_a_model_past_64_gb_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("gpupca._model.archive.MOST_BYTES", 1000)
    with pytest.raises(gpupca.InputError, match="truncate"):
        gpupca.fit(decaying(50, 5), 2).save(tmp_path / "m.npz")


def test_a_sheet_stops_at_a_million_rows_that_were_not_counted_first(tmp_path, monkeypatch):
    pytest.importorskip("openpyxl")
    monkeypatch.setattr("gpupca._io.xlsx_scores._SHEET_ROWS", 40)
    np.save(tmp_path / "x.npy", decaying(5, 40))
    status, errors = command("fit", tmp_path / "x.npy", "--loadings", tmp_path / "l.xlsx")
    assert status == 1
    assert "39 rows" in errors
