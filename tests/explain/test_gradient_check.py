import math

import numpy as np
import pytest

from fastmlp import Network
from fastmlp.data.dataset import Dataset
from fastmlp.explain.gradient_check import check_gradients
from fastmlp.model.activations import ELEMENTWISE_ACTIVATIONS

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(5, 3)), RNG.dirichlet([1, 1], size=5)


@pytest.mark.parametrize("activation", sorted(set(ELEMENTWISE_ACTIVATIONS) - {"step"}))
def test_gradients_match_for_every_activation(activation):
    mask = [[1, 0, 1], [0, 1, 1], [1, 1, 0]]
    options = {"weight_decay": 0.1, "residual": True, "connections": [mask, None, None]}
    check = Network([3, 3, 4, 2], [activation] * 2 + ["tanh"], **options).check_gradients(X, Y)
    assert check.passed
    assert [layer.compared for layer in check.layers] == [9, 16, 10]


@pytest.mark.parametrize(
    ("output", "loss"),
    [
        ("softmax", "squared_error"),
        ("softmax", "cross_entropy"),
        ("sigmoid", "cross_entropy"),
        ("identity", "absolute_error"),
        ("identity", "huber"),
        ("identity", "quantile"),
        ("exp", "poisson"),
    ],
)
def test_gradients_match_for_every_loss_in_float32(output, loss):
    network = Network([3, 4, 2], ["tanh", output], loss=loss, precision="float32")
    assert network.check_gradients(X, Y).error < 1e-8


def test_a_wrong_gradient_is_reported_for_its_layer():
    network = Network([3, 4, 2])
    (first, second), biases = network.gradients(X, Y)
    wrong = np.concatenate([first.T.ravel(), biases[0], 1.001 * second.T.ravel(), biases[1]])
    check = check_gradients(network.model, Dataset.from_arrays(X, Y), 0.0, wrong)
    assert not check
    assert [line.split()[-1] for line in str(check).splitlines()[1:]] == ["agrees", "DIFFERS"]


def test_layers_up_to_a_step_activation_are_skipped():
    check = Network([3, 3, 3, 2], ["tanh", "step", "sigmoid"]).check_gradients(X, Y)
    assert ["step" in layer.note for layer in check.layers] == [True, True, False]
    assert check.passed
    assert not Network([3, 2], "step").check_gradients(X, Y).passed


def test_non_differentiable_points_are_skipped_with_a_note():
    network = Network([2, 2, 1], ["relu", "sigmoid"], bias=False)
    network.weights[0] = [[1, -1], [1, 1]]
    check = network.check_gradients([1, 1], 0)
    assert check.passed
    assert check.layers[0].compared == 2
    assert "not differentiable" in check.layers[0].note


def test_a_vanished_gradient_does_not_fail_the_check():
    check = Network([3, *[2] * 20, 2]).check_gradients(X, Y)
    assert math.isnan(check.layers[0].error)
    assert "too small" in check.layers[0].note
    assert check.passed


def test_gradients_match_with_an_embedding(tabular_network):
    check = tabular_network.check_gradients([[0.3, 2], [1.6, 0]], [1, 0])
    assert max(layer.error for layer in check.layers) < 1e-8
