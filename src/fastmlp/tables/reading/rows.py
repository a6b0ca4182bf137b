"""Rows that are not data: empty rows, repeated headers, annotations, totals and ragged rows."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

import numpy as np
import polars as pl

from fastmlp.tables.labels import normalize_text
from fastmlp.tables.messages import TableError, format_list, format_option, quote_text
from fastmlp.tables.reading.cells import RawBatch, ReaderContext, is_text, is_value
from fastmlp.tables.reading.columns import parse_column
from fastmlp.tables.values import Floats

TOTAL_PATTERN = re.compile(
    r"((grand|sub) ?)?(totals?|sum|summe|gesamt|totale|totaal|(?P<mean>average|mean))"
    r"( général)?\s*:?",
    re.IGNORECASE,
)
# These labels mark a summary only if its numbers add up, or next to a row that does.
SUMMARY_PATTERN = re.compile(
    r"|.*\btotal\b.*|all\b.*|overall|m(in|ax)(imum)?|median|count|std", re.IGNORECASE
)
MAX_SUMMARY_ROW_COUNT = 8
# The start of a comment or footnote. Both `re` and Polars compile it.
ANNOTATION_PATTERN = (
    r"(?i)^(?:#+ |//|```|[*†‡©¹²³]|\[\d\] |\(\d\) "
    r"|(?:data )?(?:sources?|(?:foot)?notes?|quelle|fuente|fonte|exported|generated"
    r"|last updated|copyright)(?: ?:| [-–] |$))"
)
EMPTY, HEADER, ANNOTATION = "empty", "a repeat of the header", "a subtitle, comment or footnote"


def drop_rows(batch: RawBatch, row_indices: Iterable[int]) -> RawBatch:
    keep_mask = pl.repeat(True, batch.frame.height, eager=True).scatter(
        pl.Series(sorted(row_indices), dtype=pl.UInt32), False
    )
    return replace(
        batch, frame=batch.frame.filter(keep_mask), row_ids=batch.row_ids.filter(keep_mask)
    )


def drop_layout_rows(batch: RawBatch, context: ReaderContext, is_last: bool) -> RawBatch:
    """Drop and report empty rows, repeated headers and annotations. `is_last`: the file ends here.

    At prediction, a row of bare separators above a data row is kept: all its values are missing.
    """
    reasons = _classify_layout_rows(batch, context, is_last)
    for reason in (EMPTY, ANNOTATION, HEADER):
        # `reasons` is in descending order, so the enumeration identifies the trailing rows.
        row_indices = sorted(
            row_index
            for rank, row_index in enumerate(reasons, 1)
            if reasons[row_index] == reason
            and (reason != EMPTY or context.training.columns or row_index + rank < len(batch.frame))
        )
        if row_indices:
            text = " ".join(filter(None, _format_cells(batch.frame.row(row_indices[0]))))
            context.notes.append(
                f"Skipped as {reason}: "
                f"{format_list(map(batch.describe_row, row_indices), len(row_indices))}"
                + (f" ({quote_text(text)})." if reason == ANNOTATION else ".")
            )
    for row_index in reasons:
        if row_index + 1 not in reasons and _starts_second_table(batch, row_index + 1, context):
            raise TableError(
                f"A second table starts on {batch.describe_row(row_index + 1)}. Save each "
                f"separately, or use {format_option('damaged', 'keep')} to read them as one table."
            )
    return drop_rows(batch, reasons)


def _classify_layout_rows(batch: RawBatch, context: ReaderContext, is_last: bool) -> dict[int, str]:
    """Return EMPTY, HEADER or ANNOTATION for each row that is not data, by descending index."""
    frame = batch.frame
    first, *others = [column for column in frame if column.count()] or [frame.to_series()]
    # One column excludes nearly every row, and a numeric one does so without reading text.
    probe = min(
        others or [first], key=lambda column: (column.null_count(), column.dtype == pl.String)
    )
    is_candidate = probe.is_null()
    if probe.dtype == pl.String:  # A numeric `probe` is null in every row that holds only text.
        is_candidate |= first.cast(pl.String).str.contains(ANNOTATION_PATTERN) | probe.str.contains(
            rf"{ANNOTATION_PATTERN}|^\s*(?:{pl.escape_regex(probe.name)})?\s*$"
        )
    rows = dict(
        zip(
            is_candidate.arg_true(),
            map(_format_cells, frame.filter(is_candidate).iter_rows()),
            strict=True,
        )
    )

    header = ["" if name in context.unnamed else normalize_text(name) for name in frame.columns]
    labels = _format_cells(first.head(1000).filter(~is_candidate.head(1000)))
    max_label_words = max((len(label.split()) for label in labels), default=math.inf)
    last_gap_index = max(
        (index for index in rows if not any(rows[index]) and any(rows.get(index + 1, ()))),
        default=math.inf,
    )
    reasons: dict[int, str] = {}
    for row_index, cells in reversed(rows.items()):
        text, *other_cells = list(filter(None, cells)) or [""]
        is_ragged = batch.row_ids[row_index] in batch.ragged_cell_counts
        is_footer = is_last and row_index + len(reasons) == frame.height - 1
        is_level = context.is_trained_level(frame.columns[cells.index(text)], text)
        has_marker = not is_level and re.match(ANNOTATION_PATTERN, text) is not None
        if not text:
            if (
                not (context.training.columns and batch.has_delimited_empty_rows)
                or is_ragged
                or is_footer
                or row_index + 1 in reasons
            ):
                reasons[row_index] = EMPTY
        elif context.has_header and list(map(normalize_text, cells)) == header:
            reasons[row_index] = HEADER
        elif not other_cells and frame.width > 1 and is_text(text) and text not in context.na:
            # A row with one cell is data only if `text` can be a label in its column.
            if (
                (cells.index(text) in context.value_indices and (others or has_marker))
                or reasons.get(row_index + 1) == HEADER
                or (has_marker and others)
                or (
                    is_footer and is_ragged and frame.width > 2 and not (is_level or text in labels)
                )
                or (
                    is_footer
                    and not is_level
                    and len(text.split())
                    > (1 if row_index > last_gap_index else 2 * max_label_words + 1)
                )
            ):
                reasons[row_index] = ANNOTATION
        elif has_marker and (
            is_ragged or any(is_text(cells[index]) for index in context.value_indices)
        ):
            reasons[row_index] = ANNOTATION
    return reasons


def _format_cells(row: Iterable[object]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row]


def _starts_second_table(batch: RawBatch, row_index: int, context: ReaderContext) -> bool:
    """Return whether row `row_index` has names in the columns of values, and values follow it."""
    rows = list(map(_format_cells, batch.frame.slice(row_index, 2).iter_rows()))
    return (
        len(rows) == 2
        and context.options.damaged is None
        and any(is_text(rows[0][index]) for index in context.value_indices)
        and sum(map(is_text, set(rows[0]))) == sum(map(bool, rows[0])) > 1
        and any(map(is_value, rows[1]))
    )


def drop_total_rows(
    batch: RawBatch, context: ReaderContext, earlier_batches: Iterable[RawBatch]
) -> RawBatch:
    """Drop the totals from the file's last batch."""
    frame, row_indices = batch.frame, range(len(batch.frame))[: -MAX_SUMMARY_ROW_COUNT - 1 : -1]
    labels = list(takewhile(bool, (_find_summary_label(frame, i, context) for i in row_indices)))
    if not labels:
        return batch
    numbers, start = _parse_numbers(frame, context), frame.height - len(labels)
    earlier_numbers = (_parse_numbers(each.frame, context) for each in earlier_batches)
    sums, counts = sum(
        (_sum_and_count(matrix) for matrix in earlier_numbers), _sum_and_count(numbers[:start])
    )
    for row_index, (name, label) in enumerate(filter(None, reversed(labels)), start):
        match, row = TOTAL_PATTERN.fullmatch(label), numbers[row_index]
        expected = sums / counts.clip(1) if match and match["mean"] else sums
        is_equal = np.isclose(row, expected, rtol=1e-4, atol=0) & (counts > 1)
        equal_count = (is_equal & (row != 0)).sum()
        adds_up = (
            (is_equal | np.isnan(row)).all() and equal_count > (not label) and counts.max() > 2
        )
        has_gaps = any(each[row_index] is None and each.count() == row_index for each in frame)
        # At prediction every data row must be kept, so the evidence must exclude a coincidence.
        is_likely = frame.get_column_index(name) in context.value_indices or (
            not context.training.columns and (equal_count or (has_gaps and row_index > 1))
        )
        location = batch.describe_row(row_index).capitalize()
        note = f"{location} ({quote_text(label)}) looks like a total row"
        if adds_up or (match and is_likely):
            context.notes.append(
                f"{note}, and was left out"
                f"{' with the rows below it' * (row_index < frame.height - 1)}. "
                f"To keep it, use {format_option('text', name)}."
            )
            return drop_rows(batch, range(row_index, frame.height))
        if match:
            context.notes.append(f"{note}. It was kept: delete it if it is not data.")
    return batch


