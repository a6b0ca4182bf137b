"""Evaluation of a fitted MLP on blocks of rows, so that working memory is bounded."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmlp.blocks import map_row_blocks
from fastmlp.estimators.inputs import FLOAT_DTYPES, convert_to_float64, validate_features
from fastmlp.model.primitives import Array
from fastmlp.model.validation import is_finite

BLOCK_VALUE_COUNT = 2**21


def predict_in_blocks(mlp: Any, X: Any, decode: Callable[[Any, Array], Array]) -> Array:
    """Return `decode(target, outputs)` for the network's outputs on X."""
    predictor = mlp._get_predictor()
    is_plain = predictor.encoding is None and not hasattr(mlp, "feature_names_in_")
    if is_plain and type(X) is np.ndarray and X.dtype in FLOAT_DTYPES:
        # The kernel checks few rows for NaN itself. Any invalid X continues to the errors below.
        result = predictor.packed_ensemble.try_predict(X)
        if result and result[1]:
            return decode(predictor.target, result[0][0])
    architecture = predictor.models[0].architecture

    def predict_block(block: Array) -> Array:
        outputs = predictor.compute_outputs(block, mlp.n_threads)
        if not is_finite(outputs):
            raise ValueError(
                f"The network's outputs overflowed {outputs.dtype}, on inputs as large as "
                f"{abs(block).max():.3g}. Scale X as the training data was scaled."
            )
        return decode(predictor.target, outputs)

    X = validate_features(mlp, X, architecture.inputs)
    is_zero_copy = type(X) is np.ndarray and X.dtype.kind == "f" and predictor.encoding is None
    values_per_row = 4 * architecture.output.units  # The outputs and the temporaries of `decode`.
    return _map_float_blocks(predict_block, X, values_per_row, 0 if is_zero_copy else X.size)


def map_encoded_blocks(mlp: Any, X: Any, function: Callable[[Array], Array]) -> Array:
    """Apply `function`, which may store every layer's activations, to the scaled rows of X."""
    predictor = mlp._get_predictor()
    architecture, scaling = predictor.models[0].architecture, predictor.encoding
    predictor.models[0].check_parameters()
    X = validate_features(mlp, X, architecture.inputs)
    return _map_float_blocks(
        lambda block: function(block if scaling is None else scaling.encode(block)),
        X,
        architecture.inputs + sum(layer.units for layer in architecture.layers),
        X.size,
    )


def _map_float_blocks(
    function: Callable[[Array], Array], X: Array, values_per_row: int, copied_value_count: int
) -> Array:
    """Apply `function` to blocks of X, converting integers to floats.

    `function` allocates `values_per_row` values per row, and copies `copied_value_count` values
    of X over all blocks.
    """
    apply = function if X.dtype.kind == "f" else lambda block: function(convert_to_float64(block))
    if (row_count := X.shape[0]) == 1:  # For one row, even computing the block size is measurable.
        return apply(X)
    block_row_count = 1 + BLOCK_VALUE_COUNT // (values_per_row + copied_value_count // row_count)
    return map_row_blocks(apply, X, block_row_count)
