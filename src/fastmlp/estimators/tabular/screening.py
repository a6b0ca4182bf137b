"""The relevance of each feature of a wide table, measured for each member without its own fold."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from fastmlp.estimators.tabular.derived_features import Supervision, count_selected_features
from fastmlp.model.primitives import Array

WIDE_FEATURE_COUNT = 128
MAX_VALUE_COUNT = 2**22  # Rows times features that the trees see.
MIN_ROW_COUNT = 2000
TREE_COUNT = 30
RELEVANCE_EXPONENT = 0.7


def compute_feature_gates(
    features: Array, supervision: Supervision, fold_indices: range, rng: np.random.RandomState
) -> Array:
    """Return a (folds, features) factor on each feature's first weights, and 0 to leave it out.

    Relevance is the impurity decrease in randomised trees, which also see thresholds and
    interactions. The factors of a fold's selected features have a root mean square of 1.
    """
    targets, weights, folds = supervision
    row_count = max(MIN_ROW_COUNT, MAX_VALUE_COUNT // features.shape[1])
    rows = rng.permutation(len(features))[: 2 * row_count]
    inputs = np.nan_to_num(
        features[rows] - np.ma.masked_invalid(features[rows]).mean(axis=0).filled(0)
    )
    inputs = (inputs / np.maximum(abs(inputs).max(axis=0), np.finfo(float).tiny)).astype(np.float32)
    selected_count = count_selected_features(len(features))
    gates = np.zeros((len(fold_indices), features.shape[1]))
    for fold_gates, fold in zip(gates, fold_indices, strict=True):
        training = np.flatnonzero(folds[rows] != fold)[:row_count]
        trees = ExtraTreesRegressor(
            TREE_COUNT, max_features="sqrt", min_samples_leaf=2, random_state=rng
        )
        trees.fit(inputs[training], targets[rows[training]].squeeze(), weights[rows[training]])
        relevance = np.nan_to_num(trees.feature_importances_) + 1e-9
        selected = relevance.argsort(kind="stable")[-selected_count:]
        factors = relevance[selected] ** RELEVANCE_EXPONENT
        fold_gates[selected] = factors / np.sqrt(np.square(factors).mean())
    return gates
