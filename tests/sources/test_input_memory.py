"""The memory limit covers the copies that reading an input makes."""

import numpy as np
import pytest

import gpupca
from tests.support import assert_same_model, peak_bytes

LIMIT = 3_000_000
COUNTS = np.random.default_rng(0).integers(0, np.arange(2, 42), (30_000, 40), np.int8)


def assert_holds(data, same_rows, **options):
    expected = gpupca.fit(same_rows, 3)
    gpupca.fit(data, 3, **options)  # libraries load their modules on first use
    model, peak = peak_bytes(gpupca.fit, data, 3, memory=LIMIT, device="cpu", **options)
    assert peak < LIMIT
    assert_same_model(model, expected)
    return model


@pytest.mark.parametrize("kind", ["pandas", "nullable", "polars", "lazy", "list", "records"])
def test_small_integers_beside_a_float(kind):
    pytest.importorskip("narwhals")
    columns = {f"c{j}": column for j, column in enumerate(COUNTS.T)}
    columns["c0"] = columns["c0"].astype(float)
    library = "polars" if kind in ("polars", "lazy") else "pandas"
    frame = pytest.importorskip(library).DataFrame(columns)
    forms = {
        "nullable": lambda: frame.astype({"c1": "Int8"}),
        "lazy": lambda: frame.lazy(),
        "list": lambda: [frame[:100], frame[100:]],
        "records": lambda: frame.to_records(index=False),
    }
    assert_holds(forms[kind]() if kind in forms else frame, COUNTS)


def test_a_frame_that_is_one_array_is_used_as_it_is():
    pytest.importorskip("narwhals")
    frame = pytest.importorskip("pandas").DataFrame(
        np.tile(COUNTS.T[:, :5000], (10, 1)).astype(float)
    )
    assert gpupca.fit(frame, 2, memory="15MB", solver="gram").report.solver == "gram"


def test_nested_lists():
    assert_holds(COUNTS[:12_000].tolist(), COUNTS[:12_000])


@pytest.mark.parametrize("kind", ["nan", "masked", "masked block", "sparse"])
def test_dropping_rows(kind):
    gaps = np.zeros(COUNTS.shape, bool)
    gaps[50::100, 3] = True
    masked = np.ma.masked_array(COUNTS, gaps)
    data = masked.astype(float).filled(np.nan)
    if kind == "sparse":
        data = pytest.importorskip("scipy.sparse").csr_array(data)
    data = {"masked": masked, "masked block": [masked]}.get(kind, data)
    model = assert_holds(data, COUNTS[~gaps.any(axis=1)], missing="drop")
    assert model.report.dropped_rows == 300


@pytest.mark.parametrize(
    ("kind", "solver"),
    [
        *((kind, "covariance") for kind in ("matrix", "list", "function", "then dense")),
        *((kind, "krylov") for kind in ("matrix", "then dense")),
    ],
)
def test_density_that_varies(kind, solver):
    sp = pytest.importorskip("scipy.sparse")
    dense = COUNTS[:10_000].astype(float)
    blocks = [sp.csr_array((50_000, 40)), sp.csr_array(dense)]
    whole = sp.vstack(blocks, "csr")
    mixed = [blocks[0], dense]
    forms = {"matrix": whole, "list": blocks, "function": blocks.__iter__}
    assert_holds(forms.get(kind, mixed.__iter__), whole, solver=solver)


@pytest.mark.parametrize("kind", ["csc", "coo", "unsorted", "csc block"])
def test_other_sparse_formats(kind):
    sp = pytest.importorskip("scipy.sparse")
    dense = COUNTS[:10_000].astype(float)
    matrix = sp.csr_array(dense[:, ::-1])
    unsorted = sp.csr_array((matrix.data, 39 - matrix.indices, matrix.indptr))
    forms = {"csc": sp.csc_array(dense), "coo": sp.coo_array(dense), "unsorted": unsorted}
    assert_holds(forms.get(kind, [forms["csc"]]), dense)


def test_what_cannot_fit_is_refused():
    with pytest.raises(gpupca.MemoryLimitError, match="weights"):
        gpupca.fit(COUNTS, weights=np.full(len(COUNTS), 2), memory="300kB")
    blocks = pytest.importorskip("scipy.sparse").bsr_array(COUNTS[:10_000].astype(float))
    with pytest.raises(gpupca.MemoryLimitError, match=r"X\.tocsr\(\)"):
        gpupca.fit(blocks, memory=LIMIT)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in ("bool", "int64", "float32", "strided", "all", "batches")),
        *((kind, {"missing": "drop"}) for kind in ("bool", "strided", "batches")),
        *((kind, {"missing": "mean", "scale": True}) for kind in ("float32", "all", "batches")),
    ],
)
def test_a_mask_of_narrow_rows(kind, options):
    rng = np.random.default_rng(0)
    states = rng.standard_normal((400, 1000, 4), np.float32) * np.float32([8, 4, 2, 1])
    states[..., 1] += states[..., 0]
    mask = rng.random((400, 1000)) < (1 if kind == "all" else 0.8)
    expected = gpupca.fit(states[mask], 1, **options)
    if kind == "batches":
        states, mask = np.split(states, 10), np.split(mask, 10)
    elif kind == "strided":
        mask = np.asfortranarray(mask, np.int64)
    elif kind != "all":
        mask = mask.astype(kind)
    options = {**options, "feature_axes": 1, "weights": mask, "memory": LIMIT, "device": "cpu"}
    gpupca.fit(states, 1, **options)  # libraries load their modules on first use
    model, peak = peak_bytes(gpupca.fit, states, 1, **options)
    assert peak < LIMIT
    assert_same_model(model, expected, rtol=1e-5)
