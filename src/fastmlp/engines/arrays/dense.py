"""The forward and backward passes of a dense layer. Rows are examples."""

from typing import NamedTuple

from fastmlp.engines.arrays.namespace import get_namespace
from fastmlp.model.activations import ActivationFormulas
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array


class DenseCache(NamedTuple):
    """The forward pass's values that the backward pass needs."""

    x: Array
    z: Array
    a: Array
    gain: Array | float  # The factor on a, from dropout and the residual scale.
    output: Array


def compute_weighted_sum(tensors: dict[str, Array], x: Array) -> Array:
    z = x @ tensors["weights"]
    return z + tensors["bias"] if "bias" in tensors else z


def forward(
    layer: Dense,
    activation: ActivationFormulas,
    tensors: dict[str, Array],
    x: Array,
    dropout_scale: Array | float,
) -> DenseCache:
    z = compute_weighted_sum(tensors, x)
    a = activation.value(z)
    gain = dropout_scale * (layer.residual or 1.0)
    output = gain * a
    if layer.residual:
        output = output + _resize_rows(x, layer.units)
    return DenseCache(x, z, a, gain, output)


def compute_delta(activation: ActivationFormulas, cache: DenseCache, grad_output: Array) -> Array:
    """Return δ = ∂loss/∂z, given `grad_output` = ∂loss/∂output."""
    return grad_output * cache.gain * activation.derivative(cache.z, cache.a)


def compute_gradients(layer: Dense, cache: DenseCache, delta: Array) -> dict[str, Array]:
    weights = cache.x.T @ delta
    return {
        "weights": weights if layer.mask is None else weights * layer.mask,
        "bias": delta.sum(axis=0),
    }


def compute_grad_input(
    layer: Dense, tensors: dict[str, Array], grad_output: Array, delta: Array
) -> Array:
    """Return ∂loss/∂x, including the skip connection's term."""
    grad_input = delta @ tensors["weights"].T
    return grad_input + _resize_rows(grad_output, layer.inputs) if layer.residual else grad_input


def _resize_rows(values: Array, width: int) -> Array:
    """Truncate or zero-pad each row of `values` to `width`."""
    padding = max(0, width - values.shape[1])
    return get_namespace(values).pad(values[:, :width], ((0, 0), (0, padding)))
