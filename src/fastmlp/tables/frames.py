"""One adapter for pandas, Polars and Arrow frames, NumPy arrays, dicts and lists of rows."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from os import PathLike
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from fastmlp.tables.columns import parse_strictly
from fastmlp.tables.format_inference import infer_format
from fastmlp.tables.messages import suggest_name
from fastmlp.tables.values import Cells, ColumnValues, Floats, clean_scalars

MAX_CELLWISE_ROW_COUNT = 16  # Up to this many rows, array operations cost more than they save.
MIN_FACTORIZED_ROW_COUNT = 1000  # Below this, the fixed cost of `_factorize_text` dominates.
_EXACT_POLARS_TYPES = ("Float64", "Int", "UInt", "Boolean", "String", "Categorical", "Enum", "Null")


@dataclass(frozen=True, eq=False)
class FrameAdapter:
    """A two-dimensional input, whose columns are converted only on request."""

    data: nw.DataFrame[Any] | NDArray[Any]
    keys: Sequence[Any]  # The container's own column keys, which need not be text.
    names: tuple[str, ...]
    is_named: bool = True  # False if the columns have positions only.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.data), len(self.names)

    def __getitem__(self, row_indices: NDArray[Any] | slice) -> Self:
        return replace(self, data=self.data[row_indices])

    def find_column(self, key: Hashable) -> int:
        """Return the index of the column with this name or, failing that, this position."""
        if isinstance(key, bool | np.bool_):
            raise TypeError("Give columns by name or position, not as a mask of booleans.")
        if isinstance(key, int | np.integer) and key not in self.keys:
            if not 0 <= key < len(self.names):
                raise ValueError(f"No column at position {key}: X has {len(self.names)} columns.")
            return int(key)
        if str(key) not in self.names:
            raise ValueError(f"No column named {key!r}.{suggest_name(str(key), self.names)}")
        return self.names.index(str(key))

    def get_values(self, column_index: int) -> ColumnValues:
        name = self.names[column_index]
        if isinstance(self.data, np.ndarray):
            return ColumnValues(name, np.ascontiguousarray(self.data[:, column_index]))
        return convert_series(self.data.get_column(self.keys[column_index]), name)

    @cached_property
    def cells(self) -> list[Cells | None] | None:
        """Each column's cells if there are few rows. None stands for what needs `get_values`."""
        data = self.data
        if len(data) > MAX_CELLWISE_ROW_COUNT:
            return None
        if isinstance(data, np.ndarray):
            columns = data.T.tolist() if data.dtype.char in "OUdlq?" else None
        elif data.implementation.is_pandas():
            columns = _list_pandas_cells(data.to_native())
        else:
            columns = (
                _list_polars_cells(data.to_native()) if data.implementation.is_polars() else None
            )
        return columns and [cells and clean_scalars(cells) for cells in columns]


def wrap_frame(X: Any) -> FrameAdapter:
    """Adapt a frame, an array, a dict (one row) or a list of rows. An adapter is returned as is."""
    if isinstance(X, FrameAdapter):
        return X
    records = [X] if isinstance(X, Mapping) else X
    if isinstance(records, list) and records and isinstance(records[0], Mapping):
        keys = list(dict.fromkeys(chain.from_iterable(records)))
        rows = [map(record.get, keys) for record in records]
        cells = np.fromiter(chain.from_iterable(rows), object, len(rows) * len(keys))
        table = FrameAdapter(cells.reshape(len(rows), len(keys)), keys, tuple(map(str, keys)))
    elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame | nw.LazyFrame):
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        table = FrameAdapter(frame, frame.columns, tuple(map(str, frame.columns)))
    else:
        array = _convert_to_array(X)
        names = tuple(f"x{index}" for index in range(array.shape[1]))
        table = FrameAdapter(array, names, names, is_named=False)
    if 0 in (shape := table.shape):
        axis_name = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"X has 0 {axis_name} (shape={shape}) while a minimum of 1 is required.")
    if len(set(table.names)) < len(table.names):
        [(name, count)] = Counter(table.names).most_common(1)
        raise ValueError(f"X has {count} columns named {name!r}. Give each a unique name.")
    return table


