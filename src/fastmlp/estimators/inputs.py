"""Validation of X, y and sample weights, with a fast path that skips scikit-learn's checks."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils import check_array, check_random_state, check_X_y, column_or_1d
from sklearn.utils.validation import validate_data

from fastmlp.data.arrays import RowArray
from fastmlp.data.rows import convert_integer_inputs, get_column_template, map_rows
from fastmlp.estimators.targets import convert_target
from fastmlp.model.primitives import Array
from fastmlp.model.validation import is_finite
from fastmlp.training.checkpoint import Checkpoint

FLOAT_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))


class ValidatedData(NamedTuple):
    X: RowArray
    y: Array
    weights: Array | None


def convert_to_float64(values: Array) -> Array:
    return values.astype(np.float64)


def validate_features(mlp: Any, X: Any, feature_count: int) -> Array:
    """Return X for prediction. An integer array is left for the caller to convert in blocks."""
    if not _is_valid_float_matrix(mlp, X, feature_count):
        X = validate_data(mlp, X, accept_sparse="csr", dtype=_get_accepted_dtypes(X), reset=False)
        _check_feature_count(mlp, X, feature_count)
    return X


def validate_training_data(mlp: Any, X: Any, y: Any, sample_weight: Any) -> ValidatedData:
    """Return X, y and the weights for training. An unfitted `mlp` records X's feature names."""
    reset = mlp._predictor is None
    feature_count = None if reset else mlp._predictor.models[0].architecture.inputs
    if not (_is_valid_float_matrix(mlp, X, feature_count) and _is_valid_target(y, len(X))):
        y_options = {"multi_output": True, "y_numeric": is_regressor(mlp)}
        template = get_column_template(X)
        X_options = {"accept_sparse": "csr", "dtype": _get_accepted_dtypes(X), "input_name": "X"}
        X = map_rows(X, partial(check_array, estimator=type(mlp).__name__, **X_options))
        placeholder = np.empty((X.shape[0], 0))
        y = None if y is None else convert_target(y, is_regressor(mlp))
        _, y = check_X_y(placeholder, y, estimator=mlp, ensure_min_features=0, **y_options)
        validate_data(mlp, template, reset=reset, skip_check_array=True)
        X = X if X.dtype.kind == "f" else convert_integer_inputs(X)
        _check_feature_count(mlp, X, feature_count)
        y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
    return ValidatedData(X, y, _convert_sample_weight(sample_weight, len(y)))


def validate_sample_weight(sample_weight: Any, row_count: int) -> Array | None:
    """Return None, or a non-negative weight per row of which at least one is positive."""
    weights = _convert_sample_weight(sample_weight, row_count)
    check_positive_weight(weights)
    return weights


def check_positive_weight(weights: Array | None) -> None:
    if weights is not None and not weights.any():
        raise ValueError("Every sample weight is zero. sample_weight needs a positive value.")


def _convert_sample_weight(sample_weight: Any, row_count: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.full(row_count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {row_count} rows.")
    if weights.min() < 0:
        raise ValueError(f"sample_weight cannot be negative, got {weights.min()}.")
    return weights


def create_rng(random_state: Any, checkpoint: Checkpoint | None) -> np.random.RandomState:
    """Return the generator for a fit. With a `checkpoint`, it has the first run's state."""
    rng = check_random_state(random_state)
    if checkpoint:
        if random_state is None:  # Other code shares NumPy's global generator: never overwrite it.
            rng = np.random.RandomState(rng.randint(2**31))
        checkpoint.restore_rng_state(rng)
    return rng


def _get_accepted_dtypes(X: Any) -> tuple[np.dtype[Any], ...]:
    """Return the dtypes that scikit-learn must not convert. It copies others into the first."""
    is_integer = isinstance(X, np.ndarray) and X.dtype.kind in "iub"
    return (*FLOAT_DTYPES, X.dtype) if is_integer else FLOAT_DTYPES


def _is_valid_float_matrix(mlp: Any, X: Any, feature_count: int | None) -> bool:
    return (
        type(X) is np.ndarray
        and X.ndim == 2
        and X.size > 0
        and feature_count in (None, X.shape[1])
        and X.dtype in FLOAT_DTYPES
        and not hasattr(mlp, "feature_names_in_")
        and is_finite(X)
    )


def _is_valid_target(y: Any, row_count: int) -> bool:
    return (
        type(y) is np.ndarray
        and y.shape[:1] == (row_count,)
        and (y.ndim == 1 or (y.ndim == 2 and y.shape[1] > 1))
        and (y.dtype.kind in "iubU" or (y.dtype in FLOAT_DTYPES and is_finite(y)))
    )


def _check_feature_count(mlp: Any, X: RowArray, feature_count: int | None) -> None:
    # scikit-learn's check needs `n_features_in_`, which a model with assigned weights may lack.
    if feature_count not in (None, X.shape[1]):
        raise ValueError(
            f"X has {X.shape[1]} features, but {type(mlp).__name__} is expecting {feature_count} "
            "features as input."
        )
