"""Parse one column of a file, by the format that training stored or else by one inferred here."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fastmlp.tables.columns import Column
from fastmlp.tables.format_inference import InferredFormat, infer_convention, infer_format
from fastmlp.tables.formats import ColumnFormat
from fastmlp.tables.frames import convert_series
from fastmlp.tables.messages import TableError, quote_text
from fastmlp.tables.parsing import CURRENCY, SYMBOL_UNIT, TIME_OF_DAY
from fastmlp.tables.reading.labels import clean_labels, strip_and_nullify
from fastmlp.tables.reading.options import ReadOptions

SAMPLE_ROW_COUNT = 2000
MAX_EXACT_INTEGER = 10**15  # A longer integer is a code: as a float it would lose digits.

# The spellings that Polars reads exactly as `ColumnFormat.parse` does.
_INTEGER = "0|[1-9][0-9]{0,14}"
_MAGNITUDES: dict[str | None, str] = {None: f"(?:{_INTEGER})"} | {
    mark: rf"(?:{_INTEGER}|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}}){{1,4}})"
    rf"(?:[{mark}][0-9]+)?(?:[eE][-+]?[0-9][0-9]?)?"
    for mark, group in (".,", ",.")
}
_PLAIN_TIMESTAMP = (
    r"^(?:[12][0-9]{3}-[0-9][0-9]-[0-9][0-9]|[0-9][0-9]?[-/.][0-9][0-9]?[-/.][12][0-9]{3})"
    r"(?:[T ][0-9][0-9]?:[0-9][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?)?$"
)


@dataclass
class ParsedColumn:
    series: pl.Series  # Typed, unless `inferred.numbers` has the values and this is their text.
    inferred: InferredFormat

    def convert_numbers(self) -> pl.Series:
        """Return the typed column, once the convention is resolved, with null where unreadable."""
        column_format, numbers, text = self.inferred.format, self.inferred.numbers, self.series
        if not len(numbers):
            return text
        is_absent = pl.Series(~np.isfinite(numbers))
        if _must_stay_text(column_format):
            return text.set(is_absent, None)
        series = pl.Series(text.name, numbers).set(is_absent, None)
        if column_format.type == "date":
            dtype = pl.Datetime("us", None if column_format.zone in (None, "UTC") else "UTC")
            return _narrow_to_date((series * 1e6).round().cast(pl.Int64).cast(dtype))
        if column_format.type == "boolean" and not isinstance(column_format, Column):
            return series.cast(pl.Boolean)
        return (
            series.cast(pl.Int64)
            if _is_written_as_integers(text, series, column_format)
            else series
        )


def parse_column(
    raw: pl.Series, stored_format: ColumnFormat | None, options: ReadOptions
) -> ParsedColumn:
    """Parse `raw` by the `stored_format` of training, or by an inferred one if that is None."""
    raw = _simplify_dtype(raw)
    if raw.dtype != pl.String:
        return _check_typed_column(raw, stored_format, options)
    text = strip_and_nullify(raw, options.na)

    def find_format(cells: pl.Series) -> InferredFormat:
        values = convert_series(cells, raw.name)
        conventions = {"number": options.decimal, "date": options.date_order}
        if stored_format is None:
            return infer_format(values, options.na, conventions)
        merged_format = replace(stored_format, na=(*stored_format.na, *options.na))
        return infer_convention(values, merged_format, conventions.get(stored_format.type))

    # A sample is enough to show that a column is text, or that Polars can cast it.
    present = text.drop_nulls()
    inferred = find_format(present.gather_every(len(present) // SAMPLE_ROW_COUNT + 1))
    if inferred.format.type != "text":
        cast = _cast_timestamps if inferred.format.type == "date" else _cast_numbers
        if not inferred.ambiguous_values and (series := cast(text, inferred.format)) is not None:
            return _check_typed_column(series, inferred.format, options)
        inferred = find_format(text)
    if inferred.format.type == "text":
        text = clean_labels(raw, text, options.na, inferred.notes)
    elif stored_format is not None:
        _check_unit(text, inferred, stored_format)
    return ParsedColumn(text, inferred)


def _simplify_dtype(raw: pl.Series) -> pl.Series:
    """Return a column as numbers, booleans, timestamps or text."""
    if raw.dtype.is_integer() and raw.cast(pl.Float64).abs().ge(MAX_EXACT_INTEGER).any():
        return raw.cast(pl.String)
    if raw.dtype.is_decimal():
        return raw.cast(pl.Float64)
    is_typed = raw.dtype.is_numeric() or raw.dtype in (pl.Boolean, pl.Date, pl.Datetime)
    return raw if is_typed else raw.cast(pl.String)


def _check_typed_column(
    series: pl.Series, known_format: ColumnFormat | None, options: ReadOptions
) -> ParsedColumn:
    """Keep a typed column as it is, unless it has infinity or missing codes, or another type."""
    own_format = (
        ColumnFormat(series.name, "number")
        if series.dtype.is_numeric()
        else infer_format(convert_series(series.clear(), series.name)).format
    )
    column_format = own_format if known_format is None else known_format
    column_format = replace(
        column_format, na=tuple(dict.fromkeys([*column_format.na, *options.na]))
    )
    if isinstance(series.dtype, pl.Datetime):
        series = series.dt.cast_time_unit("us")
        if known_format is None and own_format.zone == "UTC":
            series = series.dt.replace_time_zone(None)
    has_infinity = series.dtype.is_float() and not math.isfinite(series.sum())
    has_codes = column_format.na and series.dtype.is_numeric()
    if own_format.type == column_format.type and not (has_infinity or has_codes):
        return ParsedColumn(series, InferredFormat(column_format))
    numbers = column_format.parse(convert_series(series, series.name))
    return ParsedColumn(series, InferredFormat(column_format, numbers))


def _must_stay_text(column_format: ColumnFormat) -> bool:
    """Return whether a model parses the column again, and needs its text to see the unit."""
    unit = column_format.unit
    return unit == TIME_OF_DAY or (unit == "%" and isinstance(column_format, Column))


def _cast_timestamps(text: pl.Series, column_format: ColumnFormat) -> pl.Series | None:
    """Return the column cast by Polars, or None unless every cell has the first one's layout."""
    first_cell = text.first(ignore_nulls=True) or ""
    order = "ymd" if str(first_cell)[:4].isdigit() else column_format.convention
    if not (first_cell and order and text.str.contains(_PLAIN_TIMESTAMP).all()):
        return None
    fields = iter(order.replace("y", "Y") + "HMS")
    layout = re.sub(r"(?<=:\d\d)\.\d+", "%.f", str(first_cell))
    pattern = re.sub(r"\d+", lambda _: f"%{next(fields)}", layout)
    series = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    return _narrow_to_date(series) if series.null_count() == text.null_count() else None


