"""The engine contract on the compiled kernels. They check no bounds, so callers must."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastmlp.data.arrays import RowArray
from fastmlp.data.dataset import Dataset
from fastmlp.engines.compiled.codegen.host import HAS_FAST_BFLOAT16, VECTOR_BYTES
from fastmlp.engines.compiled.codegen.kernel_cache import get_kernel
from fastmlp.engines.compiled.layers.records import WEIGHTS
from fastmlp.engines.compiled.runtime.launch import GRADIENT_ONLY, KernelLaunch
from fastmlp.engines.compiled.runtime.parallel import run_parallel
from fastmlp.engines.compiled.runtime.planning import (
    SMALL_BATCH_SIZE,
    ExecutionPlan,
    Workload,
    get_plan,
)
from fastmlp.engines.compiled.runtime.predict_kernel import predict_rows, predict_small_batch
from fastmlp.engines.compiled.runtime.scheduling import get_schedule
from fastmlp.engines.compiled.runtime.shuffle_kernel import STATE_SIZE, generate_permutations
from fastmlp.engines.compiled.runtime.thread_tuner import ThreadTuner
from fastmlp.engines.compiled.runtime.validation import build_descriptor, check_input_shape
from fastmlp.engines.compiled.runtime.workspace import Workspace
from fastmlp.engines.contract import STEP_DTYPE, Engine, ModelView, Run
from fastmlp.engines.threads import get_default_thread_count
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.primitives import Array

# Work is measured in parameters times rows.
STEP_WORK = 200_000  # The least per thread and step that amortizes synchronization.
MIN_TUNED_STEP_WORK, MAX_TUNED_STEP_WORK = 80_000, 5_000_000  # A `ThreadTuner` decides these steps.
TRIAL_WORK = 80_000_000  # Of its trials, with 16 SIMD lanes: about 2 ms.
CALL_WORK = 5_000_000  # The least per thread and call that amortizes starting the thread.
SLICE_WORK = 2_000_000_000  # The most per thread and kernel call, about 0.1 s: Ctrl-C waits for it.
ROW_WORK = 400  # A row's overhead besides its GEMMs.

MAX_COPIED_INPUT_SIZE = 2**14  # Up to this size, copying inputs is faster than a new launch.
MIN_COMPILED_SHUFFLE_SIZE = 8000  # Below this, copying the RNG state costs more than it saves.

_small_batch_workspaces: WeakKeyDictionary[Architecture, list[Workspace]] = WeakKeyDictionary()


class StepLaunch(NamedTuple):
    """The launch of the last run, which is kept if that run was one step on few values."""

    launch: KernelLaunch
    signature: tuple[Any, ...]
    owns_arrays: bool  # Whether it is bound to copies, which a later run may overwrite.


class CompiledEngine(Engine):
    """Its kernels pack a model's state when a run starts, and write it back when the run ends."""

    _step_launch: StepLaunch | None = None

    def __init__(
        self,
        models: Sequence[Model] = (),
        n_threads: int | None = None,
        precision: str | None = None,
    ) -> None:
        """`n_threads` is the maximum thread count; by default, the cores available to the process.

        With `precision="bfloat16"`, a float32 model's training GEMMs use it where it is faster.
        """
        self.models, self.n_threads, self.precision = models, n_threads, precision
        self._idle_workspaces: dict[bool, Workspace] = {}  # By `Workload.is_training`.

    def predict(
        self, model: Model | ModelView, inputs: RowArray, row_indices: Array | None = None
    ) -> Array:
        model.check_parameters()
        if row_indices is None and type(inputs) is np.ndarray and len(inputs) <= SMALL_BATCH_SIZE:
            return _predict_small_batch(model, inputs)
        architecture, dtype = model.architecture, model.parameters.dtype
        row_count, is_sparse = (
            inputs.shape[0] if row_indices is None else len(row_indices),
            _is_sparse(inputs),
        )
        if row_indices is None:  # Only CSR rows need to be validated individually.
            row_indices = np.arange(row_count if is_sparse else 0)
        row_indices = np.ascontiguousarray(row_indices, np.int64)
        descriptor, row_work = (
            build_descriptor(architecture, inputs, row_indices),
            architecture.size + ROW_WORK,
        )
        out = np.empty((row_count, architecture.output.units), dtype)
        thread_count = self._limit_thread_count(
            row_count * row_work * _get_relative_cost(dtype) // (3 * CALL_WORK)
        )
        plan = get_plan(architecture, Workload(dtype, False, row_count, is_sparse))
        workspace = self._acquire_workspace(architecture, plan, thread_count)
        workspace.pack_vector(model.parameters, WEIGHTS)
        arguments = *workspace.kernel_arguments, model.parameters, descriptor, row_indices, out
        slice_size = max(1, 2 * SLICE_WORK * thread_count // row_work)
        for start in range(0, row_count, slice_size):
            stop = min(start + slice_size, row_count)
            run_parallel(get_kernel(predict_rows, dtype), thread_count, *arguments, start, stop)
        self._idle_workspaces[False] = workspace
        return out

    def compute_gradient(self, model: Model, dataset: Dataset) -> tuple[float, Array]:
        steps = np.zeros(1, STEP_DTYPE)
        steps["end"], steps["scale"] = dataset.row_count, 1
        gradient = np.empty((1, model.architecture.size), model.parameters.dtype)
        launch = self._create_launch(model, Run(dataset, steps, GRADIENT_ONLY, gradient))
        cost_sums, self._idle_workspaces[True] = launch(), launch.workspace
        return float(cost_sums[0, 0]) / dataset.row_count, gradient[0]

    def run_steps(self, runs: Mapping[int, Run]) -> dict[int, Array]:
        return {member: self._execute_run(self.models[member], run) for member, run in runs.items()}

    def _execute_run(self, model: Model, run: Run) -> Array:
        step, self._step_launch = self._step_launch, None  # It is not reused after an exception.
        if step and step.launch.run is run:
            launch = step.launch
        elif not (signature := _get_step_signature(model, run)):
            launch, step = self._create_launch(model, run), None
        elif step and step.signature == signature and step.owns_arrays:
            launch = step.launch
            launch.load_run(run)
        else:
            # The second run with a signature gets copies, so that later ones need no new launch.
            if owns_arrays := bool(step and step.signature == signature):
                dataset = run.dataset.gather_rows(run.dataset.row_indices)
                run = Run(dataset, run.steps.copy(), run.optimizer, run.moments)
            launch = self._create_launch(model, run)
            step = StepLaunch(launch, signature, owns_arrays)
        self._idle_workspaces.pop(True, None)
        cost_sums = launch()
        self._idle_workspaces[True], self._step_launch = launch.workspace, step
        return cost_sums

    def shuffle_rows(self, rng: np.random.RandomState, order: Array, out: Array) -> None:
        is_compiled = MIN_COMPILED_SHUFFLE_SIZE < out.size < 2**32 and out.shape[1:] == order.shape
        if not is_compiled or (state := rng.get_state(legacy=False))["bit_generator"] != "MT19937":
            return super().shuffle_rows(rng, order, out)
        key, scratch = state["state"]["key"].astype(np.int64), np.empty((2, STATE_SIZE), np.int64)
        kernel = get_kernel(generate_permutations, order.dtype)
        position = kernel(key, min(state["state"]["pos"], STATE_SIZE), scratch, order, out)
        return rng.set_state(state | {"state": {"key": key.tolist(), "pos": position}})

    def close(self) -> None:
        self._idle_workspaces, self._step_launch = {}, None

    def _create_launch(self, model: Model, run: Run) -> KernelLaunch:
        """Choose the plan and the thread count of `run`, and bind it to a workspace."""
        architecture, dtype, step_ends = (
            model.architecture,
            model.parameters.dtype,
            run.steps["end"],
        )
        row_count, step_count, self._step_launch = run.dataset.row_count, len(step_ends), None
        if not 0 < row_count == step_ends[-1]:
            raise ValueError(
                f"steps must cover 1 or more rows: got {row_count} rows and step ends {step_ends}."
            )
        # An update costs about as much as 8 rows.
        work = (architecture.size + ROW_WORK) * (row_count + 8 * step_count)
        step_work = work // step_count
        useful_count = max(step_work // STEP_WORK, 2 * (step_work >= MIN_TUNED_STEP_WORK))
        thread_count = self._limit_thread_count(
            min(useful_count, work * _get_relative_cost(dtype) // CALL_WORK)
        )
        max_batch_size = (
            int((step_ends[1:] - step_ends[:-1]).max(initial=step_ends[0]))
            if step_count > 1
            else row_count
        )
        is_bfloat16 = self.precision == "bfloat16" and dtype == np.float32 and HAS_FAST_BFLOAT16
        workload = Workload(
            dtype, True, max_batch_size, _is_sparse(run.dataset.inputs), is_bfloat16
        )
        plan = get_plan(architecture, workload)
        schedule = get_schedule(plan, thread_count)
        thread_count = schedule.thread_count
        workspace = self._acquire_workspace(architecture, plan, thread_count)
        slice_size = max(1, SLICE_WORK * row_count // work)
        if thread_count == 1 or step_work > MAX_TUNED_STEP_WORK:
            return KernelLaunch(workspace, model, run, schedule, slice_size)
        if not workspace.tuner or workspace.tuner.max_thread_count != thread_count:
            trial_size = max(1, TRIAL_WORK * row_count // (work * _get_relative_cost(dtype)))
            initial_count = thread_count if step_work >= 2 * STEP_WORK else 1
            workspace.tuner = ThreadTuner(thread_count, trial_size, initial_count)
        return KernelLaunch(workspace, model, run, schedule, slice_size, workspace.tuner)

    def _limit_thread_count(self, useful_count: int) -> int:
        return (
            1
            if useful_count < 2
            else min(useful_count, self.n_threads or get_default_thread_count())
        )

    def _acquire_workspace(
        self, architecture: Architecture, plan: ExecutionPlan, thread_count: int
    ) -> Workspace:
        """Remove it from the idle workspaces, so that it is not reused after an exception."""
        workspace = self._idle_workspaces.pop(plan.workload.is_training, None)
        if workspace and workspace.plan is plan and workspace.thread_count >= thread_count:
            return workspace
        return Workspace(architecture, plan, thread_count)


def _get_step_signature(model: Model, run: Run) -> tuple[Any, ...] | None:
    """Return a key that is equal for runs that can share a launch. None unless a small step."""
    (inputs, targets, weights, row_indices, _), steps, (rule, constants, scales), moments = run
    if len(steps) > 1 or type(inputs) is not np.ndarray or inputs.size > MAX_COPIED_INPUT_SIZE:
        return None
    return (
        (id(model.parameters), id(moments), id(scales), rule, constants),
        (inputs.shape, inputs.dtype, targets.shape, targets.dtype),
        (weights is None or weights.dtype.str, len(row_indices), steps.item()[:2]),
    )


def _get_relative_cost(dtype: np.dtype[Any]) -> int:
    """Return the time of a unit of work in `dtype`, relative to its time with 16 SIMD lanes."""
    return 16 * dtype.itemsize // VECTOR_BYTES


def _is_sparse(inputs: RowArray) -> bool:
    return not isinstance(inputs, np.ndarray)


def _predict_small_batch(model: Model | ModelView, inputs: Array) -> Array:
    architecture, parameters, dtype = model.architecture, model.parameters, model.parameters.dtype
    check_input_shape(architecture, inputs)
    pool = _small_batch_workspaces.get(architecture) or _small_batch_workspaces.setdefault(
        architecture, []
    )
    try:
        workspace = pool.pop()
    except IndexError:  # None exists yet, or other threads hold them all.
        workspace = None
    if workspace is None or workspace.memory.dtype != dtype:
        workspace = Workspace(
            architecture, get_plan(architecture, Workload(dtype, False, SMALL_BATCH_SIZE)), 1
        )
    workspace.check_parameters(parameters)
    out = np.empty((len(inputs), architecture.output.units), dtype)
    get_kernel(predict_small_batch, dtype)(
        *workspace.kernel_arguments, parameters, inputs.astype(dtype, "C"), out
    )
    pool.append(workspace)
    return out
