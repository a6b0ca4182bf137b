"""The self-contained HTML report on a model's held-out rows, or on new data."""

import math
import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

import fastmlp
from fastmlp.explain import formatting, report_charts
from fastmlp.explain.report_explanations import ScoredRows, explain_predictions
from fastmlp.explain.report_predictions import Predictions
from fastmlp.files import write_atomically

COLUMN_USE_LABELS = {
    "number": "Used as a number",
    "category": "Used as categories",
    "date": "Used as a date",
    "text": "Used as text",
    "vector": "Used as a vector",
    "constant": "Left out: always the same",
    "empty": "Left out: empty",
    "identifier": "Left out: an identifier",
    "free text": "Left out: free text",
    "ignored": "Left out, as asked",
}


def write_report(
    path: str | os.PathLike[str],
    result: Mapping[str, Any],
    predictions: Sequence[Predictions],
    rows: ScoredRows,
    histories: Sequence[Mapping[str, list[float]]],
) -> None:
    """Write the report to `path`.

    `result` has the keys of `fastmlp train --json`, and `predictions` an item per score in it. For
    new data, `held_out` is None, and it has `drift` and `training_scores` as well.
    """
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escape_value,
    )
    page = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    ).render(
        result,
        sections=[
            (score, each, explain_predictions(rows, each))
            for score, each in zip(result["scores"], predictions, strict=True)
        ],
        curves=report_charts.draw_learning_curves(histories) if histories else None,
        networks=len(rows.predictor.models),
        colors=report_charts.SERIES_COLORS,
        use_labels=COLUMN_USE_LABELS,
        formatting=formatting,
        format_contribution=_format_contribution,
        version=fastmlp.__version__,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, "utf-8")


def _escape_value(value: object) -> object:
    """Escape control characters, except in a macro's output, whose values are escaped already."""
    return value if hasattr(value, "__html__") else formatting.escape_control_characters(value)


def _format_contribution(value: float, limit: float) -> str:
    """Return `value` with its sign, and the decimals that give `limit` 3 significant digits."""
    if not 1e-5 < limit < 1e15:
        return f"{value:+z.3g}"
    return f"{value:+z,.{max(0, 2 - math.floor(math.log10(limit)))}f}"
