"""CSV, TSV and other delimited text.

Polars parses regular blocks. From the first irregular block on, the slower `csv` module takes over,
because it reports the line number and cell count of each row.
"""

import mmap
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl

from fastmlp.tables.messages import TableError, format_option
from fastmlp.tables.reading import dialect
from fastmlp.tables.reading.cells import RawBatch, ReaderContext, Record, is_text
from fastmlp.tables.reading.header import find_header
from fastmlp.tables.reading.options import find_columns

MIN_HEAD_LINE_COUNT, MAX_HEAD_LINE_COUNT = 10, 200
HEAD_BYTES = 1 << 19  # Bounds the head of a wide file.
SCAN_CHUNK_BYTES = 1 << 17  # Small enough that a scan's temporaries stay in the cache.
MAX_BUFFERED_CELLS = 1 << 20  # Bounds the Python strings that the `csv` parser holds.

INTEGER_LINES = re.compile(r"(?:(?:0|-?[1-9]\d{0,14})?\n)+", re.ASCII)
DECIMAL_LINES = re.compile(r"(?:(?:-?\d{1,15}(?:\.\d*)?(?:[eE][-+]?\d+)?)?\n)+", re.ASCII)
UNAMBIGUOUS_POINT = re.compile(r"\.(?!\d{3}\n)|(?<!\d)0\.|\d{4}\.")  # Not as in 1.234.


def read_delimited(
    path: Path, context: ReaderContext, block_bytes: int | None
) -> Iterator[RawBatch]:
    """Yield the rows in batches of about `block_bytes`, or in one batch if that is None."""
    try:
        encoding = dialect.detect_encoding(path, context, max_block_count=32)
        with _open_text(path, encoding) as file:
            lines = [*islice(file, MIN_HEAD_LINE_COUNT), *file.readlines(HEAD_BYTES)][
                :MAX_HEAD_LINE_COUNT
            ]
            separator = context.options.separator or dialect.detect_separator(lines)
            file.seek(0)
            head = list(islice(dialect.parse_records(file, separator), len(lines)))
            names, line_number = find_header(head, context, "line")
            rows = [record.cells for record in head if record.line_number >= line_number]
            schema = _infer_schema(names, rows, context)
            # Polars handles neither runs of spaces, CR line ends nor a space before a quote.
            if (
                encoding == "utf-8"
                and separator != dialect.WHITESPACE
                and separator.isascii()
                and not any(line.endswith("\r") or f'{separator} "' in line for line in lines)
            ):
                for source, content, offset in _read_blocks(path, line_number, block_bytes):
                    batch = _parse_block(source, content, offset, line_number, separator, schema)
                    if batch is None:
                        break
                    # The last byte is excluded, so that a final line end does not count.
                    if content.find(b'"', offset) >= 0 and _count_in_bytes(
                        content, offset, len(content) - 1, "\n"
                    ) >= len(batch.frame):
                        _check_multiline_cells(batch, separator, context)
                    yield batch
                    line_number += source.count(b"\n") if isinstance(source, bytes) else 0
                else:
                    return
        # Polars also rejects invalid UTF-8, which can first occur beyond the sampled blocks.
        encoding = dialect.detect_encoding(path, context) if encoding == "utf-8" else encoding
        with _open_text(path, encoding) as file:
            records = dialect.parse_records(
                islice(file, line_number - 1, None), separator, line_number
            )
            for batch in _batch_records(records, names, separator, block_bytes):
                _check_multiline_cells(batch, separator, context)
                yield batch
    except UnicodeError as error:
        raise TableError(
            f"This is not text in {context.options.encoding or 'UTF-8, UTF-16 or Windows-1252'}. "
            "If it is a table, save it as UTF-8 or specify its encoding, such as "
            f"{format_option('encoding', 'cp1251')}."
        ) from error


def _open_text(path: Path, encoding: str) -> TextIO:
    return path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline="")


