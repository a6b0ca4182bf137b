"""The gradient of each row's outputs with respect to the parameters of dense layers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmlp.engines.arrays import head
from fastmlp.engines.arrays.passes import ModelLike, backward, forward
from fastmlp.model.primitives import Array

BLOCK_ROW_COUNT = 256
"""The rows to pass at once: enough for BLAS's full speed, and few enough for the cache."""


def iter_row_gradients(model: ModelLike, inputs: Any, parameter_indices: Array) -> Iterator[Array]:
    """Yield ∂output/∂parameter for each output in turn, with shape (parameter_indices, rows).

    `parameter_indices` must be increasing. Each result overwrites the previous one.
    """
    inputs = inputs if isinstance(inputs, np.ndarray) else inputs.toarray()
    cache, row_count = forward(model, inputs), len(inputs)
    gradients = np.empty((len(parameter_indices), row_count))
    for one_hot in np.eye(cache.z.shape[1]):
        output_delta = head.compute_delta(model.architecture, cache.z, one_hot)
        deltas = backward(model, cache, output_delta).deltas
        for tensor in model.architecture.tensors:
            start, stop = np.searchsorted(parameter_indices, (tensor.start, tensor.stop))
            out, delta = gradients[start:stop], deltas[tensor.layer].T.copy()
            is_bias = tensor.name == "bias"
            x = np.ones((1, row_count)) if is_bias else cache.layers[tensor.layer].x.T.copy()
            if len(out) == len(x) * len(delta):  # Broadcasting is three times as fast as indexing.
                np.multiply(x[:, None], delta, out=out.reshape(len(x), len(delta), row_count))
            else:
                i, j = np.divmod(parameter_indices[start:stop] - tensor.start, len(delta))
                np.multiply(x[i], delta[j], out=out)
        yield gradients
