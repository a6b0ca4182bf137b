"""Engine selection. It depends only on the arguments of a call, never on earlier calls."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from fastmlp.data.dataset import Dataset
from fastmlp.data.shards import ShardedArray
from fastmlp.engines.arrays.engine import ArrayEngine
from fastmlp.engines.contract import Engine
from fastmlp.engines.jacobian import compute_jacobian
from fastmlp.engines.threads import get_default_thread_count
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array

if TYPE_CHECKING:
    from fastmlp.engines.compiled.engine import CompiledEngine
    from fastmlp.engines.compiled.runtime.packed_ensemble import PackedEnsemble

DEVICES = ("cpu", "gpu")

type Backend = Literal["compiled", "arrays"]
"""A prediction engine. "compiled" is faster, and "arrays" does not import Numba."""

# NumPy executes this many multiply-adds in the time that it takes to load Numba's kernels,
NUMBA_LOAD_MULTIPLY_ADDS = 3e10
ACTIVATION_MULTIPLY_ADDS = 600  # and this many in the time that it takes to activate one unit.


class EngineConfig(NamedTuple):
    """The user's options for the engine that trains."""

    n_threads: int | None = None
    precision: str | None = None
    device: str = "cpu"
    backend: Backend = "compiled"  # For in-memory rows on the CPU.

    def open_engine(self, models: Sequence[Model] = (), datasets: Sequence[Dataset] = ()) -> Engine:
        """Return an engine for `models` that can read `datasets` where they are stored.

        The arrays of `datasets` must not change while the engine is open. It also accepts other
        in-memory datasets, which it reads anew on each call.
        """
        if datasets and isinstance(inputs := datasets[0].inputs, ShardedArray):
            if self.device == "gpu":
                raise ValueError(
                    "Dask's workers train on CPUs. Use device='cpu', or pass X.compute()."
                )
            from fastmlp.engines.dask.engine import DaskEngine

            return DaskEngine(models, len(inputs.futures), self.n_threads, self.precision)
        if self.backend == "arrays":
            return ArrayEngine(models)
        if self.device == "cpu":
            return _import_compiled_engine()(models, self.n_threads, self.precision)
        if self.precision == "bfloat16":
            raise ValueError("device='gpu' does not offer bfloat16. Use precision='float32'.")
        if find_spec("jax") is None:
            raise ImportError("device='gpu' needs the gpu extra: pip install 'fastmlp[gpu]'")
        from fastmlp.engines.gpu.engine import GpuEngine

        return GpuEngine(models, datasets)

    def plan_ensemble(self, dataset: Dataset, member_count: int) -> tuple[int, int, EngineConfig]:
        """Return the members per engine, the number of concurrent engines, and their config."""
        if self.device == "gpu":
            return member_count, 1, self
        thread_count = self.n_threads or get_default_thread_count()
        engine_count = min(thread_count, member_count)
        if isinstance(dataset.inputs, ShardedArray):  # `n_threads` then applies to each worker.
            return 1, engine_count, self
        return 1, engine_count, self._replace(n_threads=thread_count // engine_count)


def open_prediction_engine(n_threads: int | None = None, backend: Backend = "compiled") -> Engine:
    """Return an engine that predicts for in-memory rows on the CPU."""
    return _import_compiled_engine()((), n_threads) if backend == "compiled" else ArrayEngine()


def pack_ensemble(models: Sequence[Model]) -> PackedEnsemble:
    """Return `models` as an object that predicts a few rows in one call of a compiled kernel."""
    from fastmlp.engines.compiled.runtime.packed_ensemble import PackedEnsemble

    return PackedEnsemble(models)


def build_interpolator(
    curves: Sequence[tuple[int, Array, Array, float]], dtype: np.dtype[Any]
) -> Callable[[Array], Array]:
    """Return a compiled function that evaluates piecewise-linear `curves` on a matrix's columns."""
    from fastmlp.engines.compiled.runtime.interpolation import Interpolator

    return Interpolator(curves, dtype)


def select_cold_start_backend(models: Sequence[Model], row_count: int) -> Backend:
    """Return the backend that predicts `row_count` rows sooner in a new process."""
    layers = [layer for model in models for layer in model.architecture.layers]
    row_work = sum(model.architecture.size for model in models)
    row_work += ACTIVATION_MULTIPLY_ADDS * sum(layer.units for layer in layers)
    return "compiled" if row_count * row_work > NUMBA_LOAD_MULTIPLY_ADDS else "arrays"


@cache
def load_kernels(dtype: str) -> None:
    """Load or compile the kernels for `dtype`, so that a timer started afterwards excludes that."""
    # With SiLU it is the complete training kernel, which table models need, and not the basic one.
    model = Model(Architecture((Dense(1, 1, "silu"),)), np.zeros(2, dtype))
    row, engine = np.zeros((1, 1)), EngineConfig().open_engine()
    engine.compute_gradient(model, Dataset.from_arrays(row, row))
    engine.predict(model, row, np.arange(1))
    compute_jacobian(model, row)


@cache  # An import statement would cost a tenth of a one-row prediction.
def _import_compiled_engine() -> type[CompiledEngine]:
    from fastmlp.engines.compiled.engine import CompiledEngine

    return CompiledEngine
