"""Which rows are held out for the score."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fastmlp.evaluation.task import CLASSIFICATION, Task
from fastmlp.model.primitives import Array
from fastmlp.tables.frames import get_time_values
from fastmlp.tables.reading.labels import strip_and_nullify
from fastmlp.tables.training_table import Notify, RowFilter

TEST_FRACTION = 0.2
MIN_ROW_COUNT = 10
MAX_COMBINATION_COUNT = 30  # Of the inputs of a truth table.


class SplitError(ValueError):
    """No valid held-out split exists, though a model could be trained on the table."""


class HoldoutSplit(NamedTuple):
    training_indices: Array
    test_indices: Array
    description: str  # Of the test rows, as a clause of a message.
    time: str | None = None  # The column that ordered the rows.


def split_holdout(task: Task, notify: Notify) -> HoldoutSplit:
    """Hold out about a fifth of the rows, which share no group and no duplicate with the rest."""
    row_count = len(task.y)
    if row_count < MIN_ROW_COUNT:
        raise SplitError(
            f"A score needs {MIN_ROW_COUNT} rows or more, but there are only {row_count}."
        )
    split_groups, constraint = _link_rows(task, notify)
    if not split_groups.any():
        raise SplitError(f"No row can be held out while keeping {constraint}: they are all linked.")
    keeping = f", keeping {constraint}" if constraint else ""

    if task.time is not None:
        training, test = _split_by_time(get_time_values(task.table.inputs, task.time), split_groups)
        is_large_enough = (
            len(test) >= TEST_FRACTION / 4 * row_count and len(training) >= row_count / 3
        )
        if is_large_enough and _is_varied(task.y[training]) and _has_weight(task, training, test):
            if unused_count := row_count - len(training) - len(test):
                notify(
                    f"To keep {constraint}, {unused_count:,} late rows take no part in the score."
                )
            return HoldoutSplit(training, test, f"the latest by {task.time!r}{keeping}", task.time)
        notify(
            f"No moment in {task.time!r} leaves enough to learn from before it and to score "
            f"after it{keeping}. The score therefore says nothing about later rows."
        )
    strata = np.zeros(row_count, int)
    if task.kind == CLASSIFICATION:
        strata = np.unique(task.y, return_inverse=True)[1]
    training, test = _split_at_random(split_groups, strata, np.random.default_rng(task.seed))
    if not _is_varied(task.y[training]):
        raise SplitError(f"Holding rows out{keeping} leaves only one value of the target.")
    if not _has_weight(task, training, test):
        raise SplitError(f"Holding rows out{keeping} leaves one side with only weights of 0.")
    return HoldoutSplit(training, test, f"chosen at random{keeping}")


def get_group_indices(task: Task) -> Array | None:
    """Return each row's group, from 0. A row without a value is a group of its own."""
    if task.group is None:
        return None
    names = task.table.frame[task.group]
    own_group = np.where(names.is_null(), np.arange(len(names)), -1)
    return _index_distinct_rows(pl.DataFrame({"name": names, "own_group": own_group}))


def build_stream_filter(task: Task, split: HoldoutSplit) -> RowFilter:
    """Extend a sample's split to its file: drop the test rows' duplicates, groups and period."""
    sample, training = task.table.frame, split.training_indices
    others = np.setdiff1d(np.arange(len(sample)), training)
    key_names = [task.key_names, *([[task.group]] if task.group else [])]
    hashes = [_hash_rows(sample.select(names)) for names in key_names]
    excluded_hashes = [np.setdiff1d(each[others], each[training]) for each in hashes]
    last_time = np.nanmax(get_time_values(sample, split.time)[training]) if split.time else np.inf

    def filter_rows(frame: pl.DataFrame, file_indices: Array) -> Array:
        is_kept = ~np.isin(file_indices, task.table.row_indices[others])
        for names, excluded in zip(key_names, excluded_hashes, strict=True):
            is_kept &= ~np.isin(_hash_rows(frame.select(names)), excluded)
        return (
            is_kept & ~(get_time_values(frame, split.time) > last_time) if split.time else is_kept
        )

    return filter_rows


