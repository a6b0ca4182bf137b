"""A table regressor's error model, from which its quantiles and intervals are computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array
from fastmlp.tables.columns import MISSING_CODE, RARE_CODE
from fastmlp.tables.encoding import Curve, evaluate_curves
from fastmlp.tables.schema import Schema

# Missing values or rare levels are calibrated if training had this many, or this fraction of rows.
MIN_CALIBRATED_ROWS, MIN_CALIBRATED_FRACTION = 20, 0.02
RANGE_NOVELTY = 9  # Of a number that is one training range outside it. A linear effect needs 6.
MAX_EXCESS = 1e100  # Its square is finite.
MAX_COMPRESSED_VALUE = 200  # Its sinh, squared, is finite.


def compress_values(values: Array, log_scales: Array | None) -> Array:
    """Return `values` on a scale that is linear below `log_scales` and logarithmic above."""
    return values if log_scales is None else np.arcsinh(values / log_scales)


class ErrorShape(NamedTuple):
    """How the distribution of error / expected error varies by row.

    For each target, `models` output a cumulative distribution: the probability that it equals its
    minimum, and then that the ratio is below each of some evenly spaced quantiles of all ratios.
    """

    models: tuple[Model, ...]
    minimums: Array  # (targets,): a value that many rows share, such as 0, or else -inf.


@dataclass(frozen=True, eq=False)
class Intervals:
    """Each row's expected error, and the distribution around it, in the networks' own units."""

    curves: tuple[Curve, ...]  # Of the predictions, as more inputs for `models`.
    models: tuple[Model, ...]  # They give the expected absolute error.
    ratios: Array  # (levels, targets): evenly spaced quantiles of error / expected error.
    # Models of release 0.1.0 have none of these.
    row_count: int | None = None  # Of the rows behind `ratios`.
    variances: Array | None = None  # (columns, targets): the error from not knowing each column.
    log_scales: Array | None = None  # Errors are measured after `compress_values`.
    shape: ErrorShape | None = None

    def compute_quantiles(
        self,
        inputs: Array,
        members: Array,
        novelty: Array,
        levels: Array,
        predict_each: Callable[[Sequence[Model], Array], Array],
    ) -> Array:
        """Return (levels, rows, targets), given the members' outputs, (members, rows, targets).

        Each step is a non-decreasing function of the level, so quantiles cannot cross.
        """
        mean, levels = members.mean(axis=0), np.append(levels, 0.5)[:, None, None]
        error_inputs = np.hstack([inputs, evaluate_curves(self.curves, mean, inputs.dtype)])
        # Far from the training rows the expected error is unreliable, but the members disagree.
        members = compress_values(members, self.log_scales)
        size = np.maximum(predict_each(self.models, error_inputs).mean(axis=0), members.std(axis=0))
        positions = np.broadcast_to(levels, (len(levels), *mean.shape))
        if self.shape:
            cumulative = predict_each(self.shape.models, error_inputs).mean(0, dtype=np.float64)
            positions = _invert_distribution(cumulative.reshape(*mean.shape, -1), levels)
        values = members.mean(axis=0) + size * self._get_ratios(positions, levels)
        if self.log_scales is not None:
            values = self.log_scales * np.sinh(values.clip(0, MAX_COMPRESSED_VALUE))
        if self.shape:
            minimums = self.shape.minimums
            is_minimum = (positions < 0) & np.isfinite(minimums)
            values = np.where(is_minimum, minimums, np.maximum(values, minimums))
        if self.variances is not None:  # Add an independent normal error around the median.
            z_scores = np.vectorize(NormalDist().inv_cdf)(levels)
            distances = np.hypot(values - values[-1], z_scores * np.sqrt(novelty @ self.variances))
            values = np.where(
                novelty.any(axis=1)[:, None], values[-1] + np.sign(z_scores) * distances, values
            )
        return values[:-1]

    def _get_ratios(self, positions: Array, levels: Array) -> Array:
        """Return `ratios` at `positions`, or beyond them for `levels` that no row represents."""
        grid = np.linspace(0, 1, len(self.ratios))
        columns = zip(positions.T, self.ratios.T, strict=True)
        ratios = np.transpose([np.interp(each, grid, column) for each, column in columns])
        if not self.row_count:
            return ratios
        # A new error is outside the range of n others with probability 2 / (n + 1). Beyond that,
        # the tail is taken to be exponential.
        factors = np.log(2 * np.minimum(levels, 1 - levels)) / np.log(2 / (self.row_count + 1))
        extremes = np.sign(levels - 0.5) * factors * abs(self.ratios).max(axis=0)
        return np.where(factors > 1, extremes, ratios)


def _invert_distribution(cumulative: Array, levels: Array) -> Array:
    """Return the position of each level among all ratios, or -1 where it is at the minimum.

    `cumulative` is (rows, targets, bins): the probability at the start of each bin.
    """
    starts = np.sort(cumulative, axis=-1)
    masses = np.diff(starts, append=1).clip(np.finfo(np.float32).tiny)
    positions = [((level - starts) / masses).clip(0, 1).mean(axis=-1) for level in levels.ravel()]
    return np.where(levels < starts[..., 0], -1, positions)


def measure_novelty(schema: Schema, features: Array) -> Array:
    """Return (rows, columns) multipliers of `Intervals.variances`: 0 for values as in training."""
    novelty = np.zeros((len(features), len(schema.columns)))
    min_fraction = min(MIN_CALIBRATED_FRACTION, MIN_CALIBRATED_ROWS / schema.rows)
    for feature, values in zip(schema.features, features.T, strict=False):
        if feature.part is not None:
            continue
        column, result = schema.columns[feature.column], novelty[:, feature.column]
        if column.missing < min_fraction:
            result += values == MISSING_CODE if feature.levels else np.isnan(values)
        if feature.levels and column.rare < min_fraction:
            result += values == RARE_CODE
        if column.use == "number":  # Not a date, as most new rows follow the training period.
            result += RANGE_NOVELTY * np.minimum(column.measure_excess(values), MAX_EXCESS) ** 2
    return novelty
