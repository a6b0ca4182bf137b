"""Each column's contribution to a table model's predictions, by integrated gradients.

The gradient is integrated along the straight line from the mean embedding of the training rows to
the row's own (Sundararajan, Taly and Yan, 2017). A category has no direction, but its embedding
has, so one method serves every kind of column. The contributions are then centred, so that they
average 0 over the training rows and the baseline is the mean prediction.
"""

from typing import Any

import numpy as np

from fastmlp.blocks import map_row_blocks
from fastmlp.engines.arrays import head
from fastmlp.engines.arrays.embedding import embed_inputs
from fastmlp.engines.jacobian import load_jacobian_kernel
from fastmlp.model.layers import CHANNEL_COUNT
from fastmlp.model.primitives import Array
from fastmlp.predictor import MIN_PROBABILITY, Baseline, Classes, Predictor
from fastmlp.tables.encoding import TableEncoding

NODE_COUNT = 8  # Of the Gauss-Legendre quadrature.
BASELINE_NODE_COUNT = 3  # The baseline needs only a mean over rows.
EXPLAINED_VALUE_COUNT, MIN_EXPLAINED_ROW_COUNT = 512, 64  # For the baseline: rows times outputs.


def compute_contributions(predictor: Predictor, X: Any, n_threads: int | None = None) -> Array:
    """Return (rows, columns + 1), or with several outputs (rows, outputs, columns + 1).

    The last entry is the baseline. A row sums to the prediction: in the target's units, the
    log-odds of the second of two classes, or the log-probability of each of more classes.
    """
    encoding = predictor.encoding
    if not isinstance(encoding, TableEncoding):
        raise ValueError("Only a table model has contributions. Use jacobian for a plain network.")
    # Release 0.1.0 stored no baseline. For its models it is a row whose values are all missing.
    baseline = predictor.baseline or fit_baseline(
        predictor, np.array([[curve.missing for curve in encoding.curves]]), n_threads
    )

    def explain_block(inputs: Array, features: Array) -> Array:
        by_input = _integrate_gradients(predictor, baseline.embeddings, inputs, NODE_COUNT)
        by_column = _sum_by_column(encoding, features, by_input - baseline.offsets)
        totals = _apply_link(predictor, predictor.compute_mean_output(inputs, n_threads))
        # The quadrature's error, and the effect of a floor, are shared in proportion to magnitude.
        errors = totals - baseline.values - by_column.sum(axis=2)
        magnitudes = abs(by_column).sum(axis=2)
        by_column += abs(by_column) * (errors / np.where(magnitudes, magnitudes, 1))[..., None]
        values = baseline.values + errors * (magnitudes == 0)
        return np.concatenate([by_column, values[..., None]], axis=2)

    result = encoding.apply(X, explain_block, _count_values_per_input(predictor))
    return result[:, 0] if result.shape[1] == 1 else result