def _hash_rows(frame: pl.DataFrame) -> Array:
    """Hash rows alike in the sample and in any batch, whose dtypes and spellings may differ."""

    def normalize_column(column: pl.Series) -> pl.Series:
        if column.dtype.is_nested():
            return column.cast(pl.List(pl.Float64))
        if column.dtype.is_temporal():
            return column.cast(pl.Datetime("us"))
        if column.dtype.is_numeric():
            return column.cast(pl.Float64)
        return strip_and_nullify(column.cast(pl.String), ()).str.to_lowercase()

    return pl.DataFrame(list(map(normalize_column, frame))).hash_rows().to_numpy()


def _link_rows(task: Task, notify: Notify) -> tuple[Array, str]:
    """Return an index for each set of rows that must stay on one side, and what links them."""
    inputs = task.table.frame.select(task.key_names)
    row_count, split_groups, constraints = len(inputs), _index_distinct_rows(inputs), []
    distinct_count = split_groups.max() + 1
    if _is_truth_table(inputs, distinct_count):
        notify(
            f"The inputs take only {distinct_count} combinations of values, so the held-out rows "
            "repeat combinations seen in training."
        )
        split_groups = np.arange(row_count)
    elif distinct_count < row_count:
        constraints.append("duplicates together")
    if (groups := get_group_indices(task)) is not None:
        constraints.append(f"each {task.group!r} whole")
        # The nodes are the sets of duplicates and the groups, and each row is an edge.
        edges = coo_array(
            (np.ones(row_count), (split_groups, row_count + groups)), (2 * row_count,) * 2
        )
        components = connected_components(edges, directed=False)[1][split_groups]
        split_groups = np.unique(components, return_inverse=True)[1]
    return split_groups, " and ".join(constraints)


def _index_distinct_rows(frame: pl.DataFrame) -> Array:
    """Return the same index, from 0, for equal rows."""
    return frame.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy().astype(int) - 1


def _is_truth_table(inputs: pl.DataFrame, distinct_count: int) -> bool:
    """Return whether so few rows are possible that new ones will be duplicates as well."""
    return (
        distinct_count <= min(MAX_COMBINATION_COUNT, len(inputs) / 3)
        and math.prod(column.n_unique() for column in inputs) <= 2 * distinct_count
    )


def _split_by_time(times: Array, split_groups: Array) -> tuple[Array, Array]:
    """Return the rows before a moment, and the groups that begin after it. NaN counts as early."""
    times = np.where(np.isnan(times), -np.inf, times)
    start_times = np.full(split_groups.max() + 1, np.inf)
    np.minimum.at(start_times, split_groups, times)
    moments, counts = np.unique(start_times[split_groups], return_counts=True)
    later_counts = np.cumsum(counts[::-1])[::-1]
    moment = moments[np.abs(later_counts - TEST_FRACTION * len(times)).argmin()]
    return np.flatnonzero(times < moment), np.flatnonzero(start_times[split_groups] >= moment)


def _split_at_random(
    split_groups: Array, strata: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Take a fraction of each stratum, in whole groups. A group has its first row's stratum."""
    _, first_indices, sizes = np.unique(split_groups, return_index=True, return_counts=True)
    order, size = rng.permutation(len(sizes)), pl.col("size")
    shuffled = pl.DataFrame({"size": sizes[order], "stratum": strata[first_indices][order]})
    midpoints = shuffled.select(((size.cum_sum() - size / 2) / size.sum()).over("stratum"))
    fractions = midpoints.to_series().to_numpy()
    test_groups = (
        order[fractions < TEST_FRACTION]
        if fractions.min() < TEST_FRACTION
        else order[fractions.argmin()]
    )
    is_test = np.isin(split_groups, test_groups)
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _has_weight(task: Task, *index_sets: Array) -> bool:
    return task.weights is None or all(task.weights[indices].any() for indices in index_sets)


def _is_varied(y: Array) -> bool:
    return bool((y != y[0]).any())
