"""The report's explanations: each leading column's effect, and the rows with the largest loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from fastmlp.explain import report_charts
from fastmlp.explain.reasons import compute_column_contributions, get_max_row_count, rank_reasons
from fastmlp.explain.report_predictions import Predictions
from fastmlp.model.primitives import Array
from fastmlp.predictor import Predictor
from fastmlp.tables.columns import FIRST_LEVEL_CODE, MISSING_CODE, Column
from fastmlp.tables.encoding import TableEncoding
from fastmlp.tables.frames import convert_series
from fastmlp.tables.labels import format_label
from fastmlp.tables.reading.cells import convert_to_text

MAX_SAMPLE_ROW_COUNT = 1000
EFFECT_COUNT, WORST_ROW_COUNT, REASON_COUNT = 6, 10, 3
MIN_EFFECT_FRACTION = 0.05  # Of the largest. On its own scale, noise would look like an effect.
MAX_LEVEL_COUNT = 8
MIN_CURVE_VALUE_COUNT = 4  # A column with fewer distinct numbers is shown by level.
MAX_CELL_LENGTH = 60
MISSING_LABEL = "(missing)"


@dataclass(frozen=True)
class ScoredRows:
    """The rows behind a report, and the model that predicted them."""

    predictor: Predictor
    row_indices: Array  # Of each scored row among the rows read.
    # From sorted indices of scored rows to a frame with the schema's column names.
    load_frame: Callable[[Array], pl.DataFrame]
    n_threads: int | None


class Level(NamedTuple):
    label: str
    row_count: int
    contributions: Array  # The mean for each output that is shown.


class Effect(NamedTuple):
    name: str
    image: str | None  # Of a number or a date.
    levels: list[Level]  # With an image, at most the level of missing values.
    limit: float  # The magnitude at each end of the levels' scale.
    omitted_level_count: int = 0


class Reason(NamedTuple):
    name: str
    value: str
    contribution: float


class WorstRow(NamedTuple):
    number: int  # Among the rows read, counted from 1.
    identifier: str
    actual: str
    predicted: str
    reasons: list[Reason]


class Explanation(NamedTuple):
    worst_rows: list[WorstRow]
    effects: Sequence[Effect] = ()
    sample_row_count: int = 0


def explain_predictions(rows: ScoredRows, predictions: Predictions) -> Explanation:
    """Explain a sample and the worst rows. Only a table model has effects and reasons."""
    losses = predictions.compute_losses()
    worst_indices = np.argsort(-losses, kind="stable")[:WORST_ROW_COUNT]
    worst_rows = [
        WorstRow(int(rows.row_indices[index]) + 1, "", *predictions.format_row(index), [])
        for index in worst_indices
    ]
    if not isinstance(encoding := rows.predictor.encoding, TableEncoding):
        return Explanation(worst_rows)

    sample_row_count = min(MAX_SAMPLE_ROW_COUNT, get_max_row_count(rows.predictor))
    sample_indices = sample_row_indices(len(losses), sample_row_count)
    indices = np.union1d(sample_indices, worst_indices)
    frame = rows.load_frame(indices)
    contributions = compute_column_contributions(rows.predictor, frame, rows.n_threads)
    columns = [column for column in encoding.schema.columns if column.used]
    identifier_names = [
        column.name
        for column in encoding.schema.columns
        if column.use == "identifier" and column.name in frame.columns
    ]

    for rank, index in enumerate(worst_indices):
        row = frame[position := int(indices.searchsorted(index))]
        values = contributions[position, predictions.explained_outputs[index]]
        worst_rows[rank] = worst_rows[rank]._replace(
            identifier=", ".join(_format_cells(row[name])[0] for name in identifier_names[:1]),
            reasons=[
                Reason(name := columns[each].name, _format_cells(row[name])[0], values[each])
                for each in rank_reasons(values, REASON_COUNT)
            ],
        )

    positions = indices.searchsorted(sample_indices)
    sample, contributions = frame[positions], contributions[positions]
    if predictions.legend:  # Log-probabilities share a normalizer, which would dominate each curve.
        contributions -= contributions.mean(axis=1, keepdims=True)
    contributions = contributions[:, predictions.shown_outputs]
    magnitudes = abs(contributions).mean(axis=(0, 1))
    effects = [
        build_effect(columns[index], sample[columns[index].name], contributions[..., index])
        for index in rank_reasons(magnitudes, EFFECT_COUNT)
        if columns[index].use != "vector"
        and magnitudes[index] > MIN_EFFECT_FRACTION * magnitudes.max()
    ]
    return Explanation(worst_rows, effects, len(sample))


def sample_row_indices(row_count: int, max_count: int) -> Array:
    """Return the sorted indices of a uniform sample, which is the same in every run."""
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(row_count, min(row_count, max_count), replace=False))


def build_effect(column: Column, cells: pl.Series, contributions: Array) -> Effect:
    """Relate (rows, outputs) `contributions` to the `cells` of `column`, as a curve or by level."""
    labels = np.array(_format_cells(cells), object)
    if column.use != "text":
        values = column.transform(convert_series(cells, column.name))[0]
        is_missing = np.isnan(values)
        if column.use == "category":  # All spellings of a level are one level.
            for code, label in enumerate(column.categories, FIRST_LEVEL_CODE):
                labels[values == code] = _truncate_text(label)
            labels[values == MISSING_CODE] = MISSING_LABEL
        elif len(np.unique(values[~is_missing])) >= MIN_CURVE_VALUE_COUNT:
            image = report_charts.draw_effect_curve(
                values[~is_missing], contributions[~is_missing], column.use == "date"
            )
            levels = _average_by_level(
                np.full(is_missing.sum(), MISSING_LABEL), contributions[is_missing]
            )
            return Effect(column.name, image, levels, float(abs(contributions).max()))
    levels = _average_by_level(labels, contributions)
    # The levels with the largest total contribution, so that a rare but decisive one is shown.
    shown = sorted(levels, key=lambda level: -level.row_count * abs(level.contributions).sum())
    shown = sorted(shown[:MAX_LEVEL_COUNT], key=lambda level: -level.contributions[0])
    limit = max(float(abs(level.contributions).max()) for level in shown)
    return Effect(column.name, None, shown, limit, len(levels) - len(shown))


def _average_by_level(labels: Array, contributions: Array) -> list[Level]:
    return [
        Level(str(label), int(count), contributions[labels == label].mean(axis=0))
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True)
    ]


def _format_cells(cells: pl.Series) -> list[str]:
    if cells.dtype.is_float():  # Whole numbers may be codes, and keep their digits.
        cells = cells.zip_with(cells == cells.round(), cells.round_sig_figs(6))
    return [
        MISSING_LABEL if cell is None or cell != cell else _truncate_text(format_label(cell))
        for cell in (convert_to_text(cells) if cells.dtype.is_nested() else cells)
    ]


def _truncate_text(text: str) -> str:
    return text if len(text) <= MAX_CELL_LENGTH else text[: MAX_CELL_LENGTH - 1] + "…"
