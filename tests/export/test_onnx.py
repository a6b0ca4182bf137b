import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest

from fastmlp import MLPRegressor, Network, TabularClassifier, TabularRegressor
from fastmlp.export.onnx.graph import Graph
from fastmlp.tables.dates import CYCLE_DAYS, compute_calendar_part

onnxruntime = pytest.importorskip("onnxruntime", reason="ONNX Runtime has no Python 3.15 build")
pytestmark = pytest.mark.filterwarnings("ignore:Column .* of values are", "ignore:Left out as")
DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}


@pytest.fixture
def run(tmp_path):
    def run(model, **columns):
        path = tmp_path / "model.onnx"
        model.to_onnx(path)
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        assert {node_arg.name for node_arg in session.get_inputs()} == set(columns)
        feed = {i.name: np.asarray(columns[i.name], DTYPES[i.type]) for i in session.get_inputs()}
        names = [node_arg.name for node_arg in session.get_outputs()]
        return dict(zip(names, session.run(None, feed), strict=True))

    return run


def make_customers(row_count, seed, scale=1):
    rng = np.random.RandomState(seed)
    seconds = 1.6e9 + scale * rng.uniform(-1e8, 1e8, row_count)
    frame = pd.DataFrame(
        {
            "age": rng.normal(40, 10 * scale, row_count),
            "serial": 1e12 + rng.normal(0, scale, row_count),  # Beyond float32's digits.
            "label": rng.choice(["Zürich", "Oslo", 'a"b', "007"], row_count),
            "member": rng.rand(row_count) < 0.5,
            "joined": pd.to_datetime(seconds.round(), unit="s"),
            "constant": 1,
        }
    )
    y = frame.age / 10 + (frame.label == "Oslo") + frame.joined.dt.day_of_week + frame.serial - 1e12
    for name in ("age", "label", "joined"):
        frame.loc[rng.rand(row_count) < 0.1, name] = None
    return frame, y.to_numpy()


def get_raw_columns(frame):
    return {
        "age": frame.age,
        "serial": frame.serial,
        "label": frame.label.fillna(""),
        "member": frame.member,
        "joined": (frame.joined - pd.Timestamp(0)).dt.total_seconds(),
    }


def make_out_of_distribution_customers():
    frame, _ = make_customers(200, seed=1, scale=3)
    frame.loc[:4, "label"] = ["Atlantis", "7", "7.0", "oslo", "true"]
    frame.loc[5:7, "serial"] = [np.nan, 1e300, -1e300]
    return frame


def test_networks_match_forward(networks, run, assert_close):
    X = np.random.RandomState(0).normal(0, 2, (50, 3))
    for network in networks:
        assert_close(run(network, X=X)["output"], network.forward(X))


def test_saturated_units_stay_finite(networks, run, assert_close):
    X = np.random.RandomState(0).normal(0, 500, (50, 3))
    for network in networks:
        if "exp" not in repr(network):
            expected = network.forward(X)
            actual = run(network, X=X)["output"]
            np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())


def test_mlps_match_predict(mlp, run, assert_close):
    model, X = mlp
    actual = run(model, X=X)
    if isinstance(model, MLPRegressor):
        assert_close(actual["prediction"], model.predict(X))
    else:
        assert_close(actual["probabilities"], model.predict_proba(X))
        assert actual["label"].tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("options", [{"effort": "fast"}, {"preset": "plain", "epochs": 5}])
@pytest.mark.parametrize("targets", [1, 2])
def test_a_regression_takes_raw_columns(options, targets, run, assert_close):
    frame, y = make_customers(300, seed=0)
    y = y if targets == 1 else np.stack([y, np.maximum(y - 8, 0)], axis=1)
    model, new_frame = (
        TabularRegressor(random_state=0, **options).fit(frame, y),
        make_out_of_distribution_customers(),
    )
    assert set(model.columns_[4].parts) == set(CYCLE_DAYS)
    assert_close(run(model, **get_raw_columns(new_frame))["prediction"], model.predict(new_frame))


