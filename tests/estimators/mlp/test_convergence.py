"""Stopping rules and scalings that must not leave a network untrained."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score, roc_auc_score

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor, Network

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.RandomState(0).uniform(-1, 1, (400, 2))
y = 2 + np.sin(X[:, 0]) + X[:, 1] ** 2
SMOOTH = {"hidden_layer_sizes": 16, "activation": "tanh", "standardize": True, "random_state": 0}


@pytest.mark.parametrize("scoring", [None, "accuracy", "f1"])
@pytest.mark.parametrize("seed", range(3))
def test_early_stopping_on_a_rare_class_follows_the_loss(scoring, seed):
    rng = np.random.RandomState(seed)
    labels = rng.random(5000) < 0.024
    inputs = rng.normal(size=(5000, 10)) + 0.7 * labels[:, None] * (-1) ** np.arange(10)
    mlp = MLPClassifier(early_stopping=True, scoring=scoring, random_state=seed).fit(inputs, labels)
    assert roc_auc_score(labels, mlp.predict_proba(inputs)[:, 1]) > 0.9


def test_early_stopping_follows_the_loss_while_no_multilabel_row_is_exact():
    inputs = np.random.RandomState(0).normal(size=(1000, 40))
    mlp = MLPClassifier(early_stopping=True, max_iter=60, random_state=0).fit(inputs, inputs > 0)
    assert (mlp.predict(inputs) == (inputs > 0)).mean() > 0.8


@pytest.mark.parametrize(("dtype", "input_scale"), [("f4", 1), ("f4", 30), ("f8", 300)])
def test_lbfgs_recovers_from_an_overflow_in_the_line_search(dtype, input_scale):
    counts = np.random.RandomState(0).poisson(1e4 * np.exp(X[:, 0] / 2))
    inputs = (input_scale * X).astype(dtype)
    for seed in range(20):
        mlp = MLPRegressor("poisson", 20, solver="lbfgs", random_state=seed).fit(inputs, counts)
        assert mlp.score(inputs, counts) > 0.9 or mlp.n_iter_ == mlp.max_iter, seed


@pytest.mark.parametrize("tol", [1e-6, 1e-8])
def test_lbfgs_runs_until_the_gradient_is_below_tol(tol):
    inputs = np.column_stack([X, X**2, X**3, X**4])
    options = {"solver": "lbfgs", "alpha": 0, "max_iter": 1000, "random_state": 0}
    mlp = MLPRegressor(hidden_layer_sizes=(), tol=tol, **options).fit(inputs, y)
    assert abs(mlp.network_.gradients(inputs, y)[0][0]).max() <= tol


def test_a_cosine_schedule_runs_to_its_end():
    mlp = MLPRegressor(learning_rate="cosine", learning_rate_init=0.02, max_iter=2000, **SMOOTH)
    assert mlp.fit(X, y).n_iter_ == 2000
    assert np.sqrt(np.mean((mlp.predict(X) - y) ** 2)) < 0.005


def test_only_true_from_a_callback_stops_training():
    for result, epoch_count in [(17, 3), ([0.5], 3), (True, 1), (np.True_, 1)]:
        mlp = MLPRegressor(max_iter=3).fit(X, y, callbacks=[lambda epoch, value=result: value])
        assert mlp.n_iter_ == epoch_count


@pytest.mark.parametrize(
    "options",
    [{"output_activation": name} for name in ("exp", "softplus", "elu")] + [{"loss": "poisson"}],
    ids=str,
)
@pytest.mark.parametrize("scale", [2.0**17, 2.0**-30])
def test_a_positive_target_is_scaled_without_centring(options, scale):
    mlp = MLPRegressor(solver="lbfgs", **SMOOTH, **options)
    expected = mlp.fit(X, y).predict(X)
    assert r2_score(y, expected) > 0.99
    assert_allclose(mlp.fit(X, scale * y).predict(X) / scale, expected, atol=0.02)


@pytest.mark.parametrize("activation", ["exp", "relu"])
def test_to_sklearn_folds_in_the_scale_of_a_positive_target(activation):
    mlp = MLPRegressor(output_activation=activation, max_iter=30, **SMOOTH).fit(X, 1e5 * y)
    assert_allclose(mlp.to_sklearn().predict(X), mlp.predict(X), atol=1e-6)


@pytest.mark.parametrize("first_batch", ["one row", "two rows", "constant input", "constant y"])
@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_partial_fit_replaces_a_stale_scaling(first_batch, unit, is_reloaded, tmp_path):
    inputs, targets = unit * X, unit * y
    batches = {
        "one row": (inputs[:1], targets[:1]),
        "two rows": (inputs[0] * [[1], [1.001]], targets[0] * np.array([1, 1.001])),
        "constant input": (inputs[:20] * [0, 1], targets[:20]),
        "constant y": (inputs[:20], np.full(20, targets[0])),
    }
    mlp = MLPRegressor(learning_rate_init=0.02, **SMOOTH).partial_fit(*batches[first_batch])
    if is_reloaded:
        mlp.save(tmp_path / "model.fastmlp")
        mlp = fastmlp.load(tmp_path / "model.fastmlp")
    for rows in np.tile(np.arange(400), 30).reshape(-1, 20):
        mlp.partial_fit(inputs[rows], targets[rows])
    assert mlp.score(inputs, targets) > 0.95


def test_an_outlier_does_not_rescale_a_trained_network():
    mlp = MLPRegressor(solver="sgd", learning_rate_init=0.05, **SMOOTH).fit(X, y)
    expected = mlp.predict(X)
    mlp.set_params(learning_rate_init=1e-12, momentum=0).partial_fit([[50, 0]], [50])
    assert_allclose(mlp.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("activations", [("identity", "softplus"), ("exp", "identity")], ids=str)
def test_a_warm_start_rescales_for_another_output_activation(activations):
    mlp = MLPRegressor(solver="lbfgs", warm_start=True, **SMOOTH)
    for activation in activations:
        assert mlp.set_params(output_activation=activation).fit(X, 1e3 * y).score(X, 1e3 * y) > 0.99


@pytest.mark.parametrize("unit", [1e30, 1e-30])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_extreme_inputs_get_a_warning_that_names_their_scale(unit, convert, method):
    inputs = convert(unit * np.sign(X))
    with pytest.warns(ConvergenceWarning, match=r"X reaches (only )?1e.30") as records:
        getattr(MLPRegressor(activation="tanh", tol=1), method)(inputs, y)
    assert [record.filename for record in records] == [__file__]


@pytest.mark.parametrize("unit", [1e30, 1e-30])
@pytest.mark.parametrize("method", ["train", "step"])
def test_a_network_warns_of_extreme_inputs_and_targets(unit, method):
    with pytest.warns(UserWarning, match=r"X reaches (only )?1e.30"):
        getattr(Network([2, 3, 1]), method)(unit * np.sign(X), y / 4)
    with pytest.warns(UserWarning, match=r"Y reaches (only )?1e.30"):
        getattr(Network([2, 3, 1]), method)(X, np.full(400, unit))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", ["identity", "softplus"])
def test_the_network_of_a_regressor_takes_and_returns_unscaled_values(dtype, activation):
    inputs, targets = (50 * X + 1000).astype(dtype), 300 * y
    mlp = MLPRegressor(output_activation=activation, solver="lbfgs", **SMOOTH).fit(inputs, targets)
    network = mlp.network_
    assert_array_equal(network.forward(inputs)[:, 0], mlp.predict(inputs))
    assert_array_equal(network.forward(inputs[0]), mlp.predict(inputs[:1]))
    assert_allclose(network.jacobian(inputs), mlp.jacobian(inputs))
    assert network.cost(inputs, targets) < 0.005
    assert network.trace(inputs[0], targets[0]).loss < 0.05
    assert network.check_gradients(inputs, 2 * targets).passed
    network.step(inputs, targets, 0.001)
    network.train(inputs, targets, 5, 0.001)
    assert mlp.score(inputs, targets) > 0.99
    with pytest.raises(ValueError, match="X must have shape"):
        network.forward(inputs[:, :1])


def test_a_saved_network_keeps_the_scaling(tmp_path):
    mlp = MLPRegressor(max_iter=5, **SMOOTH).fit(50 * X, 300 * y)
    mlp.network_.save(tmp_path / "network.fastmlp")
    assert_allclose(fastmlp.load(tmp_path / "network.fastmlp").forward(X)[:, 0], mlp.predict(X))


def test_the_network_of_a_classifier_gives_its_probabilities():
    inputs = 50 * X + 1000
    mlp = MLPClassifier(max_iter=5, standardize=True).fit(inputs, y.astype(int))
    assert_array_equal(mlp.network_.forward(inputs), mlp.predict_proba(inputs))
