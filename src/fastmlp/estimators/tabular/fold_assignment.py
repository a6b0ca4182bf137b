"""The fold of each row of a table, which the derived features and the members share."""

from functools import partial
from typing import Any

import numpy as np

from fastmlp.data import folds
from fastmlp.data.rows import encode_rows
from fastmlp.model.primitives import Array
from fastmlp.tables.frames import FrameAdapter, wrap_frame
from fastmlp.tables.hashing import hash_levels
from fastmlp.tables.inference import is_text_candidate
from fastmlp.tables.schema import Schema

MIN_FOLD_COUNT, MAX_FOLD_COUNT = 8, 16
HEAVY_WEIGHT_RATIO = 5  # Rows of more than this multiple of the mean weight form their own strata.
MIN_DUPLICATE_FRACTION = 0.2  # Fewer are taken to be a trait of the data, which new rows share.
MAX_CHANCE_RATIO = 0.1  # Duplicates by chance, as a fraction of those observed.
MAX_CONFLICT_RATIO = 0.2  # Duplicates whose targets differ, as a fraction of those by chance.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Odd, so multiplying loses no bits.
BLOCK_ROW_COUNT = 2**15


def assign_folds(
    strata: Array,
    weights: Array | None,
    groups: Array | None,
    times: Array | None,
    member_count: int,
    rng: np.random.RandomState,
) -> Array:
    """Return a fold index per row: by group, else by time, else stratified."""
    fold_count = int(np.clip(member_count, MIN_FOLD_COUNT, MAX_FOLD_COUNT))
    if groups is not None:
        return folds.assign_group_folds(groups, fold_count, rng)
    if times is not None:
        return folds.assign_ordered_folds(times, fold_count)
    if weights is None:
        return folds.assign_stratified_folds(strata, fold_count, rng)
    # If a few rows hold most of the weight, each fold needs some, or its score would ignore them.
    weights = weights / weights.mean()
    effective_row_count = len(weights) / np.square(weights).mean()
    fold_count = int(np.clip(effective_row_count / 2, 2, fold_count))
    strata = 2 * strata + (weights > HEAVY_WEIGHT_RATIO)
    return folds.assign_stratified_folds(strata, fold_count, rng)


def group_duplicates(
    schema: Schema,
    table: Any,
    sample: FrameAdapter,
    features: Array,
    y: Array,
    rng: np.random.RandomState,
) -> Array | None:
    """Return the same index for rows of `table` with equal inputs, if `sample` has copied rows.

    `y` has the sample's encoded targets. Rows also repeat naturally, as new rows will, and those
    are not grouped: they repeat as often if each column is shuffled, or their targets differ.
    """
    text_indices = [
        index
        for index, column in enumerate(schema.columns)
        if column.type == "text"
        and (column.use != "category" or column.rare)
        and is_text_candidate(column, sample.get_values(index))
    ]
    cells = _stack_cells(schema, text_indices, sample, features)
    keys = _hash_rows(cells)
    duplicate_count = _count_duplicates(keys)
    if duplicate_count < MIN_DUPLICATE_FRACTION * len(keys):
        return None
    generator = np.random.default_rng(rng.randint(2**31))
    chance_count = _count_duplicates(_hash_rows(generator.permuted(cells, axis=0)))
    target_keys = _hash_rows(y.reshape(len(y), -1).astype(np.float64))
    conflict_count, chance_conflict_count = (
        duplicate_count - _count_duplicates(3 * keys + each)
        for each in (target_keys, generator.permutation(target_keys))
    )
    if (
        chance_count > MAX_CHANCE_RATIO * duplicate_count
        or conflict_count > MAX_CONFLICT_RATIO * chance_conflict_count
    ):
        return None
    if len(keys) < table.shape[0]:
        keys = encode_rows(table, partial(_hash_block, schema, text_indices), BLOCK_ROW_COUNT)[:]
    return np.unique(keys, return_inverse=True)[1]


def _count_duplicates(keys: Array) -> int:
    return len(keys) - len(np.unique(keys))


def _stack_cells(
    schema: Schema, text_indices: list[int], rows: FrameAdapter, features: Array
) -> Array:
    keys = [hash_levels(schema.columns[index], rows.get_values(index)) for index in text_indices]
    is_kept = [  # One cell per column of the table, except for a vector.
        feature.column not in text_indices
        and (feature.part is None or schema.columns[feature.column].use == "vector")
        for feature in schema.features
    ]
    return np.column_stack([features[:, is_kept], *keys])


def _hash_block(schema: Schema, text_indices: list[int], block: Any) -> Array:
    rows = wrap_frame(block)
    return _hash_rows(_stack_cells(schema, text_indices, rows, schema.transform(rows)))


def _hash_rows(cells: Array) -> Array:
    """Return a 64-bit hash of each row of a float64 matrix."""
    keys = np.zeros(len(cells), np.uint64)
    for column in cells.T:
        bits = np.where(np.isnan(column), np.inf, column).view(np.uint64)
        keys = (keys ^ (keys >> 29) ^ bits ^ (bits >> 32)) * HASH_MULTIPLIER
    return keys
