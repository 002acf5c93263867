"""Correlations, contributions and rotations, against prince 0.23 and R."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from tests.model.usarrests import ARRESTS
from tests.support import decaying, host

# By `scale`: correlations, contributions, and the contributions and cos2 of the first two rows.
PRINCE = {
    True: (
        [
            [0.84397644, -0.41603535],
            [0.91844324, -0.18702113],
            [0.43811676, 0.86832819],
            [0.85583939, 0.16646019],
        ],
        [
            [28.718825, 17.487524],
            [34.010315, 3.533859],
            [7.739016, 76.179065],
            [29.531844, 2.799553],
        ],
        [[0.783263, 2.595723], [3.066667, 2.327394]],
        [[0.39203099, 0.51845331], [0.40854247, 0.12373105]],
    ),
    False: (
        [
            [0.80174378, -0.14625691],
            [0.99993527, -0.01002093],
            [0.26803915, 0.9591515],
            [0.67186548, 0.30456638],
        ],
        [[0.173925, 0.200898], [99.04654, 0.345274], [0.2147, 95.425054], [0.564835, 4.028774]],
        [[1.222351, 1.324124], [2.508243, 3.267311]],
        [[0.96705058, 0.03018075], [0.92040017, 0.03454183]],
    ),
}
# Of three standardized components, after varimax(eps = 1e-15), in our order and signs.
R_LOADINGS = {
    "varimax": [
        [0.93550665526, -0.03564359064, 0.2246255005],
        [0.87272448356, 0.17341288245, 0.3353103013],
        [0.05245072569, 0.98072092779, 0.1797969769],
        [0.38653473661, 0.23320089393, 0.8915344916],
    ],
    "promax": [
        [1.00110155153, -0.088583904058, -0.045756629343],
        [0.87470609635, 0.102431805558, 0.076913293792],
        [-0.01261488139, 1.004274790931, -0.008615841416],
        [0.02256624008, -0.008877643129, 0.988919213739],
    ],
}


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("whiten", [True, False])
def test_figures_equal_those_of_prince(place, scale, whiten):
    data = place(ARRESTS.astype(place.dtype))
    model = gpupca.fit(data, 2, scale=scale, whiten=whiten)
    correlations, contributions, row_contributions, row_cos2 = PRINCE[scale]
    for ours, theirs in [
        (model.correlations, correlations),
        (model.cos2, np.square(correlations)),
        (model.contributions, contributions),
        (model.row_contributions(data)[:2, :], row_contributions),
        (model.row_cos2(data)[:2, :], row_cos2),
        (model.supplementary_correlations(data, data), correlations),
    ]:
        assert type(ours) is type(data)
        assert_allclose(host(ours), theirs, 10 * place.rtol, 1e-6)
    assert_allclose(model.summary()["eigenvalue"], host(model.explained_variance), 1e-6)


def test_a_constant_column_and_a_central_row_give_zeros():
    data = np.column_stack([ARRESTS, np.full(50, 0.1)])
    model = gpupca.fit(data, 3)
    assert_allclose(model.correlations[4], 0, 0, 1e-14)
    assert not model.supplementary_correlations(data, data[:, 4]).any()
    assert_allclose(model.rotate().loadings[:4], gpupca.fit(ARRESTS, 3).rotate().loadings, 1e-7)
    assert not gpupca.fit([[-1, -2], [1, 3], [0, -1]]).row_cos2([0, 0]).any()


def test_a_model_that_lacks_what_is_needed_says_so():
    with pytest.raises(gpupca.InputError, match="format 1"):
        _ = gpupca.load(Path(__file__).with_name("model-v1.npz")).cos2
    with pytest.raises(gpupca.InputError, match="n_samples"):
        gpupca.from_covariance(np.cov(ARRESTS.T)).row_contributions(ARRESTS)


def test_supplementary_columns_by_name_by_index_and_with_gaps(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(ARRESTS.copy(), columns=list("abcd"))
    frame.loc[3, "d"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = gpupca.fit(frame[list("abc")], 2)
    expected = [model.transform(frame).corrwith(frame["d"])]
    for X, columns in [(frame, "d"), (frame, frame["d"][::-1]), (tmp_path / "t.csv", ["d"])]:
        assert_allclose(model.supplementary_correlations(X, columns), expected)
    with pytest.raises(gpupca.InputError, match="one value for each row"):
        model.supplementary_correlations(frame, np.ones(7))


@pytest.mark.parametrize("method", R_LOADINGS)
def test_rotations_equal_those_of_r(place, method):
    data = place(ARRESTS.astype(place.dtype))
    model = gpupca.fit(data, 3, scale=True)
    rotation = pickle.loads(pickle.dumps(model.rotate(method)))
    tolerance = max(1e-7, place.rtol)
    loadings = host(rotation.loadings)
    assert_allclose(loadings, R_LOADINGS[method], 0, tolerance)
    assert_allclose(host(model.loadings) @ host(rotation.matrix), loadings, 0, tolerance)
    scores = host(rotation.transform(data))
    assert_allclose(np.cov(scores.T), host(rotation.factor_correlations), 0, tolerance)
    rows = scores @ loadings.T * host(model.scale) + host(model.mean)
    assert_allclose(rows, host(model.reconstruct(data)), 10 * tolerance)
    assert_allclose(
        rotation.summary()["variance"].sum(), host(model.explained_variance).sum(), 1e-6
    )
    assert rotation.labelled_loadings().columns == ("RC1", "RC2", "RC3")


def test_varimax_leaves_a_stationary_start(place):
    """Two standardized columns start at the criterion's minimum."""
    model = gpupca.from_covariance(place(np.array([[1, 0.28], [0.28, 1]], place.dtype)))
    assert_allclose(np.abs(host(model.loadings)), [[0.8, 0.6], [0.8, 0.6]], place.rtol)
    rotated = np.sort(np.abs(host(model.rotate().loadings)), axis=1)
    assert_allclose(rotated, np.sqrt(0.5) * np.array([[0.2, 1.4], [0.2, 1.4]]), 10 * place.rtol)


def test_a_rotation_of_many_components_is_stationary():
    loadings = gpupca.fit(decaying(200, 30), 8).rotate().loadings
    rows = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    gradient = rows.T @ (rows**3 - rows * (rows**2).mean(axis=0))
    assert_allclose(gradient, gradient.T, 0, 1e-9)


def test_rotations_of_one_component_and_refusals():
    model = gpupca.fit(ARRESTS, 1)
    assert_allclose(model.rotate("promax").loadings, model.loadings)
    with pytest.raises(gpupca.InputError, match="varimax"):
        model.rotate("oblimin")
    with pytest.raises(gpupca.InputError, match="PC5"):
        gpupca.fit(np.column_stack([ARRESTS, ARRESTS[:, 0]])).rotate()
