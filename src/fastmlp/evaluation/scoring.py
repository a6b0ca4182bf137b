"""Score a saved model on a file that holds the true values."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import polars as pl

from fastmlp.evaluation.metrics import (
    Score,
    Truth,
    get_deviance_power,
    score_classification,
    score_regression,
    warn_weak_scores,
)
from fastmlp.evaluation.scoring_report import ReportBuilder
from fastmlp.explain.formatting import format_count
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes
from fastmlp.serving.loaded_model import LoadedModel
from fastmlp.tables.messages import warn_caller
from fastmlp.tables.reading.combining import concatenate_frames
from fastmlp.tables.reading.options import ReadOptions, find_columns
from fastmlp.tables.reading.sources import Source, get_source_name
from fastmlp.tables.training_table import (
    Notify,
    convert_to_labels,
    convert_to_numbers,
    convert_to_weights,
    find_rows_with_target,
)


def evaluate_model(
    model_path: str | os.PathLike[str],
    source: Source,
    targets: Sequence[str] = (),
    *,
    weight: str | None = None,
    positive: str | None = None,
    threshold: float | None = None,
    report: str | os.PathLike[str] | None = None,
    n_threads: int | None = None,
    options: ReadOptions | None = None,
    notify: Notify = warn_caller,
) -> dict[str, Any]:
    r"""Score a saved model on a file that holds the true values, as `fastmlp evaluate` does.

    Parameters
    ----------
    model_path
        The model file.
    source
        The table's path, or an open file.
    targets
        The columns of true values. By default, those of the training file.
    weight
        The column of row weights. By default that of training, if the file has it.
    positive
        The class that precision, recall and `threshold` refer to.
    threshold
        The probability from which the positive class is predicted.
    report
        The path of an HTML report to write.
    n_threads
        The maximum thread count.
    options
        The reader's options.
    notify
        Receives the text of each note. By default a note is a `TableWarning`.

    Returns
    -------
    dict
        The "rows" and "scores" of `fastmlp evaluate --json`.

    Examples
    --------
    >>> from io import BytesIO
    >>> from fastmlp import Network
    >>> from fastmlp.evaluation import evaluate_model
    >>> Network([1, 1], "identity", initializer="zeros").save("zero.fastmlp")
    >>> result = evaluate_model("zero.fastmlp", BytesIO(b"x,y\n1,-2\n2,2\n"), ["y"])
    >>> result["scores"][0]["model"]["rmse"]
    2.0
    """
    notes: list[str] = []

    def add_note(note: str) -> None:
        notes.append(note)
        notify(note)

    model = LoadedModel(model_path, n_threads, add_note)
    with tempfile.TemporaryFile() if report else nullcontext() as file:
        builder = ReportBuilder(model, file) if file else None
        scores, predictions, has_target, weight_name = _score_source(
            model, source, targets, weight, positive, threshold, options, builder, add_note
        )
        result = {"rows": int(has_target.sum()), "scores": scores}
        if report and builder:
            # The scores of training are comparable only under the same decision rule.
            is_same_positive = scores[0].get("positive") == model.stored.table.get("positive")
            is_same_rule = is_same_positive and threshold is None
            page = {
                "source": get_source_name(source),
                "model": os.fspath(model_path),
                "notes": list(dict.fromkeys(notes)),
                "weight": weight_name,
                "training_scores": model.stored.table.get("scores", []) if is_same_rule else [],
            }
            builder.write_page(report, result | page, predictions, has_target)
    return result


def _score_source(
    model: LoadedModel,
    source: Source,
    targets: Sequence[str],
    weight: str | None,
    positive: str | None,
    threshold: float | None,
    options: ReadOptions | None,
    builder: ReportBuilder | None,
    notify: Notify,
) -> tuple[list[Any], list[Any], Array, str | None]:
    """Return the scores, their predictions, a mask of the scored rows, and the weight column."""
    classes, names = model.classes, targets or model.target_names
    positive_index = model.find_positive_index(positive, threshold)
    target_count = 1 if classes and not classes.multilabel else model.architecture.output.units
    if len(names) != target_count:
        raise ValueError(
            f"Name the {format_count(target_count, 'column')} of true values with --target."
        )

    weight_name: Any = weight or model.stored.table.get("weight")
    truth_parts, weight_parts, output_parts = [], [], []
    for batch in model.read_batches(source, options or ReadOptions(), names, (), weight_name):
        names = find_columns("The target", names, batch.frame.columns)
        truth_parts.append(batch.frame.select(names))
        has_weights = weight or weight_name in batch.frame.columns
        weight_names = (
            find_columns("--weight", [weight_name], batch.frame.columns) if has_weights else []
        )
        weight_parts.append(batch.frame.select(weight_names))
        inputs = model.select_inputs(batch.frame, [*names, *weight_names], "--target")
        output_parts.append(model.compute_outputs(inputs))
        if builder:
            builder.append_batch(batch.frame, inputs)
    truth = pl.DataFrame(
        list(map(model.clean_labels, pl.concat(truth_parts, how="vertical_relaxed")))
    )
    has_target = find_rows_with_target(truth, notify)
    truth, outputs = truth.filter(has_target), np.concatenate(output_parts)[has_target]
    weights, loss = None, model.stored.parameters.get("loss")
    if weight_names:
        weights = convert_to_weights(
            concatenate_frames(weight_parts).to_series().filter(has_target)
        )
        if not weights.any():
            raise ValueError(f"--weight {weight_name!r} is 0 in every row.")
        notify(f"The rows are weighted by {weight_names[0]!r}.")
    elif weight_name:
        notify(
            f"Training was weighted by {weight_name!r}. The file lacks it, so this score is "
            "unweighted."
        )

    results: Sequence[tuple[Score, Any]]
    if classes is None:
        y_true = Truth(convert_to_numbers(truth), weights)
        power = get_deviance_power(loss, model.stored.parameters.get("power"))
        results = score_regression(
            names, model.predictor.target.decode(outputs), y_true, y_true, power
        )
    else:
        if classes.multilabel:  # Each column is a binary problem of its own.
            classes, positive_index = Classes(np.arange(2)), 1
        blocks = map(
            classes.compute_probabilities, np.hsplit(outputs.astype(np.float64), truth.width)
        )
        results = [
            score_classification(
                name, classes.labels, probabilities, y, y, positive_index, threshold, notify
            )
            for name, y, probabilities in zip(
                names,
                (Truth(convert_to_labels(each), weights) for each in truth),
                blocks,
                strict=True,
            )
        ]
    scores, predictions = map(list, zip(*results, strict=True))
    warn_weak_scores(scores, len(truth), loss, notify)
    if model.schema is not None and model.schema.rows == len(truth):
        notify(
            f"Training had {len(truth):,} rows too. If these are the same ones, this score "
            "is optimistic."
        )
    return scores, predictions, has_target, next(iter(weight_names), None)
