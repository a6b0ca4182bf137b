"""Features that are learned from the target: for many levels, their pairs, text and wide tables.

A training row's value comes from the other folds, so that no network is trained, stopped or
calibrated on a feature that has seen the row's own target. A new row's comes from all folds.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastmlp.estimators.tabular.ridge import fit_ridge_out_of_fold
from fastmlp.model.primitives import Array
from fastmlp.tables.encoding import Projection, TableEncoding
from fastmlp.tables.frames import FrameAdapter
from fastmlp.tables.hashing import Tokenizer, combine_keys, hash_levels, hash_ngrams, split_tokens
from fastmlp.tables.inference import is_text_candidate
from fastmlp.tables.lookups import Lookup
from fastmlp.tables.schema import Schema
from fastmlp.tables.values import ColumnValues

MANY_LEVEL_COUNT = 30  # Fewer levels are learned well by an embedding alone.
MAX_PAIRED_COLUMN_COUNT = 10  # Of the columns with many levels.
MAX_PAIR_MEAN_COUNT = 32
MAX_PAIR_OUTPUT_COUNT = 4
MAX_OUTPUT_COUNT = 16  # Of the commonest classes, or the first targets.
MIN_KEY_ROWS = 2  # A key of one row would describe that row, so it is not stored.
SMOOTHING_WEIGHTS = (0.5, 3, 20, 150)  # The rows' worth of shrinkage towards 0, to choose from.
MIN_Z_SCORE = 3.0  # Of the out-of-fold correlation with the target. It is about ±1.4 by chance.
MIN_SELECTED_COUNT, MAX_SELECTED_COUNT = 200, 800  # Of a wide table's features, for one member.
ROWS_PER_SELECTED_FEATURE = 3
# A network that saw most of the features could subtract their linear model from an out-of-fold
# projection. The difference is the contribution of the row's own fold, which reveals its target.
MAX_SELECTED_FRACTION = 0.25
MAX_STANDARD_SCORE = 4
TEXT_L2_PENALTY = 0.5


class Supervision(NamedTuple):
    """What the sample's rows should predict."""

    targets: Array  # (rows, outputs), centred.
    weights: Array  # With a mean of 1.
    folds: Array

    @classmethod
    def from_targets(cls, y: Array, weights: Array | None, folds: Array) -> Supervision:
        """Build it from encoded targets: class indices, or a (rows, outputs) matrix."""
        if y.ndim == 1:
            y = y[:, None] == np.argsort(-np.bincount(y), kind="stable")[:MAX_OUTPUT_COUNT]
        weights = np.ones(len(y)) if weights is None else weights / weights.mean()
        y = y[:, :MAX_OUTPUT_COUNT]
        return cls(y - np.average(y, axis=0, weights=weights), weights, folds.clip(0))

    def compute_z_score(self, predictions: Array) -> float:
        """Return the significance of the correlation of `predictions` with the targets."""
        products = self.weights * (predictions * self.targets).sum(axis=1)
        return float(products.sum() / (np.sqrt(np.square(products).sum()) or 1))


type FittedLookup = tuple[Lookup, Array]  # With the training rows' features.


