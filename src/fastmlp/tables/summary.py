"""A description of a frame's columns, for `fastmlp inspect` and the report."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from fastmlp.tables.columns import Column


def summarize_columns(frame: pl.DataFrame, columns: Sequence[Column]) -> list[dict[str, Any]]:
    """Return each column's name, type, number of missing cells, mean and use."""
    return [
        {
            "name": column.name,
            "type": (column_type := _get_column_type(values.dtype)),
            "missing": values.null_count(),
            "mean": values.mean() if column_type in ("number", "boolean") else None,
            "use": column.use,
        }
        for values, column in zip(frame, columns, strict=True)
    ]


def _get_column_type(dtype: pl.DataType) -> str:
    if dtype == pl.Boolean:
        return "boolean"
    if dtype.is_nested():
        return "list"
    return "number" if dtype.is_numeric() else "date" if dtype.is_temporal() else "text"
