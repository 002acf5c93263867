"""The emulator itself: it rounds as cards do, and notices a missing wait."""

import importlib
import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpupca._backends.cuda import gemm
from tests.support import host

GROUPS = {"h100": (16, 2), "ada": (8, 1)}  # products added at once, and extra bits


@pytest.fixture
def tensor_core(emulator):
    """Calling it gives ``c + a @ b`` for two vectors."""
    sums = importlib.import_module("cupy_rig.sums")
    cards = importlib.import_module("cupy_rig.cards").CARDS

    def multiply_add(model, a, b, c):
        a, b = np.array([a], np.float16), np.array([b], np.float16).T
        return float(sums.on_tensor_cores(cards[model], a, b, c)[0, 0])

    return multiply_add


# From Fasi, Higham, Mikaitis and Pranesh, "Numerical behavior of NVIDIA tensor cores" (2021), for
# the T4 and the A100. Khattak and Mikaitis (2025) find that an Ada card adds as an A100 does.
PUBLISHED = {
    "a subnormal operand counts": ([2**-24], [4], 0, 2**-22),
    "a subnormal total is kept": ([0], [0], 2**-149, 2**-149),
    "products are exact": ([1 - 2**-11] * 4, [1 - 2**-11] * 4, 0, 4 * (1 - 2**-10 + 2**-22)),
    "terms are aligned to the largest": ([0.5] * 4, [2**-24] * 4, 1, 1),
    "a positive sum is cut": ([1, 1], [2, 3 * 2**-24], 0, 2),
    "a negative sum is cut": ([1, 1], [-2, -3 * 2**-24], 0, -2),
    "there is an extra bit": ([1], [1], 2**-24 - 1, 2**-24),
    "only the result is normalized": ([1] * 4, [2**-24] * 4, 1 - 2**-24, 1 + 2**-23),
    "carries are kept": ([1] * 4, [1, 1, 1, 2**-23], 1 + 3 * 2**-23, 4 + 2**-21),
    "normalizing cuts": ([1] * 4, [1] * 4, 1 + 3 * 2**-23, 5),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_examples(tensor_core, name):
    a, b, c, expected = PUBLISHED[name]
    assert tensor_core("ada", a, b, c) == expected


def test_the_published_sum_that_falls_as_its_first_term_rises(tensor_core):
    a, b = [0.5] * 4, [2**-24] * 3 + [3 * 2**-24]
    assert tensor_core("ada", a, b, 1) < tensor_core("ada", a, b, 1 - 2**-24)


def test_an_h100_keeps_one_more_bit_and_adds_twice_as_many_at_once(tensor_core):
    quarters_of_an_ulp = [0.5] * 4, [2**-24] * 4
    assert [tensor_core(model, *quarters_of_an_ulp, 1) for model in GROUPS] == [1 + 2**-23, 1]
    halves_eight_apart = [1] * 9, [2**-24, *[0] * 7, 2**-24]
    assert [tensor_core(model, *halves_eight_apart, 1) for model in GROUPS] == [1 + 2**-23, 1]


def exponent(x):
    return math.frexp(x)[1] - 1


def cut(x, last_bit):
    unit = Fraction(2) ** last_bit
    return math.trunc(Fraction(x) / unit) * unit


def added_in_groups(a, b, group, extra_bits):
    """The model in exact arithmetic, for operands that are normal numbers."""
    total = 0
    for start in range(0, len(a), group):
        pairs = [*zip(a[start : start + group], b[start : start + group], strict=True)]
        exponents = [exponent(x) + exponent(y) for x, y in pairs]
        last_bit = max(exponents + [exponent(total)] * (total != 0)) - 23 - extra_bits
        total = sum(cut(term, last_bit) for term in [total, *(x * y for x, y in pairs)])
        total = cut(total, exponent(total) - 23)
    return float(total)


@pytest.mark.parametrize("model", GROUPS)
def test_cublas_follows_the_model_in_float16(cupy, emulator, model):
    rng = np.random.default_rng(0)
    values = (rng.choice([-1, 1], (12, 603)) * rng.uniform(0.01, 9, (12, 603))).astype(np.float16)
    a, b = values[:5], values[5:]
    out = cupy.empty((5, 7), np.float32)
    with emulator.card_model(model):
        gemm.multiply(cupy.asarray(a), cupy.asarray(b).T, out)
    expected = [[added_in_groups(x, y, *GROUPS[model]) for y in b.tolist()] for x in a.tolist()]
    assert_array_equal(host(out), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 19), (19, 1), (6, 21)])
def test_other_products_are_one_running_sum(cupy, emulator, dtype, shape):
    rng = np.random.default_rng(0)
    a = rng.random((shape[0], 3000)).astype(dtype)
    b = (2.0 ** rng.integers(-3, 3, (3000, shape[1]))).astype(dtype)  # so each product is exact
    expected = (a[:, :, None] * b).cumsum(axis=1)[:, -1]
    assert_array_equal(host(cupy.asarray(a) @ cupy.asarray(b)), expected)


def test_a_download_arrives_only_with_a_wait(cupy, emulator):
    pinned = importlib.import_module("cupyx").zeros_pinned(5)
    cupy.arange(5.0).get(out=pinned, blocking=False)
    assert np.isnan(pinned).all()
    cupy.cuda.get_current_stream().synchronize()
    assert_array_equal(pinned, range(5))


WITHOUT_A_WAIT = """
import cupy, numpy as np
from gpupca._backends.cuda.transfer import uploaded

{skip} = lambda *_: None
[piece.copy() for _, piece in uploaded(np.arange(1200.0).reshape(300, 4), 64)]
"""


@pytest.mark.parametrize(
    ("skip", "fault"),
    [
        ("cupy.cuda.stream._BaseStream.wait_event", "races with"),
        ("cupy.cuda.Event.synchronize", "pinned memory changed"),
    ],
)
def test_the_emulator_notices_a_missing_wait(emulator, skip, fault):
    code = WITHOUT_A_WAIT.format(skip=skip)
    assert (
        fault in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
