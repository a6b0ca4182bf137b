"""From a table's features to a network's inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastmlp.blocks import map_row_blocks
from fastmlp.model.primitives import Array
from fastmlp.tables.drift import DriftCounter
from fastmlp.tables.frames import FrameAdapter, wrap_frame
from fastmlp.tables.lookups import Lookup, LookupEvaluator
from fastmlp.tables.messages import warn_caller
from fastmlp.tables.schema import Schema

INPUT_BLOCK_SIZE = 2**21  # Network inputs that are computed at once.
LOOKUP_VALUE_COUNT = (
    32  # The working memory that a lookup takes for a row, as a number of features.
)
FEATURE_BLOCK_SIZE = 2**23  # Larger, because converting a column has a fixed cost.


class Curve(NamedTuple):
    """One input of the network, as a function of one feature.

    It joins the points (x, y) by straight lines and is flat beyond them, so that no value gives
    an input unlike those of training. The same form serves for a position among quantiles, a
    standardised number, a category's code, a one-hot column and a missing-value indicator.
    """

    feature: int
    x: Array  # Increasing.
    y: Array
    missing: float  # The input for NaN.

    def interpolate(self, values: Array) -> Array:
        return np.where(np.isnan(values), self.missing, np.interp(values, self.x, self.y))

    def compute_slope(self, values: Array) -> Array:
        """Return the derivative at `values`; at a knot, the one to its right."""
        slopes = np.concatenate([[0], np.diff(self.y) / np.diff(self.x), [0]])
        return slopes[np.searchsorted(self.x, values, side="right")]


class Projection(NamedTuple):
    """A linear model of all the features of a wide table. A missing value adds 0."""

    center: Array
    limit: Array  # The distance from `center` at which a feature is clipped.
    weights: Array  # (features, outputs).

    def project(self, features: Array) -> Array:
        return self.compute_offsets(features) @ self.weights

    def compute_offsets(self, features: Array) -> Array:
        """Return the clipped distances of `features` from `center`."""
        return np.nan_to_num(features - self.center).clip(-self.limit, self.limit)


def evaluate_curves(curves: Sequence[Curve], features: Array, dtype: DTypeLike) -> Array:
    """Return the (rows, curves) network inputs for a (rows, features) matrix."""
    inputs = np.empty((len(features), len(curves)), dtype)
    for index, curve in enumerate(curves):
        inputs[:, index] = curve.interpolate(features[:, curve.feature])
    return inputs


@dataclass(frozen=True, eq=False)
class TableEncoding:
    schema: Schema
    curves: tuple[Curve, ...]  # Of the schema's features, then the lookups', then the projection's.
    lookups: tuple[Lookup, ...] = ()
    projection: Projection | None = None

    def list_feature_sources(self) -> list[tuple[int, ...]]:
        """Return the indices of the columns behind each feature, and () for a projection's."""
        sources: list[tuple[int, ...]] = [(feature.column,) for feature in self.schema.features]
        sources += [lookup.columns for lookup in self.lookups for _ in lookup.values.T]
        return sources + [()] * (self.projection.weights.shape[1] if self.projection else 0)

    def compute_features(self, table: FrameAdapter) -> Array:
        features = self.schema.transform(table)
        derived = self._lookup_evaluator.evaluate(table) if self.lookups else []
        derived += [self.projection.project(features)] if self.projection else []
        return np.concat([features, *derived], axis=1) if derived else features

    @property
    def block_rows(self) -> int:
        return 1 + INPUT_BLOCK_SIZE // len(self.curves)

    def encode(self, X: Any, dtype: DTypeLike = np.float64) -> Array:
        """Return the network inputs for a whole table."""

        def encode_block(block: FrameAdapter) -> Array:
            return evaluate_curves(self.curves, self.compute_features(block), dtype)

        return map_row_blocks(
            encode_block, wrap_frame(X), 1 + FEATURE_BLOCK_SIZE // self._row_value_count
        )

    def apply(self, X: Any, function: Callable[[Array, Array], Array], cost: int = 1) -> Array:
        """Return `function(inputs, features)` for a table, a block at a time, and warn of drift.

        `cost` is the number of values that `function` holds for each network input.
        """

        def apply_to_features(features: Array) -> Array:
            return function(evaluate_curves(self.curves, features, np.float64), features)

        return self.map_features(X, apply_to_features, cost)

    def map_features(self, X: Any, function: Callable[[Array], Array], cost: int = 1) -> Array:
        """Like `apply`, for a `function(features)` that evaluates the curves itself."""
        table = wrap_frame(X)
        drift = DriftCounter(self.schema, table.shape[0])

        def apply_to_block(block: FrameAdapter) -> Array:
            features = self.compute_features(block)
            drift.add_block(features)
            return map_row_blocks(function, features, max(1, self.block_rows // cost))

        block_row_count = 1 + FEATURE_BLOCK_SIZE // self._row_value_count
        result = map_row_blocks(apply_to_block, table, block_row_count)
        for warning in drift.build_warnings():
            warn_caller(warning)
        return result

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached properties."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _lookup_evaluator(self) -> LookupEvaluator:
        return LookupEvaluator(self.lookups, self.schema)

    @property
    def _row_value_count(self) -> int:
        return len(self.schema.features) + LOOKUP_VALUE_COUNT * len(self.lookups)
