"""The choice of a variant, its switch and its check at first use."""

import pytest

from gpupca import DeviceError
from gpupca._backends.cpu import native
from gpupca._backends.cpu.native import kernels


@pytest.fixture(autouse=True)
def first_use(monkeypatch):
    monkeypatch.delenv(native.SWITCH, raising=False)
    kernels._is_usable.cache_clear()
    yield
    kernels._is_usable.cache_clear()


def test_each_variant_passes_its_check_and_can_be_forced(variant, monkeypatch):
    assert native.chosen() == native.available()[0]
    monkeypatch.setenv(native.SWITCH, variant.name)
    assert native.chosen() == variant


def test_numpy_can_be_forced(monkeypatch):
    monkeypatch.setenv(native.SWITCH, "numpy")
    assert native.chosen() is None


def test_an_unknown_name_is_refused(monkeypatch):
    monkeypatch.setenv(native.SWITCH, "sse")
    with pytest.raises(DeviceError, match="GPUPCA_KERNELS is 'sse'"):
        native.chosen()


def test_without_the_extension(monkeypatch):
    monkeypatch.setattr(kernels, "compiled", None)
    assert native.available() == ()
    assert native.chosen() is None
    monkeypatch.setenv(native.SWITCH, "plain")
    with pytest.raises(DeviceError, match="one of: numpy"):
        native.chosen()


@pytest.mark.parametrize("factor", [1.001, float("nan")])
@pytest.mark.parametrize("kernel", ["gram", "exact_gram", "apply", "squares"])
def test_a_variant_that_disagrees_is_dropped(variant, monkeypatch, kernel, factor):
    sound = getattr(native.Variant, kernel)

    def faulty(self, *args, **options):
        result = sound(self, *args, **options)
        if self.name != "plain":
            result[1][...] *= factor
        return result

    monkeypatch.setattr(native.Variant, kernel, faulty)
    assert native.chosen() == native.Variant("plain")
