"""Rows on a Dask cluster: one shard per worker, and an index of them on the client.

Shards come from tasks and never from `scatter`, so Dask can recompute the shard of a lost worker.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import getitem
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastmlp.data import cluster
from fastmlp.data.cluster import gather_results, submit_task
from fastmlp.model.dropout import hash_uint32
from fastmlp.model.primitives import Array

if TYPE_CHECKING:
    from distributed import Client, Future

MIN_SHARD_ROWS = 64
PARTITION_ROWS = 2**16  # A local frame is sent to the cluster in partitions of this size.


@dataclass(frozen=True, eq=False)
class ShardedArray:
    """An array or a frame whose rows are on the workers. Indexing fetches rows to the client."""

    client: Client
    futures: Sequence[Future[Any]]  # One per shard.
    shard_indices: Array  # For each row, its shard.
    shard_offsets: Array  # For each row, its index within that shard.

    @cached_property
    def first_row(self) -> Any:
        return self[:1]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.first_row.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.first_row.dtype

    def __len__(self) -> int:
        return len(self.shard_indices)

    def __getitem__(self, row_indices: Array | slice) -> Any:
        return self.fetch_rows(_take_rows, row_indices)

    def map_shards(self, function: Callable[[Any], Any]) -> Self:
        """Apply a row-wise `function` on the workers. Its exceptions are raised by this call."""
        futures = [
            submit_task(self.client, _transform_shard, function, future) for future in self.futures
        ]
        result = replace(self, futures=futures)
        result.run_on_shards(len)
        return result

    def replace_rows(self, row_indices: Array, values: Array) -> Self:
        """Return a copy of a sharded NumPy array, with the rows `row_indices` set to `values`."""
        offsets = self.shard_offsets[row_indices]
        futures = [
            submit_task(self.client, _replace_rows, future, offsets[mask], values[mask])
            for future, mask in zip(self.futures, self.get_shard_masks(row_indices), strict=True)
        ]
        return replace(self, futures=futures)

    def run_on_shards(self, function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
        """Return `function(shard, *items)` per shard, with one item from each of `arguments`."""
        calls = zip(self.futures, *arguments, strict=True)
        futures = [submit_task(self.client, function, *call) for call in calls]
        return gather_results(self.client, futures)

    def fetch_rows(self, function: Callable[[Any, Array], Any], row_indices: Array | slice) -> Any:
        """Return the rows of `function(shard, offsets)`, in the order of `row_indices`."""
        masks, offsets = self.get_shard_masks(row_indices), self.shard_offsets[row_indices]
        rows = _concatenate_rows(self.run_on_shards(function, [offsets[mask] for mask in masks]))
        return _take_rows(rows, np.concatenate([np.flatnonzero(mask) for mask in masks]).argsort())

    def get_shard_masks(self, row_indices: Array | slice) -> list[Array]:
        """Return, for each shard, a mask of the elements of `row_indices` that it holds."""
        shard_indices = self.shard_indices[row_indices]
        return [shard_indices == index for index in range(len(self.futures))]


def distribute_rows(X: Any) -> ShardedArray:
    """Shard rows over the workers of the current `distributed.Client`.

    Rows are assigned pseudo-randomly, so each shard is a representative sample even of sorted rows.

    Parameters
    ----------
    X
        A Dask array or frame, or a local array or frame.

    Returns
    -------
    ShardedArray
        Every estimator's `fit` accepts it as X, and then trains on the cluster.

    Examples
    --------
    >>> import numpy as np
    >>> from distributed import Client
    >>> from fastmlp.data.shards import distribute_rows
    >>> with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None):
    ...     distribute_rows(np.ones((100, 3))).shape
    (100, 3)
    """
    if (client := cluster.find_client()) is None:
        raise ValueError(
            "Training on Dask data needs a distributed.Client (pip install 'fastmlp[dask]'). "
            "Start one, or pass X.compute() to train on this machine."
        )
    cluster.wait_for_worker(client)
    submit = partial(submit_task, client)
    if cluster.is_dask_collection(X):
        partitions = client.compute(cluster.get_partitions(X))
    else:
        blocks = (X[start : start + PARTITION_ROWS] for start in range(0, len(X), PARTITION_ROWS))
        partitions = [submit(_concatenate_rows, [block]) for block in blocks]
    summaries = gather_results(client, [submit(_summarize_partition, p) for p in partitions])
    *starts, row_count = np.cumsum([0, *(length for length, _ in summaries)]).tolist()
    if not row_count:
        raise ValueError("X has no rows.")
    workers = sorted(client.nthreads())[: max(1, row_count // MIN_SHARD_ROWS)]
    splits = [
        submit(_split_partition, *arguments, len(workers))
        for arguments in zip(partitions, summaries, starts, strict=True)
    ]
    shard_indices = _assign_shards(0, row_count, len(workers))
    futures, offsets = [], np.empty(row_count, np.uint32)
    for index, worker in enumerate(workers):
        parts = [submit(getitem, split, index) for split in splits]
        futures.append(submit(_concatenate_rows, parts, workers=worker, allow_other_workers=True))
        offsets[shard_indices == index] = np.arange(np.count_nonzero(shard_indices == index))
    return ShardedArray(client, futures, shard_indices, offsets)


def _take_rows(values: Any, row_indices: Array) -> Any:
    """Return the rows of an array or a frame at the positions `row_indices`."""
    return values.iloc[row_indices] if hasattr(values, "iloc") else values[row_indices]


def _replace_rows(shard: Array, row_indices: Array, values: Array) -> Array:
    shard = shard.copy()
    shard[row_indices] = values
    return shard


def _transform_shard(function: Callable[[Any], Any], shard: Any) -> Any:
    """Return `function(shard)`. An array is made C-contiguous, which the engine reads fastest."""
    result = function(shard)
    return np.ascontiguousarray(result) if isinstance(result, np.ndarray) else result


def _assign_shards(start: int, stop: int, shard_count: int) -> Array:
    """Return the shard index of each row from `start` to `stop`."""
    return (hash_uint32(np.arange(start, stop, dtype=np.uint32)) % shard_count).astype(np.uint16)


def _summarize_partition(partition: Any) -> tuple[int, int]:
    """Return the row count and, for a pandas frame, a checksum that depends on the row order."""
    if hasattr(partition, "nnz"):
        raise ValueError("A Dask X must be dense. Convert its blocks with map_blocks.")
    if not hasattr(partition, "iloc"):
        return len(partition), 0
    from pandas.util import hash_pandas_object

    row_hashes = hash_pandas_object(partition, index=False, categorize=False)
    return len(partition), zlib.crc32(row_hashes.to_numpy().tobytes())


def _split_partition(
    partition: Any, summary: tuple[int, int], start: int, shard_count: int
) -> list[Any]:
    """Return the rows of `partition` for each shard. Its first row has the index `start`."""
    if _summarize_partition(partition) != summary:
        raise ValueError(
            "Dask recomputed X after losing a worker, and its rows changed or were reordered, so "
            "they no longer match y. Write the sorted or merged frame to Parquet, and fit on that."
        )
    shard_indices = _assign_shards(start, start + len(partition), shard_count)
    return [_take_rows(partition, np.flatnonzero(shard_indices == i)) for i in range(shard_count)]


def _concatenate_rows(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    import narwhals as nw

    return nw.concat(map(partial(nw.from_native, eager_only=True), parts)).to_native()
