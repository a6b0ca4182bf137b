"""The forward and backward passes of a whole network."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from fastmlp.engines.arrays import dense, embedding, head
from fastmlp.engines.arrays.dense import DenseCache
from fastmlp.engines.arrays.embedding import EmbeddingCache
from fastmlp.engines.arrays.namespace import get_namespace
from fastmlp.model.architecture import Architecture
from fastmlp.model.dropout import RANDOM_BITS_RANGE, generate_random_bits
from fastmlp.model.layers import Dense, Embedding
from fastmlp.model.primitives import Array


class ModelLike(Protocol):
    """A `Model`, or an equivalent that holds JAX arrays."""

    @property
    def architecture(self) -> Architecture: ...

    @property
    def parameters(self) -> Array: ...

    @property
    def views(self) -> list[dict[str, Array]]: ...


class DropoutState(NamedTuple):
    """The dropout parameters of one step, for a chunk that starts at `first_row` of the batch."""

    strength: Any  # Multiplies each layer's dropout rate.
    key: Any
    first_row: Any = 0


class ForwardCache(NamedTuple):
    layers: list[Any]  # A DenseCache or an EmbeddingCache per layer.
    z: Array  # The output layer's pre-activations.
    outputs: Array


class BackwardResult(NamedTuple):
    deltas: list[Array]  # Per layer: ∂loss/∂z, or ∂loss/∂output for an embedding.
    gradient: Array  # Flat, and summed over the examples.
    grad_inputs: Array | None  # ∂loss/∂inputs, if requested.


def forward(
    model: ModelLike, inputs: Any, dropout_state: DropoutState | None = None
) -> ForwardCache:
    """Return the outputs for `inputs`, with the intermediate values that `backward` needs."""
    architecture, views = model.architecture, model.views
    x = inputs.astype(model.parameters.dtype, copy=False)
    caches: list[DenseCache | EmbeddingCache] = []
    first_unit = 0
    for index, layer in enumerate(architecture.layers[:-1]):
        if isinstance(layer, Embedding):
            caches.append(embedding.forward(layer, views[index], x))
        else:
            dropout_scale = _compute_dropout_scale(layer, first_unit, x, dropout_state)
            activation = architecture.get_activation(index)
            caches.append(dense.forward(layer, activation, views[index], x, dropout_scale))
        x = caches[-1].output
        first_unit += layer.units
    z = dense.compute_weighted_sum(views[-1], x)
    a = head.compute_outputs(architecture, z)
    return ForwardCache([*caches, DenseCache(x, z, a, 1.0, a)], z, a)


def backward(
    model: ModelLike, cache: ForwardCache, delta: Array, needs_grad_inputs: bool = False
) -> BackwardResult:
    """Backpropagate the output layer's `delta` through the network."""
    architecture, views = model.architecture, model.views
    deltas: list[Array] = []
    gradients: list[dict[str, Array]] = []
    grad_output = delta
    for index, layer in reversed(list(enumerate(architecture.layers))):
        tensors, layer_cache = views[index], cache.layers[index]
        if isinstance(layer, Embedding):
            delta = grad_output
            gradients.insert(0, embedding.compute_gradients(layer, tensors, layer_cache, delta))
            grad_output = embedding.compute_grad_input(tensors, layer_cache, delta)
        else:
            if deltas:  # The output layer's delta is the argument.
                activation = architecture.get_activation(index)
                delta = dense.compute_delta(activation, layer_cache, grad_output)
            gradients.insert(0, dense.compute_gradients(layer, layer_cache, delta))
            if index or needs_grad_inputs:
                grad_output = dense.compute_grad_input(layer, tensors, grad_output, delta)
        deltas.insert(0, delta)
    segments = [gradients[tensor.layer][tensor.name].ravel() for tensor in architecture.tensors]
    return BackwardResult(
        deltas,
        get_namespace(delta).concatenate(segments),
        grad_output if needs_grad_inputs else None,
    )


def compute_jacobian(model: ModelLike, inputs: Array) -> Array:
    """Return ∂output/∂input, of shape (examples, outputs, inputs)."""
    cache = forward(model, inputs)
    jacobian_rows = []
    for one_hot in np.eye(cache.z.shape[1], dtype=cache.z.dtype):
        delta = head.compute_delta(model.architecture, cache.z, one_hot)
        jacobian_rows.append(
            np.asarray(backward(model, cache, delta, needs_grad_inputs=True).grad_inputs)
        )
    return np.stack(jacobian_rows, axis=1)


def _compute_dropout_scale(
    layer: Dense, first_unit: int, x: Array, dropout_state: DropoutState | None
) -> Array | float:
    """Return 0 for each dropped (row, unit) and 1 / (1 - rate) for the others."""
    if dropout_state is None or not layer.dropout:
        return 1.0
    rate = layer.dropout * dropout_state.strength
    row_indices = dropout_state.first_row + np.arange(x.shape[0], dtype=np.uint32)
    unit_indices = np.arange(first_unit, first_unit + layer.units, dtype=np.uint32)
    random_bits = generate_random_bits(dropout_state.key, row_indices[:, None], unit_indices)
    keep_mask = random_bits >= (rate * RANDOM_BITS_RANGE).astype(np.uint32)
    return keep_mask * (1 / (1 - rate)).astype(x.dtype)
