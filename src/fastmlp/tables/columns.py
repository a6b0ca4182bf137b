"""What training found in one column, and the function that turns its values into features."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from math import isfinite
from typing import Any, Literal, Self, get_args

import numpy as np

from fastmlp.tables.dates import CYCLE_DAYS, Part, compute_calendar_part, convert_to_local
from fastmlp.tables.formats import UNREADABLE, ColumnFormat
from fastmlp.tables.labels import LabelIndex, format_label
from fastmlp.tables.messages import TableError, quote_text
from fastmlp.tables.parsing import MISSING_MARKERS
from fastmlp.tables.values import Cells, ColumnValues, Floats
from fastmlp.tables.vectors import stack_vectors

type Use = Literal[
    "number", "category", "date", "text", "vector",
    "constant", "empty", "identifier", "free text", "ignored",
]  # fmt: skip

USED = ("number", "category", "date", "text", "vector")
FIRST_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"  # In a syntax that ONNX Runtime shares.
RARE_CODE = 0  # Of a level that training saw seldom or never.
MISSING_CODE = 1
FIRST_LEVEL_CODE = 2

_TYPE_EXAMPLES = {"date": "a date such as 2024-12-31 or 2024-12-31T23:59:59"}


@dataclass(frozen=True)
class Feature:
    """One column of the feature matrix."""

    name: str
    column: int  # The index of its source in `Schema.columns`.
    levels: int = 0  # The number of codes, or 0 for a number.
    part: str | None = None  # None for the column's own value, as opposed to a part of it.


@dataclass(frozen=True)
class Column(ColumnFormat):
    """One input column of a table model, as in `columns_`. An unused column keeps no value.

    Attributes
    ----------
    name : str
        The column's name.
    type : str
        The type of its cells, such as "number", "date" or "text".
    use : str
        "number", "category", "date", "text" or "vector". Or why it is unused: "constant", "empty",
        "identifier", "free text" or "ignored".
    missing : float
        The fraction of training rows without a value.
    low, high : float
        The training range of a number or a timestamp.
    categories : tuple of str
        A category's stored levels, commonest first.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastmlp import TabularClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TabularClassifier(effort="fast", random_state=0).fit(X, y)
    >>> model.columns_[0].use, model.columns_[0].high
    ('number', 7.9)
    """

    use: Use
    missing: float = 0.0  # The fraction of training rows without a value. Not measured if ignored.
    low: float = 0.0  # The training range of a number or a timestamp.
    high: float = 0.0
    categories: tuple[str, ...] = ()  # Commonest first, with codes from `FIRST_LEVEL_CODE`.
    rare: float = 0.0  # The fraction of new rows that is expected to get `RARE_CODE`.
    parts: tuple[Part, ...] = ()
    has_number: bool = False  # Whether a text's first number is a feature, as in "190Nm@ 2000rpm".
    length: int = 0  # Of a vector.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_fields(
            use=self.use in get_args(Use.__value__),
            fraction=0 <= self.missing <= 1 and 0 <= self.rare <= 1,
            range=isfinite(self.low) and isfinite(self.high) and self.low <= self.high,
            categories=all(isinstance(label, str) for label in self.categories)
            and len(set(self.categories)) == len(self.categories),
            length=isinstance(self.length, int)
            and 0 <= self.length < 2**20
            and bool(self.length) == (self.use == "vector"),
            parts=set(self.parts) <= set(CYCLE_DAYS if self.use == "date" else ()),
        )

    @property
    def used(self) -> bool:
        return self.use in USED

    @property
    def missing_code(self) -> int:
        """The code of a missing category. `MISSING_CODE` is untrained if no row was missing."""
        return MISSING_CODE if self.missing else RARE_CODE

    def replace_format(self, column_format: ColumnFormat) -> Self:
        """Return this column with the format, if it is used and the format is of its type.

        A category is matched by its labels, so it takes only the markers of missing values.
        """
        if self.use in ("category", "text", "vector"):
            return replace(self, na=column_format.na)
        if not self.used or column_format.type != self.type:
            return self
        return replace(
            self, **{each.name: getattr(column_format, each.name) for each in fields(ColumnFormat)}
        )

    def list_features(self, column_index: int) -> list[Feature]:
        """Return what `transform` gives. The words of a text are features of a `Lookup`."""
        level_count = FIRST_LEVEL_CODE + len(self.categories) if self.use == "category" else 0
        parts = [*self.parts, *map(str, range(self.length)), *["first number"] * self.has_number]
        features = [Feature(f"{self.name} ({part})", column_index, part=part) for part in parts]
        has_own_value = self.use in ("number", "category", "date")
        return [Feature(self.name, column_index, level_count)] * has_own_value + features

    def transform(self, values: ColumnValues) -> list[Floats]:
        """Return each feature's values. Every check of a column's values is in this method."""
        if self.use == "vector":
            return list(stack_vectors(values, self.length).T)
        if self.use in ("category", "text"):
            return [values.map_cells(convert) for convert in self._label_converters]
        numbers = parse_strictly(self, values)
        if self.type == "number":
            self._check_percentages(values, numbers)
        local_seconds = convert_to_local(numbers, self.zone) if self.parts else numbers
        return [numbers, *(compute_calendar_part(local_seconds, part) for part in self.parts)]

    def transform_cells(self, cells: Cells) -> list[float] | None:
        """Return the concatenated result of `transform`, from the same functions of a cell.

        It creates no array. If `transform` could refuse or replace a value, it returns None.
        """
        if self.use in ("category", "text"):
            return [convert(cell) for convert in self._label_converters for cell in cells]
        if self.use == "vector" or self.unit == "%":
            return None
        numbers = []
        for cell in cells:
            number, is_percentage = self.parse_cell(cell), isinstance(cell, str) and "%" in cell
            if is_percentage or abs(number) == UNREADABLE or number in self.missing_codes:
                return None
            numbers.append(number)
        if not self.parts:
            return numbers
        local_seconds = [convert_to_local(number, self.zone) for number in numbers]
        return numbers + [
            compute_calendar_part(seconds, part) for part in self.parts for seconds in local_seconds
        ]

    def measure_excess(self, numbers: Floats) -> Floats:
        """Return the distance outside the training range, as a fraction of it. NaN gives 0."""
        with np.errstate(over="ignore"):
            distances = np.fmax(np.fmax(self.low - numbers, numbers - self.high), 0)
            return distances / (self.high - self.low or abs(self.high) or 1)

    def find_code(self, cell: Any) -> int:
        """Return a category's code. A level wins over a marker, so "NA" can be a level."""
        if cell is None:
            return self.missing_code
        if (index := self.level_index.find_index(cell)) is not None:
            return FIRST_LEVEL_CODE + index
        is_marker = isinstance(cell, str) and cell.strip() in MISSING_MARKERS
        is_marker = is_marker or (bool(self.na) and self._na_index.find_index(cell) is not None)
        return self.missing_code if is_marker else RARE_CODE

    @cached_property
    def level_index(self) -> LabelIndex:
        return LabelIndex(self.categories)

    @cached_property
    def _na_index(self) -> LabelIndex:
        return LabelIndex(self.na)

    @cached_property
    def _label_converters(self) -> list[Callable[[Any], float]]:
        return [self.find_code] * (self.use == "category") + [find_first_number] * self.has_number

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached properties, so that a pickle names no further class."""
        return asdict(self)

    def _check_percentages(self, values: ColumnValues, numbers: Floats) -> None:
        """Refuse percentages that may be on another scale: a spreadsheet stores 85% as 0.85."""
        is_text, training_limit = values.array.dtype.kind in "OU", max(-self.low, self.high)
        has_sign = is_text and any("%" in str(cell) for cell in values.distinct[0])
        if has_sign and self.unit != "%" and training_limit <= 2:
            raise TableError(
                f"Column {self.name!r} has the unit '%', but had bare numbers from {self.low:g} to "
                f"{self.high:g} in training. Write bare numbers on that scale."
            )
        if self.unit == "%" and not has_sign:
            largest = np.nanmax(abs(numbers), initial=0)
            if 0 < 100 * largest <= 2 * training_limit:
                raise TableError(
                    f"Column {self.name!r} had the unit '%' in training, from {self.low:g}% to "
                    f"{self.high:g}%, but now holds bare numbers up to {largest:g}. Write them as "
                    f"text with the unit: {100 * largest:g}% if they are fractions, or else "
                    f"{largest:g}%."
                )


def find_first_number(cell: Any) -> float:
    match = None if cell is None else re.search(FIRST_NUMBER, format_label(cell))
    return float(match[0]) if match else np.nan


def parse_strictly(column_format: ColumnFormat, values: ColumnValues) -> Floats:
    """Return the parsed values, and refuse an unreadable cell unless training had such cells."""
    numbers = column_format.parse(values)
    if not (is_unreadable := np.isinf(numbers)).any():
        return numbers
    if column_format.allows_unreadable:
        return np.where(is_unreadable, np.nan, numbers)
    cell = str(values.array[is_unreadable.argmax()])
    if cell.lstrip("-") == "inf":
        raise TableError(
            f"Column {values.name!r} contains infinity. "
            "Replace it with a finite number, or with NaN for a missing value."
        )
    expected = _TYPE_EXAMPLES.get(column_format.type, f"a {column_format.type}")
    unit = f" in {column_format.unit!r}" if column_format.unit else ""
    raise TableError(
        f"Column {values.name!r} holds {quote_text(cell)}, which is not {expected}{unit}. "
        "Correct the value, or leave the cell empty."
    )
