"""Models that release 0.1.0 saved or pickled load, and predict the same values."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from fastmlp import TabularRegressor, load
from fastmlp.cli import main

FIXTURES = Path(__file__).parent / "release_0_1_0"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
MODEL_NAMES = [name for name in EXPECTED if not name.endswith("_continued")]
LOADERS = {
    ".fastmlp": load,
    ".pickle": lambda path: pickle.loads(path.read_bytes()),
    ".joblib": joblib.load,
}
X = np.load(FIXTURES / "rows.npy")
pytestmark = pytest.mark.filterwarnings("ignore:Column .* of values are")


def load_fixture(file_name):
    path = FIXTURES / file_name
    return LOADERS[path.suffix](path)


def assert_same_predictions(model, name):
    rows = pd.read_parquet(FIXTURES / "rows.parquet") if name.startswith("tabular") else X
    for method, expected in EXPECTED[name].items():
        actual = getattr(model, method)(rows)
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
        else:
            assert actual.tolist() == expected


@pytest.mark.parametrize("suffix", [".fastmlp", ".pickle"])
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_python_model_predicts_the_same_and_saves_again(name, suffix, tmp_path):
    model = load_fixture(name + suffix)
    assert_same_predictions(model, name)
    assert_same_predictions(pickle.loads(pickle.dumps(model)), name)
    model.save(tmp_path / "model.fastmlp")
    assert_same_predictions(load(tmp_path / "model.fastmlp"), name)


@pytest.mark.parametrize("suffix", [".fastmlp", ".pickle"])
@pytest.mark.parametrize("name", [name for name in MODEL_NAMES if name.startswith("tabular")])
def test_a_table_model_gains_the_new_parameters_and_refits(name, suffix):
    model = load_fixture(name + suffix)
    is_plain = len(model.networks_) == 1
    parameters, defaults = model.get_params(), type(model)().get_params()
    assert parameters["preset"] == ("plain" if is_plain else "tuned")
    assert ("preset='plain'" in repr(model)) == is_plain
    for key in ("n_estimators", "dropout", "batch_size", "loss", "power"):
        assert vars(model).get(key, "absent") == defaults.get(key, "absent")
    options = {"categorical": None, "ignore": None, "time_column": None, "epochs": 1}
    for estimator in (clone(model), model):
        estimator.set_params(**options).fit(X, (X[:, 0] > 0).astype(int))
        assert (len(estimator.networks_) == 1) == is_plain


def test_a_current_model_with_a_hyperparameter_keeps_its_preset():
    assert pickle.loads(pickle.dumps(TabularRegressor(epochs=3))).preset == "tuned"


def test_a_joblib_model_predicts_the_same():
    assert_same_predictions(load_fixture("tabular_classifier.joblib"), "tabular_classifier")


def test_a_pickled_network_continues_with_its_solver_state():
    network = load_fixture("network.pickle")
    network.train(X, X[:, 0] > 0, epochs=2, solver="adam")
    np.testing.assert_allclose(network.forward(X), EXPECTED["network_continued"], rtol=1e-9)


def test_a_pickled_mlp_continues_with_its_solver_state():
    regressor = load_fixture("mlp_regressor.pickle").partial_fit(X, X**2)
    np.testing.assert_allclose(regressor.predict(X), EXPECTED["mlp_regressor_continued"], rtol=1e-9)


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize(
    ("file_name", "options"),
    [
        ("cli_cost.fastmlp", ["--interval", "0.8"]),
        ("cli_outcome.fastmlp", []),
        ("cli_cost.pickle", ["--interval", "0.8"]),
    ],
)
def test_a_command_line_model_predicts_and_scores_the_same(
    file_name, options, is_saved_again, tmp_path, capfd
):
    path = model_path = FIXTURES / file_name
    if is_saved_again or path.suffix == ".pickle":
        load_fixture(file_name).save(model_path := tmp_path / "model.fastmlp")
    output = tmp_path / "predictions.csv"
    arguments = [model_path, FIXTURES / "new_visits.csv", *options, "-o", output]
    assert main(["predict", *map(str, arguments)]) == 0
    expected_frame = pd.read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(pd.read_csv(output), expected_frame, rtol=1e-5)

    assert main(["evaluate", str(model_path), str(FIXTURES / "visits.csv"), "--json"]) == 0
    (actual,) = json.loads(capfd.readouterr().out)["scores"]
    (expected,) = json.loads(path.with_suffix(".json").read_text())["scores"]
    assert actual["model"] == pytest.approx(expected["model"], rel=1e-5)
    assert actual.get("positive") == expected.get("positive")
