"""Files whose rows are the variables."""

import numpy as np
import pytest

import gpupca

pytest.importorskip("pyarrow")

GENES = "gene,about,s1,s2,s3\nTP53,x,1.5,2,9\nMYC,y,4,0.5,3\nEGFR,z,7,1,2\n"
VALUES = np.array([[1.5, 4, 7], [2, 0.5, 1], [9, 3, 2]])


def opened(path, text, **options):
    path.write_text(text)
    return gpupca.open_files(path, transpose=True, **options)


def test_the_first_label_names_the_variables_and_the_header_the_rows(tmp_path):
    files = opened(tmp_path / "a.csv", GENES)
    (batch,) = files.batches(9, labels=True)
    assert files.feature_names == ("TP53", "MYC", "EGFR")
    assert batch.labels["name"].tolist() == ["s1", "s2", "s3"]
    np.testing.assert_array_equal(batch.values, VALUES)
    assert opened(tmp_path / "b.csv", GENES, exclude="s2").n_rows == 2


def test_variables_are_matched_by_name(tmp_path):
    model = gpupca.fit(opened(tmp_path / "a.csv", GENES), 2)
    other = opened(tmp_path / "b.csv", "gene,s1\nEGFR,7\nKRAS,0.5\nTP53,1.5\nMYC,4\n")
    np.testing.assert_allclose(model.transform(other), model.transform(VALUES[:1]))


def test_repeated_names(tmp_path):
    files = opened(tmp_path / "a.csv", GENES.replace("EGFR", "TP53"))
    assert files.feature_names == ("TP53_1", "MYC", "TP53_3")


def test_long_integers_are_not_rounded_in_silence(tmp_path):
    t = 1_700_000_000_000_000_000
    with pytest.raises(gpupca.InputError, match="last digits"):
        opened(tmp_path / "a.csv", f"v,a,b,c\nt,{t + 1},{t + 2000},{t + 600}\nu,1,5,2\n")


def test_an_array(tmp_path):
    np.save(tmp_path / "a.npy", VALUES.T)
    files = gpupca.open_files(tmp_path / "a.npy", transpose=True)
    np.testing.assert_array_equal(next(files.batches(9)).values, VALUES)
