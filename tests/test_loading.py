"""Round trips through `save` and `load`."""

import copy
import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn import neural_network
from sklearn.exceptions import NotFittedError

from fastmlp import (
    MLPClassifier,
    MLPRegressor,
    Network,
    TabularClassifier,
    TabularRegressor,
    load,
    storage,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.RandomState(0).randn(90, 3)
CODES = np.digitize(X[:, 0], [-0.4, 0.4])
FRAME = pd.DataFrame(X, columns=["a", "b", "ç"])
DEFAULT_OPTIONS = {"hidden_layer_sizes": (4,), "max_iter": 4, "random_state": 0}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastmlp"


@pytest.fixture
def save_and_load(path):
    def round_trip(model):
        model.save(path)
        return load(path)

    return round_trip


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_same_attributes(loaded, model, dropped=()):
    names = [{n for n in vars(m) if n.endswith("_") and n[0] != "_"} for m in (loaded, model)]
    assert names[0] == names[1] - set(dropped)
    for name in names[0]:
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    assert loaded.get_params() == model.get_params()


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_loaded_network_continues_training(precision, save_and_load):
    network = Network(
        [3, 4, 5, 1],
        ["tanh", "relu", "identity"],
        bias=[True, False, True],
        loss="huber",
        loss_setting=0.3,
        weight_decay=0.1,
        residual=True,
        connections=[np.eye(4, 3), None, None],
        train_biases=False,
        precision=precision,
    )
    network.train(X, CODES, epochs=3, validation=(X, CODES))
    loaded = save_and_load(network)
    for instance in (network, loaded):
        instance.step(X, CODES)
    assert_identical(loaded.forward(X), network.forward(X))
    assert loaded.history.loss == network.history.loss
    assert loaded.history.validation_loss == network.history.validation_loss


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"solver": "lbfgs"}])
@pytest.mark.parametrize(
    ("estimator_class", "y"),
    [(MLPClassifier, CODES), (MLPClassifier, X > 0), (MLPRegressor, CODES), (MLPRegressor, X)],
)
def test_an_mlp_keeps_its_predictions_and_attributes(estimator_class, y, options, save_and_load):
    model = estimator_class(standardize=True, **DEFAULT_OPTIONS, **options).fit(FRAME, y)
    loaded = save_and_load(model)
    assert_identical(loaded.predict(FRAME), model.predict(FRAME))
    assert_same_attributes(loaded, model)


def test_a_loaded_mlp_can_partial_fit(save_and_load):
    model = MLPClassifier(solver="sgd", momentum=0, shuffle=False, **DEFAULT_OPTIONS).fit(X, CODES)
    loaded = save_and_load(model).partial_fit(X, CODES)
    model.partial_fit(X, CODES)
    assert_identical(loaded.predict_proba(X), model.predict_proba(X))
    assert (loaded.loss_curve_, loaded.t_) == (model.loss_curve_, 5 * len(X))


def test_imported_and_assigned_weights_can_be_saved(save_and_load):
    sklearn_model, assigned = (
        neural_network.MLPRegressor(**DEFAULT_OPTIONS).fit(X, CODES),
        MLPRegressor(**DEFAULT_OPTIONS),
    )
    assigned.coefs_, assigned.intercepts_ = sklearn_model.coefs_, sklearn_model.intercepts_
    for model in (MLPRegressor.from_sklearn(sklearn_model), assigned):
        np.testing.assert_allclose(save_and_load(model).predict(X), sklearn_model.predict(X))


