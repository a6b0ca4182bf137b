"""`MLPRegressor(solver="lm")`: its defaults, the evidence, and the predictive deviation."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmlp import MLPClassifier, MLPRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X, X_TEST = RNG.uniform(-1, 1, (300, 2)), RNG.uniform(-1, 1, (2000, 2))
Y, Y_TEST = (np.sin(2 * x[:, 0]) * np.exp(x[:, 1]) for x in (X, X_TEST))
NOISE, TEST_NOISE = RNG.normal(0, 0.1, len(X)), RNG.normal(0, 0.1, len(X_TEST))


def create_mlp(sizes=(8, 8), **options):
    defaults = {"activation": "tanh", "solver": "lm", "random_state": 0}
    return MLPRegressor(hidden_layer_sizes=sizes, **defaults | options)


def compute_test_rmse(mlp):
    return np.sqrt(np.mean((mlp.predict(X_TEST) - Y_TEST) ** 2))


@pytest.fixture(scope="module")
def noisy_mlp():
    return create_mlp(alpha="auto").fit(X, Y + NOISE)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [(np.float32, 1, 0), (np.float64, 1e5, 1e7), (np.float64, 1e-9, 0)],
)
def test_the_defaults_reach_high_precision_in_any_units(dtype, scale, offset):
    with warnings.catch_warnings(action="error"):
        mlp = create_mlp().fit((scale * X + offset).astype(dtype), scale * Y + offset)
    errors = (mlp.predict(scale * X_TEST + offset) - offset) / scale - Y_TEST
    assert np.sqrt(np.mean(errors**2)) < 1e-4


def test_an_unfinished_fit_warns():
    with pytest.warns(ConvergenceWarning, match="Levenberg-Marquardt reached max_iter=3"):
        create_mlp(max_iter=3).fit(X, Y)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_weighted_linear_fit_equals_ridge(convert):
    targets, weights = np.c_[Y, Y**2], np.arange(len(X)) % 4
    mlp = create_mlp((), alpha=30, standardize=False).fit(convert(X), targets, weights)
    expected = Ridge(30).fit(X, targets, weights).predict(X_TEST)
    mean, std = mlp.predict(convert(X_TEST), return_std=True)
    np.testing.assert_allclose(mean, expected, atol=1e-6)
    assert (mlp.alpha_, std.shape) == (30, expected.shape)


@pytest.mark.parametrize("noise_scale", [1, 50])
def test_a_linear_fit_has_the_alpha_and_std_of_bayesian_ridge(noise_scale):
    inputs = np.random.default_rng(1).normal(size=(60, 20))
    y = inputs.sum(axis=1) + noise_scale * NOISE[:60]
    mlp, ridge = create_mlp((), standardize=False).fit(inputs, y), BayesianRidge().fit(inputs, y)
    stds = (model.predict(inputs, return_std=True)[1] for model in (mlp, ridge))
    np.testing.assert_allclose(*stds, rtol=0.03)
    assert mlp.alpha_ == pytest.approx(ridge.lambda_ / ridge.alpha_, rel=0.15)


def test_auto_alpha_matches_the_best_fixed_alpha(noisy_mlp):
    fits = (create_mlp(alpha=a, max_iter=80).fit(X, Y + NOISE) for a in (0, 0.01, 0.03, 0.1, 0.3))
    errors = list(map(compute_test_rmse, fits))
    assert compute_test_rmse(noisy_mlp) < 1.1 * min(errors) < errors[0] / 2
    assert 0.003 < noisy_mlp.alpha_ < 0.3


def test_auto_alpha_does_not_mistake_a_high_frequency_for_noise():
    y = np.sin(10 * X[:, 0])
    assert create_mlp().fit(X[:, :1], y + NOISE).score(X[:, :1], y) > 0.99


@pytest.mark.parametrize("y", [NOISE, np.zeros(len(X))], ids=["noise", "constant"])
def test_auto_alpha_fits_a_constant_without_signal(y):
    mean, std = create_mlp().fit(X, y).predict(X_TEST, return_std=True)
    assert mean.std() <= 0.2 * y.std() + 1e-6
    np.testing.assert_allclose(np.median(std), y.std(), rtol=0.05, atol=1e-4)


def test_the_scale_of_sample_weights_does_not_matter():
    weights = 1.0 + np.arange(len(X)) % 3
    first, second = (create_mlp(max_iter=15).fit(X, Y + NOISE, w) for w in (weights, weights / 512))
    np.testing.assert_allclose(*(mlp.predict(X, return_std=True) for mlp in (first, second)))
    assert first.alpha_ == pytest.approx(512 * second.alpha_)


def test_intervals_cover_each_output_with_its_own_noise():
    def build_targets(y, noise):
        return np.c_[y + noise, 100 * (y**2 + 3 * noise[::-1])]

    mlp = create_mlp().fit(X, build_targets(Y, NOISE))
    mean, std = mlp.predict(X_TEST, return_std=True)
    coverage = (abs(build_targets(Y_TEST, TEST_NOISE) - mean) < 1.645 * std).mean(axis=0)
    np.testing.assert_allclose(coverage, 0.9, atol=0.03)


def test_the_std_keeps_growing_where_the_units_saturate(noisy_mlp):
    mean, std = noisy_mlp.predict(np.outer([0.5, 2, 10, 1e3, 1e6], [1, -0.7]), return_std=True)
    assert mean[-1] == pytest.approx(mean[-2], abs=1e-3)
    assert (std[1:] > 5 * std[:-1]).all()


def test_the_std_grows_in_a_gap_of_the_training_rows():
    is_outside = abs(X[:, 0]) > 0.6
    mlp = create_mlp(max_iter=40).fit(X[is_outside], Y[is_outside])
    inside, outside = mlp.predict([[0, 0], [0.8, 0]], return_std=True)[1]
    assert inside > 10 * outside


def test_the_std_survives_saving_and_pickling(noisy_mlp, tmp_path):
    noisy_mlp.save(tmp_path / "model")
    expected = noisy_mlp.predict(3 * X, return_std=True)
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(noisy_mlp))):
        np.testing.assert_array_equal(copy.predict(3 * X, return_std=True), expected)
        assert (copy.alpha, copy.alpha_) == ("auto", noisy_mlp.alpha_)


@pytest.mark.parametrize(
    "change_weights",
    [
        lambda mlp: mlp.coefs_[0].fill(1),
        lambda mlp: mlp.network_.step(X, Y),
        lambda mlp: mlp.set_params(solver="adam").partial_fit(X, Y),
    ],
)
def test_the_std_is_refused_after_the_weights_change(change_weights, tmp_path):
    change_weights(mlp := create_mlp(max_iter=2).fit(X, Y))
    mlp.save(tmp_path / "model")
    for model in (mlp, load(tmp_path / "model")):
        with pytest.raises(ValueError, match="solver='lm', unchanged"):
            model.predict(X, return_std=True)


def test_dask_rows_get_a_lazy_std(noisy_mlp):
    array = pytest.importorskip("dask.array").from_array(X, (100, 2))
    actual = [result.compute() for result in noisy_mlp.predict(array, return_std=True)]
    np.testing.assert_allclose(actual, noisy_mlp.predict(X, return_std=True))


def test_early_stopping_restores_the_best_epoch():
    mlp = create_mlp(alpha=0, early_stopping=True).fit(X, Y + NOISE, X_val=X_TEST, y_val=Y_TEST)
    assert mlp.n_iter_ < 50
    assert mlp.score(X_TEST, Y_TEST) == pytest.approx(max(mlp.validation_scores_))


def test_early_stopping_does_not_limit_the_precision():
    assert compute_test_rmse(create_mlp(early_stopping=True, max_iter=100).fit(X, Y)) < 3e-4


@pytest.mark.parametrize("solver", ["lm", "adam"])
def test_a_warm_start_continues(solver):
    mlp = create_mlp(solver=solver, max_iter=30, warm_start=True).fit(X, Y)
    loss, rmse = mlp.loss_, compute_test_rmse(mlp)
    mlp.set_params(solver="lm").fit(X, Y)
    assert mlp.loss_curve_[30] <= loss
    assert compute_test_rmse(mlp) < rmse / 1.5


def test_to_sklearn_gives_a_model_that_predicts_and_refits(noisy_mlp):
    converted = noisy_mlp.to_sklearn()
    np.testing.assert_allclose(converted.predict(X), noisy_mlp.predict(X))
    assert converted.fit(X, Y).score(X, Y) > 0.9


@pytest.mark.parametrize(
    ("mlp", "message"),
    [
        (MLPClassifier(solver="lm"), "'solver' parameter of MLPClassifier"),
        (MLPClassifier(alpha="auto"), "'alpha' parameter of MLPClassifier"),
        (MLPRegressor(solver="rmsprop"), "'solver' parameter of MLPRegressor"),
        (MLPRegressor(alpha="auto"), "needs solver='lm', got 'adam'"),
        (create_mlp(loss="huber"), "needs loss='squared_error', got 'huber'"),
        (create_mlp(checkpoint="run.checkpoint"), "checkpoint=None"),
        (create_mlp((100, 100)), "5,000.*10,501.*lbfgs"),
    ],
)
def test_unsupported_options_are_refused(mlp, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        mlp.fit(X, Y > 0)
    assert not hasattr(mlp, "alpha_")


# The evidence counts a row once at any weight, so only a fixed alpha equates weights and repeats.
@parametrize_with_checks([create_mlp(3, alpha=0.1, max_iter=20)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_warm_start_and_early_stopping_keep_the_learned_penalty():
    x, y = X[:80], Y[:80] + 3 * NOISE[:80]
    mlp = create_mlp((16,), warm_start=True).fit(x, y)
    alpha, rmse = mlp.alpha_, compute_test_rmse(mlp)
    for _ in range(4):
        mlp.set_params(max_iter=10).fit(x, y)
    assert mlp.alpha_ == pytest.approx(alpha, rel=0.5)
    assert compute_test_rmse(mlp) < 1.1 * rmse
    assert create_mlp((16,), early_stopping=True).fit(x, y).n_iter_ > 20
