"""Encoding of a table and its target as the data that the ensemble trains on."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor

from fastmlp.data.dataset import Dataset
from fastmlp.data.rows import encode_rows, load_sample, map_rows, overwrite_rows
from fastmlp.estimators import targets
from fastmlp.estimators.inputs import validate_sample_weight
from fastmlp.estimators.tabular.derived_features import Supervision
from fastmlp.estimators.tabular.fold_assignment import assign_folds, group_duplicates
from fastmlp.estimators.tabular.members import (
    MemberFactory,
    create_member_factory,
)
from fastmlp.estimators.tabular.objective import check_domain, select_objective
from fastmlp.estimators.tabular.presets import get_member_count
from fastmlp.estimators.targets import Head, Target
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes
from fastmlp.tables.encoding import TableEncoding, evaluate_curves
from fastmlp.tables.frames import FrameAdapter, get_time_values, wrap_frame
from fastmlp.tables.schema import Schema

MAX_CLASS_COUNT = 10_000
SAMPLE_ROW_COUNT = 200_000  # Knots and derived features come from a sample of at most this size.


class TrainingData(NamedTuple):
    """Encoded rows, and everything that was inferred from the table to encode them."""

    target: Target
    head: Head
    factory: MemberFactory
    encoding: TableEncoding
    dataset: Dataset
    fold_indices: Array | None  # Per selected row. None for the shuffled rows of a streamed file.


def normalize_table(X: Any) -> Any:
    """Validate X, and return it as a NumPy array or a Narwhals frame."""
    return wrap_frame(X).data


def encode_table(
    estimator: Any,
    table: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    rng: np.random.RandomState,
) -> TrainingData:
    """Infer the encoding of a normalized `table`, and encode its rows where they are stored."""
    y = _validate_y(estimator, y, table.shape[0])
    weights = validate_sample_weight(sample_weight, len(y))
    target, head, weights = describe_target(estimator, y, weights)
    rows = rng.permutation(len(y) if weights is None else np.flatnonzero(weights))
    if len(rows) < 2:
        raise ValueError("Training needs at least 2 rows, but got 1 sample.")
    if groups is not None:
        if np.shape(groups) != (len(y),):
            raise ValueError(f"X has {len(y)} rows, but groups has shape {np.shape(groups)}.")
        groups = np.unique(np.asarray(groups).astype(str), return_inverse=True)[1]

    order = rows[:SAMPLE_ROW_COUNT].argsort()
    sample_indices = rows[order]
    schema_rows, sample = map(wrap_frame, load_sample(table, sample_indices))
    schema = infer_schema(estimator, schema_rows)
    features, y = schema.transform(sample), encode_y(target, head, y)

    times = None
    if groups is None and estimator.time_column is not None:
        times = map_rows(table, partial(get_time_values, column=estimator.time_column))[rows]
    elif groups is None:
        groups = group_duplicates(schema, table, sample, features, y[sample_indices], rng)
    row_weights, row_groups = (None if each is None else each[rows] for each in (weights, groups))
    strata = targets.get_strata(target, y[rows])
    fold_indices = assign_folds(
        strata, row_weights, row_groups, times, get_member_count(estimator), rng
    )

    sample_weights = None if weights is None else weights[sample_indices]
    supervision = Supervision.from_targets(y[sample_indices], sample_weights, fold_indices[order])
    factory, encoding, sample_inputs = fit_encoding(
        estimator, schema, sample, features, supervision, len(rows), rng
    )
    inputs: Any = sample_inputs
    if sample.data is not table:
        encode = partial(encoding.encode, dtype=factory.dtype)
        inputs = encode_rows(table, encode, encoding.block_rows)
        if encoding.lookups or encoding.projection:
            inputs = overwrite_rows(inputs, sample_indices, sample_inputs)
    dataset = Dataset(inputs, y, weights, rows, groups)
    return TrainingData(target, head, factory, encoding, dataset, fold_indices)


def encode_validation_set(
    estimator: Any, data: TrainingData, X: Any, y: Any, rng: np.random.RandomState
) -> Dataset:
    """Return X and y encoded like `data`, with their rows in random order."""
    table = wrap_frame(X)
    y = _validate_y(estimator, y, table.shape[0])
    if is_regressor(estimator):
        check_domain(y, estimator.loss)
    y = encode_y(data.target, data.head, y)
    return Dataset(data.encoding.encode(table), y, None, rng.permutation(len(y)))


def describe_target(
    estimator: Any, y: Array, weights: Array | None
) -> tuple[Target, Head, Array | None]:
    """Return the target, its head, and `weights` multiplied by any class weights."""
    if is_regressor(estimator):
        y, row_weights = (y, None) if weights is None else (y[weights > 0], weights[weights > 0])
        is_tuned = estimator.preset == "tuned"
        return *select_objective(y, row_weights, estimator.loss, estimator.power, is_tuned), weights
    target = targets.describe_classes(y, MAX_CLASS_COUNT)
    if len(target.labels) < 2:
        raise ValueError(f"y has {len(target.labels)} class, but needs at least 2.")
    constraints = estimator.monotonic_cst
    if len(target.labels) > 2 and np.any(
        [*constraints.values()] if isinstance(constraints, dict) else constraints
    ):
        raise ValueError(f"monotonic_cst needs 2 classes, but y has {len(target.labels)}.")
    if weights is None:  # A weighted row may represent many rows.
        targets.warn_if_continuous(target, y)
    if estimator.class_weight is not None:
        by_class = targets.compute_class_weights(target, estimator.class_weight, y, weights)
        class_indices = targets.get_class_indices(target.labels, y)
        weights = by_class[class_indices] * (1 if weights is None else weights)
    return target, targets.build_head(target, targets.count_outputs(target, y)), weights


def encode_y(target: Target, head: Head, y: Array) -> Array:
    dtype = np.float32 if isinstance(target, Classes) else np.float64
    return targets.encode_target(target, y, head.unit_count, dtype)


def infer_schema(estimator: Any, table: FrameAdapter) -> Schema:
    return Schema.infer(table, categorical=estimator.categorical, ignore=estimator.ignore)


def fit_encoding(
    estimator: Any,
    schema: Schema,
    sample: FrameAdapter,
    features: Array,
    supervision: Supervision,
    row_count: int,
    rng: np.random.RandomState,
) -> tuple[MemberFactory, TableEncoding, Array]:
    """Return the member factory, the encoding, and the network inputs of the rows of `sample`.

    These inputs replace `encoding.encode(sample)`, whose derived features saw the rows' targets.
    """
    factory, encoding, features = create_member_factory(
        estimator, schema, sample, features, supervision, row_count, rng
    )
    if not factory.curves:
        reasons = " ".join(schema.describe_unused_columns())
        raise ValueError(f"No column is of use for prediction. {reasons}")
    inputs = evaluate_curves(factory.curves, features, factory.dtype)
    return factory, replace(encoding, curves=factory.curves), inputs


def _validate_y(estimator: Any, y: Any, row_count: int) -> Array:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    if isinstance(y, str):
        raise ValueError(
            f"y names a column only if X is a path. Pass X without {y!r}, and X[{y!r}] as y."
        )
    y = targets.validate_target(estimator, y)
    if len(y) != row_count:
        raise ValueError(f"X has {row_count} rows, but y has {len(y)}.")
    return y