@pytest.mark.parametrize("options", [{"effort": "fast"}, {"epochs": 2, "ignore": ["b"]}])
@pytest.mark.parametrize(
    ("estimator_class", "method"),
    [(TabularClassifier, "predict_proba"), (TabularRegressor, "predict_interval")],
)
def test_a_tabular_model_keeps_all_but_its_training_rows(
    estimator_class, method, options, path, save_and_load
):
    frame = FRAME.assign(
        a=FRAME.a.where(FRAME.b < 1),
        town=np.array(["Oslo", "Rome", None])[CODES],
        day=pd.date_range("2024-01-01", periods=90),
        email=[f"person{row}@example.com" for row in range(90)],
    )
    model = estimator_class(random_state=0, **options).fit(frame, CODES)
    loaded = save_and_load(model)
    assert_identical(loaded.predict(frame), model.predict(frame))
    assert_identical(getattr(loaded, method)(frame), getattr(model, method)(frame))
    assert_same_attributes(loaded, model, dropped=["oof_prediction_"])
    assert b"example.com" not in path.read_bytes()
    assert save_and_load(model.networks_[0]).sizes == model.networks_[0].sizes


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["é", '"\n', "\ud800"], "U9"),
        np.array([-1, 5, 7], np.int8),
        np.array([0, 2**63 + 1, 2**64 - 1], np.uint64),
        np.array([1, 2, 3], np.float32),
        np.array([True, False, True]),
        np.array(["2020-01-01", "2021-01-01", "1900-01-01"], "datetime64[D]"),
        np.array([1, 2, 10**18 + 1], "datetime64[ns]"),
        np.array([1, 2, 3], "timedelta64[h]"),
    ],
    ids=lambda labels: labels.dtype.name,
)
def test_labels_keep_their_dtype(labels, save_and_load):
    model = MLPClassifier(**DEFAULT_OPTIONS).fit(X, labels[CODES])
    loaded = save_and_load(model)
    assert_identical(loaded.classes_, np.unique(labels))
    assert_identical(loaded.predict(X), model.predict(X))


def test_parameters_load_as_plain_data_or_as_defaults(path, save_and_load):
    model = MLPClassifier(
        hidden_layer_sizes=np.array([3, 2]),
        activation=("tanh", "relu"),
        alpha=np.float32(0.5),
        max_iter=np.int64(2),
        n_iter_no_change=np.inf,
        shuffle=np.False_,
        class_weight={np.int64(0): 2.0, 1: np.float64(3)},
        random_state=np.random.RandomState(0),
        scoring=lambda *_: 0.0,
    ).fit(X, CODES)
    changed = {"hidden_layer_sizes": [3, 2], "random_state": None, "scoring": None}
    assert save_and_load(model).get_params() == model.get_params() | changed
    header = path.read_bytes()[8 : 8 + int.from_bytes(path.read_bytes()[:8], "little")]
    json.loads(json.loads(header)["__metadata__"]["fastmlp"], parse_constant=pytest.fail)


def test_table_metadata_persists_until_the_model_is_refitted(path):
    table = {"targets": ["y"], "$": {"auc": np.inf, 1: (date(2024, 1, 1), b"\xff")}}
    MLPRegressor(**DEFAULT_OPTIONS).fit(X, CODES).save(path, table=table)
    first, loaded = path.read_bytes(), copy.deepcopy(load(path))
    loaded.save(path)
    assert storage.read(path).table == table
    assert path.read_bytes() == first
    loaded.fit(X, -CODES).save(path)
    assert storage.read(path).table == {}


def test_a_subclass_loads_as_the_class_that_it_extends(save_and_load):
    class Subclass(MLPRegressor):
        pass

    assert type(save_and_load(Subclass(**DEFAULT_OPTIONS).fit(X, CODES))) is MLPRegressor


def test_a_model_that_could_not_be_loaded_replaces_no_file(path):
    model = MLPRegressor(**DEFAULT_OPTIONS).fit(X, CODES)
    model.save(path)
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        TabularRegressor().save(path)
    with pytest.raises(ValueError, match="n_threads"):
        copy.copy(model).set_params(n_threads=0).save(path)
    model.coefs_[0][0, 0] = np.nan
    with pytest.raises(ValueError, match=r"Cannot save.*NaN"):
        model.save(path)
    assert path.read_bytes() == before
