"""Columns whose cells are lists of numbers of one length, such as embeddings."""

from contextlib import suppress
from typing import Any

import numpy as np

from fastmlp.tables.messages import TableError, quote_text
from fastmlp.tables.values import ColumnValues, Floats, is_missing


def infer_vector_length(values: ColumnValues) -> int:
    """Return the length that all the column's lists of numbers have, or 0 if there is none."""
    if values.array.dtype.kind not in "OU":
        return 0
    vectors = (_parse_vector(cell) for cell in values.array if not _is_absent(cell))
    first = next(vectors, None)
    is_uniform = first is not None and all(
        each is not None and len(each) == len(first) for each in vectors
    )
    return len(first) if first is not None and is_uniform else 0


def stack_vectors(values: ColumnValues, length: int) -> Floats:
    """Return the (rows, length) matrix of a column, with NaN throughout for a missing cell."""
    matrix = np.full((len(values.array), length), np.nan)
    for row, cell in zip(matrix, values.array, strict=True):
        if not _is_absent(cell):
            vector = _parse_vector(cell)
            if vector is None or len(vector) != length or np.isinf(vector).any():
                raise TableError(
                    f"Column {values.name!r} holds {quote_text(cell)}, which is not a list of "
                    f"{length} finite numbers. Correct the value, or leave the cell empty."
                )
            row[:] = vector
    return matrix


def _is_absent(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else not np.iterable(cell) and is_missing(cell)


def _parse_vector(cell: Any) -> Floats | None:
    """Return a list, an array or text such as "[0.1, 0.2]" as numbers, or else None."""
    if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]"):
        cell = cell[1:-1].replace(",", " ").split()
    with suppress(TypeError, ValueError):
        if isinstance(cell, list | tuple | np.ndarray) and np.ndim(cell) == 1:
            return np.array(cell, np.float64)
    return None
