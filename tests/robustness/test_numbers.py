"""Extreme data gives a finite, sensible result, or an error that names the cause."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmlp import MLPClassifier, MLPRegressor, Network, TabularClassifier, TabularRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MLP = {"hidden_layer_sizes": 16, "learning_rate_init": 0.02, "random_state": 0, "standardize": True}
TABULAR = {"effort": "fast", "random_state": 0}
parametrize_precisions = pytest.mark.parametrize("precision", ["float32", "float64"])
parametrize_regressors = pytest.mark.parametrize(
    "make_model",
    [partial(MLPRegressor, **MLP), partial(TabularRegressor, **TABULAR)],
    ids=["mlp", "tab"],
)
parametrize_classifiers = pytest.mark.parametrize(
    "make_model",
    [partial(MLPClassifier, **MLP), partial(TabularClassifier, **TABULAR)],
    ids=["mlp", "tab"],
)


@parametrize_regressors
@parametrize_precisions
@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_standardizing_models_learn_at_any_scale(make_model, precision, scale, linear_data):
    X = (linear_data.X * scale).astype(precision)
    predicted = make_model(precision=precision).fit(X, linear_data.y * scale).predict(X)
    assert np.abs(predicted / scale - linear_data.y).mean() < 0.1 * linear_data.y.std()


def test_overflow_errors_suggest_scaling_the_inputs(linear_data):
    with pytest.raises(ValueError, match="scale the inputs"):
        MLPRegressor(precision="float32").fit(linear_data.X * 1e30, linear_data.y)
    with pytest.raises(ValueError, match="scale the inputs"):
        Network([4, 1], "identity").train(linear_data.X * 1e30, linear_data.y)
    with np.errstate(over="ignore"), pytest.raises(ValueError, match="too large for float32"):
        Network([4, 1], precision="float32").forward(linear_data.X * 1e200)


@parametrize_precisions
def test_a_network_learns_the_mean_from_tiny_inputs(precision, linear_data):
    network = Network([4, 8, 1], precision=precision)
    network.train(linear_data.X * 1e-30, linear_data.y > 1)
    assert_allclose(network.forward(linear_data.X * 1e-30), np.mean(linear_data.y > 1), atol=1e-3)


@parametrize_precisions
@pytest.mark.parametrize("hidden", ["sigmoid", "tanh", "softplus", "gelu", "silu", "mish", "relu"])
@pytest.mark.parametrize("output", ["sigmoid", "softmax"])
def test_saturated_units_keep_a_finite_cost_and_gradient(precision, hidden, output, linear_data):
    network = Network([4, 8, 2], [hidden, output], loss="cross_entropy", precision=precision)
    network.weights[1][:] *= 1e4
    X, Y = linear_data.X * 1e30, np.eye(2)[linear_data.labels]
    weights, biases = network.gradients(X, Y)
    assert all(np.isfinite(part).all() for part in (network.cost(X, Y), *weights, *biases))
    assert ((network.forward(X) >= 0) & (network.forward(X) <= 1)).all()


@parametrize_precisions
@pytest.mark.parametrize("name", ["softplus", "gelu", "silu", "mish"])
def test_smooth_rectifiers_have_the_derivative_of_relu_far_from_zero(precision, name):
    network = Network([1, 1], name, bias=False, precision=precision)
    network.weights[0][:] = 1
    with np.errstate(over="ignore"):
        derivatives = network.jacobian([[-1e30], [-1e8], [1e8], [1e30]])
    assert_allclose(derivatives.ravel(), [0, 0, 1, 1], atol=1e-6)


@parametrize_regressors
def test_a_constant_target_and_a_constant_column(make_model, linear_data):
    X = np.column_stack([linear_data.X, np.ones(200)])
    assert_allclose(make_model().fit(X, np.full(200, 7.0)).predict(X), 7, atol=0.2)


@parametrize_classifiers
def test_a_class_with_one_row_in_ten_thousand_ranks_highest(make_model):
    X = np.random.default_rng(0).normal(size=(30_000, 2))
    is_rare = np.arange(len(X)) % 10_000 == 0
    X[is_rare] += 8
    probabilities = make_model().fit(X, is_rare).predict_proba(X)[:, 1]
    assert probabilities[~is_rare].mean() < 0.01
    assert probabilities[is_rare].min() > np.quantile(probabilities[~is_rare], 0.99)


@parametrize_classifiers
def test_a_thousand_classes(make_model):
    rng, labels = np.random.default_rng(0), np.arange(3000) % 1000
    X = rng.normal(size=(1000, 12))[labels] + rng.normal(0, 0.01, (3000, 12))
    model = make_model(precision="float32")
    model.set_params(**{"max_iter": 15} if isinstance(model, MLPClassifier) else {})
    assert model.fit(X, labels).score(X, labels) > 0.9
    assert_allclose(model.predict_proba(X[:5]).sum(axis=1), 1, rtol=1e-5)


@parametrize_classifiers
def test_two_rows_are_classified_correctly(make_model, linear_data):
    assert make_model().fit(linear_data.X[:2], ["a", "b"]).predict(linear_data.X[:2]).tolist() == [
        "a",
        "b",
    ]


def test_an_mlp_interpolates_two_rows(linear_data):
    X, y = linear_data.X[:2], [1.0, 3.0]
    assert_allclose(
        MLPRegressor(**MLP, tol=0, n_iter_no_change=200).fit(X, y).predict(X), y, atol=1e-3
    )


def test_a_tabular_regressor_orders_two_rows_around_their_mean(linear_data):
    X = linear_data.X[:2]
    low, high = TabularRegressor(**TABULAR).fit(X, [1.0, 3.0]).predict(X)
    assert 0.9 < low < 2 < high < 3.1
    assert (low + high) / 2 == pytest.approx(2, abs=0.05)


def test_ten_thousand_columns():
    labels = np.arange(60) % 2
    X = np.random.default_rng(0).normal(0.3 * labels[:, None] - 0.15, size=(60, 10_000))
    tabular = TabularClassifier(hidden_layer_sizes=[16], epochs=10, random_state=0)
    for model in (MLPClassifier(16, max_iter=10, random_state=0), tabular):
        assert model.fit(X[:40], labels[:40]).score(X[40:], labels[40:]) >= 0.9
    network = Network([10_000, 16, 1])
    network.train(X[:40], labels[:40], epochs=30)
    assert np.mean(network.forward(X[40:])[:, 0].round() == labels[40:]) >= 0.9
