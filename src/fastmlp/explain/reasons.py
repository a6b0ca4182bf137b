"""The columns that contribute most to a prediction, for `predict --explain` and the report."""

import warnings
from typing import Any

import numpy as np

from fastmlp.explain.contributions import compute_contributions
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes, Predictor
from fastmlp.tables.drift import DriftWarning
from fastmlp.tables.encoding import TableEncoding

MAX_VALUE_COUNT = 2**22  # Contributions that a caller should request at once.


def compute_column_contributions(predictor: Predictor, X: Any, n_threads: int | None) -> Array:
    """Return (rows, targets or classes, used columns), without the baseline.

    Each of two classes gets the contributions to its own log-odds.
    """
    assert isinstance(predictor.encoding, TableEncoding)
    # The prediction of these rows has reported their drift.
    with warnings.catch_warnings(action="ignore", category=DriftWarning):
        values = compute_contributions(predictor, X, n_threads)
    if values.ndim == 2:
        values = np.stack(
            [-values, values] if isinstance(predictor.target, Classes) else [values], 1
        )
    return values[..., :-1][..., [column.used for column in predictor.encoding.schema.columns]]


def get_max_row_count(predictor: Predictor) -> int:
    """Return the number of rows whose contributions are about `MAX_VALUE_COUNT` values."""
    assert isinstance(predictor.encoding, TableEncoding)
    output_count = predictor.models[0].architecture.output.units
    return 1 + MAX_VALUE_COUNT // (output_count * len(predictor.encoding.schema.columns))


def rank_reasons(contributions: Array, count: int) -> Array:
    """Return the indices of the `count` largest magnitudes on the last axis, largest first."""
    return np.argsort(-abs(contributions), axis=-1, kind="stable")[..., :count]
