"""Train on part of a table for a score, and then on all of it for the model to keep."""

import os
import time
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from fastmlp.data.cluster import connect_to_scheduler
from fastmlp.engines import load_kernels
from fastmlp.estimators.tabular.base import BaseTabular
from fastmlp.evaluation import metrics
from fastmlp.evaluation.distributions import measure_distributions
from fastmlp.evaluation.leakage import warn_leaking_columns
from fastmlp.evaluation.split import (
    HoldoutSplit,
    SplitError,
    build_stream_filter,
    get_group_indices,
    split_holdout,
)
from fastmlp.evaluation.task import CLASSIFICATION, Task
from fastmlp.explain.formatting import format_names
from fastmlp.explain.report import write_report
from fastmlp.explain.report_explanations import ScoredRows
from fastmlp.model.primitives import Array
from fastmlp.tables.drift import DriftWarning
from fastmlp.tables.frames import get_time_values
from fastmlp.tables.labels import LabelIndex
from fastmlp.tables.messages import warn_caller
from fastmlp.tables.summary import summarize_columns
from fastmlp.tables.training_table import Notify, TrainingTable
from fastmlp.training.checkpoint import open_checkpoint

HOLDOUT_TIME_FRACTION = 0.45  # Of `time_limit`, if the model is then trained again on all rows.
MIN_TIME_LIMIT = 0.01


