"""Splits of a dataset into training and validation rows: by stratum, by group and by order."""

import math

import numpy as np
from sklearn.model_selection import train_test_split

from fastmlp.data.arrays import get_buffer_row_count, is_on_disk
from fastmlp.data.dataset import Dataset
from fastmlp.model.primitives import Array

NO_FOLD = -1
"""The fold index of a row that every member trains on."""

type Split = tuple[Dataset, Dataset]  # Training rows and validation rows.


def assign_stratified_folds(strata: Array, fold_count: int, rng: np.random.RandomState) -> Array:
    """Return a random fold index per row. The only row of a stratum gets `NO_FOLD`."""
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    non_singletons = order[np.bincount(strata)[strata[order]] > 1]
    selected_rows = non_singletons if len(non_singletons) else order
    fold_indices = np.full(len(strata), NO_FOLD)
    fold_indices[selected_rows] = np.arange(len(selected_rows)) % fold_count
    return fold_indices


def assign_group_folds(group_indices: Array, fold_count: int, rng: np.random.RandomState) -> Array:
    """Return a fold index per row; rows with equal `group_indices` get the same index."""
    return assign_ordered_folds(rng.permutation(group_indices.max() + 1)[group_indices], fold_count)


def assign_ordered_folds(keys: Array, fold_count: int) -> Array:
    """Return fold indices that increase with `keys`, in folds of about equal size."""
    _, key_indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        raise ValueError(
            f"groups or time_column must have at least 2 unique values, got {len(counts)}."
        )
    midpoints = (np.cumsum(counts) - counts / 2) / len(keys)
    return np.unique((midpoints * fold_count).astype(int), return_inverse=True)[1][key_indices]


def split_by_fold(dataset: Dataset, fold_indices: Array, max_split_count: int) -> list[Split]:
    """Return a split for each of the last folds. `fold_indices` has one per selected row."""
    return [
        (
            dataset.select_rows(dataset.row_indices[fold_indices != fold]),
            dataset.select_rows(dataset.row_indices[fold_indices == fold]),
        )
        for fold in range(fold_indices.max() + 1)[-max_split_count:]
    ]


def split_leading_rows(dataset: Dataset, member_count: int) -> list[Split]:
    """Divide the first shuffled rows on disk into validation sets. All train on the remainder."""
    validation_count = min(-(-dataset.row_count // 8), get_buffer_row_count(dataset.inputs))
    training = dataset.select_rows(dataset.row_indices[validation_count:])
    validation = dataset.gather_rows(np.arange(validation_count))
    subsets = np.array_split(validation.row_indices, min(validation_count, member_count))
    return [(training, validation.select_rows(row_indices)) for row_indices in subsets]


def split_validation_fraction(
    dataset: Dataset, strata: Array, validation_fraction: float, rng: np.random.RandomState
) -> Split:
    """Return the split of all rows that scikit-learn's MLP would draw."""
    if math.ceil(validation_fraction * len(strata)) < 2:
        raise ValueError(
            f"The validation set is too small: {validation_fraction} of {len(strata)} rows. "
            "Increase validation_fraction, or pass X_val and y_val."
        )
    stratum_sizes = np.bincount(strata)
    training_rows, validation_rows = train_test_split(
        np.arange(len(strata)),
        test_size=validation_fraction,
        random_state=rng,
        stratify=strata if len(stratum_sizes) == 2 and stratum_sizes.min() > 1 else None,
    )
    if (stratum_sizes[strata[validation_rows]] == 1).any():
        # Move the only row of a class to the front, so that it is a training row.
        order = np.concatenate([training_rows, validation_rows])
        order = order[np.argsort(stratum_sizes[strata[order]] > 1, kind="stable")]
        training_rows, validation_rows = np.split(order, [len(training_rows)])
    if is_on_disk(dataset.inputs):
        validation_rows.sort()
    return dataset.select_rows(training_rows), dataset.select_rows(validation_rows)
