"""Detect a column whose new values are unlike those of training."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import log

import numpy as np

from fastmlp.tables.columns import MISSING_CODE, RARE_CODE, Column
from fastmlp.tables.messages import format_list
from fastmlp.tables.schema import Schema
from fastmlp.tables.values import Floats

RANGE_MARGIN = 0.05  # Of the training range: a value just past its end is ordinary.
FAR_FRACTION = 0.5  # Of the training range: rows so far past it are named, however few.
MIN_EXCESS_FRACTION = 0.1  # Of the rows, for a warning.
SIGNIFICANCE = 1e-3


class DriftWarning(UserWarning):
    """A column's values are unlike those of training."""

    column_name = ""


@dataclass
class _Counts:
    column: Column
    far_rows: list[int]
    novel: int = 0
    missing: int = 0


class DriftCounter:
    """Counts the out-of-range, unseen and missing values of a table, a block at a time."""

    def __init__(self, schema: Schema, row_count: int) -> None:
        self._schema, self._row_count, self._block_start = schema, row_count, 0
        self._counts: dict[int, _Counts] = {}  # By the index of each column's first feature.

    def add_block(self, features: Floats) -> None:
        # Among few rows, one outlier is a large fraction, so it must lie further out.
        margin_fraction = max(RANGE_MARGIN, self._row_count**-0.5)
        is_one_row = len(features) == 1  # Python's floats are then faster than arrays.
        minima = (features[0] if is_one_row else features.min(axis=0)).tolist()
        maxima = minima if is_one_row else features.max(axis=0).tolist()
        for index, column, low, high in self._schema.training_ranges:
            if low <= minima[index] and maxima[index] <= high:  # False with any NaN.
                continue
            counts = self._counts.setdefault(index, _Counts(column, []))
            values = minima[index] if is_one_row else features[:, index]
            if column.use == "category":
                is_novel, is_missing = values == RARE_CODE, values == MISSING_CODE
            else:
                margin = margin_fraction * (high - low)
                is_novel = (values < low - margin) | (values > high + margin)
                is_missing = values != values
                if column.use == "number" and np.count_nonzero(is_novel):
                    is_far = column.measure_excess(values) > FAR_FRACTION
                    counts.far_rows += (self._block_start + np.flatnonzero(is_far)).tolist()
            counts.novel += int(np.count_nonzero(is_novel))
            counts.missing += int(np.count_nonzero(is_missing))
        self._block_start += len(features)

    def build_warnings(self) -> Iterator[DriftWarning]:
        """Yield one for each column with many values out of range, unseen or newly missing."""
        for _, counts in sorted(self._counts.items()):
            column, rows, findings = counts.column, counts.far_rows, []
            if self._is_excessive(count := counts.novel, column.rare):
                # Values just past the range are not counted.
                prefix = "at least " * (column.use != "category" and count < self._row_count)
                findings.append(
                    f"{prefix}{count / self._row_count:.0%} of values are "
                    + _describe_novelty(column)
                )
            elif rows and self._is_excessive(len(rows), 0, 0):
                findings.append(
                    f"{len(rows):,} of {self._row_count:,} values are far "
                    + _describe_novelty(column)
                )
            if findings and rows:
                findings[0] += f", as at row index {format_list(map(str, rows), len(rows))}"
            if self._is_excessive(count := counts.missing, column.missing):
                findings.append(
                    f"{count / self._row_count:.0%} of values are missing "
                    f"({column.missing:.0%} in training)"
                )
            if findings:
                warning = DriftWarning(f"Column {column.name!r}: {', and '.join(findings)}.")
                warning.column_name = column.name
                yield warning

    def _is_excessive(
        self, count: int, training_fraction: float, min_excess: float = MIN_EXCESS_FRACTION
    ) -> bool:
        """Return whether `count` is far above `training_fraction`, by a likelihood-ratio test."""
        row_count = self._row_count
        if count <= (training_fraction + min_excess) * row_count:
            return False
        return _is_significant(count, row_count, training_fraction, self._schema.rows)


@lru_cache(maxsize=2**10)  # Predictions of single rows repeat its arguments.
def _is_significant(
    count: int, row_count: int, training_fraction: float, training_row_count: int
) -> bool:
    training_count = training_fraction * training_row_count
    log_ratio = (
        _compute_log_likelihood(count, row_count)
        + _compute_log_likelihood(training_count, training_row_count)
        - _compute_log_likelihood(count + training_count, row_count + training_row_count)
    )
    return log_ratio > -log(SIGNIFICANCE)


def _compute_log_likelihood(count: float, row_count: int) -> float:
    return sum(part * log(part / row_count) for part in (count, row_count - count) if part > 0)


def _describe_novelty(column: Column) -> str:
    if column.use == "category":
        return f"{'rare' if column.missing else 'missing'} or unseen in training"
    low, high = map(column.format_value, (column.low, column.high))
    return f"outside the training range ({low} to {high})"