def fit_baseline(predictor: Predictor, inputs: Array, n_threads: int | None) -> Baseline:
    """Return the baseline for `inputs`, a sample of the encoded training rows in random order."""
    assert isinstance(predictor.encoding, TableEncoding)
    totals = _apply_link(predictor, predictor.compute_mean_output(inputs, n_threads))
    # Explaining a row costs much more than predicting it, so only the leading rows are explained.
    count = max(MIN_EXPLAINED_ROW_COUNT, EXPLAINED_VALUE_COUNT // totals.shape[1])
    embeddings = np.array([embed_inputs(m, inputs[:count]).mean(axis=0) for m in predictor.models])
    by_input = map_row_blocks(
        lambda block: _integrate_gradients(predictor, embeddings, block, BASELINE_NODE_COUNT),
        inputs[:count],
        1 + predictor.encoding.block_rows // _count_values_per_input(predictor),
    )
    # Their sampling error is known in total, and is regressed out of each input's mean.
    deviations = totals[:count] - totals[:count].mean(axis=0)
    variances = np.square(deviations).sum(axis=0).clip(np.finfo(np.float32).tiny)
    slopes = np.einsum("ro,roi->oi", deviations / variances, by_input)
    errors = totals[:count].mean(axis=0) - totals.mean(axis=0)
    return Baseline(
        embeddings, by_input.mean(axis=0) - slopes * errors[:, None], totals.mean(axis=0)
    )


def _count_values_per_input(predictor: Predictor) -> int:
    """Return the size of the working arrays for one row, as a multiple of its input count."""
    return 4 * NODE_COUNT * CHANNEL_COUNT * predictor.models[0].architecture.output.units


def _integrate_gradients(
    predictor: Predictor, embeddings: Array, inputs: Array, node_count: int
) -> Array:
    """Return each network input's share of the change in prediction, (rows, outputs, inputs)."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    row_count, input_count = inputs.shape
    outputs: Any = 0.0  # The ensemble's, at each (node, row).
    slopes: Any = 0.0  # Each input's term of their derivative along the line.
    for model, start in zip(predictor.models, embeddings, strict=True):
        steps = embed_inputs(model, inputs) - start
        points = start + ((nodes + 1) / 2).astype(steps.dtype)[:, None, None] * steps
        z, jacobian = load_jacobian_kernel()(model, points.reshape(-1, len(start)))
        terms = jacobian.reshape(node_count, row_count, -1, len(start)) * steps[:, None]
        channel_count = len(start) // input_count
        terms = terms.reshape(-1, channel_count) @ np.ones(channel_count, terms.dtype)
        a, terms = head.differentiate_outputs(
            model.architecture, z.astype(np.float64), terms.reshape(*z.shape, input_count)
        )
        outputs, slopes = outputs + a / len(embeddings), slopes + terms
    slopes *= (_compute_link_slope(predictor, outputs) / len(embeddings))[..., None]
    return np.tensordot(weights / 2, slopes.reshape(node_count, row_count, -1, input_count), 1)


def _apply_link(predictor: Predictor, outputs: Array) -> Array:
    """Return what the contributions sum to, (rows, outputs), from the networks' mean outputs."""
    if not isinstance(predictor.target, Classes):
        return predictor.target.decode(outputs).reshape(outputs.shape).astype(np.float64)
    logs = np.log(predictor.target.compute_positive_probabilities(outputs))
    return np.diff(logs) if outputs.shape[1] == 1 else logs


def _compute_link_slope(predictor: Predictor, outputs: Array) -> Array:
    """Return the derivative of `_apply_link`, ignoring any floor."""
    if not isinstance(predictor.target, Classes):
        assert predictor.target.scaling is not None
        return predictor.target.scaling.scale
    p = outputs.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return 1 / (p * (1 - p) if p.shape[1] == 1 else p)


def _sum_by_column(encoding: TableEncoding, features: Array, by_input: Array) -> Array:
    """Assign each input's contribution to the columns behind it. A pair shares it equally."""
    schema, sources = encoding.schema, encoding.list_feature_sources()
    result = np.zeros((*by_input.shape[:2], len(schema.columns)))
    for index, curve in enumerate(encoding.curves):
        if columns := sources[curve.feature]:
            result[..., columns] += by_input[..., index, None] / len(columns)
            continue
        # A projection's goes to the features whose terms have the sign of their sum.
        projection = encoding.projection
        assert projection is not None
        terms = projection.compute_offsets(features[:, : len(projection.center)])
        terms *= projection.weights[:, curve.feature - len(sources)]
        shares = np.zeros((len(schema.columns), len(terms)))
        owners = [feature.column for feature in schema.features]
        np.add.at(shares, owners, (terms.T * np.sign(terms.sum(axis=1))).clip(0))
        shares /= np.maximum(shares.sum(axis=0), np.finfo(np.float64).tiny)
        result += by_input[..., index, None] * shares.T[:, None]
    return result
