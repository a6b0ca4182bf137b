"""A run of steps, bound to the arguments of the training kernel."""

import time
from typing import cast

import numpy as np

from fastmlp.engines.compiled.codegen.basic_kernel import BASIC_FORMULAS
from fastmlp.engines.compiled.codegen.kernel_cache import get_kernel
from fastmlp.engines.compiled.runtime.parallel import run_parallel
from fastmlp.engines.compiled.runtime.planning import MAX_MICROBATCH_COUNT
from fastmlp.engines.compiled.runtime.scheduling import Schedule
from fastmlp.engines.compiled.runtime.stages import NO_UPDATE
from fastmlp.engines.compiled.runtime.thread_tuner import ThreadTuner
from fastmlp.engines.compiled.runtime.train_kernel import run_steps
from fastmlp.engines.compiled.runtime.validation import build_descriptor
from fastmlp.engines.compiled.runtime.workspace import Workspace
from fastmlp.engines.contract import OptimizerConfig, Run
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array
from fastmlp.model.updates import UPDATE_RULES, OptimizerConstants

_RULE_INDICES = {name: index for index, name in enumerate(UPDATE_RULES)}
GRADIENT_ONLY = OptimizerConfig("", OptimizerConstants(), np.zeros((0, 3)))


class KernelLaunch:
    """A callable `Run`. With `GRADIENT_ONLY`, the one row of `run.moments` gets the gradient."""

    def __init__(
        self,
        workspace: Workspace,
        model: Model,
        run: Run,
        schedule: Schedule,
        slice_size: int,
        tuner: ThreadTuner | None = None,
    ) -> None:
        """The kernel returns after `slice_size` rows per thread, so that Python handles Ctrl-C.

        A `tuner` may replace `schedule.thread_count` with 1, slice by slice.
        """
        workspace.check_parameters(model.parameters)
        dataset, steps, optimizer, moments = run
        if optimizer is not GRADIENT_ONLY:
            _check_optimizer_state(model, moments, optimizer)
        plan, (rule, constants, scales) = workspace.plan, optimizer
        row_indices, epoch_count = (
            np.ascontiguousarray(dataset.row_indices, np.int64),
            int(steps["epoch"][-1]) + 1,
        )
        self.workspace, self.run = workspace, run  # The kernel has only its arrays' addresses.
        is_basic = plan.suits_basic_kernel and (
            rule in BASIC_FORMULAS or optimizer is GRADIENT_ONLY
        )
        self._kernel = get_kernel(run_steps, workspace.memory.dtype, is_basic)
        self._step_ends = steps["end"]
        self._thread_count, self._slice_size, self._tuner = schedule.thread_count, slice_size, tuner
        self._row_count = len(row_indices)
        self._totals, self._position = np.empty((epoch_count, 2)), np.zeros(1, np.int64)
        # The 8 extra columns prevent false sharing between rows.
        partial_sums = np.zeros((MAX_MICROBATCH_COUNT + len(plan.blocks), epoch_count + 8))
        outputs = partial_sums, self._totals, self._position
        self._arguments = (
            *workspace.kernel_arguments,
            build_descriptor(
                model.architecture, dataset.inputs, row_indices, dataset.targets, dataset.weights
            ),
            (model.parameters, moments, row_indices, steps, scales, *schedule[:2], *outputs),
            _RULE_INDICES.get(rule, NO_UPDATE),
            tuple(map(float, constants)),
        )

    def load_run(self, run: Run) -> None:
        """Overwrite this launch's rows and steps with those of `run`, which has the same shapes."""
        source, (destination, steps, _, _) = run.dataset, self.run
        for values, out in zip(source[:3], destination[:3], strict=True):
            if isinstance(values, np.ndarray):
                values.take(source.row_indices, 0, cast(Array, out))
        steps[0] = run.steps[0]

    def __call__(self) -> Array:
        row_count, self._position[0] = self._row_count, 0
        try:
            while self._position.item() < row_count:
                if tuner := self._tuner:
                    start_time = time.perf_counter()
                    count = self._run_slice(tuner.thread_count, tuner.remaining_rows)
                    tuner.record_slice(count, time.perf_counter() - start_time)
                else:
                    self._run_slice(self._thread_count, row_count)
        finally:
            if 0 < self._position.item() < row_count:  # Interrupted: unpack the current weights.
                run_parallel(self._kernel, 1, *self._arguments, 0, row_count, 0)
        return self._totals

    def _run_slice(self, thread_count: int, row_count: int) -> int:
        """Train on about `row_count` more rows, or one slice if less. Return the exact count."""
        start = self._position.item()
        step_index = int(self._step_ends.searchsorted(start, "right")) if start else 0
        stop = min(start + min(row_count, thread_count * self._slice_size), self._row_count)
        return (
            run_parallel(self._kernel, thread_count, *self._arguments, step_index, start, stop)
            - start
        )


def _check_optimizer_state(model: Model, moments: Array, optimizer: OptimizerConfig) -> None:
    moments_shape = UPDATE_RULES[optimizer.rule].moment_count, model.architecture.size
    scales_shape = len(model.architecture.tensors), 3
    if (
        moments.shape != moments_shape
        or moments.dtype != model.parameters.dtype
        or not moments.flags.carray
        or optimizer.tensor_scales.shape != scales_shape
    ):
        raise ValueError(
            f"The optimizer state does not match the network: expected contiguous "
            f"{model.parameters.dtype} moments {moments_shape} and scales {scales_shape}, got "
            f"{moments.dtype} moments {moments.shape} and scales {optimizer.tensor_scales.shape}."
        )
