"""Samplers that cut a dataset into mini-batches, epoch after epoch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmlp.data.arrays import LazyArray, get_block_row_count, get_buffer_row_count, is_on_disk
from fastmlp.data.dataset import MAX_INDEX_ARRAY_ROWS, Dataset, copy_row_indices
from fastmlp.model.primitives import Array

type Shuffle = Callable[[Array, Array], None]
"""Given `order` and `out`, shuffle `order` in place once per row of `out`, and copy it there."""


class Batches(NamedTuple):
    """Consecutive mini-batches. The last three fields have one value per batch, or are scalars."""

    dataset: Dataset  # Selects the rows of all the batches, in order.
    end: Any  # The offset in `dataset.row_indices` at which the batch ends.
    epoch: Any  # From 0 for the first batch.
    size: Any  # The batch's row count.


class BatchSampler:
    """Samples a dataset that the engine reads in place."""

    def __init__(self, dataset: Dataset, batch_size: int | None, shuffle: Shuffle | None) -> None:
        """`batch_size=None` selects all rows. `shuffle` is called before each epoch."""
        self._dataset, self._shuffle = dataset, shuffle
        self.row_count = row_count = len(dataset.row_indices)
        self.batch_size = min(batch_size or row_count, row_count)
        self.batches_per_epoch = -(-row_count // self.batch_size)
        self.position = 0  # The number of batches taken from the current epoch.
        self._order = self._create_order()

    def limit_batch_count(self, batch_count: int, max_epochs: float) -> int:
        """Return the largest count up to `batch_count` that `take_batches` accepts."""
        per_epoch = self.batches_per_epoch
        if self.position or batch_count < per_epoch:
            return min(batch_count, per_epoch - self.position)
        return int(min(batch_count // per_epoch, max_epochs)) * per_epoch

    def skip_batches(self, batch_count: int) -> None:
        """Advance a new sampler and its RNG as if `batch_count` batches had been taken."""
        for _ in range(-(-batch_count // self.batches_per_epoch)):
            self._draw_orders(1)
        self.position = batch_count % self.batches_per_epoch

    def take_batches(self, batch_count: int) -> Batches:
        """Return the next whole epochs, or part of one."""
        epoch_count = batch_count // self.batches_per_epoch or 1
        start = self.position * self.batch_size
        stop = min(start + batch_count // epoch_count * self.batch_size, self.row_count)
        dataset = self._select_rows(start, stop, epoch_count)
        self.position = (self.position + batch_count) % self.batches_per_epoch
        if batch_count == 1:  # Scalars avoid NumPy's call overhead.
            return Batches(dataset, stop - start, 0, stop - start)

        sizes = np.full((epoch_count, batch_count // epoch_count), self.batch_size)
        sizes[:, -1] = (stop - start - 1) % self.batch_size + 1
        epochs = np.arange(epoch_count).repeat(batch_count // epoch_count)
        return Batches(dataset, sizes.cumsum(), epochs, sizes.ravel())

    def _create_order(self) -> Array:
        """Return the array that is shuffled before each epoch."""
        row_indices = self._dataset.row_indices
        if self.row_count > MAX_INDEX_ARRAY_ROWS and self._dataset.inputs.shape[0] < 2**31:
            return copy_row_indices(row_indices, np.int32)
        return copy_row_indices(row_indices)

    def _select_rows(self, start: int, stop: int, epoch_count: int) -> Dataset:
        """Select from offset `start` of the first epoch to offset `stop` of the last."""
        order = self._order if self.position else self._draw_orders(epoch_count)
        return self._dataset.select_rows(order[start : (epoch_count - 1) * self.row_count + stop])

    def _draw_orders(self, epoch_count: int) -> Array:
        """Return the concatenated row orders of the next `epoch_count` epochs."""
        order = self._order
        if self._shuffle is None:
            return order if epoch_count == 1 else np.tile(order, epoch_count)
        shape = (epoch_count, len(order))
        orders = order[None] if epoch_count == 1 else np.empty(shape, order.dtype)
        self._shuffle(order, orders)
        return orders.ravel()


class BufferedBatchSampler(BatchSampler):
    """Samples in the order of `BatchSampler`, but copies the rows into a buffer in memory."""

    def __init__(self, dataset: Dataset, batch_size: int | None, shuffle: Shuffle | None) -> None:
        super().__init__(dataset, batch_size, shuffle)
        per_epoch, capacity = self.batches_per_epoch, get_buffer_row_count(dataset.inputs)
        buffer_count = min(per_epoch, -(-self.row_count // capacity))
        self._boundaries = np.arange(buffer_count + 1) * per_epoch // buffer_count  # In batches.
        self._buffer: Dataset | None = None

    def limit_batch_count(self, batch_count: int, max_epochs: float) -> int:
        return min(batch_count, self._get_buffer_bounds()[1] - self.position)

    def _get_buffer_bounds(self) -> list[int]:
        """Return the first batch index of the current buffer and of the next."""
        next_index = self._boundaries.searchsorted(self.position, "right")
        return self._boundaries[next_index - 1 : next_index + 1].tolist()

    def _select_rows(self, start: int, stop: int, epoch_count: int) -> Dataset:
        if not self.position:
            self._draw_orders(1)
        offset, end = (min(i * self.batch_size, self.row_count) for i in self._get_buffer_bounds())
        if start == offset or self._buffer is None:
            self._buffer = None  # Free the old buffer before allocating the new one.
            self._buffer = self._load_buffer(offset, end)
        return self._buffer.select_rows(self._buffer.row_indices[start - offset : stop - offset])

    def _load_buffer(self, start: int, stop: int) -> Dataset:
        return self._dataset.gather_rows(self._order[start:stop])


class BlockShuffleSampler(BufferedBatchSampler):
    """Samples rows on disk: it shuffles contiguous blocks, and then the rows of each buffer."""

    def _create_order(self) -> Array:
        rows = self._dataset.row_indices
        self._block_row_count = get_block_row_count(self._dataset.inputs)
        self._sorted_rows = rows if isinstance(rows, range) else np.sort(rows)
        return np.arange(self.row_count // self._block_row_count)

    def _load_buffer(self, start: int, stop: int) -> Dataset:
        order = np.append(self._order, len(self._order))  # A final partial block stays last.
        block_size, rows = self._block_row_count, self._sorted_rows
        blocks, offsets = np.divmod(np.arange(start, stop), block_size)
        indices = np.sort(order[blocks] * block_size + offsets)
        row_indices = indices + rows.start if isinstance(rows, range) else rows[indices]
        buffer = self._dataset.gather_rows(row_indices)
        # The seed depends only on this buffer, so a resumed run need not load the earlier ones.
        seed = [start, *order[blocks[::block_size]][:16]]
        np.random.default_rng(seed).shuffle(buffer.row_indices)
        return buffer


def create_sampler(
    dataset: Dataset, batch_size: int | None, shuffle: Shuffle | None
) -> BatchSampler:
    """Return the sampler that suits the storage of `dataset`."""
    if shuffle and is_on_disk(dataset.inputs):
        return BlockShuffleSampler(dataset, batch_size, shuffle)
    sampler_class = BufferedBatchSampler if isinstance(dataset.inputs, LazyArray) else BatchSampler
    return sampler_class(dataset, batch_size, shuffle)
