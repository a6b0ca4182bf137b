"""Writing frames to a file atomically, with spreadsheet formulas escaped."""

import gzip
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from fastmlp.files import write_atomically

FORMULA_PATTERN = r"^(?:[\t\r]|\s*[-+=@＝＋－＠](?s:.))"
NUMBER_PATTERN = r"^[-+](?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"
DATETIME_FORMAT = "%Y-%m-%d %H:%M:%S%.f"
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767


def write_table(frames: Iterable[pl.DataFrame], path: str | os.PathLike[str] | None = None) -> None:
    """Write one or more frames with the same columns as one table, holding one at a time.

    The suffix gives the format: .csv, .tsv, .csv.gz, .parquet or .xlsx. With no path, or "-", CSV
    goes to standard output. If `frames` raises, nothing is written anywhere.
    """
    if path is None or path == "-":
        with tempfile.TemporaryDirectory() as directory:
            buffer_path = Path(directory) / "table.csv"
            _write_text(iter(frames), buffer_path)
            sys.stdout.flush()
            with buffer_path.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        return
    name = Path(path).name
    suffix = next((suffix for suffix in WRITERS if name.lower().endswith(suffix)), None)
    if suffix is None:
        raise ValueError(f"Cannot infer the format of {name!r}. End it in {', '.join(WRITERS)}.")
    with write_atomically(path) as temporary:
        WRITERS[suffix](iter(frames), temporary)


def _escape_formulas(text: pl.Expr) -> pl.Expr:
    """Prefix an apostrophe to text that a spreadsheet would evaluate, even if it is quoted."""
    is_formula = text.str.contains(FORMULA_PATTERN) & ~text.str.contains(NUMBER_PATTERN)
    return pl.when(is_formula).then("'" + text).otherwise(text).name.keep()


def _write_text(
    frames: Iterator[pl.DataFrame], path: Path, separator: str = ",", compress: bool = False
) -> None:
    first_frame = next(frames)
    # As a row of data, since an apostrophe could make two names the same.
    header = pl.DataFrame([first_frame.columns], orient="row")
    text_columns = pl.selectors.string(include_categorical=True) | pl.selectors.enum()
    zoned_columns = pl.selectors.datetime(time_zone="*")
    with (
        path.open("wb") as raw_file,
        # By default, the gzip header would record the temporary file's name and the time.
        gzip.GzipFile("", "wb", 6, raw_file, mtime=0) if compress else raw_file as file,
    ):
        for frame in chain([header, first_frame], frames):
            escaped = frame.with_columns(
                _escape_formulas(text_columns.cast(pl.String)),
                zoned_columns.dt.to_string(DATETIME_FORMAT + "%:z"),
                pl.selectors.duration().dt.to_string("iso"),
            )
            text = escaped.write_csv(
                include_header=False, separator=separator, datetime_format=DATETIME_FORMAT
            )
            file.write(text.encode())


def _write_parquet(frames: Iterator[pl.DataFrame], path: Path) -> None:
    # A column's type is known only at the end: integers may be followed by floats.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as directory:
        parts = []
        for index, frame in enumerate(frames):
            part = Path(directory) / f"{index}.parquet"
            with part.open("wb") as file:
                frame.write_parquet(file, compression="lz4", statistics=False)
            parts.append(pl.scan_parquet(part, glob=False, hive_partitioning=False))
        pl.concat(parts, how="vertical_relaxed", parallel=False).sink_parquet(path)


def _write_workbook(frames: Iterator[pl.DataFrame], path: Path) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    first_frame = next(frames)
    rows = (cells for frame in chain([first_frame], frames) for cells in frame.iter_rows())
    try:
        with (
            tempfile.TemporaryDirectory() as directory,
            Workbook(path, {"constant_memory": True, "tmpdir": directory}) as workbook,
        ):
            sheet = workbook.add_worksheet()
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, first_frame.width - 1, 19)  # If narrower, dates show as ####.
            cell_formats = {
                date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
                datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
            }
            for row_index, cells in enumerate(chain([first_frame.columns], rows)):
                if row_index >= MAX_SHEET_ROWS or len(cells) > MAX_SHEET_COLUMNS:
                    raise _build_limit_error(
                        f"{MAX_SHEET_ROWS:,} rows and {MAX_SHEET_COLUMNS:,} columns"
                    )
                for column_index, cell in enumerate(cells):
                    # A workbook has no time zones, so a zoned time is text with its offset.
                    if (
                        isinstance(cell, date)
                        and cell.year >= 1900
                        and not getattr(cell, "tzinfo", None)
                    ):
                        sheet.write_datetime(
                            row_index, column_index, cell, cell_formats[type(cell)]
                        )
                    elif _is_exact_in_workbook(cell):
                        sheet.write(row_index, column_index, cell)
                    elif cell is not None:
                        if len(str(cell)) > MAX_CELL_LENGTH:
                            raise _build_limit_error(f"{MAX_CELL_LENGTH:,} characters in a cell")
                        sheet.write_string(row_index, column_index, str(cell))
    except FileCreateError as error:
        raise error.args[0] from None  # The OSError inside, such as a full disk.


def _is_exact_in_workbook(cell: object) -> bool:
    """Return whether `cell` is a number that a workbook can store: finite, up to 15 digits."""
    if isinstance(cell, int):
        return abs(cell) < 10**15
    return isinstance(cell, float) and math.isfinite(cell)


def _build_limit_error(limit: str) -> ValueError:
    return ValueError(f"A worksheet holds at most {limit}. Write .csv or .parquet instead.")


WRITERS: dict[str, Callable[[Iterator[pl.DataFrame], Path], None]] = {
    ".csv": _write_text,
    ".tsv": partial(_write_text, separator="\t"),
    ".csv.gz": partial(_write_text, compress=True),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