def _infer_schema(
    names: list[str], rows: list[list[str]], context: ReaderContext
) -> dict[str, pl.DataType]:
    """Return a dtype for each column: String unless its cells in `rows` are unambiguous numbers."""
    trained = context.training.columns
    numeric_names = {
        name
        for name in names
        if not trained or (name in trained and trained[name].type == "number")
    }.difference(
        context.options.find_text_columns(names),
        find_columns("--keep", context.verbatim_names, names),
    )
    schema: dict[str, pl.DataType] = dict.fromkeys(names, pl.String())
    for name, *cells in zip(names, *(row for row in rows if len(row) == len(names)), strict=True):
        if name in numeric_names and any(cells):
            text = "\n".join(cells) + "\n"
            if INTEGER_LINES.fullmatch(text):
                schema[name] = pl.Int64()
            elif (
                context.options.decimal != ","
                and DECIMAL_LINES.fullmatch(text)
                and UNAMBIGUOUS_POINT.search(text)
            ):
                schema[name] = pl.Float64()
    return schema


def _read_blocks(
    path: Path, line_number: int, block_bytes: int | None
) -> Iterator[tuple[Path | bytes, bytes | mmap.mmap, int]]:
    """Yield (source for Polars, its bytes, offset of its first row), from `line_number` on.

    A block ends at a line end outside quotes. If `block_bytes` is None, the file is one block.
    """
    with path.open("rb") as file:
        offset = sum(map(len, islice(file, line_number - 1)))
        if block_bytes is None:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                yield path, content, offset
            return
        while block := file.read(block_bytes) + file.readline(dialect.MAX_CELL_LENGTH):
            parts, quote_count = [block], block.count(b'"') if b'"' in block else 0
            # The limit ends the search after an unmatched quote. Polars then rejects the block.
            while quote_count % 2 and len(parts) < 10_000 and (line := file.readline()):
                parts.append(line)
                quote_count += line.count(b'"')
            yield (block := b"".join(parts)), block, 0


def _parse_block(
    source: Path | bytes,
    content: bytes | mmap.mmap,
    offset: int,
    line_number: int,
    separator: str,
    schema: dict[str, pl.DataType],
) -> RawBatch | None:
    """Parse the rows from byte `offset`, on `line_number`. Return None if any is irregular.

    A numeric column of `schema` is parsed as String if its dtype would reject or alter a cell.
    """
    if pl.Int64 in schema.values() and _has_leading_zero(content, offset, separator):
        schema = {
            name: pl.String() if dtype == pl.Int64 else dtype for name, dtype in schema.items()
        }
    try:
        frame = pl.read_csv(
            source,
            has_header=False,
            separator=separator,
            skip_lines=line_number - 1 if offset else 0,
            schema=schema,
            glob=False,
        )
        string_names = [column.name for column in frame if _has_long_integer(column)]
    except pl.exceptions.PolarsError:
        frame, string_names = None, [name for name in schema if schema[name] != pl.String]
    if string_names:
        schema = schema | dict.fromkeys(string_names, pl.String())
        return _parse_block(source, content, offset, line_number, separator, schema)
    if frame is None:
        return None
    # Polars pads short rows with nulls. Only blank lines may account for missing separators.
    missing_count = _count_missing_separators(frame, content, offset, separator)
    is_empty = pl.all_horizontal(pl.all().is_null())
    if missing_count and missing_count != (frame.width - 1) * frame.select(is_empty.sum()).item():
        return None
    return RawBatch(
        frame,
        pl.int_range(frame.height, dtype=pl.UInt32, eager=True),
        lambda row_id: f"line {line_number + row_id + _count_in_strings(frame.head(row_id), '\n')}",
        separator == ";",
        has_delimited_empty_rows=not missing_count,
    )


def _has_long_integer(column: pl.Series) -> bool:
    """Return whether a numeric column reaches 16 digits, where an integer is an identifier."""
    return column.dtype.is_numeric() and any(
        isinstance(extreme, int | float) and abs(extreme) >= 1e15
        for extreme in (column.min(), column.max())
    )


def _has_leading_zero(content: bytes | mmap.mmap, offset: int, separator: str) -> bool:
    """Return whether any cell starts as 007 does. Parsing it as an integer would drop the zeros."""

    def scan_chunk(start: int) -> bool:
        chunk = np.frombuffer(content, np.uint8)[start : start + SCAN_CHUNK_BYTES + 2]
        # Line ends, tabs, spaces, quotes and the comma all precede the minus sign in ASCII.
        is_match = (
            chunk[:-2] <= ord(",")
            if separator <= ","
            else (chunk[:-2] <= ord(",")) | (chunk[:-2] == ord(separator))
        )
        is_match &= chunk[1:-1] == ord("0")
        return bool((is_match & (chunk[2:] - np.uint8(ord("0")) < 10)).any())

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        matches = list(pool.map(scan_chunk, range(offset, len(content), SCAN_CHUNK_BYTES)))
    return any(matches) or re.match(rb"0\d", content[offset : offset + 2]) is not None


