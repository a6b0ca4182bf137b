"""`Dataset`: inputs, targets, weights and groups that share one row index."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastmlp.data.arrays import LazyArray, RowArray, get_buffer_row_count
from fastmlp.model.primitives import Array

MAX_INDEX_ARRAY_ROWS = 2**16  # Above this row count, row indices are stored compactly.


class Dataset(NamedTuple):
    """Aligned arrays, and the rows of them that are selected. Selection copies no array."""

    inputs: RowArray  # (rows, inputs), float32 or float64, with any strides.
    targets: Array  # (rows, outputs) floats, or (rows,) class indices.
    weights: Array | None
    row_indices: Array  # The selected rows, in order. A `range` may stand for a long run of them.
    groups: Array | None = None  # (rows,) integers. Rows of one group share a fold.

    @classmethod
    def from_arrays(
        cls,
        inputs: RowArray,
        targets: Array,
        weights: Array | None = None,
        groups: Array | None = None,
    ) -> Dataset:
        """Return the dataset that selects every row."""
        row_count = inputs.shape[0]
        use_range = row_count > MAX_INDEX_ARRAY_ROWS and weights is None
        row_indices: Any = range(row_count) if use_range else np.arange(row_count)
        return cls(inputs, targets, weights, row_indices, groups)

    @property
    def row_count(self) -> int:
        return len(self.row_indices)

    @property
    def total_weight(self) -> float:
        if self.weights is None:
            return self.row_count
        rows, size = self.row_indices, MAX_INDEX_ARRAY_ROWS
        blocks = (copy_row_indices(rows[i : i + size]) for i in range(0, len(rows), size))
        return float(sum(self.weights[block].sum() for block in blocks))

    def select_rows(self, row_indices: Array) -> Dataset:
        """Return the same arrays with another selection. `row_indices` index the arrays."""
        return Dataset(self.inputs, self.targets, self.weights, row_indices, self.groups)

    def gather_rows(self, row_indices: Array) -> Dataset:
        """Return an in-memory copy of the rows `row_indices` of the arrays."""
        inputs, targets, weights, groups = (
            None if values is None else values[row_indices] for values in (*self[:3], self.groups)
        )
        return Dataset._make((inputs, targets, weights, np.arange(len(row_indices)), groups))

    def gather_targets(self) -> tuple[Array, Array | None]:
        """Return the targets and the weights of the selected rows."""
        row_indices = copy_row_indices(self.row_indices)
        weights = None if self.weights is None else self.weights[row_indices]
        return self.targets[row_indices], weights

    def iter_chunks(self) -> Iterator[Dataset]:
        """Yield the selected rows in order, as datasets that an engine can read."""
        row_indices = self.row_indices
        if isinstance(self.inputs, LazyArray):
            size = get_buffer_row_count(self.inputs)
            for start in range(0, len(row_indices), size):
                yield self.gather_rows(copy_row_indices(row_indices[start : start + size]))
        else:
            yield self.select_rows(copy_row_indices(row_indices))


def copy_row_indices(row_indices: Array | range, dtype: DTypeLike = np.int64) -> Array:
    """Return `row_indices` as a new array."""
    if isinstance(row_indices, range):
        return np.arange(row_indices.start, row_indices.stop, dtype=dtype)
    return row_indices.astype(dtype)
