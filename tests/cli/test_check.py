"""`gpupca check`: it passes where gpupca is right, and fails for each way of being wrong."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpupca
from gpupca._backends.cpu import native
from gpupca._check import accuracy, check, contenders, hard_cases, speed
from gpupca._check.machine import Machine

COMMAND = "check --memory 8MB"
FEW_TRIALS = [accuracy.Trial(hard_cases.CASES[name]) for name in ("offset_1e4_f32", "int8")]


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or the command would leave it set
    monkeypatch.setattr("gpupca._check.machine.MOST_ROUNDS", 1)


@pytest.fixture
def few_trials(monkeypatch):
    monkeypatch.setattr(accuracy, "TRIALS", FEW_TRIALS)
    monkeypatch.setattr(speed, "WORKLOADS", {"Small": speed.WORKLOADS["Small"]})


def test_without_a_card_it_checks_and_times_each_of_the_cpus_kernels(run, monkeypatch):
    monkeypatch.setattr(accuracy, "TRIALS", [*accuracy.ROUTE_TRIALS, *FEW_TRIALS])
    page, errors = run(f"{COMMAND} --device cpu")
    assert errors == ""
    assert f"gpupca {gpupca.__version__}, Python" in page
    for variant in [*(each.name for each in native.available()), "numpy"]:
        assert f"| cpu, {variant} " in page
        assert page.count(f"| gpupca, {variant} |") == 4
    assert re.findall(r"### (\w+):", page) == ["Tall", "Wide", "Small", "Sparse"]
    assert page.count("| plain NumPy |") == 4
    assert "**Passed.** No card was checked." in page


def test_each_card_is_checked_beside_the_cpu(cupy, run, few_trials):
    page, _ = run(COMMAND)
    cards = [f"cuda:{index}" for index in range(cupy.cuda.runtime.getDeviceCount())]
    assert f"| Case | cpu | {' | '.join(cards)} | Between them |" in page
    assert f"## Speed on {Machine('cuda').name}" in page
    assert "| plain CuPy |" in page
    assert "**Passed.** It took" in page


def test_a_kernel_that_fails_its_self_check_is_a_miss(card, run, few_trials, monkeypatch):
    monkeypatch.setattr("gpupca._backends.cuda.self_check.verdicts", {})
    monkeypatch.setattr("gpupca._backends.cuda.kernels.TunedKernels.scatter", None)
    monkeypatch.setattr(accuracy, "TRIALS", accuracy.ROUTE_TRIALS[:1])
    page, _ = run(f"{COMMAND} --device cuda", status=1)
    assert "**Missed:** The tuned kernel `scatter`" in page


def test_a_card_that_is_asked_for_must_be_there(run):
    page, errors = run("check --device cuda:99", status=1)
    assert (page, "gpupca: error:" in errors) == ("", True)


def spoiled(change):
    """A `fit` whose model has other attributes, which `change` gives."""
    honest = gpupca.fit

    def fit(*arguments, **options):
        model = honest(*arguments, **options)
        names = ("explained_variance", "components", "mean", "report", "transform")
        return SimpleNamespace(**{name: getattr(model, name) for name in names} | change(model))

    return fit


def raising(model):
    raise RuntimeError("the card | fell off\nthe bus")


def other_signs_on_numpy(model):
    sign = -1 if "compiled" in model.report.kernels else 1
    return {"transform": lambda rows: sign * model.transform(rows)}


FAULTS = {
    "variances": lambda model: {"explained_variance": 1.001 * model.explained_variance},
    "not a number": lambda model: {"explained_variance": np.nan * model.explained_variance},
    "directions": lambda model: {"components": np.roll(model.components, 1, axis=1)},
    "estimate": lambda model: {"explained_variance": (1 + 5e-10) * model.explained_variance},
    "signs": other_signs_on_numpy,
    "failure": raising,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_result_is_a_miss(run, few_trials, monkeypatch, fault):
    if fault == "signs" and not native.available():
        pytest.skip("needs two kinds of kernel")
    monkeypatch.setattr(gpupca, "fit", spoiled(FAULTS[fault]))
    page, errors = run(f"{COMMAND} --device cpu", status=1)
    assert re.search(r"(?m)^\| int8 .*\*\*miss\*\*", page)
    assert re.search(r"\*\*Missed:\*\* .*int8", page)
    assert ("the small fit" in page) == (fault in ("variances", "not a number", "failure"))
    assert "misses" in errors
    assert "card | fell" not in page


def test_a_variant_that_disagrees_with_plain_c_is_a_miss(run, few_trials, monkeypatch):
    monkeypatch.setattr(check, "is_supported", lambda name: True)
    monkeypatch.setattr(native, "available", tuple)
    page, _ = run(f"{COMMAND} --device cpu", status=1)
    assert "the avx2 kernels" in page


def test_a_rival_that_is_wrong_or_fails_or_is_late_is_no_miss(run, few_trials, monkeypatch):
    def wrong(X, k):
        return contenders.Fitted(np.ones(k), None)

    monkeypatch.setattr(speed, "rivals", lambda X: {"wrong": wrong, "broken": None})
    page, _ = run(f"{COMMAND} --device cpu")
    assert re.search(r"\| wrong \|.*\(outside the contract\)", page)
    assert re.search(r"\| broken \|.*TypeError", page)
    monkeypatch.setattr(check, "RIVALS_SECONDS", 0)
    assert run(f"{COMMAND} --device cpu")[0].count("not run, for lack of time") == 2


@pytest.mark.parametrize("free", [1e9, 15e9, 80e9])
def test_the_inputs_are_sized_to_the_free_memory(free, monkeypatch):
    monkeypatch.setattr(speed, "dense", lambda machine, n, p, k: n * p)
    monkeypatch.setattr(speed, "log_counts", lambda machine, n, p, k: n * p)
    card = SimpleNamespace(is_card=True, free_bytes=lambda: free)
    entries = speed.entries_for(card, None)
    largest = max(4 * make(card, entries) for make in speed.WORKLOADS.values())
    assert free / 25 < largest <= free / 8


def test_flashlibs_variances_get_the_usual_divisor(monkeypatch):
    pytest.importorskip("torch")

    class PCA:
        def __init__(self, k, tol):
            self.k = k

        def fit(self, X):
            self.explained_variance_ = X.var(0, correction=0)[: self.k]
            self.components_ = None
            return self

    monkeypatch.setitem(sys.modules, "flashlib", SimpleNamespace(PCA=PCA))
    X = np.random.default_rng(0).random((10, 3))
    np.testing.assert_allclose(contenders.flashlib(X, 2).variances, X.var(axis=0, ddof=1)[:2])


def test_a_contender_with_a_slow_first_call_is_warmed(monkeypatch):
    machine = Machine("cpu")
    seconds = iter([20.0, 0.25])
    monkeypatch.setattr(machine, "once", lambda function: (next(seconds), function()))
    timing, _ = machine.time(lambda: None)
    assert (timing.first, timing.warm) == (20.0, 0.25)
