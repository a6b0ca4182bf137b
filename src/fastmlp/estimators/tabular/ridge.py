"""Ridge regression with out-of-fold predictions, for all folds at once."""

from typing import Any

import numpy as np

from fastmlp.model.primitives import Array

MAX_ITERATION_COUNT = 30
N_ITER_NO_CHANGE = 3


def fit_ridge_out_of_fold(
    inputs: Any, targets: Array, weights: Array, folds: Array, l2_penalty: float
) -> tuple[Array, Array]:
    """Return the folds' mean (inputs, outputs) coefficients, and the out-of-fold predictions.

    `inputs` is a dense or sparse float32 matrix, and `targets` are centred. Conjugate gradients
    stop at the least out-of-fold error, which regularises as much more as the data needs.
    """
    (row_count, output_count), fold_count = targets.shape, folds.max() + 1
    # Each fold and output is one right-hand side, in which the fold's own rows have no weight.
    row_weights = weights[:, None] * (folds[:, None] != np.arange(fold_count))
    row_weights = row_weights.repeat(output_count, axis=1).astype(np.float32)
    residual = inputs.T @ (row_weights * np.tile(targets.astype(np.float32), fold_count))
    coefficients, direction = np.zeros_like(residual), residual.copy()
    predictions, residual_norm = np.zeros_like(row_weights), _sum_products(residual, residual)
    best = np.inf, 0, coefficients, targets
    for iteration in range(MAX_ITERATION_COUNT):
        projected = inputs @ direction
        curvature = inputs.T @ (row_weights * projected) + l2_penalty * direction
        step = residual_norm / _sum_products(direction, curvature)
        coefficients = coefficients + step * direction
        predictions += step * projected
        residual -= step * curvature
        previous_norm, residual_norm = residual_norm, _sum_products(residual, residual)
        direction = residual + residual_norm / previous_norm * direction

        out_of_fold = predictions.reshape(row_count, fold_count, -1)[np.arange(row_count), folds]
        error = weights @ np.square(out_of_fold - targets).sum(axis=1)
        if error < best[0] * (1 - 1e-4):
            best = error, iteration, coefficients, out_of_fold
        elif iteration >= best[1] + N_ITER_NO_CHANGE:
            break
    return best[2].reshape(-1, fold_count, output_count).mean(axis=1), best[3]


def _sum_products(first: Array, second: Array) -> Array:
    """Return each column's dot product, kept above 0 so that a solved system takes no step."""
    return np.maximum(np.einsum("ij,ij->j", first, second), np.float32(1e-20))
