"""Metadata routing and the callbacks of scikit-learn."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastmlp import MLPClassifier, MLPRegressor, TabularClassifier, TabularRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = 5 * np.random.RandomState(0).normal(size=(100, 2)) + 3
y = (X[:, 0] > 3).astype(int)


@pytest.mark.parametrize(
    "model",
    [
        MLPClassifier(max_iter=3, random_state=0),
        MLPRegressor(max_iter=3, random_state=0),
        TabularClassifier(epochs=3, random_state=0),
        TabularRegressor(epochs=3, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_pipeline_routes_weights_and_a_transformed_validation_set(model):
    weights = 1.0 + np.arange(70) % 3
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), clone(model))
        pipeline.fit(X[:70], y[:70], sample_weight=weights, X_val=X[70:], y_val=y[70:])
    scaled = pipeline[0].transform(X)
    expected = clone(model).fit(scaled[:70], y[:70], weights, X_val=scaled[70:], y_val=y[70:])
    losses = pipeline[-1]._get_histories()[0].validation_loss
    assert len(losses) == 3
    assert losses == pytest.approx(expected._get_histories()[0].validation_loss)


class Recorder(FitCallback):
    def __init__(self, epoch_limit=None):
        self.epoch_limit, self.events, self.scores = epoch_limit, [], []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append("begin")

    def on_fit_task_end(self, estimator, context, *, X=None, y=None, fitted_estimator=None):
        self.events.append("end")
        if fitted_estimator is not None and context.task_name == "epoch":
            self.scores.append(lambda: fitted_estimator.score(X, y))
        return len(self.scores) == self.epoch_limit


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_callback_gets_a_snapshot_of_each_epoch_and_stops_the_fit(solver):
    recorder, options = Recorder(epoch_limit=3), {"solver": solver, "random_state": 0}
    model = MLPRegressor(**options).set_callbacks(recorder).fit(X, y)
    assert model.n_iter_ == 3
    expected = [MLPRegressor(max_iter=n, **options).fit(X, y).score(X, y) for n in (1, 2, 3)]
    assert [get_score() for get_score in recorder.scores] == expected
    assert recorder.events == ["setup", "begin", *["begin", "end"] * 4, "end", "teardown"]


def test_callbacks_run_in_partial_fit_and_are_torn_down_after_an_error():
    recorder = Recorder()
    model = MLPRegressor().set_callbacks(recorder).partial_fit(X, y)
    assert len(recorder.scores) == 1
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.nan * X, y)
    assert recorder.events.count("setup") == recorder.events.count("teardown") == 2


def test_scoring_monitor_scores_the_routed_validation_set():
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="r2")
        model = MLPRegressor(max_iter=3).set_callbacks(monitor)
        model.fit(X[:70], y[:70], X_val=X[70:], y_val=y[70:])
    scores = [row["r2"] for row in monitor.get_logs().val_scores if row["task_name"] == "epoch"]
    assert scores == pytest.approx(model.validation_scores_)


@pytest.mark.filterwarnings("error::UserWarning:sklearn.callback")
def test_a_progress_bar_is_propagated_from_a_search(capsys):
    search = GridSearchCV(MLPClassifier(max_iter=3), {"alpha": [0.1]}, cv=2)
    search.set_callbacks(ProgressBar(max_propagation_depth=None)).fit(X, y)
    assert "MLPClassifier" in capsys.readouterr().out
