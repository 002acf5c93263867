"""A share of the variance, of data that is large enough for its count to be forecast."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca

SIZE = 400
RANKS = np.arange(1.0, SIZE + 1)
SPECTRA = {
    "1/i": 1 / RANKS,
    "flat, and then nothing": np.where(RANKS <= 60, 1, 1e-6),
    "spikes over noise": np.where(RANKS <= 5, 50 / RANKS, 1),
}


def rows_with(variances, n, dtype="float32"):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0]
    return (rng.normal(size=(n, SIZE)) * np.sqrt(variances) @ axes).astype(dtype)


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_the_fewest_components_that_hold_the_share(spectrum, dtype, is_wide):
    X = rows_with(SPECTRA[spectrum], 6400, dtype)
    X = X.T if is_wide else X
    centered = X - X.mean(0, np.float64)
    products = centered @ centered.T if is_wide else centered.T @ centered
    variances = np.linalg.eigvalsh(products)[::-1] / (len(X) - 1)
    for share in (0.1, 0.7, 0.95):
        k = np.searchsorted(np.cumsum(variances), share * variances.sum()) + 1
        found = gpupca.fit(X, share).explained_variance
        assert_allclose(found, variances[:k], rtol=1e-4 if dtype == "float32" else 1e-9)


def test_a_share_that_takes_most_components_starts_no_iteration():
    assert "krylov" not in gpupca.fit(rows_with(1 / RANKS, 6400), 0.95).report.why


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_sample_that_is_not_finite_leaves_the_error_to_the_fit(value):
    X = rows_with(1 / RANKS, 6400)
    X[:, 3] = value
    with pytest.raises(gpupca.NonFiniteError, match="column 3"):
        gpupca.fit(X, 0.9)


def test_a_sample_with_no_decay_at_all():
    assert gpupca.fit(np.eye(1000), 1 - 1e-9, center=False).n_components == 1000
