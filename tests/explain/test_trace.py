import json
import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmlp import Network

X = [0.5, -1.0, 2.0]
BATCH = [X, [1.0, 0.25, -0.5], [-2.0, 0.0, 1.0]]
MASK = [[1, 0, 1], [0, 1, 1], [1, 1, 0]]
CASES = {
    "plain": ({"sizes": [3, 3, 2], "weight_decay": 0.1}, [0.2, 0.9]),
    "frozen": ({"sizes": [3, 3, 2], "train_biases": False}, [0.2, 0.9]),
    "frozen layer": ({"sizes": [3, 3, 2], "frozen_layers": [0], "weight_decay": 0.1}, [0.2, 0.9]),
    "local": ({"sizes": [3, 3, 1], "connections": [MASK, None], "bias": False}, 1),
    "binary": ({"sizes": [3, 2], "loss": "cross_entropy"}, [1, 0]),
    "softmax": ({"sizes": [3, 4], "activation": "softmax", "loss": "cross_entropy"}, 2),
    "residual": ({"sizes": [3, 4, 2, 3, 3, 2], "activation": "tanh", "residual": True}, [-1, 1]),
    "huber": ({"sizes": [3, 3, 1], "activation": "relu", "loss": "huber"}, 4),
}
parametrize_cases = pytest.mark.parametrize(("options", "y"), CASES.values(), ids=CASES)


@parametrize_cases
def test_a_trace_matches_step_and_does_not_modify_the_network(options, y):
    network = Network(**options)
    trace = network.trace(X, y, learning_rate=0.3)
    assert_array_equal(network.model.parameters, Network(**options).model.parameters)
    assert_allclose(trace.output, network.forward(X))
    assert_allclose(trace.cost, network.step(X, y, learning_rate=0.3))
    for layer, inputs, w, b in zip(
        trace.layers, trace.activations, network.weights, network.biases, strict=False
    ):
        assert_allclose(layer.z, layer.weights @ inputs + (layer.biases if b.size else 0))
        assert_allclose(layer.weight_gradient, np.outer(layer.delta, inputs) * (w != 0))
        assert_allclose(layer.new_weights, w)
        assert_allclose(layer.new_biases, b)


@parametrize_cases
@pytest.mark.parametrize("is_batch", [False, True])
def test_the_printed_equations_evaluate_to_their_results(options, y, is_batch):
    functions = vars(math) | {"sigmoid": lambda z: 1 / (1 + math.exp(-z))}
    functions["relu"] = lambda z: max(z, 0)
    symbols = {"×": "*", "½ ": "0.5*", "²": "**2", "[": "(", "]": ")"}
    text = str(Network(**options).trace(*((BATCH, [y] * 3) if is_batch else (X, y))))
    equations = re.findall(r"^  [^=←\n]+ [=←] (.+) = ([-+.e\d]+)$", text, re.MULTILINE)
    equations = [pair for pair in equations if not re.search("Σ|∂|huber", pair[0])]
    assert len(equations) >= 2 * sum(options["sizes"][1:])
    for expression, result in equations:
        for symbol, python in symbols.items():
            expression = expression.replace(symbol, python)
        assert eval(expression, functions) == pytest.approx(float(result), abs=1e-7), expression


def test_matrices_name_their_axes_and_wide_layers_are_truncated():
    text = str(Network([300, 50, 2]).trace(np.ones(300), [0, 1]))
    assert "W(1)  (rows: units of layer 2; columns: units of layer 1)" in text
    assert "… and 42 more units" in text
    assert len(text) < 15_000


def test_html_and_json_contain_the_values():
    trace = Network([3, 2]).trace(X, [0, 1])
    page = ElementTree.fromstring(f"<div>{trace._repr_html_()}</div>")
    assert f"{trace.layers[0].new_weights[1, 2]:.9g}" in [cell.text for cell in page.iter("td")]
    layer = json.loads(json.dumps(trace.to_dict()))["layers"][0]
    assert layer["delta"] == trace.layers[0].delta.tolist()


def test_a_trace_requires_dense_layers(tabular_network):
    with pytest.raises(ValueError, match="embedding"):
        tabular_network.trace([0, 1], 1)


def test_a_deep_trace_displays_a_summary_and_prints_every_equation():
    trace = Network([3, *[24] * 152, 2], "tanh").trace(X, [0, 1])
    for display in (repr(trace), trace._repr_html_()):
        assert len(display) < 2000
        assert "153 weight layers" in display
        assert f"{trace.cost:.9g}" in display
        assert f"{np.linalg.norm(trace.layers[0].weight_gradient):.3g}" in display
    assert str(trace).count("Forward to layer") == 153


def test_a_shallow_trace_displays_every_equation():
    trace = Network([3, 3, 2]).trace(X, [0, 1])
    assert repr(trace) == str(trace)


@parametrize_cases
def test_a_batch_is_the_mean_of_its_examples_and_matches_step(options, y):
    network = Network(**options)
    trace = network.trace(BATCH, [y] * 3, 0.3)
    examples = [network.trace(x, y, 0.3) for x in BATCH]
    assert_allclose(trace.losses, [example.loss for example in examples])
    assert_allclose(trace.cost, network.step(BATCH, [y] * 3, 0.3))
    for index, layer in enumerate(trace.layers):
        example_layers = [example.layers[index] for example in examples]
        assert_allclose(layer.delta, [item.delta for item in example_layers])
        gradients = [item.weight_gradient for item in example_layers]
        assert_allclose(layer.weight_gradient, np.mean(gradients, axis=0))
        assert_allclose(layer.new_weights, network.weights[index])
        assert_allclose(layer.new_biases, network.biases[index])


def test_a_batch_shows_the_mean_and_the_penalty_and_truncates_its_examples():
    network, inputs = Network([3, 1], weight_decay=0.1), np.tile(BATCH, (4, 1))
    text = str(network.trace(inputs, np.ones(12)))
    assert "Cost: J = (1/m) Σ J(x, y) + (λ/2) Σ W²" in text
    assert f"{network.gradients(inputs, np.ones(12))[0][0][0, 2]:.9g}" in text
    assert ("Example 8" in text, "Example 9" in text) == (True, False)
    assert "… and 4 more examples" in text


@pytest.mark.parametrize("inputs", [X, BATCH])
@pytest.mark.parametrize("depth", [1, 20])
def test_without_targets_a_trace_has_the_forward_pass_only(inputs, depth):
    network = Network([3, *[2] * depth, 1], weight_decay=0.1)
    trace = network.trace(inputs)
    assert_allclose(trace.output, network.forward(inputs))
    assert json.loads(json.dumps(trace.to_dict()))["layers"][0]["delta"] is trace.cost is None
    assert f"h = ({trace.output.flat[0]:.9g})" in str(trace)
    for text in (str(trace), repr(trace), trace._repr_html_(), trace.to_latex()):
        assert not re.search("δ|delta|Cost|Update", text)