def count_selected_features(row_count: int) -> int:
    """Return how many of a wide table's features one member takes as inputs, at most."""
    return min(max(row_count // ROWS_PER_SELECTED_FEATURE, MIN_SELECTED_COUNT), MAX_SELECTED_COUNT)


def fit_derived_features(
    schema: Schema,
    sample: FrameAdapter,
    features: Array,
    supervision: Supervision,
    directions: Any = 0,
) -> tuple[TableEncoding, Array]:
    """Return an encoding without curves, and its derived features for the rows of `sample`.

    `features` is `schema.transform(sample)`. A text column whose words predict the target gets
    the use "text" in the encoding's schema. No derived feature depends on a feature that has a
    monotonic constraint, which is a nonzero value in `directions`.
    """
    columns, level_keys, fitted = list(schema.columns), {}, list[FittedLookup]()
    for index, column in enumerate(schema.columns):
        if column.use == "category" or column.type == "text":
            values = sample.get_values(index)
            if column.use == "category":
                level_keys[index] = hash_levels(column, values)
            if not is_text_candidate(column, values) or len(values.distinct[0]) <= MANY_LEVEL_COUNT:
                continue
            score = _fit_text_score(index, values, column.use == "category", supervision)
            is_needed = not schema.features  # A model needs one input.
            if score and (is_needed or supervision.compute_z_score(score[1]) > MIN_Z_SCORE):
                fitted.append(score)
                columns[index] = column if column.used else replace(column, use="text")
    fitted += _fit_level_statistics(level_keys, supervision)
    derived, projection = [values for _, values in fitted], None
    if count_selected_features(len(features)) <= MAX_SELECTED_FRACTION * features.shape[1]:
        is_number = np.array([not feature.levels for feature in schema.features])
        candidate, scores = _fit_projection(features * (is_number & (directions == 0)), supervision)
        if supervision.compute_z_score(scores) > MIN_Z_SCORE:
            derived, projection = [*derived, scores], candidate
    lookups = tuple(lookup for lookup, _ in fitted)
    encoding = TableEncoding(replace(schema, columns=tuple(columns)), (), lookups, projection)
    return encoding, np.hstack([features[:, :0], *derived])


def _fit_text_score(
    column_index: int, values: ColumnValues, is_category: bool, supervision: Supervision
) -> FittedLookup | None:
    """Fit a linear model of the words and word pairs, or of the characters of single words."""
    cells, cell_indices = values.distinct
    token_counts = [len(split_tokens(cell, "words")) for cell in cells[:: len(cells) // 500 + 1]]
    tokenizer: Tokenizer = "words" if np.mean(token_counts) >= 1.5 else "characters"
    if is_category and tokenizer == "characters" and len(cells) < len(cell_indices) / 10:
        return None  # Each level has enough rows of its own.
    term_cells, term_keys, scales = hash_ngrams(values, tokenizer)
    keys, key_indices = np.unique(term_keys, return_inverse=True)
    entries = scales[term_cells].astype(np.float32), (term_cells, key_indices)
    matrix = sparse.csr_array(entries, (len(cells), len(keys)))[cell_indices]
    is_kept = np.bincount(matrix.indices, minlength=len(keys)) >= MIN_KEY_ROWS
    if not is_kept.any():
        return None
    coefficients, scores = fit_ridge_out_of_fold(matrix[:, is_kept], *supervision, TEXT_L2_PENALTY)
    return Lookup((column_index,), tokenizer, keys[is_kept], coefficients), scores


def _fit_level_statistics(
    level_keys: dict[int, Array], supervision: Supervision
) -> Iterator[FittedLookup]:
    """Yield the frequency and the target mean of each column of many levels, and of its pairs."""
    level_counts = {index: len(np.unique(keys)) for index, keys in level_keys.items()}
    many = [index for index in level_keys if level_counts[index] > MANY_LEVEL_COUNT]
    effects = {}
    for index in many:
        yield from _fit_frequency((index,), level_keys[index])
        lookup, effects[index] = _fit_target_mean((index,), level_keys[index], supervision)
        if len(lookup.keys) and supervision.compute_z_score(effects[index]) > MIN_Z_SCORE:
            yield lookup, effects[index]

    paired = sorted(many, key=lambda index: -supervision.compute_z_score(effects[index]))
    paired = paired[:MAX_PAIRED_COLUMN_COUNT]
    few = [index for index in level_keys if index not in many][:MANY_LEVEL_COUNT]
    candidates = []
    for first, second in (*combinations(paired, 2), *product(paired, few)):
        keys = combine_keys(level_keys[first], level_keys[second])
        if len(np.unique(keys)) <= 1.05 * max(level_counts[first], level_counts[second]):
            continue  # One column determines the other.
        if second in effects:
            yield from _fit_frequency((first, second), keys)
        # A pair is judged on what its columns do not explain alone.
        known = np.hstack([effects[index] for index in (first, second) if index in effects])
        residuals = supervision.targets - known @ np.linalg.lstsq(known, supervision.targets)[0]
        if second not in effects:
            residuals -= _fit_target_mean(
                (second,), level_keys[second], supervision._replace(targets=residuals)
            )[1]
        remainder = supervision._replace(targets=residuals[:, :MAX_PAIR_OUTPUT_COUNT])
        z_score = remainder.compute_z_score(_fit_target_mean((first, second), keys, remainder)[1])
        if z_score > MIN_Z_SCORE:
            candidates.append((z_score, first, second))
    # Not of the residuals: another row's residual depends on this row's target, which would leak.
    leading = supervision._replace(targets=supervision.targets[:, :MAX_PAIR_OUTPUT_COUNT])
    for _, first, second in sorted(candidates, reverse=True)[:MAX_PAIR_MEAN_COUNT]:
        keys = combine_keys(level_keys[first], level_keys[second])
        lookup, means = _fit_target_mean((first, second), keys, leading)
        if len(lookup.keys):
            yield lookup, means


def _fit_frequency(columns: tuple[int, ...], row_keys: Array) -> Iterator[FittedLookup]:
    """Yield the log of the number of other rows with the same key, if many rows have any."""
    keys, key_indices, counts = np.unique(row_keys, return_inverse=True, return_counts=True)
    is_kept, other_counts = counts >= MIN_KEY_ROWS, counts[key_indices, None] - 1
    # With nearly equal counts, a count that is one lower would only mark the training rows.
    if (other_counts > 1).mean() > 0.1 and np.ptp(counts) > 2:
        values = np.log(counts[is_kept, None], dtype=np.float32)
        yield Lookup(columns, None, keys[is_kept], values), np.log(np.maximum(other_counts, 1))


def _fit_target_mean(
    columns: tuple[int, ...], row_keys: Array, supervision: Supervision
) -> FittedLookup:
    """Fit each key's mean target, shrunk by the amount with the least out-of-fold error."""
    targets, weights, folds = supervision
    keys, key_indices, counts = np.unique(row_keys, return_inverse=True, return_counts=True)
    weighted = (weights[:, None] * np.column_stack([np.ones(len(weights)), targets])).T

    def sum_by(indices: Array) -> Array:
        return np.column_stack([np.bincount(indices, each) for each in weighted])

    totals, key_and_fold = sum_by(key_indices), key_indices * (folds.max() + 1) + folds
    others = totals[key_indices] - sum_by(key_and_fold)[key_and_fold]

    def compute_means(sums: Array, smoothing: float) -> Array:
        return sums[:, 1:] / (sums[:, :1] + smoothing)

    smoothing = min(
        SMOOTHING_WEIGHTS,
        key=lambda each: weights @ np.square(compute_means(others, each) - targets).sum(axis=1),
    )
    is_kept = counts >= MIN_KEY_ROWS
    values = compute_means(totals[is_kept], smoothing).astype(np.float32)
    return Lookup(columns, None, keys[is_kept], values), compute_means(others, smoothing)


def _fit_projection(features: Array, supervision: Supervision) -> tuple[Projection, Array]:
    """Fit a linear model of all standardised features, which pools many weak ones."""
    present: Any = np.ma.masked_invalid(features)
    center, size = present.mean(axis=0).filled(0), abs(present).max(axis=0).filled(0)
    size[size == 0] = 1
    scale = size * (present / size).std(axis=0).filled(0)  # Squaring 1e200 would overflow.
    limit, scale = MAX_STANDARD_SCORE * scale, np.where(scale > 0, scale, np.inf)
    inputs = (np.nan_to_num(features - center).clip(-limit, limit) / scale).astype(np.float32)
    coefficients, scores = fit_ridge_out_of_fold(inputs, *supervision, 0.05 * len(center))
    return Projection(center, limit, coefficients / scale[:, None]), scores
