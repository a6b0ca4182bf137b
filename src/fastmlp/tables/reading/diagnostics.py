"""Notes on a training file's columns that were read as they stand, but look like something else."""

import re
from collections import defaultdict

import polars as pl

from fastmlp.tables.messages import format_list, format_option, quote_text
from fastmlp.tables.reading.cells import RawBatch, ReaderContext


def warn_missing_codes(batch: RawBatch, context: ReaderContext) -> None:
    """Note repeated extremes, such as -200 or 9999, that stand apart from a column's values."""
    names_by_code = defaultdict(list)
    for column in batch.frame.select(pl.selectors.numeric()):
        for extreme in {column.min(), column.max()}:
            if isinstance(extreme, int | float) and _is_missing_code(column, extreme):
                names_by_code[extreme].append(column.name)
    for code, names in names_by_code.items():
        matches, text = batch.frame[names[0]] == code, f"{code:.15g}"
        numbers = batch.frame.select(pl.selectors.numeric()).drop(names)
        others = [quote_text(column.name) for column in numbers if (column == code).any()]
        context.notes.append(
            f"{text} looks like a code for missing in "
            f"{format_list(map(quote_text, names), len(names))} "
            f"({matches.sum():,} times{' in the first' * (len(names) > 1)}, from "
            f"{batch.describe_row(matches.arg_true()[0])}). "
            f"It was kept as a number. If it means missing, use {format_option('na', text)}."
            + f" That also applies to {text} in {format_list(others, len(others))}."
            * bool(others)
        )


def warn_serial_dates(batch: RawBatch, context: ReaderContext) -> None:
    """Note columns named as dates that hold a spreadsheet's day numbers, from 1954 to 2064."""
    for column in batch.frame.select(pl.selectors.numeric()):
        is_named_date = re.search(
            r"(?<![a-z])(?:date|day|datum|timestamp)(?![a-z])", column.name.lower()
        )
        if is_named_date and column.count() and column.is_between(20_000, 60_000).all():
            context.notes.append(
                f"Column {quote_text(column.name)} looks like a spreadsheet's serial dates, and "
                "was kept as numbers. To read dates, format it as dates and save the file again."
            )


def _is_missing_code(column: pl.Series, extreme: float) -> bool:
    if not re.fullmatch(r"-\d+|-?99+\.9+|99+", f"{extreme:.15g}") or (column == extreme).sum() < 2:
        return False
    others = column.filter(column != extreme).cast(pl.Float64).to_numpy()
    if len(set(others[:: len(others) // 1000 + 1])) < 4:
        return False
    low, high = others.min(), others.max()
    gap = max(low - extreme, extreme - high)
    return bool(extreme < 0 <= low and high > 5) or bool(gap > max(1, (high - low) / 2))
