"""Validation of user-supplied numbers and arrays. Required because kernels check no bounds."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array

BLAS_SIZE_LIMIT = 4096  # BLAS has the lowest call overhead, but starts threads on larger arrays.


def is_finite(values: Array) -> bool:
    """Return whether `values` has no NaN or infinity. Allocates only if its sum is not finite."""
    if values.size <= BLAS_SIZE_LIMIT:
        total = np.vdot(values, values)
    else:
        total = np.einsum(values, range(values.ndim), [])
    return math.isfinite(total) or bool(np.isfinite(values).all())


def validate_count(name: str, value: Any) -> int:
    """Return `value` as an int, or raise ValueError unless it is a positive integer."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}.")
    return int(value)


def validate_flag(name: str, value: Any) -> bool:
    """Return `value` as a bool, or raise ValueError unless it is True, False, 1 or 0."""
    if not isinstance(value, (int, np.integer, np.bool_)) or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def validate_number(name: str, value: Any, below: float = math.inf) -> float:
    """Return `value` as a float, or raise ValueError unless 0 <= value < `below`."""
    # Test float first: isinstance with the Real ABC is much slower.
    if not isinstance(value, (float, Real)) or not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be a number, at least 0 and {limit}, not {value!r}.")
    return float(value)


def validate_array(name: str, values: ArrayLike, dtype: DTypeLike) -> Array:
    """Return `values` as a finite array of `dtype`, copied only if necessary."""
    try:
        array = np.asarray(values).astype(dtype, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dense, rectangular array of real numbers.") from error
    if not is_finite(array):
        if np.isfinite(values).all():
            raise ValueError(f"{name} has values too large for {array.dtype}. Scale them down.")
        raise ValueError(f"{name} contains NaN or infinity. Impute or drop those values.")
    return array


def validate_inputs(model: Model, X: ArrayLike) -> Array:
    """Return X with shape (rows, inputs), or (inputs,) for one example."""
    inputs, input_count = validate_array("X", X, model.parameters.dtype), model.architecture.inputs
    if inputs.ndim > 2 or inputs.shape[-1:] != (input_count,) or not inputs.size:
        raise ValueError(
            f"X must have shape (rows, {input_count}), or ({input_count},) for one example, "
            f"but has shape {inputs.shape}."
        )
    return inputs


def validate_examples(model: Model, X: ArrayLike, Y: ArrayLike) -> tuple[Array, Array]:
    """Return X as (rows, inputs) and Y as (rows, outputs), or (rows,) class indices for softmax."""
    inputs, targets = validate_inputs(model, X), validate_array("Y", Y, model.parameters.dtype)
    output, loss = model.architecture.output, model.architecture.loss
    shape, is_softmax = (*inputs.shape[:-1], output.units), output.activation == "softmax"
    inputs = inputs if inputs.ndim == 2 else inputs[None]
    if is_softmax and targets.ndim <= 1 and targets.shape != shape and targets.size == len(inputs):
        if not np.isin(targets, np.arange(output.units)).all():
            raise ValueError(f"Y's classes must be whole numbers from 0 to {output.units - 1}.")
        return inputs, targets.astype(np.int64).reshape(-1)
    if targets.shape != shape and not (output.units == 1 and targets.shape == shape[:-1]):
        raise ValueError(
            f"Y must have shape {shape}, a target per output for each example, "
            f"but has shape {targets.shape}."
        )
    targets = targets.reshape(-1, output.units)
    if loss == "cross_entropy" and not 0 <= targets.min() <= targets.max() <= 1:
        raise ValueError("loss='cross_entropy' needs Y from 0 to 1.")
    if loss == "cross_entropy" and is_softmax and abs(targets.sum(axis=1) - 1).max() > 1e-4:
        raise ValueError("With softmax, each row of Y must sum to 1. Otherwise use sigmoid.")
    if loss == "gamma" and targets.min() <= 0:
        raise ValueError(f"loss='gamma' needs Y above 0, got {targets.min():g}.")
    if loss in ("poisson", "tweedie") and targets.min() < 0:
        raise ValueError(f"loss={loss!r} needs Y of 0 or more, got {targets.min():g}.")
    return inputs, targets
