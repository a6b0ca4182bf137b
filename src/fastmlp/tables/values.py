"""One column's values, in the same form whichever container they came from."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import MAXYEAR, date
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Cells = list[Any]
"""One column's scalars, with None for each missing one."""

_SCALAR_TYPES = (float, str, int, date, Decimal, np.integer, np.floating, np.bool_, np.datetime64)


@dataclass(frozen=True, eq=False)
class ColumnValues:
    name: str
    array: NDArray[Any]
    is_categorical: bool = False  # The container's dtype declares it.
    zone: str | None = None  # Of a zoned dtype, whose instants `array` holds in UTC.
    # The distinct cells in order of appearance and each row's index, if the container found them.
    factorization: tuple[list[Any], NDArray[np.intp]] | None = None

    @cached_property
    def distinct(self) -> tuple[list[Any], NDArray[np.intp]]:
        """The distinct cells, with None for each missing one, and each row's index into them."""
        if self.factorization:
            return list(map(_clean_cell, self.factorization[0])), self.factorization[1]
        if self.array.dtype.kind in "biufmM":
            unique_values, indices = np.unique(self.array, return_inverse=True)
            return list(map(_clean_cell, unique_values)), indices
        cells = self.array.tolist()
        try:
            index_by_cell = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
        except TypeError as error:
            raise TypeError(
                f"Column {self.name!r} holds a nested value ({error}). Every cell of the X "
                "argument must be a string, a number, a boolean or a date. A dict is one row; "
                "pass several as a list of dicts or a frame."
            ) from None
        if {complex, np.complex64, np.complex128} & set(map(type, index_by_cell)):
            raise ValueError(
                f"Complex data not supported: split column {self.name!r} into two real columns."
            )
        indices = np.fromiter(map(index_by_cell.__getitem__, cells), np.intp, len(cells))
        return list(map(_clean_cell, index_by_cell)), indices

    def map_cells(self, convert: Callable[[Any], float]) -> Floats:
        """Return `convert(cell)` for each row, calling it once for each distinct cell."""
        cells, indices = self.distinct
        return np.fromiter(map(convert, cells), np.float64, len(cells))[indices]


def is_missing(cell: Any) -> bool:
    """Return whether `cell` is None, NaN, NaT or pandas' NA."""
    try:
        return cell is None or not bool(cell == cell)
    except TypeError:  # NA has no truth value.
        return True


def clean_scalars(cells: list[Any]) -> Cells | None:
    """Return `cells` as `ColumnValues.distinct` cleans them, or None if one is no plain scalar."""
    result = []
    for cell in cells:
        if type(cell) in (float, int, bool) and cell == cell:
            result.append(cell)
        elif cell is None or isinstance(cell, _SCALAR_TYPES):
            result.append(cell := _clean_cell(cell))
            if hasattr(cell, "nanosecond") and (cell.nanosecond or not 0 < cell.year <= MAXYEAR):
                return None  # A pandas Timestamp that no `datetime` can hold.
        else:
            return None
    return result


def _clean_cell(cell: Any) -> Any:
    """Decode bytes, and turn a blank or missing cell into None."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if isinstance(cell, str):
        return cell if cell.strip() else None
    return None if is_missing(cell) else cell
