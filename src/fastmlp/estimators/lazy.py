"""Lazy predictions and scores for a Dask array or frame."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np
from sklearn import base, metrics
from sklearn.utils import check_consistent_length, column_or_1d

from fastmlp.data.cluster import (
    compute_together,
    get_partitions,
    is_dask_collection,
    persist_together,
)
from fastmlp.estimators.targets import convert_target, describe_classes
from fastmlp.model.primitives import Array


def support_dask[F: Callable[..., Any]](method: F) -> F:
    """Make a row-wise method return a Dask array for a Dask X. Only one row is computed eagerly."""

    @wraps(method)
    def call_method(estimator: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dask_collection(X):
            return method(estimator, X, *args, **kwargs)
        import dask.array as da
        from dask.delayed import delayed

        input_partitions = get_partitions(X)
        row_counts = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(input_partitions)
        # The first row determines the result's shape and dtype, and reports invalid columns.
        meta = method(estimator, _compute_first_row(input_partitions), *args, **kwargs)[:0]
        snapshot = delayed(copy.deepcopy(estimator), traverse=False)  # Unaffected by a later fit.
        predict = delayed(_predict_partition)
        return da.concatenate(
            [
                da.from_delayed(
                    predict(snapshot, method.__name__, partition, meta, args, kwargs),
                    (row_count, *meta.shape[1:]),
                    meta=meta,
                )
                for partition, row_count in zip(input_partitions, row_counts, strict=True)
            ]
        )

    return cast(F, call_method)


class ClassifierMixin(base.ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict(X)`. The arguments may be Dask collections.

        Parameters
        ----------
        X
            Anything that `predict` takes.
        y
            The true values.
        sample_weight
            Each row's weight in the score.

        Returns
        -------
        float
            The weighted fraction of rows that are predicted correctly.

        Examples
        --------
        >>> from fastmlp import MLPClassifier
        >>> model = MLPClassifier(solver="lbfgs", random_state=0).fit([[0], [1]], ["no", "yes"])
        >>> model.score([[0], [1]], ["no", "no"])
        0.5
        """
        return _compute_metric(_compute_accuracy, self, X, y, sample_weight)


class RegressorMixin(base.RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of `predict(X)`. The arguments may be Dask collections.

        Parameters
        ----------
        X
            Anything that `predict` takes.
        y
            The true values.
        sample_weight
            Each row's weight in the score.

        Returns
        -------
        float
            The coefficient of determination, averaged over the targets.

        Examples
        --------
        >>> from fastmlp import MLPRegressor
        >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [0, 1])
        >>> round(model.score([[0], [1]], [0, 1]), 2)
        1.0
        """
        return _compute_metric(_compute_r2, self, X, y, sample_weight)


def _compute_metric(metric: Any, estimator: Any, X: Any, y: Any, sample_weight: Any) -> float:
    if not hasattr(X, "chunks"):  # The lazy predictions for a frame do not share its graph.
        X, y, sample_weight = persist_together(X, y, sample_weight)
    y_pred, y, sample_weight = compute_together(estimator.predict(X), y, sample_weight)
    return metric(y, y_pred, sample_weight)


def _compute_accuracy(y: Any, y_pred: Array, sample_weight: Any) -> float:
    """Return the accuracy for labels of any type. `accuracy_score` takes numbers and strings."""
    y = convert_target(y)
    if y_pred.ndim == 1:
        y = column_or_1d(y)
        check_consistent_length(y, y_pred)
        describe_classes(y, len(y))  # It refuses a continuous y.
        is_correct = y == y_pred
        if not is_correct.any() and _has_text(y) != _has_text(y_pred):
            raise ValueError(f"y has labels like {y[0]!r}, but the classes are like {y_pred[0]!r}.")
        y, y_pred = np.ones(len(y), bool), is_correct
    return metrics.accuracy_score(y, y_pred, sample_weight=sample_weight)


def _has_text(labels: Array) -> bool:
    return any(isinstance(label, str) for label in labels)


def _compute_r2(y: Any, y_pred: Array, sample_weight: Any) -> float:
    """Return R² in float64. `r2_score` would round y to the dtype of the predictions."""
    y = convert_target(y, is_regression=True).astype(np.float64)
    # R² does not depend on the unit, but the squares of values such as 1e200 overflow.
    unit = np.ldexp(1.0, np.frexp(abs(y).max(initial=0))[1] - 1)
    return metrics.r2_score(y / unit, y_pred.astype(np.float64) / unit, sample_weight=sample_weight)


def _compute_first_row(input_partitions: list[Any]) -> Any:
    for partition in input_partitions:
        if len(row := partition[:1].compute()):
            return row
    raise ValueError("X has no rows.")


def _predict_partition(
    estimator: Any, method_name: str, X: Any, empty_result: Array, args: Any, kwargs: Any
) -> Array:
    return getattr(estimator, method_name)(X, *args, **kwargs) if len(X) else empty_result
