import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmlp
from fastmlp import Activation, Network

X = np.random.default_rng(0).normal(size=(12, 2))
Y = 1.0 * (X[:, :1] * X[:, 1:] > 0)
TANH = Activation("tanh", np.tanh, lambda z: np.cosh(z) ** -2)


@pytest.mark.parametrize("activation", ["identity", Activation("line", lambda z: z, lambda z: 1)])
@pytest.mark.parametrize(
    ("solver", "expected"),
    [
        # J = w²/2, so g = w. These are two steps from w = 1 at α = 0.1, computed by hand.
        ("nesterov", 0.81 - 0.1 * (0.81 + 0.9 * 1.71)),
        ("adagrad", 0.9 - 0.1 * 0.9 / 1.81**0.5),
        ("rmsprop", 0.0),  # The first step is α / √0.01 = 1.
    ],
)
def test_two_steps_match_values_computed_by_hand(solver, expected, activation):
    network = Network([1, 1], activation, bias=False)
    network.weights = [[[1.0]]]
    network.train([1], [0], 2, 0.1, solver)
    assert_allclose(network.weights[0], expected, atol=1e-6)


@pytest.mark.parametrize("solver", ["nesterov", "adagrad", "rmsprop"])
def test_solvers_match_pytorch_across_calls(solver):
    torch = pytest.importorskip("torch")
    network = Network([2, 4, 1], "tanh", frozen_layers=[], train_biases=[False, True])
    module = network.to_torch()
    optimizer = {
        "nesterov": lambda p: torch.optim.SGD(p, 0.01, momentum=0.9, nesterov=True),
        "adagrad": lambda p: torch.optim.Adagrad(p, 0.01),
        "rmsprop": lambda p: torch.optim.RMSprop(p, 0.01),
    }[solver](module.parameters())
    for _ in range(20):
        optimizer.zero_grad()
        (((module(torch.tensor(X)) - torch.tensor(Y)) ** 2).mean() / 2).backward()
        optimizer.step()
    for _ in range(2):
        network.train(X, Y, 10, 0.01, solver)
    assert_allclose(network.model.parameters, Network.from_torch(module).model.parameters, 1e-9)


@pytest.mark.parametrize("solver", ["nesterov", "adagrad", "rmsprop"])
def test_default_learning_rates_learn_xor(solver):
    inputs, targets = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    network = Network([2, 4, 1], ["tanh", "sigmoid"])
    network.train(inputs, targets, solver=solver)
    assert network.forward(inputs).round().ravel().tolist() == targets


@pytest.mark.parametrize("activation", ["tanh", TANH], ids=["compiled", "arrays"])
@pytest.mark.parametrize("solver", ["step", "sgd", "nesterov", "rmsprop", "adamw", "lbfgs"])
def test_a_layer_frozen_between_calls_keeps_its_parameters(solver, activation):
    network = Network([2, 3, 3, 1], activation, weight_decay=0.01)

    def train_network():
        return network.step(X, Y) if solver == "step" else network.train(X, Y, 3, solver=solver)

    train_network()
    network.frozen_layers = [0, -1]
    before = network.weights.copy() + network.biases.copy()
    train_network()
    after = network.weights.copy() + network.biases.copy()
    assert [(old != new).any() for old, new in zip(before, after, strict=True)] == [0, 1, 0] * 2


def test_frozen_layers_are_stored_and_stay_in_the_cost(tmp_path):
    network = Network([2, 3, 1], weight_decay=0.1, frozen_layers=np.array([-2]))
    network.save(tmp_path / "network.fastmlp")
    assert fastmlp.load(tmp_path / "network.fastmlp").frozen_layers == [0]
    assert_array_equal(pickle.loads(pickle.dumps(network)).frozen_layers, [-2])
    assert_allclose(network.step(X, Y), Network([2, 3, 1], weight_decay=0.1).cost(X, Y))


def test_a_checkpoint_of_other_frozen_layers_is_refused(tmp_path):
    def interrupt_training(epoch):
        raise KeyboardInterrupt

    network = Network([2, 3, 1], frozen_layers=[0])
    with pytest.warns(UserWarning, match="interrupted"):
        network.train(X, Y, 2, callbacks=[interrupt_training], checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="frozen_layers"):
        Network([2, 3, 1], frozen_layers=[1]).train(X, Y, 2, checkpoint=tmp_path / "run")


@pytest.mark.parametrize("value", [0, "0", [2], [-3], [0.0], [True], [[0]], [0, 1]], ids=repr)
@pytest.mark.parametrize("method", ["step", "train"])
def test_invalid_frozen_layers_raise_value_error(value, method):
    with pytest.raises(ValueError, match="frozen_layers"):
        getattr(Network([2, 3, 1], frozen_layers=value), method)(X, Y)
