"""Formatting of scores and user-supplied text for the terminal and the report."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

METRICS = {
    "accuracy": ("Accuracy", "The fraction of rows predicted correctly."),
    "balanced_accuracy": ("Balanced accuracy", "The same, with every class counting equally."),
    "auc": ("AUC", "How often a positive row is ranked above a negative one. 0.5 is chance."),
    "precision": ("Precision", "Of the rows predicted positive, the fraction that are."),
    "recall": ("Recall", "Of the positive rows, the fraction predicted positive."),
    "log_loss": ("Log loss", "Penalizes confident wrong predictions. Lower is better."),
    "deviance": ("Deviance", "The mean deviance of the model's loss. Lower is better."),
    "total_ratio": ("Predicted / true total", "The sum of predictions over that of true values."),
    "rmse": ("RMSE", "The root of the mean squared error, which weights large errors more."),
    "mae": ("MAE", "The mean absolute error, in the target's units."),
    "r2": ("R²", "The fraction of the target's variance that is explained. 1 is perfect."),
}
PERCENTAGE_METRICS = ("accuracy", "balanced_accuracy", "precision", "recall")


class ScoreRow(NamedTuple):
    name: str
    description: str
    model: str
    baseline: str


def escape_control_characters(text: object) -> str:
    """Return `text` on one line, with control characters replaced by escape sequences."""
    return "".join(
        character
        if character.isprintable()
        else " "
        if character.isspace()
        else ascii(character)[1:-1]
        for character in str(text)
    )


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralized, such as "1,200 rows"."""
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def format_names(names: Sequence[str], max_count: int = 10) -> str:
    """Return the first `max_count` of `names`, quoted, and a count of the remainder."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(repr, names[:max_count])) + suffix


def format_number(value: float | None) -> str:
    """Return `value` to 4 significant digits, or as an integer from 1,000; "-" if missing."""
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def format_score_rows(score: Mapping[str, Any]) -> list[ScoreRow]:
    """Return a row per metric of `score`, with the model's and the baseline's values."""
    return [
        ScoreRow(
            *METRICS[key], _format_metric(key, value), _format_metric(key, score["baseline"][key])
        )
        for key, value in score["model"].items()
    ]


def format_score_caption(score: Mapping[str, Any]) -> list[str]:
    """Return sentences that describe the baseline and the accuracy's confidence interval."""
    baseline_prediction = score["baseline_predicts"]
    if "accuracy" not in score["model"]:
        return [f"The baseline always predicts the mean, {format_number(baseline_prediction)}."]
    low, high = score["accuracy_interval"]
    positive = "" if score["positive"] is None else f" The positive class is {score['positive']!r}."
    if (threshold := score.get("threshold")) is not None:  # Scores of release 0.1.0 lack the key.
        positive += f" It is predicted from a probability of {threshold:g} up."
    return [
        f"The baseline always predicts {baseline_prediction!r}.{positive}",
        f"With 95% confidence, the accuracy is between {low:.1%} and {high:.1%}.",
    ]


def _format_metric(key: str, value: float | None) -> str:
    if value is None or key in ("deviance", "rmse", "mae"):
        return format_number(value)
    return f"{value:.1%}" if key in PERCENTAGE_METRICS else f"{value:z.3f}"
