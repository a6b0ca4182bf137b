"""Training data from a path passed as X. Polars is imported only in that case."""

import copy
import os
from contextlib import ExitStack
from dataclasses import replace
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_regressor

from fastmlp.data.dataset import Dataset
from fastmlp.data.disk import write_shuffled
from fastmlp.data.shards import distribute_rows
from fastmlp.estimators.tabular.derived_features import Supervision
from fastmlp.estimators.tabular.fold_assignment import assign_folds
from fastmlp.estimators.tabular.objective import check_domain
from fastmlp.estimators.tabular.training_data import (
    TrainingData,
    describe_target,
    encode_y,
    fit_encoding,
    infer_schema,
)
from fastmlp.estimators.targets import get_strata, validate_target
from fastmlp.model.primitives import Array
from fastmlp.predictor import Numbers
from fastmlp.tables.frames import wrap_frame
from fastmlp.tables.messages import warn_caller

if TYPE_CHECKING:
    from fastmlp.tables.training_table import TrainingTable


def check_streaming_options(estimator: Any, sample_weight: Any, groups: Any) -> None:
    is_set = {
        "sample_weight": sample_weight is not None,
        "groups": groups is not None,
        "time_column": estimator.time_column is not None,
        "solver='lbfgs'": estimator.solver == "lbfgs",
    }
    if unsupported := " or ".join(filter(is_set.get, is_set)):
        raise ValueError(
            f"The file is too large for memory, and a streamed fit does not take {unsupported}. "
            "Omit that, or train on fewer rows. To hold out groups or periods, pass their rows as "
            "X_val and y_val."
        )


def open_training_table(
    estimator: Any, X: Any, y: Any, rng: np.random.RandomState
) -> TrainingTable | None:
    """Read X if it is one or more paths, with the targets that y names. Return None for data."""
    if hasattr(X, "target_names"):
        return X
    paths = X if isinstance(X, list | tuple) and X else [X]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        return None
    from fastmlp.tables.reading import ReadOptions
    from fastmlp.tables.reading.sources import get_source_name
    from fastmlp.tables.training_table import read_training_table

    names = [y] if isinstance(y, str) else y
    if not (isinstance(names, list | tuple) and {type(name) for name in names} == {str}):
        raise ValueError("With a path for X, y is the target column's name, or a list of names.")
    keys = np.atleast_1d(np.array(estimator.categorical, object))
    options = ReadOptions(categorical=[key for key in keys if isinstance(key, str)])
    seed = copy.deepcopy(rng).randint(2**31)  # A file and its frame give the same model.
    return read_training_table(
        X, names, options, seed, lambda note: warn_caller(f"{get_source_name([*paths])}: {note}")
    )


def unpack_table(
    estimator: Any, table: TrainingTable, sample_weight: Any, groups: Any
) -> tuple[Any, Array, Any, Any]:
    """Return X, y, `sample_weight` and `groups` for the rows of `table`, which have a target."""
    weights, groups = (
        np.asarray(values)[table.row_indices]
        if np.shape(values) == (table.read_row_count,)
        else values
        for values in (sample_weight, groups)
    )
    weights = table.get_weights(table.frame) if weights is None else weights
    X = distribute_rows(table.inputs) if table.is_distributed else table.inputs
    return X, table.get_y(table.frame, is_regressor(estimator)), weights, groups


def add_file_schema(data: TrainingData, table: TrainingTable) -> TrainingData:
    """Return `data` with a schema that also reads new rows as the training file wrote them."""
    if not table.file_schema.columns:
        return data
    schema = data.encoding.schema.add_file_schema(table.file_schema, table.target_names)
    return data._replace(encoding=replace(data.encoding, schema=schema))


def encode_stream(
    estimator: Any, table: TrainingTable, rng: np.random.RandomState, stack: ExitStack
) -> TrainingData:
    """Read the file once, and encode it to disk in random row order until `stack` closes."""
    assert table.stream is not None
    is_regression, sample = is_regressor(estimator), wrap_frame(table.inputs)

    def get_y(frame: Any) -> Array:
        return validate_target(estimator, table.get_y(frame, is_regression))

    class_weights = None
    if is_regression:
        target, head, _ = describe_target(
            estimator, get_y(table.frame), table.get_weights(table.frame)
        )
    else:
        labels, indices = np.unique(get_y(table.stream.labels.to_frame()), return_inverse=True)
        counts = np.bincount(indices, table.stream.label_counts)
        target, head, weights = describe_target(estimator, labels, counts)
        class_weights = weights / counts if estimator.class_weight and weights is not None else None

    def encode_targets(frame: Any) -> tuple[Array, Array | None]:
        y = get_y(frame)
        if isinstance(target, Numbers) and target.floor is not None:
            check_domain(y, estimator.loss)
            target.floor[(y < 0).any(axis=0)] = -np.inf  # The sample may have missed these rows.
        y, weights = encode_y(target, head, y), table.get_weights(frame)
        if class_weights is not None:
            weights = class_weights[get_strata(target, y)] * (1 if weights is None else weights)
        return y, weights

    schema, (y, weights) = infer_schema(estimator, sample), encode_targets(table.frame)
    fold_indices = assign_folds(get_strata(target, y), weights, None, None, 1, rng)
    supervision = Supervision.from_targets(y, weights, fold_indices)
    factory, encoding, sample_inputs = fit_encoding(
        estimator, schema, sample, schema.transform(sample), supervision, table.read_row_count, rng
    )

    def encode_batch(frame: Any, file_indices: Array) -> Dataset:
        inputs = encoding.encode(frame, factory.dtype)
        _, rows, sample_rows = np.intersect1d(file_indices, table.row_indices, return_indices=True)
        inputs[rows] = sample_inputs[sample_rows]
        return Dataset.from_arrays(inputs, *encode_targets(frame))

    template = encode_batch(table.frame.head(1), table.row_indices[:1])
    batches = starmap(encode_batch, table.read_stream())
    dataset = stack.enter_context(write_shuffled(batches, table.read_row_count, template, rng))
    return TrainingData(target, head, factory, encoding, dataset, fold_indices=None)
