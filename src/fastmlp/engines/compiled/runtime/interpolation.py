"""Piecewise-linear functions of the columns of a matrix, all evaluated in one kernel call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmlp.engines.compiled.codegen.jit import Buffer, get_pointer
from fastmlp.engines.compiled.codegen.kernel_cache import get_kernel
from fastmlp.model.primitives import Array

TILE_ROWS = 64  # Their binary searches are interleaved, which hides the latency of each step.


class Interpolator:
    """The compiled counterpart of `np.interp`, with the same bits, and a value for NaN."""

    def __init__(
        self, curves: Sequence[tuple[int, Array, Array, float]], dtype: np.dtype[Any]
    ) -> None:
        """Each curve is its column's index, its knots' x and y, and its value for NaN."""
        columns, x, y, missing = zip(*curves, strict=True)
        sizes = list(map(len, x))
        if sizes != list(map(len, y)) or min(sizes) < 1 or min(columns) < 0:
            raise ValueError("Each curve needs a column index >= 0, and 1 or more points (x, y).")
        with np.errstate(all="ignore"):
            slopes = [np.append(np.diff(b) / np.diff(a), 0) for a, b in zip(x, y, strict=True)]
        self._arguments = (
            np.column_stack([columns, np.cumsum(sizes) - sizes, sizes]).astype(np.int64),
            np.array([np.concatenate(values) for values in (x, y, slopes)], np.float64),
            np.array(missing, np.float64),
        )
        self._curve_count, self._min_column_count = len(columns), max(columns) + 1
        self._dtype, self._kernel = dtype, get_kernel(interpolate_columns, dtype)

    def __call__(self, matrix: Array) -> Array:
        """Return the (rows, curves) values for a (rows, columns) matrix."""
        row_count, column_count = matrix.shape
        if column_count < self._min_column_count:
            raise ValueError(f"matrix needs {self._min_column_count} columns, got {column_count}.")
        out = np.empty((row_count, self._curve_count), self._dtype)
        columns = np.ascontiguousarray(matrix.T, np.float64)
        self._kernel(*self._arguments, columns, np.empty(TILE_ROWS, np.int64), out)
        return out


def interpolate_columns(
    curves: Buffer, knots: Buffer, missing: Buffer, columns: Buffer, indices: Buffer, out: Buffer
) -> None:
    """`knots` has the rows x, y and slope. `curves` has each one's column, first knot and size."""
    x, y = get_pointer(knots, 0), get_pointer(knots, knots.shape[1])
    slopes = get_pointer(y, knots.shape[1])
    for first_row in range(0, len(out), TILE_ROWS):
        row_count = min(TILE_ROWS, len(out) - first_row)
        for curve in range(len(curves)):
            values = get_pointer(columns, curves[curve, 0] * len(out) + first_row)
            start, size = curves[curve, 1], curves[curve, 2]
            for i in range(row_count):
                indices[i] = start
            last = start + size - 1
            while size > 1:
                half = size >> 1
                size -= half
                for i in range(row_count):
                    indices[i] += half * (x[indices[i] + half] <= values[i])
            for i in range(row_count):
                value, knot = values[i], indices[i]
                is_between = (x[knot] < value) & (knot < last)
                result = slopes[knot] * (value - x[knot]) + y[knot] if is_between else y[knot]
                out[first_row + i, curve] = result if value == value else missing[curve]
