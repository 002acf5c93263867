"""Streams as they come: loaders, batches of several items, and weights within them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca import InputError, Moments
from tests.sources.test_axes import assert_fits, padded, tokens
from tests.support import assert_same_model


class Loader:
    def __init__(self, make):
        self.make = make
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(self.make())


def ragged():
    pairs = [padded(tokens((4, length, 8)) * length, np.nan) for length in (9, 5, 12)]
    return pairs, np.concatenate([X[mask] for X, mask in pairs])


@pytest.mark.parametrize("options", [{}, {"missing": "mean"}, {"missing": "drop"}])
@pytest.mark.parametrize("holder", [list, iter, lambda batches: Loader(lambda: batches)])
def test_a_stream_carries_its_weights(place, holder, options):
    pairs, _ = ragged()
    pairs = [(X.astype(place.dtype), mask * np.int32(X.shape[1])) for X, mask in pairs]
    rows = np.concatenate([np.repeat(X.reshape(-1, 8), w.ravel(), axis=0) for X, w in pairs])
    batches = [{"id": ["a"], "states": place(X), "mask": place(w)} for X, w in pairs]
    model = gpupca.fit(
        holder(batches), 2, columns="states", weights="mask", feature_axes=1, **options
    )
    assert_fits(model, rows, place.rtol)


def test_tuples_and_lists_of_masks():
    pairs, rows = ragged()
    assert_fits(gpupca.fit(iter(pairs), columns=0, weights=1, feature_axes=1), rows)
    assert_fits(gpupca.fit(lambda: pairs, 2, weights=-1, feature_axes=1, solver="krylov"), rows)
    assert_fits(gpupca.fit(Moments.of(pairs, weights=1, feature_axes=1)), rows)
    states, masks = zip(*pairs, strict=True)
    assert_fits(gpupca.fit(states, weights=masks, feature_axes=1), rows)
    model, scores = gpupca.fit_transform(pairs, 2, columns=0, weights=1, feature_axes=1)
    assert_allclose(scores[1][masks[1]], model.transform(states[1][masks[1]]))
    with pytest.raises(InputError, match="columns=0"):
        gpupca.fit(pairs, feature_axes=1)
    with pytest.raises(InputError, match="not in the batch"):
        gpupca.fit(pairs, columns=2, feature_axes=1)
    with pytest.raises(InputError, match="leading shape"):
        gpupca.fit([(X, mask.T) for X, mask in pairs], weights=1, feature_axes=1)
    with pytest.raises(InputError, match="zero or more"):
        gpupca.fit([(X, -1.0 * mask) for X, mask in pairs], weights=1, feature_axes=1)
    with pytest.raises(InputError, match="weight zero"):
        gpupca.fit(((X, 0 * mask) for X, mask in pairs), weights=1, feature_axes=1)


def test_dicts_of_columns_are_matched_by_name():
    X = tokens((40, 3))
    batches = [{"a": rows[:, 0], "b": rows[:, 1], "c": rows[:, 2]} for rows in np.split(X, 2)]
    model = gpupca.fit(batches, columns=["c", "a"])
    assert model.feature_names == ("c", "a")
    assert_allclose(np.concatenate(model.transform(batches)), model.transform(X[:, [2, 0]]))
    assert_fits(model, X[:, [2, 0]])


def test_a_dataframe_carries_its_weights():
    frame = pytest.importorskip("pandas").DataFrame(tokens((40, 3)), columns=["a", "b", "c"])
    counts = np.arange(40) % 3
    batches = [frame.assign(n=counts)[:25], frame.assign(n=counts)[25:]]
    assert_fits(gpupca.fit(iter(batches), weights="n"), np.repeat(frame.to_numpy(), counts, 0))


def test_a_shuffling_loader_is_repeatable():
    data = pytest.importorskip("torch.utils.data")
    torch = pytest.importorskip("torch")
    X = tokens((300, 40))
    dataset = data.TensorDataset(torch.tensor(X), torch.arange(300))
    loader = data.DataLoader(dataset, 64, shuffle=True, generator=torch.Generator().manual_seed(0))
    model = gpupca.fit(loader, 2, columns=0, solver="krylov")
    assert_fits(model, X)
    assert len(list(gpupca.fit(X, 2).transform(loader))) == 5
    assert [len(scores) for scores in model.transform(loader)] == [64, 64, 64, 64, 44]


def test_a_loader_is_read_again_when_one_pass_does_not_fit():
    X = tokens((200, 1500)) * np.geomspace(1, 1e-30, 1500)
    model = gpupca.fit(Loader(lambda: np.split(X, 4)), 2, memory="12MB")
    assert model.report.passes > 1
    assert_allclose(model.explained_variance, gpupca.fit(X, 2).explained_variance, 1e-8)


def test_a_loader_that_cannot_repeat_itself_is_read_once_or_refused():
    X = tokens((200, 40)) * np.geomspace(1, 1e-7, 40)
    once = iter(np.split(X, 4))
    assert_fits(gpupca.fit(Loader(lambda: once), 2), X)
    once = iter(np.split(X, 4))
    with pytest.raises(InputError, match="changed"):
        gpupca.fit(Loader(lambda: once), 2, solver="krylov")
    once = iter(np.split(X, 4))
    with pytest.raises(InputError, match="only once"):
        gpupca.fit_transform(Loader(lambda: once), 2)
    augmenting = Loader(lambda: [X * augmenting.passes])
    assert_fits(gpupca.fit(augmenting), X, 1e-1)
    assert augmenting.passes == 1
    with pytest.raises(InputError, match="changed"):
        gpupca.fit(augmenting, 2, solver="krylov")


@pytest.mark.parametrize("options", [{"missing": "mean"}, {"scale": True, "clip": 2}])
def test_rows_that_change_after_the_preparing_pass_are_noticed(options):
    X = tokens((200, 5))
    if "missing" in options:
        X[::7, 2] = np.nan
    changing = Loader(lambda: [X + (changing.passes > 1)])
    with pytest.raises(InputError, match="changed between"):
        gpupca.fit(changing.__iter__, 2, **options)
    order = np.random.default_rng(0)
    shuffled = gpupca.fit(lambda: np.split(order.permutation(X), 4), 2, **options)
    assert_allclose(shuffled.components, gpupca.fit(X, 2, **options).components, atol=1e-8)


def test_a_hook_keeps_no_graph_and_no_view():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(8, 6), torch.nn.ReLU(inplace=True))
    X = torch.tensor(tokens(dtype=np.float32))
    expected = network[0](X).detach().numpy().reshape(-1, 6)
    total = Moments()
    network[0].register_forward_hook(lambda _, inputs, output: total.add(output, feature_axes=1))
    for batch in X.split(2):
        network(batch).sum().backward()
    model = gpupca.fit(total)
    assert isinstance(model.components, torch.Tensor)
    assert_fits(model, expected, 1e-4)


@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_a_dataset_of_images(solver):
    torch = pytest.importorskip("torch")
    images = np.random.default_rng(0).standard_normal((150, 3, 4, 5)) * np.arange(1, 6)
    weights = np.arange(150) % 3
    dataset = torch.utils.data.TensorDataset(torch.tensor(images), torch.tensor(weights))
    state = torch.get_rng_state()
    model = gpupca.fit(dataset, 2, columns=0, weights=1, feature_axes=3, solver=solver)
    assert_same_model(model, gpupca.fit(images, 2, weights=weights, feature_axes=3))
    model, scores = gpupca.fit_transform(dataset, 2, columns=0, feature_axes=3, solver=solver)
    np.testing.assert_allclose(scores, model.transform(images), atol=1e-9)
    assert torch.equal(state, torch.get_rng_state())