@pytest.mark.parametrize("edges", [[7], [6, 8]])
def test_a_classifier_takes_raw_columns(edges, precision, run, assert_close):
    frame, y = make_customers(300, seed=0)
    labels = np.array(["low", "mittelgroß", "high"])[np.digitize(y, edges)]
    model = TabularClassifier(effort="fast", precision=precision, random_state=0).fit(frame, labels)
    new_frame = make_out_of_distribution_customers()
    actual = run(model, **get_raw_columns(new_frame))
    assert_close(actual["probabilities"], model.predict_proba(new_frame))
    assert (
        actual["label_"].tolist() == model.predict(new_frame).tolist()
    )  # A column is named "label".
    assert run(model, **get_raw_columns(new_frame[:0]))["probabilities"].shape == (
        0,
        len(edges) + 1,
    )


def make_listings(row_count, seed):
    """Return text, many levels, units and a wide vector, which all affect the target."""
    rng = np.random.RandomState(seed)
    words = np.array(["good", "Bad", "très", "красный", "東京", "old", "new", "big", "ok!", "42"])
    word_indices = rng.randint(len(words), size=(row_count, 6))
    shops, torques = rng.randint(150, size=row_count), rng.randint(50, 400, row_count)
    vectors = rng.randn(row_count, 1100) + rng.randn(row_count, 1)
    frame = pd.DataFrame(
        {
            "review": [" ".join(row) for row in words[word_indices]],
            "shop": [f"Shop é{shop}" for shop in shops],
            "torque": [f"{torque}Nm@ {rng.randint(10, 50)}00rpm" for torque in torques],
            "embedding": list(vectors),
        }
    )
    return frame, (word_indices == 0).sum(axis=1) + 2 * np.sin(shops) + torques / 200 + vectors[
        :, 0
    ]


def test_derived_features_match_predict(run, assert_close):
    model = TabularRegressor(effort="fast", epochs=2, random_state=0).fit(*make_listings(800, 0))
    encoding = model._get_predictor().encoding
    assert {None, "words"} <= {lookup.tokenizer for lookup in encoding.lookups}
    assert encoding.projection is not None
    assert model.columns_[2].has_number
    frame, _ = make_listings(100, seed=1)
    vectors = np.stack(frame.embedding)
    frame.loc[0], vectors[0] = None, np.nan
    for name in ("review", "shop", "torque"):
        frame.loc[1:4, name] = ["", "unseen", frame[name][3].upper(), "Ünïcode 東京 7"]
    columns = {name: frame[name].fillna("") for name in ("review", "shop", "torque")}
    assert_close(run(model, **columns, embedding=vectors)["prediction"], model.predict(frame))


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie", "absolute_error"])
def test_regression_losses_match_predict(loss, run, assert_close):
    rng = np.random.RandomState(0)
    X = rng.randn(200, 2)
    model = TabularRegressor(effort="fast", loss=loss, epochs=3, random_state=0)
    model.fit(X, 100 * rng.gamma(2, np.exp(X[:, 0])))
    assert_close(run(model, X=3 * X)["prediction"], model.predict(3 * X))


def test_unnamed_columns_become_one_matrix_input(run, assert_close):
    rng = np.random.RandomState(0)
    X = np.stack([rng.randn(200), np.ones(200), rng.choice([3, 7.5, 9, np.nan], 200)], axis=1)
    y = X[:, 0] + (X[:, 2] == 7.5) - np.isnan(X[:, 2])
    model = TabularRegressor(effort="fast", categorical=[2], random_state=0).fit(X, y)
    X[:3, 2], X[3, 0] = [0, 8, -1], np.nan
    assert_close(run(model, X=X)["prediction"], model.predict(X))


@pytest.mark.parametrize("part", CYCLE_DAYS)
def test_calendar_parts_match_numpy_over_five_centuries(part):
    graph = Graph()
    graph.add_output("part", compute_calendar_part(graph.add_input("seconds", np.float64), part))
    seconds = np.append(np.arange(-4e9, 14e9, 80_000.5), np.nan)
    session = onnxruntime.InferenceSession(graph.build_model().SerializeToString())
    (actual,) = session.run(None, {"seconds": seconds})
    np.testing.assert_allclose(actual, compute_calendar_part(seconds, part))


def test_non_finite_weights_are_rejected(tmp_path):
    network = Network([2, 1])
    network.weights[0][0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity"):
        network.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_raises_with_the_install_command(tmp_path):
    code = "import sys, fastmlp; sys.modules['onnx'] = None; fastmlp.Network([2, 1]).to_onnx('m')"
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "pip install 'fastmlp[onnx]'" in process.stderr.splitlines()[-1]
