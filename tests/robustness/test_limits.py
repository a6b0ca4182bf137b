"""Exceeding a limit raises a descriptive error before the memory is allocated."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

from fastmlp import MLPClassifier, MLPRegressor, Network, TabularClassifier, TabularRegressor
from fastmlp.training import loop

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = np.arange(8.0).reshape(4, 2), np.arange(4.0)
BUILDERS = {
    "network": lambda hidden: Network([2, *hidden, 1]).train(X, Y, 1, solver="adam"),
    "mlp": lambda hidden: MLPRegressor(hidden_layer_sizes=hidden, max_iter=1).fit(X, Y),
    "tabular": lambda hidden: TabularRegressor(
        preset="plain", hidden_layer_sizes=hidden, epochs=1
    ).fit(X, Y),
}


@pytest.fixture(scope="module", autouse=True)
def _load_kernels():
    for build in BUILDERS.values():
        build([2])


@contextmanager
def assert_raises_before_allocating(message, error=ValueError):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize("hidden", [[50_000, 50_000], [2**40], np.array([2**32, 2**32])])
def test_too_many_parameters(name, hidden):
    with assert_raises_before_allocating("the limit is 2,147,483,648"):
        BUILDERS[name](hidden)


@pytest.mark.parametrize("name", BUILDERS)
def test_too_many_layers(name):
    with assert_raises_before_allocating("1 to 10,000 layers, not 10,001"):
        BUILDERS[name]([1] * 10_000)


def test_the_deepest_network_learns():
    network = Network([2, *[2] * 9_999, 1], ["tanh"] * 9_999 + ["identity"], residual=True)
    losses = network.train(X / 8, Y, epochs=5, learning_rate=0.01).loss
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("name", BUILDERS)
def test_insufficient_memory_for_training_raises(name, monkeypatch):
    monkeypatch.setattr(loop, "get_total_memory", lambda: 2**24)
    with assert_raises_before_allocating(
        "1,005,001 parameters takes .* Use smaller layers", MemoryError
    ):
        BUILDERS[name]([1000, 1000])


def test_an_mlp_too_large_for_memory_is_not_initialized(monkeypatch):
    monkeypatch.setattr(loop, "get_total_memory", lambda: 2**30)
    with assert_raises_before_allocating(
        "6.0 GiB or more, and this machine has 1.0 GiB", MemoryError
    ):
        BUILDERS["mlp"]([10_000, 10_000])


def test_too_many_columns_for_a_table():
    with assert_raises_before_allocating("100,001 columns; the limit for a table is 100,000"):
        TabularRegressor().fit(np.zeros((4, 100_001)), Y)


@pytest.mark.parametrize(
    ("estimator_class", "max_class_count"), [(MLPClassifier, 100_000), (TabularClassifier, 10_000)]
)
def test_too_many_classes(estimator_class, max_class_count):
    labels = np.arange(max_class_count + 1)
    with assert_raises_before_allocating(
        f"the limit is {max_class_count:,}. To predict numbers, use a regressor"
    ):
        estimator_class().fit(labels[:, None], labels)


@pytest.mark.parametrize("model", [MLPClassifier(max_iter=1), TabularClassifier(epochs=1)])
def test_a_continuous_target_suggests_a_regressor(model, linear_data):
    with assert_raises_before_allocating("continuous.* use a regressor"):
        model.fit(linear_data.X, linear_data.y)
    with pytest.warns(UserWarning, match="200 classes in 200 rows.* use a regressor"):
        model.fit(linear_data.X, (1e6 * linear_data.y).round())
