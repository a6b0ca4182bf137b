"""How a column is written, and the one function that parses its values by that format."""

from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from math import inf, nan
from numbers import Real
from typing import Any, get_args
from zoneinfo import ZoneInfo

import numpy as np

from fastmlp.tables import parsing
from fastmlp.tables.dates import is_named_zone
from fastmlp.tables.labels import format_label
from fastmlp.tables.messages import TableError
from fastmlp.tables.parsing import ColumnType
from fastmlp.tables.values import ColumnValues, Floats

CONVENTIONS = {"number": (".", ","), "date": parsing.DATE_ORDERS}
OFFSET_ZONE = "offset"  # The zone of timestamps that state a UTC offset, but no zone's name.
UNREADABLE = inf  # What `parse` gives for a cell that is not of the column's type.

_SECOND = np.timedelta64(1, "s")
_EPOCH = np.datetime64(0, "s")
_MISSING_TEXTS = {text.lower() for text in (*parsing.MISSING_MARKERS, *parsing.PLACEHOLDERS)}
_ANSWERS = dict.fromkeys(["yes", "y", "t"], 1.0) | dict.fromkeys(["no", "n", "f"], 0.0)


@dataclass(frozen=True)
class ColumnFormat:
    """The field names are keys in the model file, and the defaults describe its version 1."""

    name: str
    type: ColumnType
    _: KW_ONLY
    convention: str | None = None  # The decimal mark of numbers, or the field order of dates.
    unit: str | None = None
    zone: str | None = "UTC"  # An IANA name, `OFFSET_ZONE`, or None for times without a zone.
    first_year: int = 1969  # Two-digit years fall in the 100 years from this one.
    na: tuple[str, ...] = ()  # The user's own markers of a missing value.
    allows_unreadable: bool = False  # Training had unreadable cells, and took them as missing.

    def __post_init__(self) -> None:
        self._check_fields(
            name=isinstance(self.name, str),
            type=self.type in get_args(ColumnType.__value__),
            convention=self.convention in (None, *CONVENTIONS.get(self.type, ())),
            unit=isinstance(self.unit, str | None),
            zone=self.zone in (None, "UTC", OFFSET_ZONE) or is_named_zone(self.zone),
            first_year=isinstance(self.first_year, int),
            na=all(isinstance(marker, str) for marker in self.na),
        )

    def parse(self, values: ColumnValues) -> Floats:
        """Return each row as a number, NaN if it is missing, or `UNREADABLE`.

        Booleans are 0 and 1, durations and times of day are seconds, and timestamps are seconds
        since 1970 in UTC. A row's result depends on neither the other rows nor the dtype.
        """
        array, kind = values.array, values.array.dtype.kind
        if self.type == "date":
            if kind == "M" and (values.zone or self.zone in (None, "UTC")):
                self._check_zone(values.zone not in (None, "UTC"), values.zone is None)
                return (array - _EPOCH) / _SECOND
            return values.map_cells(self.parse_cell)
        if kind in "biufm":
            numbers = array / _SECOND if kind == "m" else array.astype(np.float64, copy=False)
        else:
            numbers = values.map_cells(self.parse_cell)
        for code in self.missing_codes:
            numbers = np.where(
                numbers == (np.float32(code) if array.dtype == "f4" else code), nan, numbers
            )
        return numbers

    def parse_cell(self, cell: Any) -> float:
        """Return what `parse` gives for one cell, before numeric `na` codes are applied."""
        if type(cell) in (float, int, bool) and self.type != "date":
            return float(cell)
        if self.is_missing(cell):
            return nan
        return self._parse_timestamp(cell) if self.type == "date" else self._parse_number(cell)

    def is_missing(self, cell: Any) -> bool:
        """Return whether a cell means missing among numbers, dates or booleans."""
        if not isinstance(cell, str):
            return cell is None
        return cell.strip().lower() in _MISSING_TEXTS or cell.strip() in self.na

    def format_value(self, value: float) -> str:
        """Return a parsed value as a message shows it."""
        if self.type == "date":
            return format_label(np.datetime64(round(value), "s"))
        return f"{value:.10g}"

    def convert_to_datetime(self, cell: Any) -> datetime | None:
        """Return a cell as a datetime with the zone that it states, or None if it is no date."""
        cell = getattr(cell, "start_time", cell)  # A pandas Period.
        if isinstance(cell, np.datetime64):
            cell = cell.astype("datetime64[us]").item()
        if isinstance(cell, date):
            return cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        return parsing.parse_timestamp(format_label(cell).strip(), self.convention, self.first_year)

    def _parse_number(self, cell: Any) -> float:
        if isinstance(cell, str | time):
            text = str(cell).strip()
            quantity = parsing.parse_quantity(text, self.convention or ".")
            if quantity is None:
                words = parsing.BOOLEANS | _ANSWERS if self.type == "boolean" else parsing.BOOLEANS
                return words.get(text.lower(), UNREADABLE)
            if quantity.unit is None or quantity.unit in (self.unit, parsing.TIME_OF_DAY):
                return quantity.value
            is_first_symbol = self.unit is None and parsing.SYMBOL_UNIT.fullmatch(quantity.unit)
            return quantity.value if is_first_symbol else UNREADABLE
        if isinstance(cell, timedelta | np.timedelta64):
            return float(cell / _SECOND)
        return float(cell) if isinstance(cell, float | Decimal | np.bool_ | Real) else UNREADABLE

    def _parse_timestamp(self, cell: Any) -> float:
        moment = self.convert_to_datetime(cell)
        if moment is None:
            return nan if format_label(cell) in self.na else UNREADABLE
        self._check_zone(bool(moment.utcoffset()), moment.tzinfo is None)
        if moment.tzinfo is None:
            moment = moment.replace(
                tzinfo=UTC if self.zone in (None, "UTC") else ZoneInfo(self.zone)
            )
        return moment.timestamp()

    def _check_zone(self, has_offset: bool, is_naive: bool) -> None:
        if has_offset and self.zone is None:
            raise TableError(
                f"Column {self.name!r} has a time zone, but had none in training. Convert it to "
                "the clock that training used, and remove the zone."
            )
        if is_naive and self.zone == OFFSET_ZONE:
            raise TableError(
                f"Column {self.name!r} has a time without a time zone, but had UTC offsets in "
                "training. Add the offset, as in 2024-12-31T08:00+01:00."
            )

    @cached_property
    def missing_codes(self) -> list[float]:
        quantities = (parsing.parse_quantity(marker.replace(",", "."), ".") for marker in self.na)
        return [quantity.value for quantity in quantities if quantity]

    def _check_fields(self, **is_valid: bool) -> None:
        for field in (field for field in is_valid if not is_valid[field]):
            raise ValueError(f"Column {self.name!r} has an invalid {field}.")
