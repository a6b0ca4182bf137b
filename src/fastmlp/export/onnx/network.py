"""The ONNX nodes of a network's forward pass."""

from typing import Any

import numpy as np

from fastmlp.engines.arrays.embedding import compute_scaled_tables
from fastmlp.export.onnx.graph import Graph
from fastmlp.export.symbols import Symbol
from fastmlp.model.activations import ACTIVATIONS, LEAKY_RELU_SLOPE, SELU_ALPHA, SELU_SCALE
from fastmlp.model.architecture import Model
from fastmlp.model.layers import Dense, Embedding
from fastmlp.model.primitives import Array, maximum, minimum

NATIVE_OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "relu": ("Relu", {}),
    "sigmoid": ("Sigmoid", {}),
    "softmax": ("Softmax", {"axis": 1}),
    "leaky_relu": ("LeakyRelu", {"alpha": LEAKY_RELU_SLOPE}),
    "elu": ("Elu", {}),
    "selu": ("Selu", {"alpha": SELU_ALPHA, "gamma": SELU_SCALE}),
    "softplus": ("Softplus", {}),
}
"""The ONNX operator and attributes per activation. Any other is exported from its formula."""

NATIVE_IN_FLOAT64 = ("relu", "softmax")  # ONNX Runtime implements the others only in float32.


def add_forward_pass(graph: Graph, model: Model, inputs: Symbol) -> Symbol:
    """Append the layers, computed in the model's dtype, and return outputs in `inputs.dtype`."""
    x = graph.cast(inputs, model.parameters.dtype)
    for layer, tensors in zip(model.architecture.layers, model.views, strict=True):
        if isinstance(layer, Embedding):
            x = _add_embedding_layer(graph, layer, tensors, x)
        else:
            x = _add_dense_layer(graph, layer, tensors, x)
    return graph.cast(x, inputs.dtype)


def _add_dense_layer(graph: Graph, layer: Dense, tensors: dict[str, Array], x: Symbol) -> Symbol:
    z = graph.add_node("MatMul", x, tensors["weights"])
    if layer.bias:
        # ONNX Runtime 1.17 fuses MatMul, Add and an activation into a kernel without float64.
        z = graph.add_node("Add" if z.dtype == np.float32 else "Sum", z, tensors["bias"])
    if layer.activation in (NATIVE_OPERATORS if z.dtype == np.float32 else NATIVE_IN_FLOAT64):
        operator, attributes = NATIVE_OPERATORS[layer.activation]
        a = graph.add_node(operator, z, **attributes)
    else:
        a = ACTIVATIONS[layer.activation].value(z)
    if not layer.residual:
        return a
    if layer.units != layer.inputs:  # Negative padding truncates.
        x = graph.add_node("Pad", x, np.array([0, 0, 0, layer.units - layer.inputs], np.int64))
    return x + layer.residual * a


def _add_embedding_layer(
    graph: Graph, layer: Embedding, tensors: dict[str, Array], x: Symbol
) -> Symbol:
    tables = compute_scaled_tables(layer, tensors)
    table, last_knots = graph.add_constant(tables), np.array(layer.knots) - 1
    positions = minimum(maximum(x, 0), last_knots)
    lower_knots = minimum(graph.floor(positions), last_knots - 1)
    lower_indices = graph.cast(lower_knots, np.int64) + layer.starts[:-1]
    fractions = graph.unsqueeze(positions - lower_knots, axis=2)
    lower_rows, upper_rows = (
        graph.add_node("Gather", table, rows) for rows in (lower_indices, lower_indices + 1)
    )
    return graph.add_node("Flatten", lower_rows + fractions * (upper_rows - lower_rows), axis=1)
