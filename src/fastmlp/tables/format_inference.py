"""Infer a column's format from its training values, for files and frames alike."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any

import numpy as np

from fastmlp.tables.dates import is_named_zone
from fastmlp.tables.formats import CONVENTIONS, OFFSET_ZONE, ColumnFormat
from fastmlp.tables.messages import format_option, quote_text
from fastmlp.tables.parsing import SYMBOL_UNIT, ColumnType, classify_text, parse_any_quantity
from fastmlp.tables.values import ColumnValues, Floats

SAMPLE_SIZE = 300  # Distinct cells that select the candidates. Every cell then checks them.
MAX_UNREADABLE_FRACTION = 0.02
MAX_LABEL_COUNT = 10  # Among so few distinct numbers, "3+" or ">5" is one more label.
MAX_FUTURE_YEARS = 10  # For a two-digit year.
OPTION_NAMES = {"number": "decimal", "date": "date_order"}

_DTYPE_TYPES: dict[str, ColumnType] = {
    "b": "boolean",
    "M": "date",
    **dict.fromkeys("iufm", "number"),
}
_CODE = re.compile(r"0[0-9]+|[0-9]{16,}")  # As a number, it would lose a zero or its last digits.
_DECIMAL = re.compile(r"-?\d*[.,]\d+")
_LIMIT = re.compile(r"\s*[<>≤≥].*|.*\d\+\s*")
_SHORT_YEAR_FIRST = re.compile(r"\d\d-\d\d-\d\d\b")


@dataclass
class InferredFormat:
    format: ColumnFormat
    numbers: Floats = field(default_factory=lambda: np.empty(0))  # If text had to be parsed.
    # By convention, where several read the cells equally well and give different values.
    ambiguous_values: dict[str, Floats] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def describe_ambiguity(self, values: ColumnValues) -> tuple[int, str]:
        """Return the index of the first ambiguous row, and a message with the options for it."""
        table = np.nan_to_num(list(self.ambiguous_values.values()))
        row_index = int((table != table[0]).any(axis=0).argmax())
        choices = [
            f"{format_option(OPTION_NAMES[self.format.type], name)} for "
            f"{self.format.format_value(value)}"
            for name, value in zip(self.ambiguous_values, table[:, row_index], strict=True)
        ]
        cell = quote_text(str(values.array[row_index]).strip())
        return row_index, f"{cell} is ambiguous. Read it with {' or '.join(choices)}."


def infer_format(
    values: ColumnValues, na: Sequence[str] = (), conventions: Mapping[str, str | None] = {}
) -> InferredFormat:
    """Return the narrowest format that reads every cell, apart from a few invalid ones.

    `conventions` has the user's decimal mark under "number", and date order under "date".
    """
    text_format = ColumnFormat(values.name, "text", na=tuple(na))
    if dtype_type := _DTYPE_TYPES.get(values.array.dtype.kind):
        typed_format = replace(text_format, type=dtype_type)
        if dtype_type == "date":
            zone, first_year = _choose_zone({values.zone}), _list_first_years()[0]
            typed_format = replace(typed_format, zone=zone, first_year=first_year)
        return InferredFormat(typed_format)
    column_type = _infer_type(values, text_format)
    if column_type == "text":
        return InferredFormat(text_format)
    if column_type == "number" and (code := _find_code(values)):
        note = f"Column {quote_text(values.name)} stays text: {quote_text(code)} is a code."
        return InferredFormat(text_format, notes=[note])

    base_format = replace(text_format, type=column_type)
    if column_type == "date":
        base_format = _infer_zone_and_century(values, base_format)
    inferred = infer_convention(values, base_format, conventions.get(column_type))
    numbers, limit = inferred.numbers, _find_limit(values)
    has_few_values = len(np.unique(numbers[np.isfinite(numbers)])) <= MAX_LABEL_COUNT
    if has_few_values and limit:
        return InferredFormat(text_format)
    if _has_labels(values, numbers, has_few_values):
        return InferredFormat(text_format, notes=_explain_text(values, numbers, column_type))
    has_unreadable_text = any(isinstance(cell, str) for cell in values.array[np.isinf(numbers)])
    inferred.format = replace(inferred.format, allows_unreadable=has_unreadable_text)
    if limit:
        inferred.notes.append(
            f"Column {quote_text(values.name)} has values such as {quote_text(limit)}, "
            "which were read as the number at that limit."
        )
    return inferred


def infer_convention(
    values: ColumnValues, base_format: ColumnFormat, requested: str | None
) -> InferredFormat:
    """Complete `base_format` with the unit and the convention that read the most cells."""
    sample = _sample_cells(values, base_format)
    names = [requested] if requested else CONVENTIONS.get(base_format.type, [])
    if base_format.convention != "ymd" and not any(_SHORT_YEAR_FIRST.match(str(c)) for c in sample):
        names = names[:2]
    if base_format.type == "number" and base_format.unit is None:
        base_format = replace(base_format, unit=_infer_unit(sample))
    candidates = {name: replace(base_format, convention=name) for name in names}
    # The sample saves a pass over every cell for a convention that is plainly wrong.
    sample_counts = {
        name: np.isfinite(list(map(candidate.parse_cell, sample))).sum()
        for name, candidate in candidates.items()
    }
    plausible = [name for name in names if sample_counts[name] >= 0.9 * max(sample_counts.values())]
    results = {name: candidates[name].parse(values) for name in plausible}
    counts = {name: np.isfinite(numbers).sum() for name, numbers in results.items()}
    best = {name: results[name] for name in plausible if counts[name] == max(counts.values())}
    if not best:  # Booleans have no convention.
        return InferredFormat(base_format, base_format.parse(values))
    name, numbers = next(iter(best.items()))
    if len(best) > 1 and all(
        np.array_equal(each, numbers, equal_nan=True) for each in best.values()
    ):
        return InferredFormat(replace(base_format, convention=None), numbers)  # Such as integers.
    return InferredFormat(candidates[name], numbers, best if len(best) > 1 else {})


def _sample_cells(values: ColumnValues, column_format: ColumnFormat) -> list[Any]:
    """Return evenly spaced distinct cells, stripped, without those that mean missing."""
    cells = values.distinct[0]
    present = (
        cell
        for cell in cells[:: len(cells) // SAMPLE_SIZE + 1]
        if not column_format.is_missing(cell)
    )
    return [cell.strip() if isinstance(cell, str) else cell for cell in present]


def _infer_type(values: ColumnValues, text_format: ColumnFormat) -> ColumnType:
    """Return the type that is worth checking against every cell."""

    def classify_cell(cell: Any) -> ColumnType:
        if isinstance(cell, str | bool | np.bool_):
            return classify_text(str(cell))
        if text_format.parse_cell(cell) < np.inf:
            return "number"
        return "date" if text_format.convert_to_datetime(cell) else "text"

    counts = Counter(map(classify_cell, _sample_cells(values, text_format)))
    if not counts:
        return "text" if any(values.distinct[0]) else "number"
    text_count = counts.pop("text", 0)
    return counts.most_common(1)[0][0] if 2 * counts.total() >= text_count and counts else "text"


def _find_code(values: ColumnValues) -> str | None:
    """Return a cell which shows that a column of digits holds codes, such as 007."""
    texts = [cell.strip() for cell in values.distinct[0] if isinstance(cell, str)]
    code = next(filter(_CODE.fullmatch, texts), None)
    return None if code is None or any(map(_DECIMAL.fullmatch, texts)) else code


def _find_limit(values: ColumnValues) -> str | None:
    """Return a cell such as >174 or 65+, if there is one."""
    suspects = (c for c in values.distinct[0] if isinstance(c, str) and _LIMIT.fullmatch(c))
    return next(filter(parse_any_quantity, map(str.strip, suspects)), None)


def _infer_unit(cells: list[Any]) -> str | None:
    """Return the commonest unit. A word after only a few numbers is none, as in "2 million"."""
    quantities = filter(None, (parse_any_quantity(cell) for cell in cells if isinstance(cell, str)))
    counts = Counter(quantity.unit for quantity in quantities)
    unit = next((unit for unit, _ in counts.most_common() if unit), None)
    is_word = unit and not SYMBOL_UNIT.fullmatch(unit)
    return None if is_word and 2 * counts[unit] <= counts.total() else unit


def _has_labels(values: ColumnValues, numbers: Floats, has_few_values: bool) -> bool:
    """Return whether the unreadable cells are labels, and not typos or a missing-value marker."""
    counts, readable_count = Counter(values.array[np.isinf(numbers)]), np.isfinite(numbers).sum()
    if all(isinstance(cell, float) for cell in counts):  # None, or only infinity.
        return False
    # A single word such as "unknown" among many different values stands for a missing one.
    is_marker = len(counts) == 1 and not (has_few_values or re.search("[1-9]", str(*counts)))
    is_common = counts.total() > max(1, MAX_UNREADABLE_FRACTION * readable_count)
    is_repeated = len(counts) < counts.total()
    return (is_common and not is_marker) or readable_count < 4 or (has_few_values and is_repeated)


def _explain_text(values: ColumnValues, numbers: Floats, column_type: str) -> list[str]:
    """Return a note if most cells of a text column have another type."""
    unreadable_cells = values.array[np.isinf(numbers)]
    if not 0 < len(unreadable_cells) < np.isfinite(numbers).sum():
        return []
    cell = str(unreadable_cells[0]).strip()
    return [
        f"Column {quote_text(values.name)} is mostly {column_type}s, but was read as text because "
        f"of {quote_text(cell)}. If that means missing, use {format_option('na', cell[:50])}."
    ]


def _infer_zone_and_century(values: ColumnValues, date_format: ColumnFormat) -> ColumnFormat:
    """Two-digit years go up to `MAX_FUTURE_YEARS` ahead, unless they are closer in the past."""
    sample = _sample_cells(values, date_format)

    def parse_sample(first_year: int) -> list[datetime]:
        formats = [
            replace(date_format, convention=order, first_year=first_year)
            for order in ("dmy", "mdy")
        ]
        return [
            moment for each in formats for moment in map(each.convert_to_datetime, sample) if moment
        ]

    def get_zone_name(moment: datetime) -> str | None:
        offset_name = OFFSET_ZONE if moment.utcoffset() else "UTC"
        return getattr(moment.tzinfo, "key", offset_name) if moment.tzinfo else None

    moments = {year: parse_sample(year) for year in _list_first_years()}
    first_year = min(moments, key=lambda year: np.ptp([each.year for each in moments[year]] or [0]))
    zone = _choose_zone(set(map(get_zone_name, moments[first_year])))
    return replace(date_format, zone=zone, first_year=first_year)


def _list_first_years() -> list[int]:
    """Return the starts of the centuries that end a few years from now, and this year."""
    return [date.today().year - 99 + years for years in (MAX_FUTURE_YEARS, 0)]


def _choose_zone(names: set[str | None]) -> str | None:
    """Return the column's zone, given its cells' zones. None stands for a cell without one."""
    if len(names) > 1:
        return "UTC" if None in names else OFFSET_ZONE
    name = names.pop() if names else None
    return name if name in (None, "UTC") or is_named_zone(name) else OFFSET_ZONE