@dataclass
class HoldoutResult:
    """The result of `evaluate_holdout`.

    Attributes
    ----------
    task
        The task that was evaluated.
    summary
        The keys of `fastmlp train --json` that describe the training, such as "scores".
    scored_estimator
        Fitted without the held-out rows. None if there is no score.
    final_estimator
        Fitted on all rows. None without `refit=True`.
    predictions
        The results for the held-out rows, by target.
    test_indices
        The indices of the held-out rows in the task's table.

    Examples
    --------
    >>> import polars as pl
    >>> from fastmlp.evaluation import evaluate_holdout, load_task
    >>> frame = pl.DataFrame({"x": range(60), "y": ["a", "a", "b"] * 10 + ["b"] * 30})
    >>> task = load_task(frame, "y")
    >>> result = evaluate_holdout(task.build_estimator(effort="fast"), task)
    >>> sorted(result.summary["scores"][0]["model"])
    ['accuracy', 'auc', 'log_loss', 'precision', 'recall']
    """

    task: Task
    summary: dict[str, Any]  # The keys of `fastmlp train --json` that describe the training.
    scored_estimator: Any = None  # Fitted without the held-out rows. None if there is no score.
    final_estimator: Any = None  # Fitted on all rows, with `refit=True`.
    predictions: Sequence[Any] = field(default_factory=list)  # For the held-out rows, by target.
    test_indices: Array | None = None  # Of the held-out rows in the task's table.

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Save `final_estimator` with the score, and what `predict` and `evaluate` need.

        Parameters
        ----------
        path
            The model file, as for `fastmlp train -o`. It needs a table estimator and `refit=True`.

        Examples
        --------
        >>> import polars as pl
        >>> from fastmlp.evaluation import evaluate_holdout, load_task
        >>> frame = pl.DataFrame({"x": range(60), "y": ["a", "a", "b"] * 10 + ["b"] * 30})
        >>> task = load_task(frame, "y")
        >>> result = evaluate_holdout(task.build_estimator(effort="fast"), task, refit=True)
        >>> result.save_model("model.fastmlp")
        """
        notes: dict[str, Any] = {
            "positive": self.task.positive,
            "identifiers": self.task.identifier_names,
        }
        notes |= {key: self.summary[key] for key in ("targets", "weight", "held_out", "scores")}
        schema = self.final_estimator._get_predictor().encoding.schema
        notes["distributions"] = measure_distributions(schema, self.task.table.inputs)
        self.final_estimator.set_params(verbose=False, n_threads=None, device="cpu")
        self.final_estimator.save(path, table=notes)

    def write_report(
        self,
        path: str | os.PathLike[str],
        source: str,
        notes: Sequence[str] = (),
        model: str | None = None,
    ) -> None:
        """Write the HTML report on `scored_estimator`, which must be a table estimator.

        Parameters
        ----------
        path
            The file to write. It is replaced atomically.
        source
            The name of the data, for the page's heading.
        notes
            Notes to list on the page.
        model
            The name of the model file, if one was saved.

        Examples
        --------
        >>> import polars as pl
        >>> from fastmlp.evaluation import evaluate_holdout, load_task
        >>> frame = pl.DataFrame({"x": range(60), "y": ["a", "a", "b"] * 10 + ["b"] * 30})
        >>> task = load_task(frame, "y")
        >>> result = evaluate_holdout(task.build_estimator(effort="fast"), task)
        >>> result.write_report("report.html", "example")
        """
        estimator, table, indices = self.scored_estimator, self.task.table, self.test_indices
        assert indices is not None
        rows = ScoredRows(
            estimator._get_predictor(),
            table.row_indices[indices],
            lambda selected: table.inputs[indices[selected]],
            estimator.n_threads,
        )
        write_report(
            path,
            self.summary | {"source": source, "notes": notes, "model": model},
            self.predictions,
            rows,
            [vars(history) for history in estimator.histories_],
        )


def evaluate_holdout(
    estimator: Any,
    task: Task,
    *,
    refit: bool = False,
    requires_score: bool = True,
    scheduler: str | None = None,
    notify: Notify = warn_caller,
    report_progress: Notify = lambda _: None,
) -> HoldoutResult:
    """Fit a clone of `estimator` without the held-out rows, and score it on them.

    Parameters
    ----------
    estimator
        Any scikit-learn estimator that takes the task's columns. A table estimator's `time_limit`
        and `checkpoint` cover both fits.
    task
        The result of `load_task`.
    refit
        Whether to fit a second clone on all rows.
    requires_score
        If False, a table that cannot be split gets a note in place of a `SplitError`.
    scheduler
        The address of a Dask scheduler, to train on its cluster.
    notify
        Receives the text of each note. By default a note is a `TableWarning`.
    report_progress
        Receives a message before each fit.

    Returns
    -------
    HoldoutResult
        The scores and the fitted estimators.

    Examples
    --------
    >>> import polars as pl
    >>> from fastmlp.evaluation import evaluate_holdout, load_task
    >>> frame = pl.DataFrame({"x": range(60), "y": ["a", "a", "b"] * 10 + ["b"] * 30})
    >>> task = load_task(frame, "y")
    >>> result = evaluate_holdout(task.build_estimator(effort="fast"), task)
    >>> result.summary["held_out"]["rows"]
    12
    """
    try:
        split = split_holdout(task, notify)
    except SplitError as error:
        if requires_score:
            raise
        notify(f"{error} The model has no score.")
        split = None
    warn_leaking_columns(task, notify)

    table, parameters = replace(task.table, is_distributed=bool(scheduler)), estimator.get_params()
    columns = summarize_columns(table.inputs, task.schema.columns)
    summary: dict[str, Any] = {"task": task.kind, "targets": table.target_names, "columns": columns}
    summary |= {"weight": table.weight_name, "training_rows": None, "held_out": None, "scores": []}
    result = HoldoutResult(task, summary)
    load_kernels("float32")
    start_time = time.monotonic()

    def fit_stage(name: str, rows: TrainingTable, indices: Array, time_fraction: float) -> Any:
        if not isinstance(estimator, BaseTabular):
            y, weights = task.y[indices], rows.get_weights(rows.frame)
            return clone(estimator).fit(
                rows.frame.select(task.used_names),
                y[:, 0] if y.shape[1:] == (1,) else y,
                **({} if weights is None else {"sample_weight": weights}),
            )
        time_limit = parameters["time_limit"]
        time_left = time_limit and time_fraction * (start_time + time_limit - time.monotonic())
        overrides = {
            "time_limit": time_limit and max(MIN_TIME_LIMIT, time_left),
            "checkpoint": checkpoint and checkpoint.create_namespace(name),
        }
        return _fit_table_estimator(
            type(estimator)(**parameters | overrides), task, rows, indices, split and split.time
        )

    cluster = connect_to_scheduler(scheduler) if scheduler else nullcontext()
    with cluster, open_checkpoint(parameters.get("checkpoint"), {}) as checkpoint:
        if split:
            report_progress(f"Training without the {len(split.test_indices):,} held-out rows.")
            row_filter = build_stream_filter(task, split) if table.stream else None
            rows = table.select_rows(split.training_indices, row_filter)
            time_fraction = HOLDOUT_TIME_FRACTION if refit else 1
            result.scored_estimator = fit_stage(
                "score", rows, split.training_indices, time_fraction
            )
            _score_holdout(result, split, notify)
            result.summary["training_rows"] = (
                rows.stream.kept_row_count if rows.stream else len(rows.frame)
            )
        if refit:
            report_progress("Training on all rows.")
            result.final_estimator = fit_stage("model", rows := table, np.arange(len(task.y)), 1)
    if isinstance(
        fitted := result.final_estimator if refit else result.scored_estimator, BaseTabular
    ):
        for column, fitted_column in zip(columns, fitted.columns_, strict=True):
            column["use"] = fitted_column.use  # Only a fit decides whether text is used.
    row_count = rows.stream.target_row_count if rows.stream else len(task.y)
    result.summary |= {
        "rows": row_count,
        "rows_without_target": table.read_row_count - row_count,
        "seconds": round(time.monotonic() - start_time, 2),
    }
    return result


def _fit_table_estimator(
    estimator: BaseTabular, task: Task, rows: TrainingTable, indices: Array, time_column: str | None
) -> BaseTabular:
    """Fit on `rows`, which are the task's rows at `indices`, with the columns in their roles."""
    groups = get_group_indices(task)
    times = get_time_values(rows.frame, time_column) if time_column else None

    def can_split(keys: Array | None) -> bool:
        """Members hold out periods or groups only in memory, and only if there are several."""
        return keys is not None and not rows.stream and len(np.unique(keys)) > 1

    groups = None if groups is None else groups[indices]
    estimator.set_params(
        categorical=task.categorical or estimator.categorical,
        ignore=task.ignore or estimator.ignore,
        time_column=time_column if can_split(times) else None,
    )
    return estimator.fit(rows, rows.target_names, groups=groups if can_split(groups) else None)


