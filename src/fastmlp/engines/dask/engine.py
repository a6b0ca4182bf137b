"""Data-parallel training: each worker's compiled engine takes its rows of every batch.

A single step sums the shards' gradients. Longer runs use local SGD: each worker takes every step
of an averaging interval on its own rows, and then the parameters and moments are averaged.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from distributed import get_worker

from fastmlp.data.arrays import RowArray
from fastmlp.data.cluster import submit_task
from fastmlp.data.dataset import Dataset
from fastmlp.data.shards import ShardedArray
from fastmlp.engines.arrays.steps import apply_update
from fastmlp.engines.compiled.engine import CompiledEngine
from fastmlp.engines.contract import Engine, ModelView, OptimizerConfig, Run
from fastmlp.model.architecture import Model
from fastmlp.model.dropout import hash_uint32
from fastmlp.model.primitives import Array

# The maximum sum of the learning rates of an averaging interval, times the number of other
# workers. Three times these values reduced accuracy in trials.
MAX_ADAM_DRIFT, MAX_SGD_DRIFT = 0.75, 30.0
# These divide by the gradient noise, which grows as √shards.
ADAPTIVE_RULES = ("adam", "rmsprop", "adagrad")
MAX_SCALED_ADAM_RATE = 0.008
RUN_SCALE_PER_SHARD = 2  # A task's overhead is large, so runs are longer than on one machine.


class WorkerBatch(NamedTuple):
    """The rows of a dataset that one shard holds."""

    offsets: Array  # Within the shard.
    targets: Array
    weights: Array | None


class WorkerTasks(NamedTuple):
    """The tasks are pure functions, so Dask may repeat them on any worker."""

    n_threads: int | None
    precision: str | None

    def predict(self, model: Model | ModelView, shard: Array, offsets: Array) -> Array:
        return self._open_engine().predict(model, shard, offsets)

    def compute_gradient(
        self, model: Model, shard: Array, batch: WorkerBatch
    ) -> tuple[float, Array]:
        def scatter_to_shard(values: Array) -> Array:
            """Align `values` with the shard's rows, so that its inputs need no copy."""
            aligned = np.zeros((len(shard), *values.shape[1:]), values.dtype)
            aligned[batch.offsets] = values
            return aligned

        if not len(batch.offsets):
            return 0.0, np.zeros_like(model.parameters)
        weights = None if batch.weights is None else scatter_to_shard(batch.weights)
        dataset = Dataset(shard, scatter_to_shard(batch.targets), weights, batch.offsets)
        return self._open_engine().compute_gradient(model, dataset)

    def run_steps(
        self,
        model: Model,
        moments: Array,
        optimizer: OptimizerConfig,
        shard: Array,
        batch: WorkerBatch,
        steps: Array,
    ) -> tuple[Array, Array, Array]:
        """Return the parameters, the moments and the cost sums after `steps`."""
        model, moments = Model(model.architecture, model.parameters.copy()), moments.copy()
        if not len(steps):
            return model.parameters, moments, np.zeros(2)
        row_indices = np.arange(len(batch.offsets))
        dataset = Dataset(shard[batch.offsets], batch.targets, batch.weights, row_indices)
        run = Run(dataset, steps.copy(), optimizer, moments)
        return model.parameters, moments, self._open_engine([model]).run_steps({0: run})[0][0]

    def _open_engine(self, models: Sequence[Model] = ()) -> Engine:
        return CompiledEngine(models, self.n_threads or get_worker().state.nthreads, self.precision)


