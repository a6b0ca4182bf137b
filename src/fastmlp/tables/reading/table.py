"""The reader's entry points, and the steps from a raw batch to a typed frame."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fastmlp.tables.format_inference import InferredFormat, infer_format
from fastmlp.tables.formats import ColumnFormat
from fastmlp.tables.frames import convert_series
from fastmlp.tables.messages import TableError, quote_text, warn_caller
from fastmlp.tables.reading import diagnostics, rows
from fastmlp.tables.reading.cells import RawBatch, ReaderContext
from fastmlp.tables.reading.columns import SAMPLE_ROW_COUNT, ParsedColumn, parse_column
from fastmlp.tables.reading.conventions import resolve_conventions
from fastmlp.tables.reading.labels import clean_labels, strip_and_nullify
from fastmlp.tables.reading.options import ReadOptions, find_columns
from fastmlp.tables.reading.raw import read_raw_batches
from fastmlp.tables.reading.sources import Source, Sources, get_source_name, name_source_in_errors
from fastmlp.tables.schema import FileSchema

BLOCK_BYTES = 2**23


@dataclass(frozen=True)
class ReadResult:
    frame: pl.DataFrame
    raw: RawBatch  # The same rows, before their cells were parsed.
    file_schema: FileSchema
    notes: list[str]  # Of the whole pass. Later batches append to the same list.


def read_table(
    source: Source,
    *,
    na: Sequence[str] = (),
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    header: int | str | None = None,
    text: Sequence[str] = (),
    damaged: str | None = None,
) -> pl.DataFrame:
    r"""Read a CSV, text, Parquet, Excel or JSON Lines file, detecting its dialect and layout.

    Whatever is left out, changed or suspicious gives a `TableWarning`. Ambiguous input raises
    `TableError`, a `ValueError`, which names the option that resolves it.

    Parameters
    ----------
    source : path, open file, or "-" for standard input
        It may be gzipped.
    na : str or list of str
        Further values that mean missing, such as "-200".
    sheet : str or int
        A workbook's sheet, by name or counted from 1.
    encoding : str
        Needed only beyond UTF-8, UTF-16 and Windows-1252.
    separator : str
        One character, "tab" or "whitespace".
    decimal : {".", ","}
        The decimal mark, where the file does not show it.
    date_order : {"dmy", "mdy", "ymd"}
        The order of day, month and year, where the file does not show it.
    header : int or "none"
        The line that holds the names, counted from 1.
    text : str or list of str
        Columns to keep exactly as typed. One that would pass for numbers or dates is Categorical.
    damaged : {"keep", "skip", "stop"}
        What to do with a row that has an unreadable cell or the wrong number of cells. By
        default it is kept with missing values, but a row with too many cells stops the reading.

    Returns
    -------
    polars.DataFrame
        The data rows, with one inferred type for each column.

    Examples
    --------
    >>> from io import BytesIO
    >>> from fastmlp import read_table
    >>> read_table(BytesIO(b"town;rent\nOslo;1 234,50\nBergen;NA\n")).rows()
    [('Oslo', 1234.5), ('Bergen', None)]
    """
    options = ReadOptions(
        na, sheet, encoding, separator, decimal, date_order, header, text, damaged
    )
    result = load_table(source, options)
    for note in dict.fromkeys(result.notes):
        warn_caller(f"{get_source_name(source)}: {note}")
    return result.frame


def load_table(source: Sources, options: ReadOptions | None = None) -> ReadResult:
    """Read a whole file, and infer the format of each column."""
    (result,) = read_batches(source, ReaderContext(options or ReadOptions(), FileSchema()), None)
    return result


def read_batches(
    source: Sources, context: ReaderContext, block_bytes: int | None = BLOCK_BYTES
) -> Iterator[ReadResult]:
    """Yield non-empty batches in the formats of `context.training`. Other columns stay as typed."""
    conventions: dict[str, str] = {}
    result = None
    with name_source_in_errors(source):
        for batch in read_raw_batches(source, context, block_bytes):
            if len((parsed := parse_batch(batch, context, conventions)).frame):
                yield (result := parsed)
        if result is None:
            raise TableError("There are no rows of data.")


def parse_batch(batch: RawBatch, context: ReaderContext, conventions: dict[str, str]) -> ReadResult:
    """Parse every column. `conventions` carries each column's choice from batch to batch."""
    if not context.training.columns:
        batch = _drop_ragged_lists(batch, context)
    options, stored_formats, names = context.options, context.training.columns, batch.frame.columns
    verbatim_names = find_columns("--text", options.text, names)
    label_names = find_columns("--categorical", options.categorical, names)

    def parse_or_keep_column(raw: pl.Series) -> ParsedColumn:
        if raw.dtype.is_nested():
            return ParsedColumn(raw, InferredFormat(ColumnFormat(raw.name, "number")))
        stored_format = stored_formats.get(raw.name)
        if stored_formats and (stored_format is None or stored_format.type == "text"):
            return _keep_stored_text(raw, options)
        if not stored_formats and raw.name in (*verbatim_names, *label_names):
            return _force_text(raw, context, raw.name in verbatim_names)
        return parse_column(raw, stored_format, options)

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        columns = dict(zip(names, pool.map(parse_or_keep_column, batch.frame), strict=True))
    resolve_conventions(columns, batch, context, conventions)
    damaged_indices: set[int] = set()
    for name, column in columns.items():
        if indices := np.flatnonzero(np.isinf(column.inferred.numbers)).tolist():
            others = f", nor are {len(indices) - 1} more cells" if len(indices) > 1 else ""
            rows.handle_damaged_rows(
                f"{quote_text(batch.frame[name][indices[0]])} on {batch.describe_row(indices[0])}, "
                f"column {quote_text(name)}, is not a {column.inferred.format.type}{others}",
                "Such cells were read as missing",
                context,
            )
            damaged_indices.update(indices)
            column.inferred.format = replace(column.inferred.format, allows_unreadable=True)
        context.notes += column.inferred.notes

    series = {name: column.convert_numbers() for name, column in columns.items()}
    if context.empty_columns is None:  # A trailing separator makes a column without name or values.
        context.empty_columns = [name for name in context.unnamed if not series[name].count()]
    columns = {name: columns[name] for name in names if name not in context.empty_columns}
    typed = replace(batch, frame=pl.DataFrame({name: series[name] for name in columns}))
    if options.damaged == "skip":
        batch, typed = (rows.drop_rows(each, damaged_indices) for each in (batch, typed))
    if not stored_formats and len(typed.frame):
        context.notes += [
            f"Column {quote_text(name)} was read as numbers, without {unit!r}."
            for name, column in columns.items()
            if (unit := column.inferred.format.unit) and series[name].dtype.is_numeric()
        ]
        diagnostics.warn_missing_codes(typed, context)
        diagnostics.warn_serial_dates(typed, context)
    formats = {name: column.inferred.format for name, column in columns.items()}
    file_schema = FileSchema(formats, context.has_header, options.encoding)
    return ReadResult(typed.frame, batch, file_schema, context.notes)


