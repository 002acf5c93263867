"""Batches are joined across small files, and a row is still named by its own file."""

import numpy as np
import pytest

import gpupca
from gpupca._backends import HOST
from tests.support import assert_within_contract, calls_to

X = np.random.default_rng(0).normal(size=(60, 5))


def save(folder, rows):
    for index, batch in enumerate(np.split(rows, 15)):
        np.save(folder / f"{index:02}.npy", batch)
    return folder


@pytest.mark.parametrize(("memory", "fewest", "most"), [(None, 1, 1), ("3MB", 2, 8)])
def test_small_files_share_a_batch(tmp_path, memory, fewest, most):
    rows = np.random.default_rng(0).normal(size=(15_000, 9))
    with calls_to(type(HOST.kernels), "scatter") as calls:
        model = gpupca.fit(save(tmp_path, rows), memory=memory)
    lengths = [len(batch.values) for _, batch in calls]
    assert fewest <= len(lengths) <= most
    assert all(length % 1000 == 0 for length in lengths)
    assert_within_contract(model, rows)


def test_a_bad_value_is_named_by_its_file(tmp_path):
    rows = X.copy()
    rows[30, 1] = np.nan
    with pytest.raises(gpupca.InputError, match=r"row 2 of .*07\.npy"):
        gpupca.fit(save(tmp_path, rows), 2)
