"""The validation set of an MLP: the selection of its rows, and its score."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.utils import _safe_indexing, indexable

from fastmlp.data.dataset import Dataset, copy_row_indices
from fastmlp.data.folds import split_validation_fraction
from fastmlp.estimators.inputs import ValidatedData
from fastmlp.estimators.targets import get_strata
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes
from fastmlp.training.job import Validation

type Scorer = Callable[[Array], float]  # Maps the outputs for the validation rows to a score.
type RawData = tuple[Any, Any, Array | None]  # X, y and sample_weight, as a user's scorer expects.


def hold_out_rows(
    mlp: Any, dataset: Dataset, raw_X: Any, data: ValidatedData
) -> tuple[Dataset, Validation]:
    """Return the training set, and `mlp.validation_fraction` of the rows for validation."""
    # A warm start repeats the first split, so that it never validates on rows it has trained on.
    rng = mlp._state.rng if mlp._splitter is None else copy.deepcopy(mlp._splitter)
    mlp._splitter = mlp._splitter or copy.deepcopy(rng)
    row_indices = copy_row_indices(dataset.row_indices)
    strata = get_strata(mlp._predictor.target, dataset.targets)[row_indices]
    training, validation = (
        dataset.select_rows(row_indices[part.row_indices])
        for part in split_validation_fraction(dataset, strata, mlp.validation_fraction, rng)
    )

    def get_raw_data() -> RawData:
        rows = validation.row_indices
        weights = None if data.weights is None else data.weights[rows]
        return _safe_indexing(indexable(raw_X)[0], rows), data.y[rows], weights

    return training, build_validation(mlp, validation, get_raw_data)


def build_validation(mlp: Any, dataset: Dataset, get_raw_data: Callable[[], RawData]) -> Validation:
    """Return `dataset` with the scorer that `mlp.scoring` selects. None means negative loss."""
    if not dataset.row_count:
        raise ValueError("Every validation row has a weight of zero. Hold out other rows.")
    scorer, target, is_custom = None, mlp._predictor.target, mlp.scoring not in (None, "loss")
    if mlp.scoring is None and isinstance(target, Classes):
        scorer = _build_accuracy_scorer(target, dataset)
    elif mlp.scoring is None and mlp.loss in ("squared_error", "poisson"):
        scorer = _build_r2_scorer(dataset)  # R² favours the mean, which only these losses predict.
    elif is_custom:
        scorer = _build_custom_scorer(mlp, *get_raw_data())
    is_accuracy = len(getattr(target, "labels", ())) > 1 and mlp.scoring in (None, "accuracy")
    return Validation(
        dataset,
        scorer,
        mlp.early_stopping,
        is_custom_score=is_custom,
        chance_score=_compute_chance_accuracy(dataset) if is_accuracy else -np.inf,
    )


def _compute_chance_accuracy(dataset: Dataset) -> float:
    """Return the accuracy of the best constant prediction, plus a margin for sampling noise."""
    y_true, weights = dataset.gather_targets()
    y_true = y_true.reshape(len(y_true), -1)
    _, indices = np.unique(y_true, axis=0 if y_true.shape[1] > 1 else None, return_inverse=True)
    totals = np.bincount(indices.ravel(), weights)
    accuracy = totals.max() / totals.sum()
    standard_error = np.sqrt(accuracy * (1 - accuracy) / len(y_true))
    return float(accuracy + np.clip((1 - accuracy) / 10, 1e-12, standard_error + 1e-12))


def _build_accuracy_scorer(classes: Classes, dataset: Dataset) -> Scorer:
    """For a multilabel target, a row is correct only if all its labels are."""
    index_classes = Classes(np.arange(len(classes.labels)), classes.multilabel)
    y_true, weights = dataset.gather_targets()
    y_true = y_true.reshape(len(y_true), -1)

    def compute_accuracy(outputs: Array) -> float:
        is_correct = (index_classes.decode(outputs).reshape(y_true.shape) == y_true).all(axis=1)
        return float(np.average(is_correct, weights=weights))

    return compute_accuracy


def _build_r2_scorer(dataset: Dataset) -> Scorer:
    """R² is averaged over targets. A constant target scores 1 if predicted exactly, else 0."""
    y_true, weights = dataset.gather_targets()
    y_true = y_true.astype(np.float64)

    def compute_mean_squared_error(y_pred: Array) -> Array:
        return np.average((y_true - y_pred) ** 2, axis=0, weights=weights)

    variance = compute_mean_squared_error(np.average(y_true, axis=0, weights=weights))

    def compute_r2(outputs: Array) -> float:
        error = compute_mean_squared_error(outputs)
        return float(1 - np.divide(error, variance, out=np.sign(error), where=variance > 0).mean())

    return compute_r2


def _build_custom_scorer(mlp: Any, X: Any, y: Any, sample_weight: Array | None) -> Scorer:
    scorer = check_scoring(mlp, mlp.scoring)
    kwargs = {} if sample_weight is None else {"sample_weight": sample_weight}
    return lambda outputs: scorer(mlp, X, y, **kwargs)