def _score_holdout(result: HoldoutResult, split: HoldoutSplit, notify: Notify) -> None:
    task, estimator = result.task, result.scored_estimator
    inputs, names = task.table.inputs[split.test_indices], task.table.target_names
    if not isinstance(estimator, BaseTabular):
        inputs = inputs.select(task.used_names)
    truth, training_truth = (
        metrics.Truth(task.y[indices], None if task.weights is None else task.weights[indices])
        for indices in (split.test_indices, split.training_indices)
    )
    loss = getattr(estimator, "loss", None)
    # Later rows may drift, which is what the score measures.
    with warnings.catch_warnings(action="ignore", category=DriftWarning):
        predicted = (
            estimator.predict_proba(inputs)
            if task.kind == CLASSIFICATION
            else estimator.predict(inputs)
        )
    scored: list[tuple[metrics.Score, Any]]
    if task.kind == CLASSIFICATION:
        if untested := [str(label) for label in np.setdiff1d(training_truth.y, truth.y)]:
            notify(
                f"No held-out row is {format_names(untested, 3)}, so the score says nothing "
                f"about those."
            )
        classes = estimator.classes_
        positive_index = (
            None if task.positive is None else LabelIndex(classes).find_index(task.positive)
        )
        scored = [
            metrics.score_classification(
                names[0], classes, predicted, truth, training_truth, positive_index, None, notify
            )
        ]
    else:
        power = metrics.get_deviance_power(loss, getattr(estimator, "power", None))
        scored = list(metrics.score_regression(names, predicted, truth, training_truth, power))
    result.test_indices = split.test_indices
    scores, result.predictions = map(list, zip(*scored, strict=True))
    metrics.warn_weak_scores(scores, len(truth.y), loss, notify)
    weighting = "" if task.weights is None else f", weighted by {task.table.weight_name!r}"
    result.summary |= {
        "held_out": {"rows": len(truth.y), "how": split.description + weighting},
        "scores": scores,
    }
    if isinstance(estimator, BaseTabular):
        for column, importance in zip(
            result.summary["columns"], estimator.feature_importances_, strict=True
        ):
            column["importance"] = float(importance)
