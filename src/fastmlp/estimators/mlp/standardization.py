"""`standardize=True`: running column statistics, and the scalings of X and y that follow them."""

from dataclasses import replace
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from fastmlp.data.arrays import RowArray, is_large_array, iter_buffer_slices
from fastmlp.estimators.inputs import ValidatedData
from fastmlp.estimators.targets import reshape_to_columns
from fastmlp.model.primitives import Array
from fastmlp.predictor import Numbers, Predictor
from fastmlp.tables.scaling import Scaling

BOUNDED_ACTIVATIONS = ("sigmoid", "tanh", "step")  # Their targets are never scaled.
CONSTANT_TOLERANCE = 16 * np.finfo(np.float64).eps  # A smaller deviation / mean is rounding error.

# A column is rescaled when its statistics differ from its scaling by more than a factor. That
# invalidates the weights that read it, so the factor is large after `WARMUP_ROW_COUNT` rows.
WARMUP_ROW_COUNT, WARMUP_RESCALE_FACTOR, RESCALE_FACTOR = 100, 2, 10

type Method = Literal["center", "deviation", "root_mean_square"]
"""How a column is scaled. The last two only divide, which preserves zeros and signs."""


class Statistics(NamedTuple):
    row_count: int
    total_weight: float
    mean: Array
    deviation: Array


class Scaler(NamedTuple):
    """A scaling, and the running statistics that show when it is stale."""

    method: Method
    statistics: Statistics
    scaling: Scaling


class Scalers(NamedTuple):
    inputs: Scaler | None = None
    targets: Scaler | None = None


def update_scalers(
    scalers: Scalers, predictor: Predictor, data: ValidatedData
) -> tuple[Scalers, Predictor]:
    """Return `scalers` with the rows of `data` added, and `predictor` with their scalings."""
    method: Method = "deviation" if sparse.issparse(data.X) else "center"
    method = scalers.inputs.method if scalers.inputs else method
    inputs = _update_scaler(scalers.inputs, method, data.X, data.weights, data.X.dtype)
    target, targets = predictor.target, None
    if target_method := _get_target_method(predictor):
        y = reshape_to_columns(data.y, predictor.models[0].architecture.output.units)
        targets = _update_scaler(scalers.targets, target_method, y, data.weights, np.float64)
    if isinstance(target, Numbers):
        target = Numbers(targets.scaling if targets else None)
    return Scalers(inputs, targets), replace(predictor, encoding=inputs.scaling, target=target)


def restore_scalers(predictor: Predictor, row_count: int) -> Scalers:
    """Return the scalers of a loaded model, taking its scalings for the statistics."""

    def restore_scaler(method: Method, scaling: Scaling) -> Scaler:
        is_constant = (scaling.scale == 1) & (method != "root_mean_square")
        deviation = np.where(is_constant, 0.0, scaling.scale)
        return Scaler(method, Statistics(row_count, row_count, scaling.mean, deviation), scaling)

    encoding: Any = predictor.encoding
    inputs = restore_scaler("center" if encoding.mean.any() else "deviation", encoding)
    if not (isinstance(predictor.target, Numbers) and (method := _get_target_method(predictor))):
        return Scalers(inputs)
    zeros = np.zeros(predictor.models[0].architecture.output.units)
    scaling = predictor.target.scaling or Scaling(zeros, zeros + 1)
    return Scalers(inputs, restore_scaler(method, scaling))


def _get_target_method(predictor: Predictor) -> Method | None:
    activation = predictor.models[0].architecture.output.activation
    if not isinstance(predictor.target, Numbers) or activation in BOUNDED_ACTIVATIONS:
        return None
    return "center" if activation == "identity" else "root_mean_square"


def _update_scaler(
    scaler: Scaler | None, method: Method, values: RowArray, weights: Array | None, dtype: Any
) -> Scaler:
    if scaler is None or scaler.method != method:
        statistics = _compute_statistics(values, weights)
        return Scaler(method, statistics, _build_scaling(method, statistics, dtype))
    is_warming_up = scaler.statistics.row_count < WARMUP_ROW_COUNT
    if not is_warming_up and type(values) is np.ndarray and not is_large_array(values):
        row_count, total_weight, mean, deviation = scaler.statistics
        if (abs(values - mean) <= RESCALE_FACTOR * deviation).all():  # Only count typical rows.
            total_weight += len(values) if weights is None else weights.sum()
            return Scaler(
                method, Statistics(row_count, total_weight, mean, deviation), scaler.scaling
            )
    factor = WARMUP_RESCALE_FACTOR if is_warming_up else RESCALE_FACTOR
    statistics = _merge_statistics(scaler.statistics, _compute_statistics(values, weights))
    old, new = scaler.scaling, _build_scaling(method, statistics, scaler.scaling.mean.dtype)
    is_stale = (new.scale / factor > old.scale) | (old.scale / factor > new.scale)
    is_stale |= abs(new.mean - old.mean) / factor > new.scale / 2
    mean, scale = np.where(is_stale, new.mean, old.mean), np.where(is_stale, new.scale, old.scale)
    return Scaler(method, statistics, Scaling(mean, scale))


def _build_scaling(method: Method, statistics: Statistics, dtype: Any) -> Scaling:
    mean, scale = statistics.mean, statistics.deviation
    if method == "root_mean_square":
        scale = np.hypot(mean, scale)
    scale = np.where(scale > CONSTANT_TOLERANCE * abs(mean), scale, 1)
    return Scaling(np.where(method == "center", mean, 0).astype(dtype), scale.astype(dtype))


def _compute_statistics(values: Any, weights: Array | None) -> Statistics:
    """Return the weighted statistics of each column, in float64."""
    if sparse.issparse(values):
        weights = np.ones(values.shape[0]) if weights is None else weights
        mean, variance = mean_variance_axis(values.astype(np.float64), 0, weights)
        return Statistics(int(np.count_nonzero(weights)), weights.sum(), mean, np.sqrt(variance))
    blocks = (
        _compute_block_statistics(values[rows], None if weights is None else weights[rows])
        for rows in iter_buffer_slices(values)
        if weights is None or weights[rows].any()
    )
    return reduce(_merge_statistics, blocks)


def _compute_block_statistics(block: Array, weights: Array | None) -> Statistics:
    if weights is None:
        weights = np.ones(len(block))
    else:
        block, weights = block[weights > 0], weights[weights > 0]
    fractions = weights / weights.sum()
    # Shift, so that a constant column is exactly 0. Then divide, as the square of 1e200 overflows.
    shifted = np.subtract(block, block[0], dtype=np.float64)
    mean = np.einsum("i,ij->j", fractions, shifted)
    shifted -= mean
    magnitude = np.maximum(shifted.max(axis=0), -shifted.min(axis=0))
    shifted /= np.where(magnitude > 0, magnitude, 1)
    deviation = magnitude * np.sqrt(np.einsum("i,ij,ij->j", fractions, shifted, shifted))
    return Statistics(len(block), weights.sum(), block[0] + mean, deviation)


def _merge_statistics(first: Statistics, second: Statistics) -> Statistics:
    total_weight, shift = first.total_weight + second.total_weight, second.mean - first.mean
    p, q = first.total_weight / total_weight, second.total_weight / total_weight
    within = np.hypot(p**0.5 * first.deviation, q**0.5 * second.deviation)
    deviation = np.hypot(within, (p * q) ** 0.5 * shift)
    row_count = first.row_count + second.row_count
    return Statistics(row_count, total_weight, first.mean + q * shift, deviation)