def _find_summary_label(
    frame: pl.DataFrame, row_index: int, context: ReaderContext
) -> tuple[str, str] | None:
    """Return the column name and the label of a row, if that label can mark a summary."""
    cells = dict(zip(frame.columns, _format_cells(frame.row(row_index)), strict=True))
    name = next((name for name in cells if is_text(cells[name])), frame.columns[0])
    is_summary = (
        (TOTAL_PATTERN.fullmatch(cells[name]) or SUMMARY_PATTERN.fullmatch(cells[name]))
        and (frame[name] == frame[name][row_index] if cells[name] else frame[name].is_null()).sum()
        == 1
        and name not in context.options.find_text_columns(frame.columns)
        and not context.is_trained_level(name, cells[name])
    )
    return (name, cells[name]) if is_summary else None


def _sum_and_count(numbers: Floats) -> Floats:
    return np.array([np.nansum(numbers, axis=0), np.isfinite(numbers).sum(axis=0)])


def _parse_numbers(frame: pl.DataFrame, context: ReaderContext) -> Floats:
    """Return `frame` as a matrix, with NaN for each cell that is not a number."""
    columns = (parse_column(raw, None, context.options).convert_numbers() for raw in frame)
    return np.column_stack(
        [
            each.cast(pl.Float64) if each.dtype.is_numeric() else np.full(len(each), np.nan)
            for each in columns
        ]
    )


