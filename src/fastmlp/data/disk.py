"""Arrays in temporary files. The files are unnamed, so they are freed however the process ends."""

import math
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from fastmlp.data.arrays import LazyArray, get_buffer_row_count
from fastmlp.data.dataset import Dataset
from fastmlp.model.primitives import Array


class DiskArray(LazyArray):
    """An array in a file. It is read, not mapped, because an address-space limit counts maps."""

    is_on_disk = True

    def __init__(self, file: Any, row_count: int, template: Array) -> None:
        """`template` gives the dtype and the shape of a row."""
        self._file, self.shape, self.dtype = file, (row_count, *template.shape[1:]), template.dtype
        self._row_bytes = math.prod(template.shape[1:]) * template.itemsize
        self._lock = threading.Lock()  # The threads of an ensemble share the file position.

    def __getitem__(self, row_indices: Array | slice) -> Array:
        if isinstance(row_indices, slice):
            row_indices = np.arange(*row_indices.indices(self.shape[0]))
        values = np.empty((len(row_indices), *self.shape[1:]), self.dtype)
        run_starts = np.flatnonzero(np.diff(row_indices, prepend=-2) != 1)
        for start, stop in pairwise([*run_starts, len(row_indices)]):
            with self._lock:
                self._file.seek(int(row_indices[start]) * self._row_bytes)
                self._file.readinto(values[start:stop])
        return values

    def write_rows(self, start: int, values: Array) -> None:
        """Write `values` to consecutive rows, from row index `start`."""
        try:
            self._file.seek(start * self._row_bytes)
            self._file.write(np.ascontiguousarray(values, self.dtype))
            self._file.flush()
        except OSError as error:
            self._file.raw.close()  # Otherwise closing the buffered file retries the write.
            raise OSError(
                error.errno,
                f"Training needs {self.shape[0] * self._row_bytes / 1e6:,.0f} MB for the encoded "
                f"rows in {tempfile.gettempdir()}: {error.strerror}. Free disk space there, or set "
                "TMPDIR to a directory on a larger disk",
            ) from None


def write_memory_map(blocks: Iterable[Array], row_count: int, template: Array) -> Array:
    """Write the `row_count` rows of `blocks` to a temporary file, and return its memory map."""
    with tempfile.TemporaryFile() as file:
        array, start = DiskArray(file, row_count, template), 0
        for block in blocks:
            array.write_rows(start, block)
            start += len(block)
        return np.asarray(np.memmap(file, array.dtype, "r+", shape=array.shape))


@contextmanager
def write_shuffled(
    blocks: Iterable[Dataset], row_count: int, template: Dataset, rng: np.random.RandomState
) -> Iterator[Dataset]:
    """Write all rows of `blocks` to disk in uniformly random order, and yield them as one dataset.

    `row_count` bounds their total, and `template` is a dataset with the same dtypes and widths.
    The files exist until the context exits. To use a subset, call `select_rows` on the result
    with an index array or a `range`; to load a subset into memory, call `gather_rows`. Weights
    and groups are written too, so a `groups` array can tag the rows to select later.
    """
    generator = np.random.default_rng(rng.randint(2**31))
    with ExitStack() as stack:
        arrays: dict[str, Any] = {
            name: DiskArray(stack.enter_context(tempfile.TemporaryFile()), row_count, values)
            for name, values in template._asdict().items()
            if name != "row_indices" and values is not None
        }
        # Each row goes to a random bucket that fits in memory. Then each bucket is shuffled.
        bounds = np.append(
            np.arange(0, row_count, get_buffer_row_count(template.inputs)), row_count
        )
        next_rows, rows_read = bounds[:-1].copy(), 0
        for block in blocks:
            if (rows_read := rows_read + block.row_count) > row_count:
                raise ValueError(
                    f"The file changed while it was being read: it has over {row_count:,} rows. "
                    "Train on a copy that is not being modified."
                )
            capacities = bounds[1:] - next_rows
            slots = generator.choice(capacities.sum(), block.row_count, replace=False)
            buckets = capacities.cumsum().searchsorted(slots, "right")
            order, counts = buckets.argsort(kind="stable"), np.bincount(buckets)
            for name, array in arrays.items():
                parts = np.split(getattr(block, name)[order], counts.cumsum()[:-1])
                for start, values in zip(next_rows.tolist(), parts, strict=False):
                    array.write_rows(start, values)
            next_rows[: len(counts)] += counts
        offset = 0  # With fewer than `row_count` rows, shuffling also closes the gaps.
        for start, stop in zip(bounds.tolist(), next_rows.tolist(), strict=False):
            order = generator.permutation(stop - start)
            for array in arrays.values():
                array.write_rows(offset, array[start:stop].take(order, axis=0))
            offset += stop - start
        for array in arrays.values():
            array.shape = (rows_read, *array.shape[1:])
        arrays["row_indices"] = range(rows_read)
        yield template._replace(**arrays)
