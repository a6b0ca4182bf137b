"""The forward and backward passes of an embedding layer."""

from typing import NamedTuple

import numpy as np

from fastmlp.engines.arrays.namespace import get_namespace, scatter_add_rows
from fastmlp.model.architecture import Model
from fastmlp.model.layers import CHANNEL_COUNT, Embedding
from fastmlp.model.primitives import Array, minimum, where


class EmbeddingCache(NamedTuple):
    """The forward pass's values that the backward pass needs."""

    lower_indices: Array  # (examples, inputs): the table row at or below each position.
    fractions: Array  # (examples, inputs, 1): the interpolation weight of the next row.
    tables: Array
    output: Array


def compute_unscaled_tables(layer: Embedding, tensors: dict[str, Array]) -> Array:
    """Return the concatenated tables of all inputs, before multiplication by `scale`."""
    shift = tensors["shift"]
    return tensors["base"] + where(
        _get_ordered_mask(layer, shift), _compute_centered_cumsum(layer, shift), shift
    )


def compute_scaled_tables(layer: Embedding, tensors: dict[str, Array]) -> Array:
    """Return the concatenated tables that the layer interpolates."""
    return compute_unscaled_tables(layer, tensors) * tensors["scale"].repeat(layer.knots, axis=0)


def forward(layer: Embedding, tensors: dict[str, Array], positions: Array) -> EmbeddingCache:
    tables = compute_unscaled_tables(layer, tensors)
    last_knots = np.array(layer.knots, dtype=positions.dtype) - 1
    positions = positions.clip(0, last_knots)
    lower_knots = minimum(get_namespace(positions).floor(positions), last_knots - 1)
    lower_indices, fractions = (
        layer.starts[:-1] + lower_knots.astype(int),
        (positions - lower_knots)[..., None],
    )
    lower_values = tables[lower_indices]
    values = tensors["scale"] * (
        lower_values + fractions * (tables[lower_indices + 1] - lower_values)
    )
    return EmbeddingCache(
        lower_indices, fractions, tables, values.reshape(len(positions), layer.units)
    )


def embed_inputs(model: Model, inputs: Array) -> Array:
    """Return the inputs of the model's first dense layer."""
    layer, inputs = model.architecture.layers[0], inputs.astype(model.parameters.dtype)
    return forward(layer, model.views[0], inputs).output if isinstance(layer, Embedding) else inputs


def compute_gradients(
    layer: Embedding, tensors: dict[str, Array], cache: EmbeddingCache, grad_output: Array
) -> dict[str, Array]:
    grad_output = grad_output.reshape(-1, layer.inputs, CHANNEL_COUNT)
    row_count, input_indices = len(cache.tables), _get_input_indices(layer)
    grad_scaled_tables = scatter_add_rows(
        row_count, cache.lower_indices, (1 - cache.fractions) * grad_output
    )
    grad_scaled_tables = grad_scaled_tables + scatter_add_rows(
        row_count, cache.lower_indices + 1, cache.fractions * grad_output
    )
    grad_tables = grad_scaled_tables * tensors["scale"][input_indices]
    return {
        "base": get_namespace(grad_tables).zeros_like(grad_tables),  # Frozen.
        # For ordered inputs: the reverse cumulative sum, minus half the total.
        "shift": where(
            _get_ordered_mask(layer, grad_tables),
            grad_tables - _compute_centered_cumsum(layer, grad_tables),
            grad_tables,
        ),
        "scale": scatter_add_rows(layer.inputs, input_indices, grad_scaled_tables * cache.tables),
    }


def compute_grad_input(
    tensors: dict[str, Array], cache: EmbeddingCache, grad_output: Array
) -> Array:
    """Return ∂loss/∂position for each example and input."""
    slopes = tensors["scale"] * (
        cache.tables[cache.lower_indices + 1] - cache.tables[cache.lower_indices]
    )
    return (grad_output.reshape(*grad_output.shape[:-2], *slopes.shape) * slopes).sum(axis=-1)


def _get_input_indices(layer: Embedding) -> Array:
    """Return the input index of each row of the concatenated tables."""
    return np.arange(layer.inputs).repeat(layer.knots)


def _get_ordered_mask(layer: Embedding, reference_array: Array) -> Array:
    """Return a (table rows, 1) mask of ordered inputs, in `reference_array`'s namespace."""
    return get_namespace(reference_array).asarray(np.repeat(layer.ordered, layer.knots)[:, None])


def _compute_centered_cumsum(layer: Embedding, values: Array) -> Array:
    """Return the cumulative sum of `values` within each table, minus half that table's total."""
    # One cumulative sum spans all tables; float64 keeps later tables from losing precision.
    sums = get_namespace(values).pad(values.cumsum(axis=0, dtype="float64"), ((1, 0), (0, 0)))
    midpoints = (sums[layer.starts[:-1]] + sums[layer.starts[1:]]) / 2
    return (sums[1:] - midpoints[_get_input_indices(layer)]).astype(values.dtype)
