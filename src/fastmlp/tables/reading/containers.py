"""Formats that store typed cells: workbooks, Parquet and JSON Lines."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

from fastmlp.tables.messages import TableError, format_option, quote_text
from fastmlp.tables.parsing import MISSING_MARKERS
from fastmlp.tables.reading.cells import RawBatch, ReaderContext, Record
from fastmlp.tables.reading.header import find_header, resolve_column_names
from fastmlp.tables.reading.sources import build_format_error, check_not_forked

# As strings, times and durations are dates shortly after the workbook's epoch, 1899 or 1904.
NEAR_EPOCH_PATTERN = r"^(?:189|19[01])\d-\d\d-\d\d \d\d:\d\d:\d\d"
MIDNIGHT_PATTERN = r"^(\d{4}-\d\d-\d\d) 00:00:00$"


def read_workbook(
    path: Path, context: ReaderContext, block_bytes: int | None
) -> Iterator[RawBatch]:
    """Yield one sheet as a single batch of strings, apart from durations."""

    def load_cells(**options: Any) -> pl.DataFrame:
        return workbook.load_sheet(sheet_name, header_row=None, **options).to_polars()

    def has_stored_fractions(name: str) -> bool:
        index = names.index(name)
        # As booleans, text cells are null, and number cells are not.
        is_number = load_cells(skip_rows=0, dtypes="boolean", use_columns=[strings.columns[index]])
        return (is_number.to_series().is_not_null() & (numbers[:, index] % 1 != 0)).any()

    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        sheet_name = _select_sheet(workbook, context)
        strings, numbers = (load_cells(skip_rows=0, dtypes=dtype) for dtype in ("string", "float"))
        frame = pl.DataFrame(
            list(
                map(
                    partial(_restore_digits, context.options.decimal), strings, numbers, strict=True
                )
            )
        )
        head = [
            Record(row_number, [(cell or "").strip() for cell in cells])
            for row_number, cells in enumerate(frame.head(1000).iter_rows(), 1)
        ]
        names, first_row_number = find_header(head, context, "row")
        frame = pl.DataFrame(
            _convert_times(column, first_row_number - 1, load_cells).alias(name)
            for name, column in zip(names, frame.slice(first_row_number - 1), strict=True)
        )
    except fastexcel.FastExcelError as error:
        raise TableError(
            "This is a damaged or password-protected workbook, or a ZIP archive of other files. "
            "Save it again without a password, or extract it."
        ) from error
    yield replace(_build_batch(frame, first_row_number), has_stored_fractions=has_stored_fractions)


def _build_batch(frame: pl.DataFrame, first_row_number: int) -> RawBatch:
    """Return a batch with durations as seconds."""
    return RawBatch(
        pl.DataFrame(
            [
                each.dt.total_microseconds() / 1e6 if each.dtype == pl.Duration else each
                for each in frame
            ]
        ),
        pl.int_range(frame.height, eager=True) + first_row_number,
        "row {}".format,
    )


def _restore_digits(decimal: str | None, strings: pl.Series, numbers: pl.Series) -> pl.Series:
    """Return `strings` with numbers at full precision: fastexcel rounds them to nine decimals."""
    is_rounded = (strings.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    strings = numbers.cast(pl.String).zip_with(is_rounded, strings)
    return strings.str.replace(r"^(-?\d+)\.(\d+(e-?\d+)?)$", "$1,$2") if decimal == "," else strings


def _convert_times(
    strings: pl.Series, row_offset: int, load_cells: Callable[..., pl.DataFrame]
) -> pl.Series:
    """Return a column with its dates and times of day as they are shown, or as durations.

    `strings` starts at row index `row_offset` of the sheet that `load_cells` reads.
    """
    row_indices = strings.str.contains(NEAR_EPOCH_PATTERN).arg_true()
    if row_indices.is_empty():
        has_time = strings.str.contains(":") & ~strings.str.contains(MIDNIGHT_PATTERN)
        return strings if has_time.any() else strings.str.replace(MIDNIGHT_PATTERN, "$1")
    durations = load_cells(
        skip_rows=row_offset, dtypes="duration", use_columns=[strings.name]
    ).to_series()
    # Only an inferred dtype shows the cell's format, and inference raises on a mixed column.
    is_duration = load_cells(
        skip_rows=row_offset + row_indices[0], n_rows=1, use_columns=[strings.name]
    ).dtypes == [pl.Duration]
    if is_duration and strings.filter(durations.is_null()).is_in(MISSING_MARKERS).all():
        return durations
    hours = durations.dt.total_hours()
    times = hours.cast(pl.String).str.zfill(2) + strings.str.slice(len("1899-12-31 00"))
    return times.zip_with((hours.is_not_null() if is_duration else hours < 24), strings)


def _select_sheet(workbook: fastexcel.ExcelReader, context: ReaderContext) -> str:
    """Return the name of the sheet in the `sheet` option, or else of the first with a table."""
    names, requested = workbook.sheet_names, context.options.sheet
    if requested is not None:
        choices = {str(number): name for number, name in enumerate(names, 1)} | {
            name.strip().casefold(): name for name in names
        }
        if selected := choices.get(str(requested).strip().casefold()):
            return selected
        raise TableError(
            f"There is no sheet {quote_text(requested)}. The sheets, counted from 1, "
            f"are {', '.join(map(quote_text, names))}."
        )
    # Later sheets are never parsed. Hidden sheets and single-column cover sheets are skipped.
    sheets = (
        workbook.load_sheet(name, header_row=None, n_rows=3, dtypes="string") for name in names
    )
    selected = next(
        (sheet.name for sheet in sheets if sheet.visible == "visible" and sheet.width > 1), names[0]
    )
    if other_names := [name for name in names if name != selected]:
        context.notes.append(
            f"Read the sheet {quote_text(selected)}, and not "
            f"{', '.join(map(quote_text, other_names))}. "
            f"Select another with {format_option('sheet', other_names[0])}."
        )
    return selected


def scan_parquet(path: Path) -> pl.LazyFrame:
    """Scan `path` by its URI: Polars memory-maps a plain path, which counts against RLIMIT_AS.

    Windows has no such limit, and Polars cannot open the URI of a network share.
    """
    check_not_forked()
    source = path if sys.platform == "win32" else path.absolute().as_uri()
    return pl.scan_parquet(source, glob=False, hive_partitioning=False)


def read_parquet(path: Path, context: ReaderContext, block_bytes: int | None) -> Iterator[RawBatch]:
    try:
        scan = scan_parquet(path)
        row_count = scan.select(pl.len()).collect().item()
        # Slices are read on demand, where a streaming scan would run ahead of a slow consumer.
        step = block_bytes // (2 * len(scan.collect_schema()) or 1) if block_bytes else row_count
        for offset in range(0, row_count, step or 1):
            yield _build_typed_batch(scan.slice(offset, step or 1).collect(), offset + 1, context)
    except pl.exceptions.PolarsError as error:
        raise TableError("The Parquet file is truncated or corrupt. Download it again.") from error


def read_json_lines(
    path: Path, context: ReaderContext, block_bytes: int | None
) -> Iterator[RawBatch]:
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    try:
        frame = pl.read_ndjson(re.sub(rb"\r(?!\n)", b"\n", content), infer_schema_length=None)
    except pl.exceptions.PolarsError as error:
        lines = enumerate(content.splitlines(), 1)
        line_number = next((number for number, line in lines if not _is_json_row(line)), None)
        raise TableError(
            f"Line {line_number} is not a complete JSON object. JSON Lines has one on each line."
            if line_number
            else f"The JSON objects do not form a table: {str(error).splitlines()[0]}"
        ) from error
    if frame.height == 1 and all(dtype.is_nested() for dtype in frame.dtypes):
        raise build_format_error("a JSON document")  # Such as the output of pandas' `to_json`.
    yield _build_typed_batch(frame, 1, context)


def _is_json_row(line: bytes) -> bool:
    try:
        return not line.strip() or isinstance(json.loads(line), dict)
    except ValueError:
        return False


def _build_typed_batch(
    frame: pl.DataFrame, first_row_number: int, context: ReaderContext
) -> RawBatch:
    """Return `frame` as a batch, with structs flattened, and only scalars and numeric lists."""
    while any(isinstance(dtype, pl.Struct) for dtype in frame.dtypes):
        frame = frame.unnest(pl.selectors.struct(), separator=".")
    list_dtypes = {
        name: pl.List(dtype.inner)
        for name, dtype in frame.schema.items()
        if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric()
    }
    dropped_names = [
        name
        for name, dtype in frame.schema.items()
        if (dtype.is_nested() and name not in list_dtypes) or dtype == pl.Binary
    ]
    context.notes += [
        f"Left out column {quote_text(name)}: it holds bytes, or lists of non-numbers."
        for name in dropped_names
    ]
    if len(dropped_names) == frame.width:
        raise TableError("There is no column of scalar values.")
    frame = pl.DataFrame(
        column.cast(list_dtypes.get(column.name, column.dtype))
        for column in frame
        if column.name not in dropped_names
    )
    frame.columns = resolve_column_names([name.strip() for name in frame.columns], context)
    return _build_batch(frame, first_row_number)
