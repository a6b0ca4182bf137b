import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmlp import Activation, Network

X = np.random.default_rng(0).normal(size=(20, 2))
Y = np.sin(X[:, :1]) / 2
SINE = Activation("sine", np.sin, np.cos)


@pytest.mark.parametrize("solver", ["sgd", "adam", "lbfgs"])
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_a_custom_tanh_trains_like_the_built_in_one(solver, precision):
    options = {"residual": True, "weight_decay": 0.01, "precision": precision}
    if solver != "lbfgs":
        options["dropout"] = 0.2
    custom = Network([2, 4, 4, 1], Activation("t", np.tanh, lambda z: np.cosh(z) ** -2), **options)
    built_in = Network([2, 4, 4, 1], "tanh", **options)
    for network in (custom, built_in):
        network.step(X, Y, 0.1)
        network.train(X, Y, 5, 0.05, solver, 8 if solver == "adam" else None, validation=(X, Y))
    tolerance = 1e-4 if precision == "float32" else 1e-9
    assert_allclose(custom.history.validation_loss, built_in.history.validation_loss, tolerance)
    assert_allclose(custom.forward(X), built_in.forward(X), atol=tolerance)
    assert_allclose(custom.jacobian(X), built_in.jacobian(X), atol=tolerance)
    assert custom.forward(X).dtype == precision


def test_check_gradients_passes_only_with_the_true_derivative():
    assert Network([2, 3, 1], SINE).check_gradients(X, Y).passed
    wrong = Activation("sine", np.sin, lambda z: -np.cos(z))
    check = Network([2, 3, 1], [wrong, "identity"]).check_gradients(X, Y)
    assert not check.passed
    assert [layer.error < 1e-6 for layer in check.layers] == [False, True]


def test_check_gradients_skips_a_custom_discontinuity_at_zero():
    ramp = Activation("ramp", lambda z: np.maximum(z, 0), lambda z: z > 0)
    network = Network([2, 3, 1], [ramp, "identity"], initializer="he")
    check = network.check_gradients([[0, 0], [1, 1]], [1, 0])  # The first example has z = 0.
    assert check.passed
    assert check.layers[0].note.startswith("3 skipped")


@pytest.mark.parametrize("name", ["f", "relu", "step", "softmax"])
def test_equal_names_do_not_interfere(name):
    sine = Network([2, 1], Activation(name, np.sin, np.cos))
    cosine = Network([2, 1], Activation(name, np.cos, lambda z: -np.sin(z)))
    for network, function in [(sine, np.sin), (cosine, np.cos), (sine, np.sin)]:
        network.train(X, Y, 2, 0.1)
        assert_allclose(network.forward(X), function(X @ network.weights[0].T + network.biases[0]))
        assert network.check_gradients(X, Y).passed
        assert f"a(2) = {name}(z(2))" in str(network.trace(X[0], Y[0]))
        assert repr(network) == f"<Network 2-1: {name}; squared_error>"


def test_a_function_may_write_to_its_argument_and_return_booleans():
    def rectify_in_place(z):
        z[z < 0] = 0
        return z

    network = Network([2, 3, 1], Activation("ramp", rectify_in_place, lambda z: z >= 0))
    assert network.trace(X, Y).layers[0].z.min() < 0
    assert network.check_gradients(X, Y).passed


@pytest.mark.parametrize("method", ["save", "to_c", "to_onnx"])
def test_saving_and_exporting_are_refused_by_name(method, tmp_path):
    with pytest.raises(ValueError, match="custom activation 'sine'"):
        getattr(Network([2, 3, 1], [SINE, "identity"]), method)(tmp_path / "network.out")
    assert not list(tmp_path.iterdir())


def test_a_pickle_refers_to_importable_functions():
    network = Network([2, 3, 1], SINE)
    assert_array_equal(pickle.loads(pickle.dumps(network)).forward(X), network.forward(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": SINE, "device": "gpu"}, "device='gpu'.*'sine'"),
        ({"activation": SINE, "precision": "bfloat16"}, "bfloat16.*'sine'"),
        ({"activation": SINE, "loss": "cross_entropy"}, "sigmoid or softmax"),
        ({"activation": np.sin}, r"Activation\(name, function, derivative\)"),
        ({"activation": "custom"}, "Unknown activation"),
        ({"activation": Activation("f", math.sin, np.cos)}, "function of activation 'f' must map"),
        ({"activation": Activation("f", np.sum, np.cos)}, r"returned shape \(\)"),
        ({"activation": Activation("f", np.sin, lambda z: None)}, "derivative of activation 'f'"),
    ],
)
def test_invalid_networks_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        Network([2, 3, 1], **options).train(X, Y, 1)


def test_invalid_fields_are_rejected():
    with pytest.raises(ValueError, match="name must be one line"):
        Activation(np.sin, np.cos, "sine")
    with pytest.raises(TypeError, match="derivative of activation 'sine' must be callable"):
        Activation("sine", np.sin, 1.0)
