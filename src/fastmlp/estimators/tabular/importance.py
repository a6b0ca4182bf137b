"""Permutation importance: the increase in validation error when one column's values are replaced.

The replacements come from training rows. Within a held-out period that has one class or one
regime, a shuffle would only exchange values that give the same prediction.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from fastmlp.engines import open_prediction_engine
from fastmlp.engines.arrays.embedding import embed_inputs
from fastmlp.engines.contract import Engine
from fastmlp.estimators.tabular.ensemble import Member, compute_squared_errors
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array
from fastmlp.tables.encoding import TableEncoding

MAX_ROW_COUNT, MIN_ROW_COUNT = 4000, 32
MAX_COST_FRACTION = 0.05  # Of the cost of training.
BLOCK_VALUE_COUNT = 2**20  # Values of the altered copies that are predicted in one call.


def compute_importances(
    members: Sequence[Member], encoding: TableEncoding, n_threads: int | None
) -> Array:
    """Return a fraction per column of the table. They sum to 1, unless all are 0."""
    schema, engine = encoding.schema, open_prediction_engine(n_threads)
    sources, projection_index = encoding.list_feature_sources(), len(schema.columns)
    input_groups = defaultdict[int, list[int]](list)  # The projection counts as one more column.
    for input_index, curve in enumerate(encoding.curves):
        for column_index in sources[curve.feature] or [projection_index]:
            input_groups[column_index].append(input_index)
    groups, max_row_count = list(input_groups.values()), MAX_ROW_COUNT // len(members)
    increases = np.zeros(projection_index + 1)
    for member in members:
        increases[list(input_groups)] += _measure_increases(member, groups, max_row_count, engine)
    increases, projection_increase = increases[:-1].clip(0), max(increases[-1], 0)
    if projection := encoding.projection:
        # `limit` is proportional to the feature's standard deviation.
        variances = np.square(projection.weights * projection.limit[:, None]).sum(axis=1)
        shares = np.bincount([each.column for each in schema.features], variances, len(increases))
        increases += projection_increase * shares / (shares.sum() or 1)
    return increases / (increases.sum() or 1)


def _measure_increases(
    member: Member, input_groups: list[list[int]], max_row_count: int, engine: Engine
) -> Array:
    """Return the increase in the member's total error when each group of inputs is replaced.

    Only the group's term of the first weighted sum is recomputed, so the cost of a group does not
    depend on the number of inputs.
    """
    model, training = member.model, member.training
    product, tail = _split_first_weights(model)
    # In rows that `tail` predicts. Training on a row costs about three times as much as predicting.
    training_cost = 3 * len(member.history.loss) * training.row_count
    training_cost *= model.architecture.size // tail.architecture.size or 1
    budget = min(max_row_count, MAX_COST_FRACTION * training_cost / len(input_groups))
    inputs, targets, weights, rows, _ = (
        member.validation if member.validation.row_count else training
    )
    rows = np.asarray(rows[: max(MIN_ROW_COUNT, int(budget))])  # They are in random order.
    targets, weights = targets[rows], np.ones(len(rows)) if weights is None else weights[rows]
    order = np.random.default_rng(member.seed).choice(
        training.row_count, len(rows), replace=len(rows) > training.row_count
    )
    replacements = training.inputs[np.array([training.row_indices[index] for index in order])]
    original = embed_inputs(model, inputs[rows])
    changes = (embed_inputs(model, replacements) - original).reshape(
        len(rows), model.architecture.inputs, -1
    )
    weights_by_input = product.parameters.reshape(*changes.shape[1:], -1)
    sums = engine.predict(product, original)

    def compute_total_errors(groups: Sequence[list[int]]) -> Array:
        copies = [sums + np.tensordot(changes[:, each], weights_by_input[each]) for each in groups]
        outputs = engine.predict(tail, np.concatenate(copies))
        errors = compute_squared_errors(outputs, np.concatenate([targets] * len(groups)))
        return (errors.reshape(len(groups), -1) * weights).sum(axis=1)

    blocks = batched([[], *input_groups], 1 + BLOCK_VALUE_COUNT // sums.size, strict=False)
    errors = np.concatenate(list(map(compute_total_errors, blocks)))
    return errors[1:] - errors[0]


def _split_first_weights(model: Model) -> tuple[Model, Model]:
    """Return a model of the product with the first dense layer's weights, and one of the rest."""
    architecture = model.architecture
    tensor = next(each for each in architecture.tensors if each.name == "weights")
    layer, *later_layers = architecture.layers[tensor.layer :]
    assert isinstance(layer, Dense)
    assert not layer.residual
    layers = (replace(layer, inputs=layer.units, mask=None), *later_layers)
    identity = np.eye(layer.units, dtype=model.parameters.dtype).ravel()
    parameters = np.concatenate([identity, model.parameters[tensor.stop :]])
    tail = Model(replace(architecture, layers=layers), parameters)
    linear = Architecture((Dense(layer.inputs, layer.units, "identity", bias=False),))
    return Model(linear, model.parameters[tensor.start : tensor.stop]), tail
