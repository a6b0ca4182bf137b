"""The schema: inferred once from the training rows, it turns any table into a feature matrix."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastmlp.tables.columns import FIRST_LEVEL_CODE, Column, Feature
from fastmlp.tables.formats import ColumnFormat
from fastmlp.tables.frames import FrameAdapter, wrap_frame
from fastmlp.tables.inference import describe_ignored_column, infer_category, infer_column
from fastmlp.tables.messages import TableWarning, format_list, suggest_name, warn_caller
from fastmlp.tables.values import Floats

type ColumnKeys = Iterable[Hashable] | str | int | None

MAX_COLUMN_COUNT = 100_000


class UnusedColumnWarning(TableWarning):
    """Training left out a column that the user did not ask to ignore."""


@dataclass(frozen=True)
class FileSchema:
    """How to read a file: its columns' formats, in order. Without columns, nothing is known yet."""

    columns: Mapping[str, ColumnFormat] = field(default_factory=dict)
    header: bool = True
    encoding: str | None = None


@dataclass(frozen=True)
class Schema:
    """The field names are keys in the model file, and the defaults describe its version 1."""

    columns: tuple[Column, ...]
    named: bool  # Whether the training columns had names of their own.
    rows: int  # The number of training rows.
    # The rest describes the training file, if there was one.
    targets: tuple[ColumnFormat, ...] = ()
    file_columns: tuple[str, ...] = ()  # The inputs' and targets' names, in the file's order.
    header: bool = True
    encoding: str | None = None

    def __post_init__(self) -> None:
        if not self.columns or len({column.name for column in self.columns}) < len(self.columns):
            raise ValueError("A schema needs at least one column, each with a unique name.")
        if not isinstance(self.named, bool) or not isinstance(self.rows, int) or self.rows < 1:
            raise ValueError("A schema needs a boolean 'named' and a positive integer 'rows'.")
        if not all(isinstance(text, str) for text in (*self.file_columns, self.encoding or "")):
            raise ValueError("A schema needs text in 'file_columns' and 'encoding'.")

    @classmethod
    def infer(cls, X: Any, *, categorical: ColumnKeys = (), ignore: ColumnKeys = ()) -> Self:
        """Infer the schema of any input that `wrap_frame` takes.

        `categorical` gives the columns whose numbers are codes and `ignore` those to leave out,
        by name or by position.
        """
        table, notes = wrap_frame(X), list[str]()
        row_count, column_count = table.shape
        if column_count > MAX_COLUMN_COUNT:
            raise ValueError(
                f"X has {column_count:,} columns; the limit for a table is {MAX_COLUMN_COUNT:,}. "
                "Select some, or use MLPClassifier or MLPRegressor, which take any number."
            )
        overrides = dict.fromkeys(_find_columns(table, categorical), infer_category)
        overrides |= dict.fromkeys(_find_columns(table, ignore), describe_ignored_column)
        # The reader names an unnamed index column_1, as it does the first of a headerless file.
        has_index = table.names[0] == "column_1" and not table.names[-1].startswith("column_")
        columns = tuple(
            overrides[index](values)
            if index in overrides
            else infer_column(values, notes, has_index and not index)
            for index, values in enumerate(map(table.get_values, range(column_count)))
        )
        for note in notes:
            warn_caller(note)
        return cls(columns, table.is_named, row_count)

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """One record for each column of the matrix that `transform` returns."""
        lists = (column.list_features(index) for index, column in enumerate(self.columns))
        return tuple(feature for features in lists for feature in features)

    def describe_unused_columns(self) -> list[str]:
        """Return a sentence for each reason for which columns are left out."""
        names_by_use: dict[str, list[str]] = {}
        for column in (
            column for column in self.columns if not column.used and column.use != "ignored"
        ):
            names_by_use.setdefault(column.use, []).append(repr(column.name))
        return [
            f"Left out as {use}: {format_list(names, len(names))}."
            for use, names in names_by_use.items()
        ]

    def transform(self, X: Any) -> Floats:
        """Return a new (rows, features) matrix: codes for categories, NaN for missing numbers."""
        table, columns = wrap_frame(X), self.columns
        sources = [(columns[index], source) for index, source in self.locate_columns(table).items()]
        if (
            isinstance(table.data, np.ndarray)
            and table.data.dtype.kind in "biuf"
            and all(
                column.use == "number" and not (column.na or column.unit) for column, _ in sources
            )
        ):
            # One pass: going column by column would stride through the array many times.
            block = table.data.take([index for _, index in sources], axis=1)
            if not np.isinf(block).any():
                return block.astype(np.float64, copy=False)
        if cells := table.cells:
            numbers: list[float] = []
            for column, index in sources:
                result = (column_cells := cells[index]) and column.transform_cells(column_cells)
                if result is None:
                    result = np.ravel(column.transform(table.get_values(index))).tolist()
                numbers += result
            return np.array(numbers, np.float64).reshape(-1, len(table.data)).T
        matrix = np.empty((table.shape[0], len(self.features)), order="F")
        features = (
            values
            for column, index in sources
            for values in column.transform(table.get_values(index))
        )
        for feature_index, values in enumerate(features):
            matrix[:, feature_index] = values
        return matrix

    def add_file_schema(self, file_schema: FileSchema, target_names: Sequence[str]) -> Self:
        """Return this schema with the formats in which the training file wrote its columns."""
        formats = file_schema.columns
        return replace(
            self,
            columns=tuple(column.replace_format(formats[column.name]) for column in self.columns),
            targets=tuple(formats[name] for name in target_names),
            file_columns=tuple(formats),
            header=file_schema.header,
            encoding=file_schema.encoding,
        )

    def build_file_schema(self) -> FileSchema:
        """Return how to read a new file: numbers and dates by their formats, the rest as typed."""
        names = self.file_columns or [column.name for column in self.columns]
        formats = {name: ColumnFormat(name, "text") for name in names}
        formats |= {
            column.name: column for column in self.columns if column.use in ("number", "date")
        }
        return FileSchema(formats, self.header, self.encoding)

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as data that JSON can hold."""
        return asdict(self)

    @classmethod
    def from_dict(cls, description: dict[str, Any]) -> Self:
        """Rebuild a schema from the JSON of `to_dict`. Anything malformed is a ValueError."""
        try:
            columns = [Column(**_freeze_lists(each)) for each in description["columns"]]
            targets = [
                ColumnFormat(**_freeze_lists(each)) for each in description.get("targets", [])
            ]
            return cls(**_freeze_lists(description | {"columns": columns, "targets": targets}))
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"Not a valid schema: {error!r}") from error

    def locate_columns(self, table: FrameAdapter) -> Mapping[int, int]:
        """Map each used column's index to its index in `table`: by name if both have names."""
        key, (last_key, sources) = (table.names, table.is_named), self._last_sources[0]
        if key != last_key:
            sources = self._match_columns(table)
            self._last_sources[0] = key, sources
        return sources

    def _match_columns(self, table: FrameAdapter) -> Mapping[int, int]:
        used = {index: column.name for index, column in enumerate(self.columns) if column.used}
        indices = {name: index for index, name in enumerate(table.names)}
        absent = [name for name in used.values() if name not in indices]
        if table.is_named and not absent:
            return {index: indices[name] for index, name in used.items()}
        if table.is_named and self.named:
            other_names = indices.keys() - {column.name for column in self.columns}
            hint = suggest_name(absent[0], sorted(other_names))
            raise ValueError(
                "The table lacks columns that the model was trained on: "
                f"{format_list(map(repr, absent), len(absent))}.{hint}"
            )
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but fastmlp is expecting "
                f"{len(self.columns)} features as input."
            )
        return {index: index for index in used}

    @cached_property
    def _last_sources(self) -> list[tuple[Any, Mapping[int, int]]]:
        """A cache of one entry for `locate_columns`. Threads replace it atomically."""
        return [(None, {})]

    @cached_property
    def training_ranges(self) -> list[tuple[int, Column, float, float]]:
        """For each column's own feature: its index, the column, and the range of usual values."""
        return [
            (index, column, FIRST_LEVEL_CODE, np.inf)
            if (column := self.columns[feature.column]).use == "category"
            else (index, column, column.low, column.high)
            for index, feature in enumerate(self.features)
            if feature.part is None
        ]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached properties."""
        return {each.name: getattr(self, each.name) for each in fields(self)}


def _find_columns(table: FrameAdapter, keys: ColumnKeys) -> list[int]:
    keys = [keys] if isinstance(keys, str | int) else () if keys is None else keys
    return [table.find_column(key) for key in keys]


def _freeze_lists(values: dict[str, Any]) -> dict[str, Any]:
    """Turn JSON's lists back into tuples, and refuse any other type in a list's field."""
    list_names = values.keys() & {"columns", "targets", "file_columns", "categories", "parts", "na"}
    if not all(isinstance(values[name], list | tuple) for name in list_names):
        raise TypeError(f"{sorted(list_names)} must be lists.")
    return values | {name: tuple(values[name]) for name in list_names}
