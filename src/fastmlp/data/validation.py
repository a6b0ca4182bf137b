"""Checks of training arrays that neither copy nor move a large X."""

from functools import partial
from typing import Any

import numpy as np

from fastmlp.data.arrays import TransformedArray, is_large_array, iter_buffer_slices
from fastmlp.data.dataset import Dataset
from fastmlp.data.shards import ShardedArray
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array
from fastmlp.model.validation import validate_examples, validate_inputs

EXTREME_MAGNITUDE = 1e6  # Above this or below its reciprocal, a network learns little or nothing.
SAMPLE_ROW_COUNT = 1000


def describe_unscaled_arrays(arrays: dict[str, Any], limit: float = EXTREME_MAGNITUDE) -> str:
    """Name each array whose largest magnitude is above `limit` or tiny. Return "" if none is."""
    magnitudes = {name: float(abs(x[:SAMPLE_ROW_COUNT]).max()) for name, x in arrays.items()}
    return ", ".join(
        f"{name} reaches {'only ' * (magnitude < 1)}{magnitude:.3g}"
        for name, magnitude in magnitudes.items()
        if magnitude > limit or 0 < magnitude < 1 / EXTREME_MAGNITUDE
    )


def build_dataset(model: Model, X: Any, Y: Any) -> Dataset:
    """Validate `X` and `Y` against `model`, and return them as a dataset."""
    if isinstance(X, ShardedArray):
        X, Y = X.map_shards(partial(validate_inputs, model)), np.asarray(Y)
        if Y.shape[:1] != (len(X),):
            raise ValueError(f"X has {len(X)} rows, but Y has shape {Y.shape}.")
        # The workers have validated X, so Y is validated beside a zero-stride placeholder.
        placeholder = np.broadcast_to(X.first_row, X.shape)
        return Dataset.from_arrays(X, _validate_in_chunks(model, placeholder, Y))
    if is_large_array(X) and X.ndim == 2 and np.shape(Y)[:1] == X.shape[:1]:
        X = np.asarray(X)
        targets = _validate_in_chunks(model, X, np.asarray(Y))
        if X.dtype not in (np.float32, np.float64):  # The engines read either float type.
            X = TransformedArray(X, lambda rows: rows.astype(model.parameters.dtype))
        return Dataset.from_arrays(X, targets)
    return Dataset.from_arrays(*validate_examples(model, X, Y))


def _validate_in_chunks(model: Model, X: Array, Y: Array) -> Array:
    """Validate `X` and `Y` one buffer at a time, and return the encoded targets."""
    chunks = (validate_examples(model, X[rows], Y[rows]) for rows in iter_buffer_slices(X))
    return np.concatenate([targets for _, targets in chunks])
