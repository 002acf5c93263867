"""Seeded property tests, and a slice of the randomized campaign."""

import numpy as np
import pytest

import gpupca
from tests.contract import campaign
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


@pytest.mark.parametrize("seed", range(60))
def test_campaign(seed):
    outcome, detail = campaign.run(campaign.draw(seed))
    assert outcome in campaign.FINE, detail


@pytest.mark.parametrize("seed", range(16))
def test_campaign_on_a_card(card, seed):
    trial = campaign.draw_narrow(seed) if seed % 2 else campaign.draw(seed)
    if trial.kind == "dask":
        pytest.importorskip("dask.array")
    outcome, detail = campaign.run(trial, device="cuda")
    assert outcome in campaign.FINE, detail


def test_krylov_on_a_card_stops_widening_its_block_for_a_null_cluster(card):
    trial = campaign.draw(820)
    assert (trial.X.shape, trial.options["solver"]) == ((55, 3111), "krylov")
    outcome, detail = campaign.run(trial, device="cuda")
    assert outcome in campaign.FINE, detail


# Trials that once went wrong. Each one's shape shows that its seed still draws the same data.
SPECTRA = {
    "wide two-valued rows with outliers": (340, (40, 2044)),
    "uncentered drifting bytes in Dask": (441, (943, 15)),
    "uncentered integer files in mixed precision": (492, (1017, 276)),
    "uncentered wide bytes with padding rows": (493, (81, 1578)),
    "uncentered Krylov with padding rows": (514, (1096, 162)),
    "every component of scaled two-valued integers": (824, (519, 265)),
    "two sparse integer columns in mixed precision": (885, (70803, 2)),
    "twin columns in tiny files": (1243, (15, 2)),
    "weighted iterator with twin and constant columns": (2104, (362, 480)),
    "SVD of two-valued integers in many units": (2502, (818, 399)),
    "moments of two columns with padding and outliers": (2623, (4735, 2)),
    "moments of bytes with outliers": (2668, (727, 477)),
    "wide low-rank iterator with padding rows": (4562, (374, 495)),
    "SVD of constant integers": (5595, (2457, 2)),
    "weighted wide float32 moments in many units": (5611, (46, 477)),
    "square low-rank float32 moments": (5660, (10, 10)),
    "Krylov with a basis of two vectors": (8290, (203, 2)),
    "wide float16 list with a repeated eigenvalue": (60030, (37, 3996)),
}


@pytest.mark.parametrize("name", SPECTRA)
def test_a_spectrum_that_once_went_wrong(name):
    seed, shape = SPECTRA[name]
    trial = campaign.draw_spectrum(seed)
    assert trial.X.shape == shape
    outcome, detail = campaign.run(trial)
    assert outcome == "ok", detail


TRIALS = {
    "flags beside large columns in proportion": (1561, (247, 25)),
    "uncentered columns whose small eigenvalues are all rounding": (5551, (18, 16)),
    "the null component of nearly square rows": (10856, (317, 318)),
    "the null component of wide flags": (14010, (449, 490)),
    "a null component beside many zero columns": (16352, (74, 3889)),
    "no noise in three integer rows far from zero": (6835, (3, 5)),
    "no noise in three wide rows far from zero": (11165, (3, 38)),
    "noise as small as the rounding of the mean": (13678, (10, 2)),
    "no noise in weighted bytes": (14579, (389, 500)),
}


@pytest.mark.parametrize("name", TRIALS)
def test_a_trial_that_once_went_wrong(name):
    seed, shape = TRIALS[name]
    trial = campaign.draw(seed)
    assert trial.X.shape == shape
    outcome, detail = campaign.run(trial)
    assert outcome == "ok", detail
