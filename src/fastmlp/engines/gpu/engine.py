"""The JAX engine: which arrays are kept on the device, and how they are padded."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fastmlp.data.arrays import RowArray
from fastmlp.data.dataset import Dataset
from fastmlp.engines.contract import Engine, ModelView, Run
from fastmlp.engines.gpu import jitted
from fastmlp.engines.gpu.jitted import ArchitectureKey, ChunkShape, DeviceData, PaddedRun
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array

CHUNK_ROW_COUNT = 8192  # Rows processed at once.
SCAN_LENGTH = 8  # Steps per `lax.scan`, in runs of at least 4 times as many.
MIN_PADDED_ROWS, MIN_PADDED_STEPS = 2**17, 2**10  # All shorter runs share one compilation.


def configure_jax() -> None:
    """Apply fastmlp's defaults to the JAX settings that the user has not configured."""
    # By default JAX reserves 75% of a GPU's memory, so a second process could not share the GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir is None:
        _enable_compilation_cache()


def _enable_compilation_cache() -> None:
    """Persist compiled functions in the user's cache directory, unless it is not writable."""
    try:
        directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fastmlp/jax")
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # JAX executes its contents.
        TemporaryFile(dir=directory).close()
    except OSError, RuntimeError:  # `Path.home` raises RuntimeError if there is no home directory.
        return
    jax.config.update("jax_compilation_cache_dir", str(directory))
    # By default JAX does not persist a function that compiles in under 1 s.
    name = "jax_persistent_cache_min_compile_time_secs"
    if name.upper() not in os.environ and getattr(jax.config, name) == 1:
        jax.config.update(name, 0)


def open_gpu_device() -> Any:
    """Configure JAX, and return its first GPU."""
    configure_jax()
    try:
        return jax.devices("gpu")[0]
    except RuntimeError as error:
        raise ValueError(
            "device='gpu' needs a GPU, and JAX finds none. Check the driver with nvidia-smi and "
            "pip install 'jax[cuda13]' (or the build for your GPU), or use device='cpu'."
        ) from error