class DaskEngine(Engine):
    """Trains on a `ShardedArray` of inputs. The targets and weights stay on the client."""

    def __init__(
        self,
        models: Sequence[Model],
        shard_count: int,
        n_threads: int | None,
        precision: str | None,
    ) -> None:
        """`n_threads` is per worker. None uses the thread count that Dask gave the worker."""
        super().__init__(models)
        self.max_run_multiply_adds *= RUN_SCALE_PER_SHARD * shard_count
        self.max_run_rows *= RUN_SCALE_PER_SHARD * shard_count
        self._shard_count, self._tasks = shard_count, WorkerTasks(n_threads, precision)
        # The dataset of the last gradient, and the futures of its `WorkerBatch` objects.
        self._uploaded: tuple[Dataset, list[Any]] | None = None

    def predict(
        self, model: Model | ModelView, inputs: RowArray, row_indices: Array | None = None
    ) -> Array:
        if not isinstance(inputs, ShardedArray):  # X_val is held by the client.
            return CompiledEngine().predict(model, inputs, row_indices)
        selection = slice(None) if row_indices is None else row_indices
        return inputs.fetch_rows(partial(self._tasks.predict, model), selection)

    def compute_gradient(self, model: Model, dataset: Dataset) -> tuple[float, Array]:
        shards = cast(ShardedArray, dataset.inputs)
        if self._uploaded is None or not _is_same_dataset(self._uploaded[0], dataset):
            masks = shards.get_shard_masks(dataset.row_indices)
            futures = [
                submit_task(shards.client, _colocate_batch, shard, _select_batch(dataset, mask))
                for shard, mask in zip(shards.futures, masks, strict=True)
            ]
            # The row indices are copied because the sampler shuffles them in place.
            self._uploaded = dataset.select_rows(dataset.row_indices.copy()), futures
        task = partial(self._tasks.compute_gradient, model)
        losses, gradients = zip(*shards.run_on_shards(task, self._uploaded[1]), strict=True)
        return sum(losses), np.sum(gradients, axis=0)

    def run_steps(self, runs: Mapping[int, Run]) -> dict[int, Array]:
        return {member: self._execute_run(self.models[member], run) for member, run in runs.items()}

    def close(self) -> None:
        self._uploaded = None

    def _execute_run(self, model: Model, run: Run) -> Array:
        cost_sums, start = np.zeros((run.steps["epoch"][-1] + 1, 2)), 0
        for steps in self._split_into_intervals(model, run):
            epoch, stop = steps["epoch"][0], steps["end"][-1]
            steps["epoch"], steps["end"] = 0, steps["end"] - start
            dataset, start = run.dataset.select_rows(run.dataset.row_indices[start:stop]), stop
            is_exact = len(steps) == 1 and not model.architecture.has_dropout
            execute = self._run_synchronous_step if is_exact else self._run_local_sgd
            cost_sums[epoch] += execute(model, run._replace(dataset=dataset, steps=steps))
        return cost_sums

    def _split_into_intervals(self, model: Model, run: Run) -> list[Array]:
        """Split the steps at each epoch's end, and wherever the drift reaches its maximum."""
        _, steps, optimizer, _ = run
        rate_scale = _get_mean_rate_scale(model, optimizer)
        drifts = steps["learning_rate"] * rate_scale * (self._shard_count - 1)
        if optimizer.rule in ("momentum", "nesterov"):
            drifts /= max(1 - optimizer.constants.momentum, 1e-3)
        max_drift = MAX_ADAM_DRIFT if optimizer.rule in ADAPTIVE_RULES else MAX_SGD_DRIFT
        intervals = steps["epoch"] + drifts.cumsum() // max_drift
        return np.split(steps.copy(), np.flatnonzero(np.diff(intervals)) + 1)

    def _run_synchronous_step(self, model: Model, run: Run) -> Array:
        loss, gradient = self.compute_gradient(model, run.dataset)
        with np.errstate(all="ignore"):  # The training loop reports divergence.
            model.parameters[:], run.moments[:], cost = apply_update(
                model, run.moments, loss, gradient, run.steps[0], run.optimizer
            )
        return run.dataset.row_count * cost

    def _run_local_sgd(self, model: Model, run: Run) -> Array:
        dataset, steps, optimizer, moments = run
        shards, batches, shard_steps = cast(ShardedArray, dataset.inputs), [], []
        sizes, rates = np.diff(steps["end"], prepend=0), steps["learning_rate"]
        if optimizer.rule in ADAPTIVE_RULES:
            max_rate = MAX_SCALED_ADAM_RATE / _get_mean_rate_scale(model, optimizer)
            rates = np.clip(max_rate, rates, rates * self._shard_count**0.5)
        for index, mask in enumerate(shards.get_shard_masks(dataset.row_indices)):
            local_sizes = np.add.reduceat(mask, steps["end"] - sizes, dtype=np.int64)
            has_rows = local_sizes > 0
            local = steps[has_rows]
            local["end"] = local_sizes[has_rows].cumsum()
            local["scale"] = (steps["scale"] * sizes)[has_rows] / local_sizes[has_rows]
            local["key"] = hash_uint32((local["key"] + index).astype(np.uint32))
            local["learning_rate"] = rates[has_rows]
            batches.append(_select_batch(dataset, mask))
            shard_steps.append(local)
        task = partial(self._tasks.run_steps, model, moments, optimizer)
        results = shards.run_on_shards(task, batches, shard_steps)
        shard_parameters, shard_moments, cost_sums = zip(*results, strict=True)
        row_counts = [len(batch.offsets) for batch in batches]
        model.parameters[:] = _average_arrays(shard_parameters, row_counts)
        moments[:] = _average_arrays(shard_moments, row_counts)
        return np.sum(cost_sums, axis=0)


def _get_mean_rate_scale(model: Model, optimizer: OptimizerConfig) -> float:
    """Return the mean, over all parameters, of the factor on the learning rate."""
    sizes = [tensor.stop - tensor.start for tensor in model.architecture.tensors]
    return np.average(optimizer.tensor_scales[:, 0], weights=sizes)


def _select_batch(dataset: Dataset, shard_mask: Array) -> WorkerBatch:
    row_indices = dataset.row_indices[shard_mask]
    offsets = cast(ShardedArray, dataset.inputs).shard_offsets[row_indices]
    return WorkerBatch(offsets, *dataset.select_rows(row_indices).gather_targets())


def _is_same_dataset(first: Dataset, second: Dataset) -> bool:
    has_same_arrays = all(a is b for a, b in zip(first[:3], second[:3], strict=True))
    return has_same_arrays and np.array_equal(first.row_indices, second.row_indices)


def _colocate_batch(shard: Array, batch: WorkerBatch) -> WorkerBatch:
    """Return `batch`. Dask runs this task on the worker of `shard`, and keeps the result there."""
    return batch


def _average_arrays(arrays: tuple[Array, ...], weights: list[int]) -> Array:
    """Return the weighted mean as an offset from the first, so frozen parameters stay exact."""
    first, pairs = arrays[0], zip(arrays[1:], weights[1:], strict=True)
    with np.errstate(all="ignore"):
        return first + sum(weight / sum(weights) * (array - first) for array, weight in pairs)