def _cast_numbers(text: pl.Series, column_format: ColumnFormat) -> pl.Series | None:
    """Return the column cast by Polars, or None unless every cell has a plain spelling."""
    unit, mark = column_format.unit or "", column_format.convention
    prefix = f"(?:{pl.escape_regex(unit)})?" if re.fullmatch(CURRENCY, unit) else ""
    suffix = f"(?: {'?' if SYMBOL_UNIT.fullmatch(unit) else ''}{pl.escape_regex(unit)})?"
    if (
        column_format.type != "number"
        or _must_stay_text(column_format)
        or not text.str.contains(f"^-?{prefix}{_MAGNITUDES[mark]}{suffix}$").all()
    ):
        return None
    replacements = {".": "", ",": "."} if mark == "," else {",": ""}
    text = text.str.replace_many(replacements | dict.fromkeys([" ", unit or " "], ""))
    return text.cast(pl.Float64 if text.str.contains("[.eE]").any() else pl.Int64)


def _narrow_to_date(moments: pl.Series) -> pl.Series:
    """Return timestamps without a zone as dates, if all of them are at midnight."""
    is_timed = moments.dtype != pl.Datetime("us") or (moments.to_physical() % 86_400_000_000).max()
    return moments if is_timed else moments.cast(pl.Date)


def _is_written_as_integers(
    text: pl.Series, numbers: pl.Series, column_format: ColumnFormat
) -> bool:
    if text.dtype != pl.String:
        return text.dtype.is_integer()
    pattern = rf"[0-9][{column_format.convention or '.'}eE]"
    return (
        (numbers.abs() < 2**53).all()
        and (numbers % 1 == 0).all()
        and not text.str.contains(pattern).any()
    )


def _check_unit(text: pl.Series, inferred: InferredFormat, stored_format: ColumnFormat) -> None:
    """Refuse a file whose numbers are in another unit than those of training."""
    if 2 * np.isinf(inferred.numbers).sum() <= text.count():
        return
    if unit := infer_format(convert_series(text.drop_nulls().head(100), text.name)).format.unit:
        raise TableError(
            f"Column {quote_text(text.name)} has the unit {unit!r}, but had "
            f"{stored_format.unit!r} in training. Convert it to that unit."
        )
