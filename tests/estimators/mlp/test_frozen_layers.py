"""Fine-tuning an MLP with `frozen_layers`."""

import numpy as np
import pytest

from fastmlp import MLPClassifier, MLPRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(60, 3))
Y = (X[:, 0] > X[:, 1]).astype(int)
OPTIONS = {"hidden_layer_sizes": (5, 4), "activation": "tanh", "max_iter": 5, "random_state": 0}
STOCHASTIC_SOLVERS = ["sgd", "adam", "adamw"]


def list_changed_layers(mlp, train):
    """Return the layers whose weights `train` changes, and those whose biases it changes."""
    before = mlp.coefs_.copy(), mlp.intercepts_.copy()
    train(X, 1 - Y)
    return [
        [index for index in range(3) if not np.array_equal(old[index], new[index])]
        for old, new in zip(before, (mlp.coefs_, mlp.intercepts_), strict=True)
    ]


@pytest.mark.parametrize(
    ("mlp_class", "solver"),
    [(MLPRegressor, "lm")]
    + [(c, s) for c in (MLPClassifier, MLPRegressor) for s in [*STOCHASTIC_SOLVERS, "lbfgs"]],
)
def test_a_warm_start_trains_only_the_other_layers(mlp_class, solver):
    mlp = mlp_class(solver=solver, warm_start=True, **OPTIONS).fit(X, Y)
    mlp.set_params(frozen_layers=np.array([0, -1]))
    assert list_changed_layers(mlp, mlp.fit) == [[1], [1]]


@pytest.mark.parametrize("solver", STOCHASTIC_SOLVERS)
def test_earlier_momentum_does_not_move_a_frozen_layer(solver):
    mlp = MLPRegressor(solver=solver, **OPTIONS).partial_fit(X, Y)
    assert list_changed_layers(mlp.set_params(frozen_layers=[0]), mlp.partial_fit) == [[1, 2]] * 2
    assert list_changed_layers(mlp.set_params(frozen_layers=[]), mlp.partial_fit)[0] == [0, 1, 2]


def test_a_frozen_layer_keeps_its_output_when_the_new_rows_have_another_scale():
    mlp = MLPRegressor(standardize=True, warm_start=True, **OPTIONS).fit(X, Y)
    expected = mlp.hidden_activations(X, 0)
    mlp.set_params(frozen_layers=[0]).fit(100 * X, Y)
    np.testing.assert_array_equal(mlp.hidden_activations(X, 0), expected)


def test_lm_fine_tunes_and_saves_a_network_above_its_parameter_limit(tmp_path):
    options = OPTIONS | {"hidden_layer_sizes": (80, 80), "max_iter": 30}
    mlp = MLPRegressor(warm_start=True, **options).fit(X, Y)
    mlp.set_params(solver="lm", frozen_layers=[0, 1]).fit(X, X[:, 2])
    mlp.save(tmp_path / "model")
    assert mlp.score(X, X[:, 2]) > 0.999
    results = (model.predict(X, return_std=True) for model in (mlp, load(tmp_path / "model")))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("value", [[3], [-4], [0.5], [True], "0", 1, [0, 1, 2]], ids=repr)
def test_invalid_frozen_layers_are_refused(value):
    with pytest.raises(ValueError, match="frozen_layers"):
        MLPClassifier(frozen_layers=value, **OPTIONS).fit(X, Y)