def convert_series(any_series: Any, name: str) -> ColumnValues:
    """Return the values of a pandas, Polars or Arrow column, each exactly as it is stored."""
    series = nw.from_native(any_series, series_only=True)
    dtype = series.dtype
    is_categorical = isinstance(dtype, nw.Categorical | nw.Enum)
    if len(series) >= MIN_FACTORIZED_ROW_COUNT and (factorization := _factorize_text(series)):
        array = np.array(factorization[0], object)[factorization[1]]
        return ColumnValues(name, array, is_categorical, None, factorization)
    array = series.to_numpy()
    # Nulls turn integers into floats, which would merge long codes.
    is_rounded = array.dtype.kind == "f" and not dtype.is_float() and (abs(array) >= 2**53).any()
    # Arrow's conversion fills the nulls in a dictionary column with one of its levels.
    is_filled = is_categorical and series.null_count()
    if is_rounded or is_filled or array.ndim > 1:
        array = np.fromiter(series.to_list(), object, len(series))
    return ColumnValues(name, array, is_categorical, getattr(dtype, "time_zone", None))


def get_time_values(X: Any, column: Hashable) -> Floats:
    """Return a column as numbers that order the rows: dates become seconds, missing values NaN."""
    table = wrap_frame(X)
    values = table.get_values(table.find_column(column))
    inferred = infer_format(values)
    if inferred.format.type == "text" or (
        inferred.ambiguous_values and inferred.format.type == "date"
    ):
        raise ValueError(
            f"Column {values.name!r} cannot put rows in time order: it holds text. "
            "Convert it to dates or numbers."
        )
    return parse_strictly(inferred.format, values)


def _factorize_text(series: nw.Series[Any]) -> tuple[list[Any], NDArray[np.intp]] | None:
    """Return a text column's distinct cells and each row's index, without a string for each row."""
    native = series.to_native()
    if series.implementation.is_pandas() and _is_pandas_text(native.dtype):
        indices, cells = native.factorize(use_na_sentinel=False)
        return cells.tolist(), indices
    if series.implementation.is_polars() and series.dtype in (nw.String, nw.Categorical, nw.Enum):
        texts = native.cast(str)
        cells = texts.unique(maintain_order=True)
        indices = texts.replace_strict(cells, np.arange(len(cells)), return_dtype=int)
        return cells.to_list(), indices.to_numpy()
    return None


def _is_pandas_text(dtype: Any) -> bool:
    return bool((dtype.categories.dtype if hasattr(dtype, "categories") else dtype).type is str)


def _list_pandas_cells(frame: Any) -> list[Any]:
    """Return each column as a list, or as None if its dtype has a precision or a zone to keep."""
    return [
        cells if getattr(dtype, "char", "-") in "OMdbhilq?" or _is_pandas_text(dtype) else None
        for cells, dtype in zip(frame.to_numpy(object).T.tolist(), frame.dtypes, strict=True)
    ]


def _list_polars_cells(frame: Any) -> list[Any]:
    """Return each column as a list, or as None if its dtype has a precision or a zone to keep."""

    def list_cells(series: Any, dtype: Any) -> list[Any] | None:
        if (name := type(dtype).__name__) in ("Date", "Datetime"):  # Python's years end at 9999.
            is_exact = name == "Date" or not (dtype.time_zone or dtype.time_unit == "ns")
            return list(series.to_numpy()) if is_exact else None
        return series.to_list() if name.startswith(_EXACT_POLARS_TYPES) else None

    return list(map(list_cells, frame.get_columns(), frame.dtypes, strict=True))


def _convert_to_array(X: Any) -> NDArray[Any]:
    if hasattr(X, "nnz"):
        raise TypeError("Sparse input is not supported. Convert it with X.toarray().")
    if isinstance(X, str | PathLike):
        raise ValueError("X is a path, which only `fit` takes. Pass fastmlp.read_table(path).")
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.array(None), X.data)
    # Without dtype=object, NumPy would turn the numbers in a mixed row into text.
    array = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
    if array.ndim != 2:
        raise ValueError(
            f"Expected a frame or a 2D array with rows of one length, got {type(X).__name__} of "
            f"shape {array.shape}. Reshape your data: X.reshape(-1, 1) for a single column, "
            "X.reshape(1, -1) for a single row. Of a pandas frame, take X.iloc[[row]]."
        )
    return array
