"""Mixed precision takes two passes, and a third only if a sample of the rows misleads."""

import numpy as np
import pytest

import gpupca
from tests.support import assert_within_contract, decaying

MIXED = {"solver": "covariance", "precision": "mixed"}
X = decaying(4000, 30, np.float32, offset=30)


def fitted(data, passes, **options):
    model = gpupca.fit(data, 3, **MIXED, **options)
    assert (model.report.precision, model.report.passes) == ("mixed", passes), model.report
    return model


@pytest.mark.parametrize("unit", [1e-25, 1, 1e20])
def test_two_passes_in_any_units(place, unit):
    values = X * np.float32(unit)
    assert_within_contract(fitted(place(values), 2), values)


@pytest.mark.parametrize(
    "options", [{"scale": True}, {"weights": 1e6 * (np.arange(4000) % 3)}], ids=list
)
def test_two_passes_with_options(place, options):
    model = fitted(place(X), 2, **options).to("cpu")
    expected = gpupca.fit(X.astype(float), 3, **options)
    np.testing.assert_allclose(model.explained_variance, expected.explained_variance, 1e-4)


def test_batches_are_rounded_in_their_own_units():
    batches = [decaying(2000, 30, np.float32), 1000 * decaying(2000, 30, np.float32)]
    model = fitted(batches, 2, memory="600kB")
    assert_within_contract(model, np.vstack(batches))


def test_values_that_the_sample_misses_cost_one_more_pass(place):
    values = np.zeros((4000, 30), np.float32)
    values[:40] = 1e-9 * decaying(40, 30)  # no sampled row is among them
    assert_within_contract(fitted(place(values), 3), values)


def test_an_outlier_that_overflows_float16_costs_one_more_pass(card):
    values = X.copy()
    values[:40] = 1e7 * decaying(40, 30)
    model = gpupca.fit(card(values), 1, **MIXED)
    assert (model.report.precision, model.report.passes) == ("mixed", 3)
    assert_within_contract(model, values)


def test_denormal_numbers_count(place):
    values = (3e-38 * decaying(4000, 30)).astype(np.float32)
    model = gpupca.fit(place(values), 3, **MIXED).to("cpu")
    assert_within_contract(model, values)


def test_a_gap_is_named(place):
    values = X.copy()
    values[1234, 5] = np.nan
    with pytest.raises(gpupca.NonFiniteError, match="row 1234, column 5"):
        gpupca.fit(place(values), 3, **MIXED)
