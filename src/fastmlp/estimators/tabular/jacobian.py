"""The derivative of a table regressor's predictions with respect to the table's columns."""

from typing import Any

import numpy as np

from fastmlp.engines.jacobian import compute_jacobian
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array
from fastmlp.predictor import Numbers, Predictor
from fastmlp.tables.encoding import TableEncoding

BACKWARD_VALUE_COUNT = 64  # The values that a backward pass holds for each network input.


def compute_table_jacobian(predictor: Predictor, X: Any, n_threads: int | None) -> Array:
    """Return d prediction / d column, (rows, targets, columns). NaN for a non-numeric input."""
    target, encoding = predictor.target, predictor.encoding
    assert isinstance(encoding, TableEncoding)
    assert isinstance(target, Numbers)
    assert target.scaling is not None
    scale, columns, features = (
        target.scaling.scale,
        encoding.schema.columns,
        encoding.schema.features,
    )
    numeric = [index for index, each in enumerate(features) if columns[each.column].use == "number"]
    numeric_columns = [features[index].column for index in numeric]
    default_row = [np.nan if column.used else 0.0 for column in columns]
    # In float32, a position just below a knot could round up to it.
    models = [Model(m.architecture, m.parameters.astype(np.float64)) for m in predictor.models]

    def differentiate_block(inputs: Array, feature_values: Array) -> Array:
        by_input = np.mean([compute_jacobian(model, inputs) for model in models], axis=0)
        by_feature = _backpropagate_encoding(encoding, feature_values, by_input)
        outputs = predictor.compute_mean_output(inputs, n_threads)
        is_above_floor = target.decode(outputs).reshape(len(inputs), -1) > target.floor
        by_column = np.tile(default_row, (*outputs.shape, 1))
        by_column[..., numeric_columns] = (
            by_feature[..., numeric] * (scale * is_above_floor)[..., None]
        )
        return by_column

    cost = BACKWARD_VALUE_COUNT + len(scale) * len(features) // len(encoding.curves)
    return encoding.apply(X, differentiate_block, cost)


def _backpropagate_encoding(encoding: TableEncoding, features: Array, by_input: Array) -> Array:
    """Return the derivatives by the schema's features. A lookup is locally constant."""
    by_feature = np.zeros((*by_input.shape[:2], features.shape[1]))
    for index, curve in enumerate(encoding.curves):
        slopes = curve.compute_slope(features[:, curve.feature])
        by_feature[..., curve.feature] += by_input[..., index] * slopes[:, None]
    feature_count = len(encoding.schema.features)
    result = by_feature[..., :feature_count]
    if encoding.projection:
        center, limit, weights = encoding.projection
        is_unclipped = abs(features[:, :feature_count] - center) < limit  # False for NaN.
        result += by_feature[..., -weights.shape[1] :] @ weights.T * is_unclipped[:, None]
    return result
