"""Seeded property tests, and a slice of the randomized campaign."""

import numpy as np
import pytest

import gpupca
from tests import campaign
from tests.support import assert_within_contract

hypothesis = pytest.importorskip("hypothesis")
st, npst = hypothesis.strategies, pytest.importorskip("hypothesis.extra.numpy")
given, arrays = hypothesis.given, npst.arrays
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")

shapes = npst.array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=9)
floats = st.floats(-1e6, 1e6, width=32).filter(lambda value: not 0 < abs(value) < 1e-20)
matrices = st.one_of(
    arrays(np.float32, shapes, elements=floats),
    arrays(np.float64, shapes, elements=floats),
    arrays(st.sampled_from([np.int8, np.int64, np.bool_]), shapes),
)


@given(matrices)
def test_any_small_matrix_is_within_the_contract(X):
    assert_within_contract(gpupca.fit(X), X)


@given(matrices, st.data())
def test_row_order_and_batching_do_not_matter(X, data):
    shuffled = X[data.draw(st.permutations(range(len(X))))]
    edges = sorted(data.draw(st.lists(st.integers(0, len(X)), max_size=4)))
    assert_within_contract(gpupca.fit(iter(np.split(shuffled, edges))), X)


@given(matrices)
def test_all_components_reconstruct_the_rows(X):
    size = np.abs(X.astype(float)).max()
    rebuilt = gpupca.fit(X).reconstruct(X)
    np.testing.assert_allclose(rebuilt, X, 0, 100 * np.finfo(rebuilt.dtype).eps * size)


ONCE_WRONG = [340, 441, 492, 493, 514, 824, 885, 1243, 2104, 2502, 2623, 2668]
ONCE_WRONG += [4562, 5595, 5611, 5660, 8290, 60030]


@pytest.mark.parametrize("seed", [*range(100), *ONCE_WRONG])
def test_campaign(seed):
    outcome, detail = campaign.run(seed)
    assert outcome in campaign.FINE, detail
