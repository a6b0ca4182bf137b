"""Detect columns that leak the target, as one that is filled in after the outcome does."""

import numpy as np
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fastmlp.evaluation.task import CLASSIFICATION, Task
from fastmlp.explain.formatting import format_names
from fastmlp.model.primitives import Array
from fastmlp.tables.training_table import Notify

SAMPLE_ROW_COUNT = 4000
MIN_BASELINE_ERROR_COUNT = 8  # With fewer, a column may be right by chance.
MAX_ERROR_FRACTION = 0.02  # Of the baseline's error.
LEAF_COUNT = 32  # Too few to memorise the rows.


def warn_leaking_columns(task: Task, notify: Notify) -> None:
    row_indices = np.random.default_rng(task.seed).permutation(len(task.y))[:SAMPLE_ROW_COUNT]
    schema, y = task.schema, task.y[row_indices].reshape(len(row_indices), -1)
    feature_indices = [index for index, each in enumerate(schema.features) if each.part is None]
    if not feature_indices:
        return
    names = [schema.columns[schema.features[index].column].name for index in feature_indices]
    features = schema.transform(task.table.inputs[row_indices])[:, feature_indices]
    ranks = rankdata(features, axis=0, nan_policy="omit")  # Trees work in float32.
    for target_name, target in zip(task.table.target_names, y.T, strict=True):
        if task.kind == CLASSIFICATION:
            class_indices = np.unique(target, return_inverse=True)[1]
            is_leaking = [_determines_class(column, class_indices) for column in ranks.T]
        else:
            target_ranks = rankdata(target)
            is_leaking = [_determines_rank(column, target_ranks) for column in ranks.T]
        relation = "alone"
        if task.kind != CLASSIFICATION and not any(is_leaking):
            is_leaking, relation = list(_find_linear_terms(features, target)), "in a weighted sum"
        if leaking_names := np.array(names)[is_leaking].tolist():
            notify(
                f"{target_name!r} can be predicted almost exactly from "
                f"{format_names(leaking_names)} "
                f"{relation}. A column that will not be known when you predict leaks the target: "
                "leave it out with --ignore."
            )


def _determines_class(column: Array, class_indices: Array) -> bool:
    """Return whether a small tree, fitted to the even rows, is nearly always right on the odd."""
    baseline_error_count = (class_indices[1::2] != np.bincount(class_indices).argmax()).sum()
    class_count = int(class_indices.max()) + 1
    if baseline_error_count < MIN_BASELINE_ERROR_COUNT or 4 * class_count >= len(class_indices):
        return False
    tree = DecisionTreeClassifier(max_leaf_nodes=LEAF_COUNT + 2 * class_count - 2, random_state=0)
    predicted = tree.fit(column[::2, None], class_indices[::2]).predict(column[1::2, None])
    return bool(
        (predicted != class_indices[1::2]).sum() <= MAX_ERROR_FRACTION * baseline_error_count
    )


def _determines_rank(column: Array, target_ranks: Array) -> bool:
    if len(target_ranks) < 2 * MIN_BASELINE_ERROR_COUNT or not np.ptp(target_ranks[1::2]):
        return False
    tree = DecisionTreeRegressor(max_leaf_nodes=LEAF_COUNT, random_state=0)
    tree.fit(column[::2, None], target_ranks[::2])
    return bool(tree.score(column[1::2, None], target_ranks[1::2]) >= 1 - MAX_ERROR_FRACTION / 2)


def _find_linear_terms(features: Array, target: Array) -> Array:
    """Return a mask of the features of which the target is an exact weighted sum, if it is one."""
    columns = np.nan_to_num(np.column_stack([features, target]))
    columns /= abs(columns).max(axis=0).clip(1e-300)
    columns = (columns - columns.mean(axis=0)) / columns.std(axis=0).clip(1e-12)
    weights = np.linalg.lstsq(columns[:, :-1], columns[:, -1])[0]
    is_exact = (columns[:, :-1] @ weights - columns[:, -1]).var() < 1e-6
    return (abs(weights) > 1e-3) & is_exact & (len(target) > 3 * features.shape[1])
