"""Sample and class weights, against answers that are known in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import recall_score

from fastmlp import MLPClassifier, MLPRegressor, Network
from fastmlp.data.dataset import Dataset
from fastmlp.data.disk import write_shuffled
from fastmlp.engines import EngineConfig
from fastmlp.training.job import TrainingJob
from fastmlp.training.loop import TrainingSession
from fastmlp.training.settings import Settings
from fastmlp.training.state import State

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.RandomState(0)
X = rng.normal(size=(400, 2))
COUNTS = np.where(np.arange(400) % 20, 1, 19)  # 5% of the rows have half of the weight.
y = X @ [1, -2] + 4 * (COUNTS > 1) + rng.normal(0, 0.1, 400)
LINEAR = {"hidden_layer_sizes": (), "alpha": 0, "random_state": 0}


@pytest.mark.parametrize("solver", ["sgd", "adam"])
@pytest.mark.parametrize("batch_size", [1, 7, 50, 400])
def test_an_integer_weight_equals_repeating_the_row(solver, batch_size):
    expected = LinearRegression().fit(X.repeat(COUNTS, axis=0), y.repeat(COUNTS))
    options = {"solver": solver, "batch_size": batch_size, "n_iter_no_change": np.inf}
    rate = {"sgd": 1e-4, "adam": 1e-3}[solver] * batch_size**0.5
    mlp = MLPRegressor(learning_rate="cosine", learning_rate_init=rate, max_iter=600, **LINEAR)
    mlp.set_params(**options).fit(X, y, COUNTS)
    assert_allclose(mlp.intercepts_[0], expected.intercept_, atol=0.06)
    assert_allclose(mlp.coefs_[0][:, 0], expected.coef_, atol=0.06)
    assert mlp.loss_ == pytest.approx(
        np.average((expected.predict(X) - y) ** 2, weights=COUNTS) / 2, rel=0.02
    )


@pytest.mark.parametrize("row_count", [1, 4])
def test_partial_fit_weighs_rows_against_those_of_earlier_calls(row_count):
    mlp = MLPRegressor(solver="sgd", momentum=0, learning_rate_init=0.002 * row_count, **LINEAR)
    for rows in np.tile(np.arange(400), 8).reshape(-1, row_count):
        mlp.partial_fit(np.zeros((row_count, 1)), 4.0 * (COUNTS[rows] > 1), COUNTS[rows])
    assert mlp.predict([[0]]) == pytest.approx(2, abs=0.15)


def test_heavy_rows_count_in_full_on_disk():
    rows = Dataset.from_arrays(0 * X, 4.0 * (COUNTS[:, None] > 1), COUNTS.astype(float))
    network, rng = Network([2, 1], "identity"), np.random.RandomState(0)
    settings = Settings("sgd", 100, batch_size=2, learning_rate=1e-4, schedule="cosine")
    with write_shuffled([rows], 400, rows, rng) as dataset:
        engine = EngineConfig().open_engine([network.model])
        TrainingSession(engine, [TrainingJob(dataset, settings, State(rng))]).run_jobs()
    assert network.forward([0, 0]) == pytest.approx(2, abs=0.05)


def test_balanced_class_weight_finds_a_rare_class():
    rng = np.random.RandomState(0)
    labels = np.arange(40_000) < 80
    inputs = rng.normal(size=(40_000, 4)) + 0.6 * labels[:, None]
    positives = rng.normal(size=(2000, 4)) + 0.6
    recalls = [
        recall_score(np.ones(2000, bool), model.fit(inputs, labels).predict(positives))
        for model in (
            MLPClassifier((), class_weight="balanced", random_state=0),
            LogisticRegression(class_weight="balanced"),
        )
    ]
    assert recalls[0] == pytest.approx(recalls[1], abs=0.06)


@pytest.mark.parametrize(
    "options", [{}, {"early_stopping": True}, {"solver": "lbfgs"}, {"standardize": True}], ids=str
)
@pytest.mark.parametrize(("estimator_class", "target"), [(MLPRegressor, y), (MLPClassifier, y > 0)])
def test_rows_of_zero_weight_are_as_if_absent(estimator_class, target, options):
    weights = COUNTS * (np.arange(400) % 3 == 0)
    mlp, rows = estimator_class(max_iter=5, batch_size=16, random_state=0, **options), weights > 0
    expected = clone(mlp).fit(X[rows], target[rows], weights[rows])
    mlp.fit(np.where(rows[:, None], X, 1e6), target, weights)
    assert_allclose(mlp.coefs_[0], expected.coefs_[0], atol=1e-10)
    assert_allclose(mlp.loss_curve_, expected.loss_curve_, atol=1e-10)


def test_partial_fit_ignores_a_batch_of_zero_weight():
    mlp = MLPClassifier(standardize=True, class_weight={0: 0}, random_state=0)
    labels = np.arange(400) % 3
    expected = clone(mlp).partial_fit(X, labels, classes=[0, 1, 2])
    mlp.partial_fit(X + 9, labels, np.zeros(400), classes=[0, 1, 2]).partial_fit(X, labels)
    mlp.partial_fit(X + 9, labels, np.zeros(400)).partial_fit(X, 0 * labels)
    assert_array_equal(mlp.predict_proba(X), expected.predict_proba(X))


def test_bagging_with_early_stopping():
    mlp = MLPClassifier(early_stopping=True, learning_rate_init=0.03)
    bagging = BaggingClassifier(mlp, n_estimators=30, max_samples=0.1, random_state=0)
    assert bagging.fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.9
