"""The network inputs that encode each feature, computed from the training rows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmlp.estimators.scaling import compute_scale
from fastmlp.model.layers import CHANNEL_COUNT
from fastmlp.model.primitives import Array
from fastmlp.tables.columns import FIRST_LEVEL_CODE
from fastmlp.tables.encoding import Curve, TableEncoding
from fastmlp.tables.schema import Schema

EXTRAPOLATION_MARGIN = 0.25  # The maximum extrapolation, as a fraction of the training range.
MAX_CATEGORY_CHANNELS = 8
MAX_ONE_HOT_LEVELS = 1000
MIN_LEVEL_COUNT, MAX_LEVEL_COUNT = 32, 4096  # Of the levels with an embedding of their own.
MIN_LEVEL_ROWS = 10
# A level and its out-of-fold target mean together reveal the targets of the row's own fold.
MIN_LEVEL_ROWS_WITH_MEAN = 150


class NumericInput(NamedTuple):
    """An embedding input that is a number's position among its knots."""

    curve: Curve
    scaled_knots: Array  # Scaled by the median and quartiles, then smoothly clipped to ±3.
    extrapolates: bool  # Whether the outermost knots are outside the training range.


class CategoricalInput(NamedTuple):
    """An embedding input that is a category's code. Many levels take several such inputs."""

    curve: Curve
    is_observed: Array  # Per code: whether it occurs in the training rows.
    part_index: int
    part_count: int


type EmbeddingInput = NumericInput | CategoricalInput


def build_embedding_inputs(
    encoding: TableEncoding, features: Array, feature_indices: Iterable[int], knot_count: int
) -> Iterator[EmbeddingInput]:
    """Yield the inputs for some of the schema's features."""
    schema = encoding.schema
    mean_columns = {
        lookup.columns[0]
        for lookup in encoding.lookups
        if len(lookup.columns) == 1 and not lookup.tokenizer and lookup.values.min() < 0
    }  # Target means are centred, whereas log frequencies are positive.
    for index in feature_indices:
        feature, values = schema.features[index], features[:, index]
        if feature.levels:
            # Codes are ordered by frequency. Those that are too rare to learn share the last row.
            counts = np.bincount(values.astype(np.intp), minlength=feature.levels)
            has_mean = feature.column in mean_columns
            min_row_count = MIN_LEVEL_ROWS_WITH_MEAN if has_mean else MIN_LEVEL_ROWS
            level_count = np.count_nonzero(counts[FIRST_LEVEL_CODE:] >= min_row_count)
            level_count = np.clip(level_count, 0 if has_mean else MIN_LEVEL_COUNT, MAX_LEVEL_COUNT)
            code_count = min(feature.levels, FIRST_LEVEL_CODE + int(level_count) + 1)
            is_observed = np.append(counts[: code_count - 1], counts[code_count - 1 :].sum()) > 0
            code_range = np.array([0.0, code_count - 1])
            part_count = math.ceil(
                min(int(is_observed.sum()), MAX_CATEGORY_CHANNELS) / CHANNEL_COUNT
            )
            for part_index in range(part_count):
                curve = Curve(index, code_range, code_range, 0.0)
                yield CategoricalInput(curve, is_observed, part_index, part_count)
            continue
        # Most prediction rows follow the last training date, so dates are not extrapolated.
        is_date = schema.columns[feature.column].use == "date"
        yield build_numeric_input(index, values, knot_count, extrapolates=not is_date)
        if np.isnan(values).any():
            yield CategoricalInput(_build_missing_indicator(index), np.ones(2, bool), 0, 1)


def build_numeric_input(
    feature_index: int, values: Array, knot_count: int, extrapolates: bool = True
) -> NumericInput:
    distinct, counts = np.unique(_drop_missing(values), return_counts=True)
    ranks = np.cumsum(counts)
    lower, median, upper = distinct[np.searchsorted(ranks, np.array([0.25, 0.5, 0.75]) * ranks[-1])]
    knots = distinct
    if len(distinct) > knot_count:
        # Quantiles with capped counts, so that a frequent value such as 0 takes only one knot.
        ranks = np.cumsum(np.minimum(counts, max(1, ranks[-1] / knot_count / 2)))
        knots = np.unique(distinct[np.searchsorted(ranks, np.linspace(0, ranks[-1], knot_count))])
    width = knots[-1] - knots[0] or max(1.0, abs(knots[0]))
    if len(knots) == 1:
        knots, extrapolates = np.array([knots[0] - width, knots[0], knots[0] + width]), True
    elif extrapolates:
        # On the dense side of a skewed column, the full margin would span nearly all rows.
        lower_margin = min(EXTRAPOLATION_MARGIN * width, max(lower, knots[1]) - knots[0])
        upper_margin = min(EXTRAPOLATION_MARGIN * width, knots[-1] - min(upper, knots[-2]))
        knots = np.unique([knots[0] - lower_margin, *knots, knots[-1] + upper_margin])
    scaled = (knots - median) / (upper - lower or width / 2)
    positions = np.arange(len(knots), dtype=np.float64)
    curve = Curve(feature_index, knots, positions, float(np.interp(median, knots, positions)))
    return NumericInput(curve, 3 * scaled / np.hypot(3, scaled), extrapolates)


def limit_one_hot_levels(schema: Schema, features: Array) -> Schema:
    """Return `schema` with at most `MAX_ONE_HOT_LEVELS` levels per category, the commonest."""
    columns = list(schema.columns)
    for feature, codes in zip(schema.features, features.T, strict=True):
        if feature.levels > FIRST_LEVEL_CODE + MAX_ONE_HOT_LEVELS:
            column = columns[feature.column]
            rare = min(
                1.0, column.rare + float(np.mean(codes >= FIRST_LEVEL_CODE + MAX_ONE_HOT_LEVELS))
            )
            columns[feature.column] = replace(
                column, categories=column.categories[:MAX_ONE_HOT_LEVELS], rare=rare
            )
    return replace(schema, columns=tuple(columns))


def build_dense_inputs(schema: Schema, features: Array) -> Iterator[Curve]:
    """Yield standardised numbers, missing-value indicators and one-hot categories."""
    for index, (feature, values) in enumerate(zip(schema.features, features.T, strict=True)):
        if feature.levels:
            for code in np.unique(values):
                yield Curve(index, code + np.array([-1.0, 0, 1]), np.array([0.0, 1, 0]), 0.0)
            continue
        numbers = _drop_missing(values)
        width = np.ptp(numbers) or max(1.0, abs(numbers[0]))
        margin = EXTRAPOLATION_MARGIN * width
        bounds = np.array([numbers.min() - margin, numbers.max() + margin])
        scale = compute_scale(numbers - bounds[0], width)
        yield Curve(index, bounds, (bounds - numbers.mean()) / scale, 0.0)
        if len(numbers) < len(values):
            yield _build_missing_indicator(index)


def _drop_missing(values: Array) -> Array:
    """Return the values that are not NaN, or a single 0 if there are none."""
    numbers = values[~np.isnan(values)]
    return numbers if len(numbers) else np.zeros(1)


def _build_missing_indicator(feature_index: int) -> Curve:
    return Curve(feature_index, np.zeros(1), np.zeros(1), 1.0)
