"""The derivatives of a network's outputs by its inputs, on the compiled engine."""

from collections.abc import Callable
from functools import cache

import numpy as np

from fastmlp.engines.arrays import embedding, head, passes
from fastmlp.model.architecture import Model
from fastmlp.model.layers import Embedding
from fastmlp.model.primitives import Array


def compute_jacobian(model: Model, inputs: Array) -> Array:
    """Return ∂output/∂input, of shape (rows, outputs, inputs).

    NumPy takes custom activations and sparse inputs, which the kernel cannot.
    """
    if model.architecture.custom_activations or not isinstance(inputs, np.ndarray):
        return passes.compute_jacobian(model, inputs)
    architecture, differentiate = model.architecture, load_jacobian_kernel()
    if isinstance(layer := architecture.layers[0], Embedding):
        tensors = model.views[0]
        cache = embedding.forward(layer, tensors, inputs)
        z, jacobian = differentiate(model, cache.output)
        jacobian = embedding.compute_grad_input(tensors, cache, jacobian.swapaxes(0, 1))
        jacobian = jacobian.swapaxes(0, 1)
    else:
        z, jacobian = differentiate(model, inputs)
    if architecture.output.activation == "identity":
        return jacobian
    return head.differentiate_outputs(architecture, z, jacobian)[1]


@cache  # An import statement would cost a tenth of a one-row Jacobian.
def load_jacobian_kernel() -> Callable[[Model, Array], tuple[Array, Array]]:
    """Return `differentiate_dense_layers`, whose module imports Numba."""
    from fastmlp.engines.compiled.runtime.jacobian_kernel import differentiate_dense_layers

    return differentiate_dense_layers
