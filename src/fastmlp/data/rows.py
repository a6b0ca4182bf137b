"""Operations on the rows of X that work alike in memory, on disk and on a cluster."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastmlp.data import arrays
from fastmlp.data.arrays import LazyArray, RowArray, TransformedArray
from fastmlp.data.cluster import compute_together, is_dask_collection, persist_together
from fastmlp.data.disk import write_memory_map
from fastmlp.data.shards import ShardedArray, distribute_rows
from fastmlp.memory import get_usable_memory
from fastmlp.model.primitives import Array

MAX_COPY_FRACTION = 1 / 8  # Of the usable memory, for a float64 copy of an integer array.


def load_fit_arguments(X: Any, *others: Any) -> tuple[Any, ...]:
    """Evaluate the Dask collections among the arguments of `fit`, keeping their rows aligned.

    A Dask `X` is sharded over the cluster. Dask collections among `others` (y, weights, groups
    and validation rows) are loaded into memory. Any other argument is returned unchanged.
    """
    if not is_dask_collection(X):
        return X, *compute_together(*others)
    X, *persisted = persist_together(X, *others)
    return distribute_rows(X), *compute_together(*persisted)


def get_column_template(X: Any) -> Any:
    """Return a local array or frame with the columns of `X`, without copying `X`."""
    return X.first_row if isinstance(X, ShardedArray) else X


def load_sample(X: Any, row_indices: Array) -> tuple[Any, Any]:
    """Return `X` if it is in memory or else its sample, and the sample `X[row_indices]`."""
    is_sharded = isinstance(X, ShardedArray)
    sample = X if len(row_indices) == len(X) and not is_sharded else X[row_indices]
    return sample if is_sharded or arrays.is_large_memory_map(X) else X, sample


def map_rows(X: Any, function: Callable[[Any], Any]) -> Any:
    """Return `function(X)` for a row-wise `function`, evaluated now and where `X` is stored."""
    return X.map_shards(function) if isinstance(X, ShardedArray) else function(X)


def map_rows_lazily(X: RowArray, function: Callable[[Any], Any]) -> RowArray:
    """Return `map_rows(X, function)`, or a lazy equivalent if that would be a large copy."""
    is_lazy = isinstance(X, LazyArray) or arrays.is_large_array(X)
    return TransformedArray(X, function) if is_lazy else map_rows(X, function)


def encode_rows(X: Any, encode: Callable[[Any], Array], block_row_count: int) -> RowArray:
    """Return `map_rows(X, encode)`. A large memory map is encoded to disk, block by block."""
    if not arrays.is_large_memory_map(X):
        return map_rows(X, encode)
    starts = range(0, len(X), block_row_count)
    blocks = (encode(X[start : start + block_row_count]) for start in starts)
    return write_memory_map(blocks, len(X), encode(X[:1]))


def overwrite_rows(X: Any, row_indices: Array, values: Array) -> RowArray:
    """Return a result of `encode_rows` with the rows `row_indices` set to `values`."""
    if isinstance(X, ShardedArray):
        return X.replace_rows(row_indices, values)
    X[row_indices] = values
    return X


def convert_integer_inputs(X: Array) -> RowArray:
    """Return `X` as float64: a copy if there is memory for one, and otherwise a lazy view."""
    copy_bytes = 8 * X.size
    if copy_bytes > arrays.BUFFER_BYTES and copy_bytes > MAX_COPY_FRACTION * get_usable_memory():
        return TransformedArray(X, lambda rows: rows.astype(np.float64))
    return X.astype(np.float64)


def iter_content_blocks(value: Any) -> Iterator[Array]:
    """Yield in-memory blocks that identify the contents of the arrays in `value`, for hashing."""
    if isinstance(value, ShardedArray):
        yield value.map_shards(_compute_row_checksums)[:]
    elif isinstance(value, LazyArray) or (isinstance(value, np.ndarray) and value.ndim):
        yield from (value[rows] for rows in arrays.iter_buffer_slices(value))
    elif hasattr(value, "indptr"):
        yield from (value.data, value.indices, value.indptr)
    elif isinstance(value, tuple | list):
        yield from (block for item in value for block in iter_content_blocks(item))


def _compute_row_checksums(shard: Any) -> Array:
    return np.fromiter((zlib.crc32(row.tobytes()) for row in shard), np.uint32)
