import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import fastmlp
from fastmlp import Network
from fastmlp.engines.arrays.engine import CHUNK_ROW_COUNT
from fastmlp.model.initializers import initialize_glorot

BINARY_INPUTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
AND, OR, XOR = [0, 0, 0, 1], [0, 1, 1, 1], [0, 1, 1, 0]
MAZUR = [0.05, 0.10], [0.01, 0.99]


@pytest.fixture
def mazur():
    net = Network([2, 2, 2], train_biases=False)
    net.weights = [[[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]]
    net.biases = [[0.35, 0.35], [0.60, 0.60]]
    return net


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return rng.normal(size=(9, 3)), rng.uniform(size=(9, 2))


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X[:400] / 16, y[:400]


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def train_and_check_fit(net, y, **options):
    net.train(BINARY_INPUTS, y, **options)
    return net.forward(BINARY_INPUTS).round().ravel().tolist() == y


def test_mazurs_example(mazur):
    tolerances = {"rtol": 0, "atol": 1e-8}
    assert_allclose(mazur.forward(MAZUR[0]), [0.751365070, 0.772928465], **tolerances)
    assert_allclose(mazur.step(*MAZUR, learning_rate=0.5), 0.298371109, **tolerances)
    first, second = (w.ravel() for w in mazur.weights)
    assert_allclose(first, [0.149780716, 0.199561432, 0.249751144, 0.299502287], **tolerances)
    assert_allclose(second, [0.358916480, 0.408666186, 0.511301270, 0.561370121], **tolerances)
    assert_allclose(mazur.cost(*MAZUR), 0.291027774, **tolerances)
    mazur.train(*MAZUR, epochs=9999, learning_rate=0.5)
    assert_allclose(mazur.cost(*MAZUR), 3.51019e-5, rtol=1e-5)
    assert_array_equal(mazur.biases, [[0.35, 0.35], [0.60, 0.60]])


def test_cost_gradients_and_step_follow_the_textbook(data):
    (X, Y), decay, rate = data, 0.3, 0.7
    net = Network([3, 4, 2], ["tanh", "sigmoid"], weight_decay=decay)
    (W1, W2), (b1, b2) = copy.deepcopy(net.weights), copy.deepcopy(net.biases)
    a2 = np.tanh(X @ W1.T + b1)
    h = sigmoid(a2 @ W2.T + b2)
    d3 = -(Y - h) * h * (1 - h)
    d2 = (d3 @ W2) * (1 - a2**2)
    cost = ((h - Y) ** 2).sum() / 2 / 9 + decay / 2 * ((W1**2).sum() + (W2**2).sum())
    expected = [d2.T @ X / 9 + decay * W1, d3.T @ a2 / 9 + decay * W2, d2.mean(0), d3.mean(0)]

    assert_allclose(net.cost(X, Y), cost)
    dW, db = net.gradients(X, Y)
    assert_allclose(net.step(X, Y, rate), cost)
    old, new = [W1, W2, b1, b2], [*net.weights, *net.biases]
    for gradient, expected_gradient, before, after in zip(dW + db, expected, old, new, strict=True):
        assert_allclose(gradient, expected_gradient)
        assert_allclose(after, before - rate * expected_gradient)


def test_a_step_neuron_follows_the_perceptron_rule():
    net = Network([2, 1], "step")
    net.weights, net.biases = [[[1.0, -3.0]]], [[0.5]]
    net.step([2, 1], 1, learning_rate=0.25)
    assert (net.weights[0].tolist(), net.biases[0].tolist()) == ([[1.5, -2.75]], [0.75])


@pytest.mark.parametrize(("y", "separable"), [(AND, True), (OR, True), (XOR, False)])
def test_a_step_neuron_learns_only_linearly_separable_targets(y, separable):
    for seed in range(5):
        assert (
            train_and_check_fit(Network([2, 1], "step", random_state=seed), y, epochs=200)
            == separable
        )


def test_hidden_layers_learn_xor_from_most_seeds():
    sigmoid_networks = [Network([2, 3, 2, 1], random_state=seed) for seed in range(10)]
    assert (
        sum(train_and_check_fit(net, XOR, epochs=3000, learning_rate=2) for net in sigmoid_networks)
        >= 8
    )
    step_networks = [Network([2, 8, 1], "step", random_state=seed) for seed in range(10)]
    assert sum(train_and_check_fit(net, XOR, epochs=500) for net in step_networks) >= 8


def test_3_3_1_has_twelve_weights_and_no_biases():
    w, x = np.linspace(-0.4, 0.9, 12), np.array([1.0, 2.0, 0.5])
    net = Network([3, 3, 1], ["relu", "sigmoid"], bias=False)
    net.weights = [w[:9].reshape(3, 3).T, [w[9:]]]
    hidden = np.maximum([w[0:9:3] @ x, w[1:9:3] @ x, w[2:9:3] @ x], 0)
    assert_allclose(net.forward(x), [sigmoid(w[9:] @ hidden)])
    assert [b.shape for b in net.biases] == [(0,), (0,)]


@pytest.mark.parametrize("solver", ["sgd", "adam", "adamw", "lbfgs"])
def test_solvers_lower_the_cost_and_respect_masks_and_frozen_biases(data, solver):
    mask = np.array([[1, 1, 0], [0, 1, 1], [0, 0, 0], [1, 0, 0]])
    net = Network([3, 4, 2], connections=[mask, None], weight_decay=0.01, train_biases=False)
    net.weights[0][:] = 0.3
    biases, before = np.concatenate(net.biases), net.cost(*data)
    net.train(*data, epochs=30, solver=solver)
    assert net.cost(*data) < before
    assert_array_equal(net.weights[0] != 0, mask)
    assert_array_equal(np.concatenate(net.biases), biases)


def test_masked_weights_have_no_effect_after_assignment():
    net = Network([2, 1], "identity", bias=False, connections=[[[1, 0]]])
    net.weights[0][:] = 5
    assert net.forward([1, 1]) == 5


def test_adamw_decay_is_decoupled():
    net = Network([1, 1], "identity", bias=False, weight_decay=0.5)
    net.weights = [[[2.0]]]
    net.train([0], 0, epochs=3, learning_rate=0.1, solver="adamw")
    assert_allclose(net.weights[0], 2 * 0.95**3)


def test_momentum_is_polyaks():
    net = Network([1, 1], "identity", bias=False)
    net.weights = [[[1.0]]]
    net.train([1], 0, epochs=2, learning_rate=0.1, momentum=0.5)
    assert_allclose(net.weights[0], 0.9 - 0.5 * 0.1 - 0.1 * 0.9)


def test_training_resumes_exactly_after_pickling(data):
    uninterrupted, resumed = (Network([3, 5, 2], dropout=0.2) for _ in range(2))
    options = {"solver": "adam", "learning_rate": 0.05}
    history = uninterrupted.train(*data, 10, **options)
    resumed.train(*data, 6, **options)
    resumed = pickle.loads(pickle.dumps(resumed))
    assert_allclose(resumed.train(*data, 4, **options).loss, history.loss[6:])
    assert_allclose(resumed.history.loss, history.loss)
    assert_allclose(resumed.forward(data[0]), uninterrupted.forward(data[0]))


def test_callbacks_stop_training_and_validation_is_recorded(data):
    net, validation_set = Network([3, 2]), (data[0] + 1, data[1])
    history = net.train(
        *data, validation=validation_set, callbacks=[lambda epoch: epoch.number == 7]
    )
    assert len(history.loss) == len(history.validation_loss) == 7
    assert_allclose(history.validation_loss[-1], net.cost(*validation_set))


def test_class_indices_equal_one_hot_rows(data):
    net, classes = Network([3, 4], "softmax", loss="cross_entropy"), np.arange(9) % 4
    expected = -np.log(net.forward(data[0])[range(9), classes]).mean()
    assert_allclose([net.cost(data[0], classes), net.cost(data[0], np.eye(4)[classes])], expected)


def test_divergence_raises_and_preserves_the_weights(data):
    net = Network([3, 2], "identity")
    before = net.weights[0].copy()
    with pytest.raises(ValueError, match="diverged"), np.errstate(all="ignore"):
        net.train(*data, learning_rate=1e3)
    assert_array_equal(net.weights[0], before)


def test_the_residual_form(data):
    net = Network([3, 4, 2, 5, 5, 5, 2], "tanh", residual=True)
    W, b = net.weights, net.biases
    a = np.tanh(data[0] @ W[0].T + b[0])
    for w, bias in zip(W[1:-1], b[1:-1], strict=True):
        a = a @ np.eye(*w.T.shape) + 2 / 4 * np.tanh(a @ w.T + bias)
    assert_allclose(net.forward(data[0]), np.tanh(a @ W[-1].T + b[-1]))


@pytest.mark.parametrize("widths", [[24] * 152, [32, 20, 27, 24] * 38], ids=["even", "uneven"])
def test_152_residual_layers_train_by_default_where_plain_ones_fail(digits, widths):
    def build_network(residual):
        activations = ["relu"] * 152 + ["softmax"]
        return Network([64, *widths, 10], activations, loss="cross_entropy", residual=residual)

    def train_and_score(net, **options):
        net.train(*digits, **options)
        return np.mean(net.forward(digits[0]).argmax(axis=1) == digits[1])

    assert train_and_score(build_network(True), epochs=100) > 0.9
    assert train_and_score(build_network(False), epochs=100, solver="adam") < 0.6
    model = initialize_glorot(
        build_network(True).model.architecture, np.random.RandomState(0), float
    )
    assert train_and_score(Network.from_model(model), epochs=150, solver="adam") > 0.9


def test_initialization_preserves_variance_in_a_deep_relu_network():
    x = np.random.default_rng(0).normal(size=(20, 200))
    size = np.sqrt(np.mean(Network([200] * 31, "relu").forward(x) ** 2))
    assert 0.2 < size < 5


@pytest.mark.parametrize("output", ["identity", "softmax"])
def test_jacobian_matches_finite_differences(output):
    net = Network([3, 5, 4, 2], ["tanh", "gelu", output], residual=True)
    X = np.random.default_rng(0).normal(size=(CHUNK_ROW_COUNT + 1, 3))
    derivatives = [(net.forward(X + h) - net.forward(X - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert_allclose(net.jacobian(X), np.stack(derivatives, axis=2), atol=1e-8)
    assert_allclose(net.jacobian(X[0]), net.jacobian(X)[0])


def test_precision_and_seed(data):
    float32_network = Network([3, 4, 2], precision="float32")
    assert float32_network.forward(data[0]).dtype == np.float32
    assert_allclose(
        float32_network.forward(data[0]), Network([3, 4, 2]).forward(data[0]), rtol=1e-5
    )
    assert Network([3, 4, 2], random_state=1).cost(*data) != Network([3, 4, 2]).cost(*data)


def test_repr_shows_the_architecture():
    net = Network([4, 3, 3, *[8] * 20, 2], ["relu"] * 22 + ["identity"])
    assert repr(net) == "<Network 4-3-3-8×20-2: relu, identity; squared_error>"


def test_forward_and_trace_import_no_heavy_modules():
    script = (
        "import sys, fastmlp; net = fastmlp.Network([2, 1]);"
        "net.forward([0, 1]), str(net.trace([0, 1], 1)), net.cost([0, 1], 1);"
        "print({'numba', 'scipy', 'sklearn', 'matplotlib', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [3]}, "sizes must list"),
        ({"sizes": [3, 0, 1]}, "whole number"),
        ({"sizes": [3, 2.5, 1]}, "whole number"),
        ({"activation": "sigmod"}, "'sigmod'.*Choose from"),
        ({"activation": ["relu"]}, "one entry per weight layer: 2, not 1"),
        ({"activation": ["relu", "softmax"]}, "Softmax over one unit"),
        ({"bias": [0.35, 0.6]}, "True or False"),
        ({"connections": [np.ones((2, 3)), None]}, r"\(3, 2\).*\(2, 3\)"),
        ({"connections": [np.full((3, 2), 0.5), None]}, "only 0 and 1"),
        ({"activation": "tanh", "loss": "cross_entropy"}, "sigmoid or softmax"),
        ({"loss": "quantile", "loss_setting": 1.5}, "below 1"),
        ({"loss_setting": 0.5}, "huber and quantile"),
        ({"activation": "exp", "loss": "tweedie", "loss_setting": 2}, "above 1 and below 2"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"dropout": 1}, "dropout"),
        ({"precision": "half"}, "float64, float32"),
        ({"n_threads": 0}, "n_threads"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        Network(**{"sizes": [2, 3, 1]} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": np.ones((9, 4))}, r"\(rows, 3\).*\(9, 4\)"),
        ({"X": np.ones((0, 3))}, r"\(0, 3\)"),
        ({"X": np.full((9, 3), np.nan)}, "X contains NaN"),
        ({"X": [[1, 2, 3], [1]]}, "rectangular"),
        ({"X": np.full((9, 3), 1j)}, "real numbers"),
        ({"Y": np.ones((2, 9))}, r"\(9, 2\).*\(2, 9\)"),
        ({"Y": np.ones(9)}, r"\(9, 2\).*\(9,\)"),
        ({"Y": np.full((9, 2), np.inf)}, "Y contains NaN or infinity"),
        ({"epochs": 0}, "epochs"),
        ({"learning_rate": np.nan}, "learning_rate"),
        ({"batch_size": 0}, "batch_size"),
        ({"solver": "newton"}, "Unknown solver"),
        ({"schedule": "linear"}, "Unknown schedule"),
        ({"solver": "adam", "momentum": 0.9}, "for the sgd and nesterov solvers"),
        ({"solver": "lbfgs", "batch_size": 3}, "whole set"),
    ],
)
def test_invalid_training_input_raises(data, options, message):
    with pytest.raises(ValueError, match=message):
        Network([3, 2]).train(**{"X": data[0], "Y": data[1]} | options)


@pytest.mark.parametrize(
    ("output", "loss", "y", "message"),
    [
        ("softmax", "cross_entropy", 3, "from 0 to 2"),
        ("softmax", "cross_entropy", -1, "from 0 to 2"),
        ("softmax", "cross_entropy", 0.5, "whole numbers"),
        ("softmax", "cross_entropy", [1, 1, 0], "sum to 1"),
        ("sigmoid", "cross_entropy", [1, -1, 1], "from 0 to 1"),
        ("exp", "poisson", [1, -1, 1], "0 or more"),
        ("exp", "tweedie", [1, -1, 1], "0 or more"),
        ("exp", "gamma", [1, 0, 1], "above 0"),
    ],
)
def test_targets_outside_the_domain_of_the_loss_raise(output, loss, y, message):
    with pytest.raises(ValueError, match=message):
        Network([2, 3], output, loss=loss).cost([0, 1], y)


def test_weights_of_the_wrong_shape_are_rejected_atomically():
    net = Network([2, 3, 1])
    before = net.weights[0].copy()
    with pytest.raises(ValueError, match=r"weights\[1\].*\(1, 3\).*\(3, 1\)"):
        net.weights = [np.ones((3, 2)), np.ones((3, 1))]
    assert_array_equal(net.weights[0], before)


@pytest.mark.parametrize("method", ["step", "sgd", "adam", "lbfgs", "trace"])
def test_train_biases_applies_per_layer(method, tmp_path):
    Network([2, 3, 1], train_biases=[False, True]).save(tmp_path / "network.fastmlp")
    net = fastmlp.load(tmp_path / "network.fastmlp")
    before = net.biases.copy()
    if method == "trace":
        net.biases = [layer.new_biases for layer in net.trace([1, 2], [1]).layers]
    elif method == "step":
        net.step([1, 2], [1])
    else:
        net.train([1, 2], [1], 3, solver=method)
    assert [(old != new).any() for old, new in zip(before, net.biases, strict=True)] == [0, 1]


@pytest.mark.parametrize("name", ["train_biases", "residual", "verbose", "bias"])
@pytest.mark.parametrize("value", ["False", None, 0.5, [False], ["no", "no"]], ids=repr)
def test_a_flag_is_not_taken_by_its_truth_value(name, value):
    with pytest.raises(ValueError, match=name):
        Network([2, 3, 1], **{name: value})


def test_a_trace_names_the_frozen_biases():
    text = str(Network([2, 3, 1], train_biases=[False, True]).trace([1, 2], [1]))
    assert ("b(1) fixed" in text, "b(2) fixed" in text) == (True, False)


def test_progress_in_a_notebook_is_plain_text(monkeypatch, capsys):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    Network([2, 1], verbose=True).train([0, 1], [1], 3)
    assert capsys.readouterr().err.rpartition("\r")[2].startswith("Training 100%  loss 0.")


def test_a_model_file_keeps_the_penalty_and_the_validated_epochs(tmp_path):
    net = Network([2, 1], weight_decay=0.1)
    net.train([0, 1], [1], 2, validation=([0, 1], [1]))
    net.step([0, 1], [1])
    net.save(tmp_path / "network.fastmlp")
    history = fastmlp.load(tmp_path / "network.fastmlp").history
    assert history.validation_epochs == [1, 2]
    assert history.penalty == net.history.penalty
    assert min(history.penalty) > 0
