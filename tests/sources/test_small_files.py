"""Batches are joined across small files, and a row is still named by its own file."""

import numpy as np
import pytest

import gpupca
from gpupca._sources.inputs import open_source
from gpupca._sources.source import Opening

X = np.random.default_rng(0).normal(size=(60, 5))


def save(folder, rows):
    for index, batch in enumerate(np.split(rows, 15)):
        np.save(folder / f"{index:02}.npy", batch)
    return folder


@pytest.mark.parametrize(("most_rows", "lengths"), [(100, [60]), (25, [24, 24, 12]), (4, [4] * 15)])
def test_small_files_share_a_batch(tmp_path, most_rows, lengths):
    source = open_source(save(tmp_path, X), Opening())
    batches = [values for values, _ in source.read(most_rows, 1)]
    assert [len(batch) for batch in batches] == lengths
    assert np.array_equal(np.vstack(batches), X)


def test_a_bad_value_is_named_by_its_file(tmp_path):
    rows = X.copy()
    rows[30, 1] = np.nan
    with pytest.raises(gpupca.InputError, match=r"row 2 of .*07\.npy"):
        gpupca.fit(save(tmp_path, rows), 2)
