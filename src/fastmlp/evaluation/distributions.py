"""Each column's distribution in training, and how far new rows have drifted from it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.stats import chi2

from fastmlp.explain.report_explanations import sample_row_indices
from fastmlp.model.primitives import Array
from fastmlp.tables.columns import FIRST_LEVEL_CODE, MISSING_CODE, RARE_CODE, Column
from fastmlp.tables.drift import SIGNIFICANCE
from fastmlp.tables.frames import convert_series
from fastmlp.tables.schema import Schema

MAX_SAMPLE_ROW_COUNT = 20_000
MAX_BIN_COUNT = 10
MIN_SHIFTED_PSI = 0.1


class ColumnDrift(NamedTuple):
    """The fractions are of the new rows, unless they are named for training."""

    name: str
    missing: float
    training_missing: float
    novel: float  # Outside the training range, or a rare or unseen level.
    training_novel: float  # As expected of further rows from the same distribution.
    psi: float | None  # The population stability index. None without a stored distribution.
    is_shifted: bool


def measure_distributions(schema: Schema, frame: pl.DataFrame) -> dict[str, Any]:
    """Return a histogram per number or category column, as JSON data for the model file."""
    distributions = {}
    sample = frame[sample_row_indices(len(frame), MAX_SAMPLE_ROW_COUNT)]
    for column, values in _transform_columns(schema, sample):
        if column.use == "category":  # Codes are in descending order of frequency.
            edges = np.arange(FIRST_LEVEL_CODE + min(len(column.categories) - 1, MAX_BIN_COUNT))
        elif column.use == "number" and not np.isnan(values).all():
            edges = np.unique(np.nanquantile(values, np.linspace(0, 1, MAX_BIN_COUNT + 1)[1:-1]))
        else:  # New dates are expected to differ.
            continue
        counts = _count_by_bin(values, edges)
        distributions[column.name] = {"edges": edges.tolist(), "counts": counts.tolist()}
    return distributions


def measure_drift(
    schema: Schema, frame: pl.DataFrame, distributions: Mapping[str, Any]
) -> list[ColumnDrift]:
    """Compare each number, category or date column of `frame` with training, largest PSI first."""
    results = []
    for column, values in _transform_columns(schema, frame):
        if column.use == "category":
            is_missing = (values == MISSING_CODE) | frame[column.name].is_null().to_numpy()
            is_novel = (values == RARE_CODE) & ~is_missing
        else:
            is_missing, is_novel = np.isnan(values), column.measure_excess(values) > 0
        psi, is_shifted = None, False
        if histogram := distributions.get(column.name):
            counts = _count_by_bin(values, np.array(histogram["edges"]))
            psi, is_shifted = compare_histograms(np.array(histogram["counts"]), counts)
        results.append(
            ColumnDrift(
                column.name,
                is_missing.mean(),
                column.missing,
                is_novel.mean(),
                column.rare,
                psi,
                is_shifted,
            )
        )
    return sorted(results, key=lambda drift: (-(drift.psi or 0), -drift.novel))


def compare_histograms(training_counts: Array, counts: Array) -> tuple[float, bool]:
    """Return the PSI, and whether it is both large and beyond sampling noise."""
    pairs = np.stack([training_counts, counts])
    pairs = pairs[:, pairs.any(axis=0)]
    # An empty bin gets half a row, or its pooled fraction of the rows if that is less.
    totals, pooled = pairs.sum(axis=1, keepdims=True), pairs.sum(axis=0) / pairs.sum()
    expected, actual = np.where(pairs, pairs, np.minimum(0.5, pooled * totals)) / totals
    psi = float((actual - expected) @ np.log(actual / expected))
    # Without drift, PSI / (1 / n + 1 / m) is asymptotically chi-squared.
    noise = chi2.isf(SIGNIFICANCE, max(1, len(actual) - 1)) * (1 / totals).sum()
    return psi, bool(psi > max(MIN_SHIFTED_PSI, noise))


def _transform_columns(schema: Schema, frame: pl.DataFrame) -> Iterator[tuple[Column, Array]]:
    for column in schema.columns:
        if column.use in ("number", "category", "date"):
            yield column, column.transform(convert_series(frame[column.name], column.name))[0]


def _count_by_bin(values: Array, edges: Array) -> Array:
    """Count the values up to each edge, those above the last one, and the missing ones."""
    bin_indices = np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values))
    return np.bincount(bin_indices, minlength=len(edges) + 2)