def resolve_ragged_rows(batch: RawBatch, context: ReaderContext) -> RawBatch:
    """Apply the `damaged` option to rows whose cell count differs from the column count."""
    width, cell_counts = batch.frame.width, batch.ragged_cell_counts
    row_indices = batch.row_ids.is_in(list(cell_counts)).arg_true().to_list()
    if not row_indices:
        return batch
    # An extra separator shifts every later cell, so a long row is an error by default.
    row_index = max(row_indices, key=lambda index: cell_counts[batch.row_ids[index]] > width)
    cell_count = cell_counts[batch.row_ids[row_index]]
    problem = (
        f"{batch.describe_row(row_index).capitalize()} has {cell_count} cells for {width} columns "
        f"({'past' if cell_count > width else 'nothing from'} column "
        f"{quote_text(batch.frame.columns[min(cell_count, width - 1)])})"
        + (f", and {len(row_indices) - 1} more rows do not fit" if len(row_indices) > 1 else "")
    )
    handle_damaged_rows(
        problem,
        "Cells were assigned from the left, and absent ones are missing",
        context,
        default_policy="stop" if cell_count > width else "keep",
    )
    return drop_rows(batch, row_indices if context.options.damaged == "skip" else [])


def handle_damaged_rows(
    problem: str, outcome: str, context: ReaderContext, default_policy: str = "keep"
) -> None:
    """Raise or add a note about `problem`, as the `damaged` option or `default_policy` says.

    `outcome` describes what happens to a row that is kept.
    """
    policy, skip_option = (
        context.options.damaged or default_policy,
        format_option("damaged", "skip"),
    )
    if policy == "stop":
        raise TableError(
            f"{problem}. Correct the file, or use {skip_option} "
            f"or {format_option('damaged', 'keep')}."
        )
    context.notes.append(
        f"{problem}. Such rows were left out."
        if policy == "skip"
        else f"{problem}. {outcome}. To leave such rows out, use {skip_option}."
    )
