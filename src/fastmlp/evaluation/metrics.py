"""How good predictions are, beside a baseline that uses no input."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from fastmlp.explain.formatting import format_count, format_names
from fastmlp.explain.proportions import compute_wilson_interval
from fastmlp.explain.report_predictions import ClassificationPredictions, RegressionPredictions
from fastmlp.model.primitives import Array
from fastmlp.serving.decisions import decide_classes
from fastmlp.tables.labels import LabelIndex
from fastmlp.tables.training_table import Notify

type Score = dict[str, Any]  # An entry of "scores" in the JSON output.
type Metrics = dict[str, float | None]

MIN_RELIABLE_ROW_COUNT = 30
MIN_PROBABILITY = 1e-15


class Truth(NamedTuple):
    """True values, and the weights of their rows."""

    y: Array
    weights: Array | None = None


def score_classification(
    target_name: str,
    classes: Array,
    probabilities: Array,
    truth: Truth,
    baseline_truth: Truth,
    positive_index: int | None,
    threshold: float | None,
    notify: Notify,
) -> tuple[Score, ClassificationPredictions]:
    """Score (rows, classes) `probabilities`. The baseline has `baseline_truth`'s frequencies."""
    class_index, y_true, weights = LabelIndex(classes), truth.y, _get_weights(truth)
    unseen = [str(label) for label in np.unique(y_true) if class_index.find_index(label) is None]
    if unseen:
        notify(
            f"The model never saw {len(unseen):,} of the labels that it is scored on: "
            f"{format_names(unseen, 3)}. Their rows count as wrong."
        )
    labels = [*map(str, classes), *unseen]

    def index_labels(y: Array) -> Array:
        distinct, indices = np.unique(y, return_inverse=True)
        found = ((label, class_index.find_index(label)) for label in distinct)
        return np.array(
            [labels.index(str(label)) if index is None else index for label, index in found]
        )[indices]

    true_indices = index_labels(y_true)
    probabilities = np.pad(probabilities, [(0, 0), (0, len(unseen))])
    totals = np.bincount(index_labels(baseline_truth.y), baseline_truth.weights, len(labels))
    baseline = np.broadcast_to(totals / totals.sum(), probabilities.shape)
    predicted, baseline_predicted = (
        decide_classes(each, positive_index, threshold) for each in (probabilities, baseline)
    )
    score = {
        "target": target_name,
        "positive": None if positive_index is None else labels[positive_index],
        "threshold": threshold,
        "model": _compute_class_metrics(
            true_indices, predicted, probabilities, positive_index, weights
        ),
        "baseline": _compute_class_metrics(
            true_indices, baseline_predicted, baseline, positive_index, weights
        ),
        "baseline_predicts": labels[baseline_predicted[0]],
        "accuracy_interval": list(compute_wilson_interval(predicted == true_indices, weights)),
    }
    return score, ClassificationPredictions(
        labels, true_indices, predicted, probabilities, weights, positive_index, threshold
    )


def score_regression(
    target_names: Sequence[str],
    y_predicted: Array,
    truth: Truth,
    baseline_truth: Truth,
    power: float | None = None,
) -> list[tuple[Score, RegressionPredictions]]:
    """Score each column of `truth`. The baseline predicts the mean of `baseline_truth`.

    With a `power`, the metrics include that Tweedie deviance and the ratio of the totals.
    """
    y_true, weights = truth.y, _get_weights(truth)
    columns = zip(
        target_names,
        y_true.T,
        y_predicted.reshape(y_true.shape).T,
        np.average(baseline_truth.y, 0, baseline_truth.weights),
        strict=True,
    )
    return [
        (
            {
                "target": name,
                "model": _compute_regression_metrics(actual, predicted, weights, power),
                "baseline": _compute_regression_metrics(
                    actual, np.full_like(actual, mean), weights, power
                ),
                "baseline_predicts": float(mean),
            },
            RegressionPredictions(actual, predicted, weights, float(mean), index),
        )
        for index, (name, actual, predicted, mean) in enumerate(columns)
    ]


def get_deviance_power(loss: object, tweedie_power: float | None) -> float | None:
    """Return the power of the Tweedie deviance that `loss` is, or None for any other loss."""
    return {"poisson": 1.0, "gamma": 2.0, "tweedie": tweedie_power}.get(str(loss))


def warn_weak_scores(scores: Sequence[Score], row_count: int, loss: object, notify: Notify) -> None:
    if row_count < MIN_RELIABLE_ROW_COUNT:
        notify(f"The score rests on only {format_count(row_count, 'row')}, so it is a rough guide.")
    for score in scores:
        candidates = ("log_loss", "deviance", "mae" if loss == "absolute_error" else "rmse")
        metric = next(
            name
            for name in candidates
            if score["model"].get(name) is not None and score["baseline"][name] is not None
        )
        if score["model"][metric] >= score["baseline"][metric]:
            notify(f"For {score['target']!r} the model does no better than the baseline.")


def _get_weights(truth: Truth) -> Array:
    """Return the weights with a maximum of 1, so that their squares cannot overflow."""
    return np.ones(len(truth.y)) if truth.weights is None else truth.weights / truth.weights.max()


def _compute_class_metrics(
    actual: Array,
    predicted: Array,
    probabilities: Array,
    positive_index: int | None,
    weights: Array,
) -> Metrics:
    is_correct, class_totals = predicted == actual, np.bincount(actual, weights)
    results: Metrics = {"accuracy": _compute_mean(is_correct, weights)}
    if positive_index is None:
        is_present = class_totals > 0
        recalls = np.bincount(actual, is_correct * weights)[is_present] / class_totals[is_present]
        results["balanced_accuracy"] = float(recalls.mean())
    else:
        is_positive, results["auc"] = actual == positive_index, None
        if weights[is_positive].any() and weights[~is_positive].any():
            scores = probabilities[:, positive_index]
            results["auc"] = float(
                metrics.roc_auc_score(is_positive, scores, sample_weight=weights)
            )
        results["precision"] = _compute_mean(is_correct, weights * (predicted == positive_index))
        results["recall"] = _compute_mean(is_correct, weights * is_positive)
    true_probabilities = probabilities[np.arange(len(actual)), actual].clip(MIN_PROBABILITY)
    return results | {"log_loss": _compute_mean(-np.log(true_probabilities), weights)}


def _compute_regression_metrics(
    actual: Array, predicted: Array, weights: Array, power: float | None
) -> Metrics:
    scale, results = abs(actual).max() or 1, dict[str, float | None]()  # 1e200² would overflow.
    actual, predicted = actual / scale, predicted / scale
    if power is not None:
        results["deviance"], true_total = None, weights @ actual
        with suppress(ValueError):  # A value is outside the deviance's domain.
            deviance = metrics.mean_tweedie_deviance(
                actual, predicted, sample_weight=weights, power=power
            )
            results["deviance"] = float(scale ** (2 - power) * deviance)
        results["total_ratio"] = float(weights @ predicted / true_total) if true_total else None
    rmse, mae = (
        float(scale * metric(actual, predicted, sample_weight=weights))
        for metric in (metrics.root_mean_squared_error, metrics.mean_absolute_error)
    )
    is_varied = np.ptp(actual[weights > 0])
    r2 = float(metrics.r2_score(actual, predicted, sample_weight=weights)) if is_varied else None
    return results | {"rmse": rmse, "mae": mae, "r2": r2}


def _compute_mean(values: Array, weights: Array) -> float | None:
    return float(np.average(values, weights=weights)) if weights.any() else None