class GpuEngine(Engine):
    """Members with equal architectures and the same arrays take their steps in one batched call."""

    max_run_multiply_adds = 1e12

    def __init__(self, models: Sequence[Model] = (), datasets: Sequence[Dataset] = ()) -> None:
        super().__init__(models)
        self._device = open_gpu_device()
        self._parameters: dict[int, Any] = {}
        self._moments: dict[int, tuple[Array, Any]] = {}  # The host array and the device array.
        # By `id`. Each entry refers to its host array, so that the `id` is not reused.
        self._resident_arrays: dict[int, tuple[RowArray, Any]] = {}
        with self._use_device():
            for array in (array for dataset in datasets for array in dataset[:3]):
                if isinstance(array, np.ndarray):
                    self._resident_arrays[id(array)] = array, self._upload_array(array, models[0])

    def predict(
        self, model: Model | ModelView, inputs: RowArray, row_indices: Array | None = None
    ) -> Array:
        row_indices = np.arange(inputs.shape[0]) if row_indices is None else row_indices
        shape = _get_chunk_shape(max(1, len(row_indices)))
        key = ArchitectureKey.from_architecture(model.architecture)
        with self._use_device():
            arguments = key, jnp.asarray(model.parameters), self._upload_array(inputs, model)
            chunks = _pad_array(row_indices, shape.chunk_count * shape.row_count).reshape(shape)
            outputs = [jitted.predict(*arguments, chunk) for chunk in chunks]
        return np.concatenate(outputs)[: len(row_indices)]

    def compute_gradient(self, model: Model, dataset: Dataset) -> tuple[float, Array]:
        with self._use_device():
            loss, gradient = jitted.compute_gradient(
                ArchitectureKey.from_architecture(model.architecture),
                _get_chunk_shape(dataset.row_count),
                model.parameters,
                self._upload_dataset(dataset, model),
                _pad_array(dataset.row_indices, _round_up_to_bucket(dataset.row_count)),
                dataset.row_count,
            )
        return float(loss), np.array(gradient)

    def run_steps(self, runs: Mapping[int, Run]) -> dict[int, Array]:
        groups: dict[Any, dict[int, Run]] = defaultdict(dict)
        for member, run in runs.items():
            key = ArchitectureKey.from_architecture(self.models[member].architecture)
            groups[key, run.optimizer[:2], *map(id, run.dataset[:3])][member] = run
        # Pad the vmap axis when members have finished: a shorter axis would be compiled anew.
        padding = len(self.models) - len(runs) if len(groups) == 1 else 0
        with self._use_device():
            return dict(
                pair for group in groups.values() for pair in self._run_group(group, padding)
            )

    def average_parameters(self, member: int, average: Any, weight: float) -> Any:
        with self._use_device():
            return super().average_parameters(member, average, weight)

    def download_parameters(self, member: int) -> None:
        if member in self._parameters:
            self.models[member].parameters[:] = jax.device_get(self._parameters.pop(member))

    def download_moments(self, member: int) -> None:
        if member in self._moments:
            host_moments, device_moments = self._moments.pop(member)
            host_moments[:] = jax.device_get(device_moments)

    def close(self) -> None:
        self._parameters, self._moments, self._resident_arrays = {}, {}, {}

    def _get_parameters(self, member: int) -> Any:
        return self._parameters.get(member, self.models[member].parameters)

    def _run_group(self, runs: dict[int, Run], padding: int) -> Iterator[tuple[int, Array]]:
        """Execute `runs` in one call, with `padding` duplicates. Yield members and cost sums."""
        first_member, (dataset, _, optimizer, _) = next(iter(runs.items()))
        model, step_count = self.models[first_member], max(len(run.steps) for run in runs.values())
        sizes = {member: np.diff(run.steps["end"], prepend=0) for member, run in runs.items()}
        row_count = max(run.dataset.row_count for run in runs.values())
        row_capacity = max(MIN_PADDED_ROWS, _round_up_to_bucket(row_count))
        step_capacity = max(MIN_PADDED_STEPS, 1 << step_count.bit_length())
        members = [*runs, *[first_member] * padding]
        padded_runs = [_pad_run(runs[member], row_capacity, step_capacity) for member in members]
        states, costs = jitted.run_steps(
            ArchitectureKey.from_architecture(model.architecture),
            optimizer.rule,
            optimizer.constants,
            _get_chunk_shape(max(int(batch_sizes.max()) for batch_sizes in sizes.values())),
            SCAN_LENGTH if step_count >= 4 * SCAN_LENGTH else 1,
            self._upload_dataset(dataset, model),
            [self._upload_state(member, runs[member].moments) for member in members],
            jax.tree.map(lambda *arrays: np.stack(arrays), *padded_runs),
            step_count,
        )
        for (member, run), state, cost in zip(
            runs.items(), states, np.asarray(costs), strict=False
        ):
            self._parameters[member], self._moments[member] = state[0], (run.moments, state[1])
            cost_sums = np.zeros((run.steps["epoch"][-1] + 1, 2))
            np.add.at(
                cost_sums, run.steps["epoch"], sizes[member][:, None] * cost[: len(run.steps)]
            )
            yield member, cost_sums

    @contextmanager
    def _use_device(self) -> Iterator[None]:
        """Select the device, float64 support and full float32 precision, for this thread only."""
        no_tf32 = jax.default_matmul_precision("highest")
        with jax.default_device(self._device), no_tf32, jax.enable_x64(True):
            yield

    def _upload_state(self, member: int, host_moments: Array) -> tuple[Any, Any]:
        """Return the member's parameters and moments on the device. Copy only absent ones."""
        moments = self._moments[member][1] if member in self._moments else host_moments
        return jnp.asarray(self._get_parameters(member)), jnp.asarray(moments)

    def _upload_dataset(self, dataset: Dataset, model: Model) -> DeviceData:
        arrays = (
            None if array is None else self._upload_array(array, model) for array in dataset[:3]
        )
        return DeviceData(*arrays)

    def _upload_array(self, array: RowArray, model: Model | ModelView) -> Any:
        """Return `array` on the device, with floats in the model's dtype. Copy only if absent."""
        if id(array) in self._resident_arrays:
            return self._resident_arrays[id(array)][1]
        if not isinstance(array, np.ndarray):
            raise ValueError("device='gpu' takes dense X. Use X.toarray(), or device='cpu'.")
        dtype = model.parameters.dtype if array.dtype.kind == "f" else np.int32
        return jnp.asarray(_pad_array(array, _round_up_to_bucket(len(array)), dtype))


def _pad_run(run: Run, row_capacity: int, step_capacity: int) -> PaddedRun:
    fields = {name: run.steps[name] for name in run.steps.dtype.names or ()}
    fields["start"] = np.append(0, run.steps["end"][:-1])
    steps = {name: _pad_array(field, step_capacity, field.dtype) for name, field in fields.items()}
    row_indices = _pad_array(run.dataset.row_indices, row_capacity)
    return PaddedRun(run.optimizer.tensor_scales, row_indices, steps)


def _get_chunk_shape(row_count: int) -> ChunkShape:
    chunk_count = -(-row_count // CHUNK_ROW_COUNT)
    return ChunkShape(chunk_count, _round_up_to_bucket(-(-row_count // chunk_count)))


def _round_up_to_bucket(size: int) -> int:
    """Round `size` up to one of 8 buckets per power of 2, to limit XLA recompilation."""
    unit = max(8, 1 << size.bit_length() >> 4)
    return -(-size // unit) * unit


def _pad_array(values: Array, length: int, dtype: Any = np.int32) -> Array:
    padded = np.zeros((length, *values.shape[1:]), dtype)
    padded[: len(values)] = values
    return padded
