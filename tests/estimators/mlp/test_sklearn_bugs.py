"""Regression tests for known bugs of scikit-learn's MLP."""

import copy
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

from fastmlp import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.RandomState(1).normal(size=(100, 3))
y = X @ [1.0, -2.0, 0.5]


def create_mlp(estimator_class=MLPRegressor, **options):
    return estimator_class(**{"hidden_layer_sizes": 8, "max_iter": 4, "random_state": 0} | options)


def test_lbfgs_on_several_targets_reaches_the_ridge_solution():
    targets = np.column_stack([y, y**2, X[:, 0]])
    options = {"solver": "lbfgs", "hidden_layer_sizes": (), "alpha": 30, "tol": 0, "max_iter": 100}
    mlp = create_mlp(**options).fit(X, targets)
    centred = X - X.mean(axis=0)
    ridge = np.linalg.solve(centred.T @ centred + 30 * np.eye(3), centred.T @ targets)
    assert_allclose(mlp.coefs_[0], ridge, atol=1e-6)
    expected_loss = ((mlp.predict(X) - targets) ** 2).mean() / 2 + 30 * (ridge**2).sum() / 200
    assert mlp.loss_ == pytest.approx(expected_loss)


def test_divergence_is_an_error_even_with_early_stopping():
    mlp = create_mlp(solver="sgd", learning_rate_init=10, early_stopping=True, max_iter=50)
    with pytest.raises(ValueError, match=r"diverged at epoch \d+.*lower learning rate"):
        mlp.fit(1e6 * X, 1e6 * y)
    assert not hasattr(mlp, "coefs_")


def test_a_zero_weight_batch_has_no_effect():
    weighted = create_mlp(batch_size=20, shuffle=False).fit(X, y, np.arange(100) >= 20)
    filtered = create_mlp(batch_size=20, shuffle=False).fit(X[20:], y[20:])
    assert_allclose(weighted.predict(X), filtered.predict(X))


def test_early_stopping_can_follow_a_warm_start():
    mlp = create_mlp(warm_start=True).fit(X, y).set_params(early_stopping=True).fit(X, y)
    assert (len(mlp.loss_curve_), len(mlp.validation_scores_)) == (8, 4)
    assert mlp.best_validation_score_ == max(mlp.validation_scores_)


def test_warm_starts_hold_out_the_same_rows():
    validation_targets = set()
    mlp = create_mlp(
        warm_start=True,
        early_stopping=True,
        scoring=lambda m, X, y: validation_targets.update(y) or 0,
    )
    mlp.fit(X, y).fit(X, y).fit(X, y)
    assert len(validation_targets) == 10


def test_a_new_learning_rate_applies_between_partial_fits():
    mlp = create_mlp(solver="sgd", momentum=0).partial_fit(X, y)
    initial_weights, faster = mlp.coefs_[0].copy(), copy.deepcopy(mlp).partial_fit(X, y)
    mlp.set_params(learning_rate_init=0.0001).partial_fit(X, y)
    assert_allclose(
        10 * (mlp.coefs_[0] - initial_weights), faster.coefs_[0] - initial_weights, atol=1e-12
    )


def test_rng_state_persists_between_partial_fits():
    fastmlp_model, rng = create_mlp(batch_size=10), np.random.RandomState(0)
    sklearn_model = create_mlp(neural_network.MLPRegressor, batch_size=10, random_state=rng)
    for _ in range(4):
        assert_allclose(
            fastmlp_model.partial_fit(X, y).predict(X), sklearn_model.partial_fit(X, y).predict(X)
        )


def test_partial_fit_with_warm_start_accepts_a_subset_of_classes():
    mlp = create_mlp(MLPClassifier, warm_start=True).partial_fit(X, y > 0, classes=[False, True])
    assert mlp.partial_fit(X[:5], np.ones(5, bool)).t_ == 105


def test_unscaled_targets_warn_and_standardize_fixes_them():
    with pytest.warns(ConvergenceWarning, match=r"unscaled \(y reaches 1.*standardize=True"):
        assert MLPRegressor(random_state=0).fit(X, y + 1e5).score(X, y + 1e5) < 0
    assert MLPRegressor(random_state=0, standardize=True).fit(X, y + 1e5).score(X, y + 1e5) > 0.98


@pytest.mark.parametrize("other_class_count", [1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_the_only_row_of_a_class_stays_in_training(other_class_count, seed):
    labels, validation_labels = np.r_[9, np.arange(99) % other_class_count], []
    options = {"early_stopping": True, "validation_fraction": 0.7, "max_iter": 1}
    options["scoring"] = lambda mlp, X, y: validation_labels.extend(y) or 0
    create_mlp(MLPClassifier, random_state=seed, **options).fit(X, labels)
    assert len(validation_labels) == 70
    assert 9 not in validation_labels


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_pickling_does_not_affect_partial_fit(tmp_path, mmap_mode):
    mlp = create_mlp(batch_size=10).partial_fit(X, y)
    joblib.dump(mlp, tmp_path / "mlp.pkl")
    loaded = joblib.load(tmp_path / "mlp.pkl", mmap_mode=mmap_mode)
    before = mlp.predict(X)
    assert_array_equal(loaded.partial_fit(X, y).predict(X), mlp.partial_fit(X, y).predict(X))
    assert not np.allclose(before, mlp.predict(X))


def test_pickle_size_is_independent_of_row_count():
    def measure_pickle_sizes(row_count):
        inputs, targets = np.resize(X, (row_count, 3)), np.resize(y, row_count)
        models = (
            create_mlp(early_stopping=True).fit(inputs, targets),
            create_mlp().partial_fit(inputs, targets),
        )
        return [len(pickle.dumps(model)) for model in models]

    assert_allclose(measure_pickle_sizes(100), measure_pickle_sizes(5000), atol=100)


def test_subnormal_moments_are_flushed():
    """Arithmetic on subnormal numbers would slow down late epochs."""
    mlp = create_mlp(alpha=0, batch_size=1, precision="float32").partial_fit(X, y)
    for _ in range(10):
        mlp.partial_fit(X * [0, 1, 1], y)
    moments = abs(mlp._state.moments)
    assert not moments[0, :8].any()
    assert moments[moments > 0].min() >= np.finfo(np.float32).tiny


def test_cross_entropy_is_not_clipped():
    fastmlp_model, sklearn_model = (
        create_mlp(estimator_class, alpha=0, hidden_layer_sizes=()).partial_fit(
            X, y > 0, classes=[0, 1]
        )
        for estimator_class in (MLPClassifier, neural_network.MLPClassifier)
    )
    for mlp in (fastmlp_model, sklearn_model):
        mlp.coefs_[0][:], mlp.intercepts_[0][:] = 0, 500
        mlp.partial_fit(X, np.zeros(100, int))
    assert sklearn_model.loss_ < 40
    assert fastmlp_model.loss_ == pytest.approx(500)
