"""Mixed precision takes one pass, and more only if its estimate misses or a sample misleads."""

import numpy as np
import pytest

import gpupca
from tests.support import assert_within_contract, decaying

MIXED = {"solver": "covariance", "precision": "mixed"}
X = decaying(20_000, 30, np.float32, offset=30)


def fitted(data, passes, k=3, **options):
    model = gpupca.fit(data, k, **MIXED, **options)
    assert (model.report.precision, model.report.passes) == ("mixed", passes), model.report
    return model


def assert_no_underestimate(model, values):
    assert assert_within_contract(model, values).relative_error <= model.report.error_estimate


@pytest.mark.parametrize("unit", [1e-25, 1, 1e20])
def test_one_pass_in_any_units(place, unit):
    values = X * np.float32(unit)
    assert_no_underestimate(fitted(place(values), 1), values)


@pytest.mark.parametrize(
    "options", [{"scale": True}, {"weights": 1e6 * (1 + np.arange(len(X)) % 2)}], ids=list
)
def test_one_pass_with_options(place, options):
    model = fitted(place(X), 1, **options).to("cpu")
    expected = gpupca.fit(X.astype(float), 3, **options)
    np.testing.assert_allclose(model.explained_variance, expected.explained_variance, 1e-4)


@pytest.mark.parametrize("kind", ["repeated rows", "two values"])
def test_values_that_are_alike_are_not_rounded_alike(place, kind):
    if kind == "repeated rows":
        values = np.resize(X[:40], X.shape)
    else:
        signs = np.sign(decaying(60_000, 30, offset=0))
        values = (signs * (1 + 2.0**-11 - 2.0**-20)).astype(np.float32)  # just under a tie
    assert_no_underestimate(fitted(place(values), 1), values)


@pytest.mark.parametrize(
    ("values", "k"),
    [(X[:300], 3), (decaying(20_000, 30, np.float32, power=2), 20), (X.astype(float), 3)],
    ids=["few rows", "steep", "float64"],
)
def test_a_second_pass_polishes_what_would_miss(place, values, k):
    assert_no_underestimate(fitted(place(values), 2, k), values)


def test_the_seed_sets_the_rounding():
    first, again, other = (fitted(X, 1, seed=seed).explained_variance for seed in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()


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
    assert_within_contract(fitted(card(values), 3, k=1), values)


def test_denormal_numbers_count(place):
    values = (3e-38 * decaying(4000, 30)).astype(np.float32)
    model = gpupca.fit(place(values), 3, **MIXED).to("cpu")
    assert_within_contract(model, values)


def test_a_gap_is_named(place):
    values = X.copy()
    values[1234, 5] = np.nan
    with pytest.raises(gpupca.NonFiniteError, match="row 1234, column 5"):
        gpupca.fit(place(values), 3, **MIXED)