def _count_missing_separators(
    frame: pl.DataFrame, content: bytes | mmap.mmap, offset: int, separator: str
) -> int:
    """Return how many separators `content` lacks for every row of `frame` to be complete."""
    if not frame.to_series(-1).has_nulls():
        return 0
    return (
        frame.height * (frame.width - 1)
        - _count_in_bytes(content, offset, len(content), separator)
        + (_count_in_strings(frame, separator) if content.find(b'"', offset) >= 0 else 0)
    )


def _count_in_bytes(content: bytes | mmap.mmap, start: int, stop: int, character: str) -> int:
    data = np.frombuffer(content, np.uint8)[start:stop]
    return sum(
        int(np.count_nonzero(data[offset : offset + SCAN_CHUNK_BYTES] == ord(character)))
        for offset in range(0, len(data), SCAN_CHUNK_BYTES)
    )


def _count_in_strings(frame: pl.DataFrame, character: str) -> int:
    return sum(
        int(column.str.count_matches(character, literal=True).sum())
        for column in frame
        if column.dtype == pl.String
    )


def _check_multiline_cells(batch: RawBatch, separator: str, context: ReaderContext) -> None:
    """Raise if a quoted cell spans lines that parse as rows, as between two unrelated quotes."""
    frame = batch.frame
    has_newline = pl.col(pl.String).str.contains(r"[\r\n]")
    row_indices = frame.select(pl.arg_where(pl.any_horizontal(False, has_newline))).to_series()
    for row_index, row in zip(row_indices, frame[row_indices].iter_rows(), strict=True):
        lines = separator.join("" if cell is None else str(cell) for cell in row).splitlines()
        rows = [line.split(separator.strip(" ") or None) for line in lines if line]
        valid_count = sum(
            len(cells) == frame.width
            and not any(is_text(cells[index].strip()) for index in context.value_indices)
            for cells in rows
        )
        if valid_count < max(2, 0.8 * len(rows)):
            continue
        problem = (
            f"A quote on {batch.describe_row(row_index)} joins {len(lines)} lines into one row, "
            "but they also parse as separate rows"
        )
        # Without a column of values, a few lines of prose can match the cell count by chance.
        is_conclusive = context.value_indices or valid_count * (frame.width - 1) >= 10
        if is_conclusive and context.options.damaged != "keep":
            raise TableError(
                f"{problem}. Remove the quote, or use {format_option('damaged', 'keep')} "
                "to read them as one row."
            )
        context.notes.append(f"{problem}. They were read as one row.")


def _batch_records(
    records: Iterator[Record], names: list[str], separator: str, block_bytes: int | None
) -> Iterator[RawBatch]:
    """Yield `records` as batches of string columns, padded or truncated to the header's width."""
    width = len(names)
    chunk_size = min(MAX_BUFFERED_CELLS, block_bytes or MAX_BUFFERED_CELLS) // width + 1

    def convert_chunk(chunk: tuple[Record, ...]) -> tuple[pl.DataFrame, pl.Series, dict[int, int]]:
        rows = (cells + [""] * (width - len(cells)) for _, cells, _ in chunk)
        frame = pl.DataFrame(dict(zip(names, zip(*rows, strict=False), strict=False)))
        line_numbers = pl.Series([record.line_number for record in chunk], dtype=pl.UInt32)
        cell_counts = {
            line_number: len(cells)
            for line_number, cells, _ in chunk
            if max(len(cells), 1) < width or any(cells[width:])
        }
        return frame.select(pl.all().replace("", None)), line_numbers, cell_counts

    chunks = map(convert_chunk, batched(records, chunk_size, strict=False))
    while group := list(islice(chunks, 1 if block_bytes else None)):
        frames, line_numbers, cell_counts = zip(*group, strict=True)
        yield RawBatch(
            pl.concat(frames),
            pl.concat(line_numbers),
            "line {}".format,
            separator == ";",
            {line_number: count for part in cell_counts for line_number, count in part.items()},
            has_delimited_empty_rows=True,
        )