def _drop_ragged_lists(batch: RawBatch, context: ReaderContext) -> RawBatch:
    """Drop and report the list columns that are not vectors of one length."""
    names = [
        column.name
        for column in batch.frame
        if column.dtype.is_nested() and not _has_one_length(column)
    ]
    notes = [
        f"Left out column {quote_text(name)}: its lists are empty or differ in length."
        for name in names
    ]
    if len(names) == batch.frame.width:
        raise TableError(f"There is no column to read. {notes[0]}")
    context.notes += notes
    return replace(batch, frame=batch.frame.drop(names))


def _has_one_length(lists: pl.Series) -> bool:
    lengths = lists.list.len().drop_nulls()
    return lengths.n_unique() == 1 and lengths[0] > 0


def _keep_stored_text(raw: pl.Series, options: ReadOptions) -> ParsedColumn:
    """The model looks up a label as it is typed. Only this call's `na` markers are new to it."""
    if raw.dtype == pl.String:
        raw = raw.set(raw.is_in(["", *options.na]), None)
    return ParsedColumn(raw, InferredFormat(ColumnFormat(raw.name, "text")))


def _force_text(raw: pl.Series, context: ReaderContext, is_verbatim: bool) -> ParsedColumn:
    """Read a column as text. It is Categorical if the schema would parse it after all."""
    na = () if is_verbatim else tuple(context.options.na)
    if raw.dtype.is_float():
        raw = raw.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = raw = raw.cast(pl.String).replace("", None)
    if not is_verbatim:
        text = clean_labels(raw, strip_and_nullify(raw, na), na, context.notes)
    sample = convert_series(text.gather_every(len(text) // SAMPLE_ROW_COUNT + 1), raw.name)
    if infer_format(sample).format.type != "text":
        text = text.cast(pl.Categorical)
    return ParsedColumn(text, InferredFormat(ColumnFormat(raw.name, "text", na=na)))
