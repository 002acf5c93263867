"""A tuned kernel that is wrong, or raises, is replaced by its twin, and the report says so."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca._backends import ShiftedRows, backend_named
from gpupca._backends.cuda import fused, products, self_check
from gpupca._backends.cuda.kernels import TunedKernels
from gpupca._core.kernels import Kernels
from tests.support import assert_within_contract, decaying, host

X = decaying(3000, 100, np.float32, offset=30)
MIXED = {"solver": "covariance", "precision": "mixed"}
ROUTES = {
    "scatter": {"solver": "covariance", "precision": "full"},
    "squares": {"solver": "krylov"},
    "apply": {"solver": "krylov"},
    "float16_scatter": MIXED,
}


@pytest.fixture(autouse=True)
def _first_use(monkeypatch):
    monkeypatch.setattr(self_check, "verdicts", {})


def slightly_wrong(honest):
    def kernel(*arguments, **options):
        result = honest(*arguments, **options)
        last = result[-1]
        last *= 1.01
        return result

    return kernel


def raising(honest):
    def kernel(*_, **__):
        raise TypeError("the binding has changed")

    return kernel


@pytest.mark.parametrize("options", ROUTES.values(), ids=ROUTES)
def test_sound_kernels_pass(card, options):
    report = gpupca.fit(card(X), 4, **options).report
    assert self_check.verdicts
    assert (report.notes, report.kernels) == ((), "tuned for CUDA")


@pytest.mark.parametrize(("damage", "words"), [(slightly_wrong, "off by"), (raising, "binding")])
@pytest.mark.parametrize("name", ROUTES)
def test_a_broken_kernel_is_replaced(card, monkeypatch, name, damage, words):
    monkeypatch.setattr(TunedKernels, name, damage(getattr(TunedKernels, name)))
    for _ in range(2):  # later reports say so too
        model = gpupca.fit(card(X), 4, **ROUTES[name])
        (note,) = model.report.notes
        assert f"`{name}`" in note
        assert words in note
        assert name in model.report.kernels
        assert_within_contract(model, X)


@pytest.mark.parametrize("name", ["project", "blocks"])
def test_a_model_is_used_with_sound_kernels_only(card, monkeypatch, name):
    monkeypatch.setattr(TunedKernels, name, raising(None))
    model = gpupca.fit(X, 4)
    for method in (model.transform, model.reconstruction_error):
        assert_allclose(host(method(card(X))), method(X), 1e-3, 1e-3)
    assert name in backend_named("cuda").kernels.description


def test_a_fault_in_the_cuda_source_for_one_type_is_found(card, monkeypatch):
    honest = fused._shift_kernel

    def confused(given, *others):
        return honest(given.replace("int16", "float16"), *others)

    monkeypatch.setattr(fused, "_shift_kernel", confused)
    assert not gpupca.fit(card(X), 4, **ROUTES["scatter"]).report.notes
    integers = (10 * X).astype(np.int16)
    model = gpupca.fit(card(integers), 4, **ROUTES["scatter"])
    assert "`scatter`" in model.report.notes[0]
    assert_within_contract(model, integers)


def test_a_product_that_skips_a_panel_is_found(card, monkeypatch):
    honest = products.panels
    monkeypatch.setattr(products, "panels", lambda *sizes: honest(*sizes)[1:] or honest(*sizes))
    assert "`float16_scatter`" in gpupca.fit(card(X), 4, **MIXED).report.notes[0]


def test_a_card_on_which_the_twin_is_wrong_too_is_refused(card, monkeypatch):
    honest = Kernels.scatter

    def wrong_on_a_card(kernels, *arguments):
        return (slightly_wrong(honest) if kernels.backend.is_gpu else honest)(kernels, *arguments)

    monkeypatch.setattr(TunedKernels, "scatter", raising(None))
    monkeypatch.setattr(Kernels, "scatter", wrong_on_a_card)
    with pytest.raises(gpupca.DeviceError, match=r'self-check.*device="cpu"'):
        gpupca.fit(card(X), 4, **ROUTES["scatter"])
    assert not self_check.verdicts


def test_a_full_card_is_not_held_against_a_kernel(cupy, monkeypatch):
    monkeypatch.setattr(TunedKernels, "scatter", lambda *_: cupy.empty(1 << 50, np.uint8))
    with pytest.raises(MemoryError):
        backend_named("cuda").kernels.scatter(ShiftedRows(cupy.asarray(X)), "float64")
    assert not self_check.verdicts


def test_each_card_is_judged_alone(card, second_card, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(TunedKernels, "scatter", raising(None))
        assert "cuda:1" in gpupca.fit(second_card(X), 4, **ROUTES["scatter"]).report.notes[0]
    assert not gpupca.fit(card(X), 4, **ROUTES["scatter"]).report.notes
