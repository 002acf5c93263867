"""Rows that change between passes stop the fit. The same rows in another form do not."""

import itertools

import numpy as np
import pytest

import gpupca
from tests.support import assert_same_model, decaying

X = decaying(2000, 30, offset=20)


def changing(change, data=X, place=np.asarray):
    """A function whose passes after the first give changed rows, in other batches."""
    calls = itertools.count()

    def batches():
        call = next(calls)
        rows = change(data.copy(), np.random.default_rng(call)) if call else data
        return map(place, np.array_split(rows, 3 + call))

    return batches


def one_cell(rows, rng):
    rows[1234, 7] += 3 * rows[:, 7].std()
    return rows


CHANGES = {
    "scaled": lambda rows, rng: 2 * rows + 1,
    "noise": lambda rows, rng: rows + 0.01 * rng.standard_normal(rows.shape, rows.dtype),
    "resampled": lambda rows, rng: rng.choice(rows, len(rows)),
    "each column shuffled": lambda rows, rng: rng.permuted(rows, axis=0),
    "one cell": one_cell,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(change, dtype):
    data = X.astype(dtype)
    data[:, 0] *= 1e6  # which must not hide the other columns
    with pytest.raises(gpupca.InputError, match="data changed between pass 1 and pass 2"):
        gpupca.fit(changing(CHANGES[change], data), 2, solver="krylov")


def shuffled(rows, rng):
    return rng.permutation(rows)


def test_order_matters_only_with_weights(place):
    data = X.astype(place.dtype)
    model = gpupca.fit(changing(shuffled, data, place), 2, solver="krylov")
    assert_same_model(model, gpupca.fit(data, 2), place.rtol)
    with pytest.raises(gpupca.InputError, match=r"data changed.*order of the weights"):
        gpupca.fit(changing(shuffled, data, place), 2, solver="krylov", weights=np.arange(2000))


def test_the_last_bit_may_differ():
    def recomputed(rows, rng):
        return np.nextafter(rows, rng.choice(np.float32([-np.inf, np.inf]), rows.shape))

    data = decaying(2000, 30, np.float32)
    model = gpupca.fit(changing(recomputed, data), 2, solver="krylov")
    assert_same_model(model, gpupca.fit(data, 2), 2e-4)


def test_a_list_whose_block_is_overwritten():
    class Overwritten(list):
        def __iter__(self):
            self[1] += 1
            return super().__iter__()

    with pytest.raises(gpupca.InputError, match="data changed"):
        gpupca.fit(Overwritten(np.split(X.copy(), 2)), 2, solver="krylov")


def test_a_dask_array_that_is_computed_differently():
    da = pytest.importorskip("dask.array")
    rng = np.random.default_rng(0)
    array = da.from_array(X, (1000, -1)).map_blocks(lambda x: x + rng.random(x.shape), meta=X[:0])
    with pytest.raises(gpupca.InputError, match="data changed"):
        gpupca.fit(array, 2, solver="krylov")
