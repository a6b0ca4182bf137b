"""The training budget, the presets, and the hyperparameters that override them."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.callback import ScoringMonitor
from sklearn.model_selection import GridSearchCV

from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.estimators.tabular import network_inputs
from fastmlp.estimators.tabular.presets import LARGE, SMALL

X = np.random.default_rng(0).normal(size=(1000, 3))
SMOOTH = np.sin(2 * X[:, 0]) * X[:, 1]
NOISY = X[:, 0] + 2 * np.random.default_rng(1).normal(size=len(X))


@pytest.mark.parametrize(("y", "preset"), [(SMOOTH, LARGE), (NOISY, SMALL)])
def test_the_size_of_the_members_follows_the_noise(y, preset):
    model = TabularRegressor(n_estimators=3, random_state=0).fit(X, y)
    assert [n.sizes[2:-1] for n in model.networks_] == [list(preset.hidden_layer_sizes)] * 3


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": (48, 24, 24)},
        {"activation": "tanh"},
        {"solver": "adam"},
        {"solver": "sgd"},
        {"solver": "lbfgs"},
        {"learning_rate": 0.002},
        {"weight_decay": 0.5},
        {"epochs": 9},
        {"dropout": 0.1},
        {"batch_size": 16},
    ],
    ids=str,
)
def test_a_hyperparameter_changes_the_tuned_ensemble_but_keeps_it(options):
    y = X[:, 0] + X[:, 1]
    default, changed = (
        TabularRegressor(effort="fast", random_state=0, **each).fit(X, y) for each in ({}, options)
    )
    assert [n.sizes[:2] for n in changed.networks_] == [n.sizes[:2] for n in default.networks_]
    assert changed.score(X, y) > 0.9
    assert not np.allclose(changed.predict(X), default.predict(X)) or options == {"solver": "adam"}


def test_the_plain_preset_is_one_network_on_the_levels_that_it_lists(monkeypatch):
    monkeypatch.setattr(network_inputs, "MAX_ONE_HOT_LEVELS", 10)
    frame = pd.DataFrame({"town": [f"t{index % 25}" for index in range(len(X))]})
    model = TabularRegressor(preset="plain", epochs=2, random_state=0).fit(frame, NOISY)
    assert len(model.columns_[0].categories) == 10
    assert [network.sizes for network in model.networks_] == [[11, 128, 128, 1]]


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("bit_count", [2, 4])
def test_the_rows_of_a_parity_table_are_learned(bit_count, effort):
    bits = np.arange(2**bit_count)[:, None] >> np.arange(bit_count) & 1
    parity = bits.sum(axis=1) % 2
    model = TabularClassifier(effort=effort, random_state=0).fit(bits, parity)
    assert model.predict_proba(bits)[np.arange(len(bits)), parity].min() > 0.7


def test_a_callback_stops_each_member():
    model = TabularRegressor(effort="fast", random_state=0)
    model.fit(X, SMOOTH, callbacks=[lambda epoch: epoch.number == 3])
    assert [len(history.loss) for history in model.histories_] == [3, 3]


def test_scikit_learn_callbacks_score_the_ensemble():
    monitor = ScoringMonitor(scoring_val="r2")
    model = TabularRegressor(effort="fast", random_state=0).set_callbacks(monitor)
    with config_context(enable_metadata_routing=True):
        model.fit(X, SMOOTH, X_val=X, y_val=SMOOTH)
    assert monitor.get_logs().val_scores[-1]["r2"] == pytest.approx(model.score(X, SMOOTH))


def test_a_search_finds_the_better_value():
    model = TabularRegressor(effort="fast", random_state=0)
    search = GridSearchCV(model, {"learning_rate": [1e-6, 0.005]}, cv=2).fit(X, SMOOTH)
    assert search.best_params_ == {"learning_rate": 0.005}


def test_time_limit_drops_members_of_a_wide_table():
    wide = np.random.default_rng(0).normal(size=(200, 1000))
    model = TabularRegressor(time_limit=0.01, random_state=0).fit(wide, wide[:, 0])
    assert max(len(history.loss) for history in model.histories_) <= 2
    assert len(model.networks_) == 2
