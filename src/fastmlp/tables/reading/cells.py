"""The reader's intermediate data: untyped rows, and the state of one pass over a file."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from fastmlp.tables.columns import Column
from fastmlp.tables.parsing import MISSING_MARKERS, PLACEHOLDERS, classify_text
from fastmlp.tables.reading.options import ReadOptions
from fastmlp.tables.schema import FileSchema

_WORD_UNIT = re.compile(r"^[^:]*\d [^\W\d]\D*$")


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, date or boolean, and no possible name like "3 days"."""
    return classify_text(cell) != "text" and not (
        cell in MISSING_MARKERS or _WORD_UNIT.search(cell)
    )


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a value nor a missing-value marker."""
    return not (cell in MISSING_MARKERS or cell.lower() in PLACEHOLDERS or is_value(cell))


def convert_to_text(column: pl.Series) -> pl.Series:
    """Return `column` as strings, with a list of numbers written as "[0.1, 0.2]"."""
    if not column.dtype.is_nested():
        return column.cast(pl.String)
    items = column.cast(pl.List(pl.String)).list.eval(pl.element().fill_null("nan"))
    return ("[" + items.list.join(", ") + "]").alias(column.name)


class Record(NamedTuple):
    """One row of a file as stripped cells. A quoted cell can span several lines."""

    line_number: int
    cells: list[str]
    source_line: str = ""  # The unsplit first line. Empty for a worksheet.


@dataclass
class ReaderContext:
    """The inputs of one pass over a file, and what the pass has detected so far."""

    options: ReadOptions
    training: FileSchema
    targets: Sequence[str] = ()
    verbatim_names: Sequence[str] = ()  # Columns whose raw cells must keep their spelling.
    notes: list[str] = field(default_factory=list)
    has_header: bool = True
    unnamed: Sequence[str] = ()  # Generated names of the columns that have none in the file.
    value_indices: Sequence[int] = ()  # Columns whose first rows are mostly values (`is_value`).
    empty_columns: Sequence[str] | None = None  # Of `unnamed`, those without a value.

    @property
    def na(self) -> list[str]:
        return [
            *self.options.na,
            *{na for each in self.training.columns.values() for na in each.na},
        ]

    def is_trained_level(self, column_name: str, label: str) -> bool:
        column = self.training.columns.get(column_name)
        return isinstance(column, Column) and column.level_index.find_index(label) is not None


@dataclass(frozen=True)
class RawBatch:
    """Consecutive rows of a file. A column is text unless the format or the parser typed it."""

    frame: pl.DataFrame
    row_ids: pl.Series  # A row keeps its ID when other rows are dropped.
    format_location: Callable[[int], str]  # From a row ID to "line 12".
    is_point_ambiguous: bool = False  # The locales that use semicolons write 1234 as 1.234.
    ragged_cell_counts: Mapping[int, int] = field(default_factory=dict)  # By row ID.
    # Whether an empty row that is not ragged has all its separators, unlike a blank line.
    has_delimited_empty_rows: bool = False
    # Whether a workbook stores a fraction in the named column as a number, and not as text.
    has_stored_fractions: Callable[[str], bool] = lambda _: False

    def describe_row(self, row_index: int) -> str:
        """Return the location in the file of row `row_index` of `frame`, such as "line 12"."""
        return self.format_location(self.row_ids[row_index])
