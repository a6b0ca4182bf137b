"""Arrays that are not resident in memory, and the buffer sizes in which they are read."""

import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from fastmlp.memory import get_usable_memory
from fastmlp.model.primitives import Array

BUFFER_BYTES = 2**25  # The maximum size of the rows that are loaded at once.
BLOCK_BYTES = 2**17  # A contiguous disk read of this size takes about as long as a one-row read.
ROW_OVERHEAD_BYTES = 32  # The indices, target and weight of a buffered row.


class RowArray(Protocol):
    """A NumPy array, a SciPy CSR matrix, a `LazyArray` or a `ShardedArray`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, row_indices: Any, /) -> Any:
        """Return the selected rows, in memory."""


class LazyArray:
    """An array whose rows are computed or read when they are indexed."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_on_disk: bool

    def __getitem__(self, row_indices: Any) -> Array:
        raise NotImplementedError


class TransformedArray(LazyArray):
    """The result of a row-wise `transform` of `source`."""

    def __init__(self, source: RowArray, transform: Callable[[Array], Array]) -> None:
        self._source, self._transform = source, transform
        first_row = transform(source[:1])
        self.shape, self.dtype = (source.shape[0], *first_row.shape[1:]), first_row.dtype
        self.is_on_disk = is_on_disk(source)

    def __getitem__(self, row_indices: Any) -> Array:
        return self._transform(self._source[row_indices])


def is_large_array(values: object) -> bool:
    """Return whether `values` is a NumPy array of more than `BUFFER_BYTES`."""
    return isinstance(values, np.ndarray) and values.nbytes > BUFFER_BYTES


def is_large_memory_map(values: object) -> bool:
    """Return whether `values` is a large `np.memmap`, or a large view of one."""
    base = values
    while isinstance(base, np.ndarray):
        base = base.base
    return is_large_array(values) and isinstance(base, mmap.mmap)


def is_on_disk(values: Any) -> bool:
    """Return whether random access to the rows of `values` is likely to miss the page cache."""
    if isinstance(values, LazyArray):
        return values.is_on_disk
    return is_large_memory_map(values) and values.nbytes > get_usable_memory() / 2


def get_block_row_count(values: RowArray) -> int:
    """Return the number of rows of `values` that fit in `BLOCK_BYTES`."""
    return max(1, BLOCK_BYTES // _get_row_bytes(values))


def get_buffer_row_count(values: RowArray) -> int:
    """Return the number of rows of `values` that fit in `BUFFER_BYTES`."""
    return max(1, BUFFER_BYTES // _get_row_bytes(values))


def iter_buffer_slices(values: RowArray) -> Iterator[slice]:
    """Yield consecutive row slices that cover `values`, each of at most `BUFFER_BYTES`."""
    row_count, size = values.shape[0], get_buffer_row_count(values)
    return (slice(start, min(start + size, row_count)) for start in range(0, row_count, size))


def _get_row_bytes(values: RowArray) -> int:
    return math.prod(values.shape[1:]) * values.dtype.itemsize + ROW_OVERHEAD_BYTES
