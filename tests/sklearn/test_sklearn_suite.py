"""The installed scikit-learn's own PCA tests, run against gpupca.sklearn.PCA."""

import importlib.util
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("sklearn")

from gpupca.sklearn import PCA

LIMIT = "demands a limit of one of scikit-learn's solvers"
NOT_RAISED = pytest.fail.Exception

# test: [(which cases, how they fail, why)]
EXPECTED_FAILURES = {
    "test_sparse_pca_solver_error": [
        ({}, NOT_RAISED, f"{LIMIT}: we take sparse input with any svd_solver"),
    ],
    "test_n_components_mle_error": [({}, NOT_RAISED, f"{LIMIT}: we allow 'mle' with any")],
    "test_n_components_none": [
        ({"solver": "arpack"}, AssertionError, f"{LIMIT}: we keep the last component too"),
    ],
    "test_pca_validation": [
        ({"svd_solver": "arpack"}, NOT_RAISED, f"{LIMIT}: we allow 0 to min(N, p) components"),
        ({"svd_solver": "randomized"}, NOT_RAISED, f"{LIMIT}: we allow 0 components"),
        ({"svd_solver": "auto"}, AssertionError, "demands wording that names its solver"),
    ],
    "test_pca_score": [({}, AssertionError, "demands that whiten changes the covariance")],
    "test_pca_svd_solver_auto": [({}, AttributeError, "reads the private _fit_svd_solver")],
    "test_array_api_error_and_warnings_on_unsupported_params": [
        ({}, NOT_RAISED, f"{LIMIT}: we take any array library with any svd_solver"),
    ],
}


def _load_suite():
    # A private copy of the module, so that the class is replaced nowhere else.
    spec = importlib.util.find_spec("sklearn.decomposition.tests.test_pca")
    module = importlib.util.module_from_spec(spec)
    with mock.patch("sklearn.decomposition.PCA", PCA):
        spec.loader.exec_module(module)
    # Its comment calls the shape of the sparse data arbitrary, and there are 216 cases of it.
    module.SPARSE_M, module.SPARSE_N = 300, 140
    return module


suite = _load_suite()
globals().update({name: test for name, test in vars(suite).items() if name.startswith("test_")})


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(params=[np.float64, np.float32])
def global_dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def _expect_failures(request):
    given = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    for cases, raises, reason in EXPECTED_FAILURES.get(request.node.originalname, []):
        if all(given[name] == value for name, value in cases.items()):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=raises, strict=True))


def test_the_suite_runs_our_class_and_has_every_listed_test():
    assert suite.PCA is PCA
    assert EXPECTED_FAILURES.keys() <= vars(suite).keys()
