"""Networks that predict a few rows in one kernel call, as call overhead dominates that time."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numba import typeof

from fastmlp.engines.compiled.codegen.kernel_cache import get_kernel
from fastmlp.engines.compiled.runtime.planning import (
    SMALL_BATCH_SIZE,
    ExecutionPlan,
    Workload,
    get_plan,
)
from fastmlp.engines.compiled.runtime.predict_kernel import predict_members
from fastmlp.engines.compiled.runtime.workspace import Workspace, allocate_aligned_zeros
from fastmlp.model.architecture import Model
from fastmlp.model.layers import Embedding
from fastmlp.model.primitives import Array

type Launch = Callable[[Array, Array], bool]


class PackedEnsemble:
    """Models with their working memory. It may be used by several threads.

    It serves no stale weights, however they were written: the kernel reads the dense layers from
    the models' parameter vectors, and rebuilds an embedding's tables if its parameters differ.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        self._models, self._dtype = tuple(models), models[0].parameters.dtype
        self._input_shape = (models[0].architecture.inputs,)
        self._output_count = models[0].architecture.output.units
        self._parameters = [model.parameters for model in models]  # Keeps the addresses valid.
        self._idle_launches: list[Launch] = []

    def try_predict(self, inputs: Any) -> tuple[Array, bool] | None:
        """Return the (members, rows, outputs) outputs, and whether they and `inputs` are finite.

        Return None unless `inputs` is a small dense matrix and the models have one layout.
        """
        if (
            type(inputs) is not np.ndarray
            or inputs.shape[1:] != self._input_shape
            or not 0 < len(inputs) <= SMALL_BATCH_SIZE
            or not self._plan
        ):
            return None
        for model in self._models:
            model.check_parameters()
        try:
            launch = self._idle_launches.pop()
        except IndexError:  # None exists yet, or other threads hold them all.
            launch = self._create_launch(self._plan)
        out = np.empty((len(self._models), len(inputs), self._output_count), self._dtype)
        is_finite = launch(np.ascontiguousarray(inputs, self._dtype), out)
        self._idle_launches.append(launch)
        return out, is_finite

    @cached_property
    def _plan(self) -> ExecutionPlan | None:
        """The plan that all models share, if there is one."""
        first, *others = (
            get_plan(model.architecture, Workload(model.parameters.dtype, False, SMALL_BATCH_SIZE))
            for model in self._models
        )
        is_shared = all(
            plan.workload == first.workload
            and all(map(np.array_equal, plan.records, first.records, strict=True))
            for plan in others
        )
        return first if is_shared else None

    def _create_launch(self, plan: ExecutionPlan) -> Launch:
        """Return the kernel, bound to new working memory."""
        architecture, dtype = self._models[0].architecture, self._dtype
        workspace, layer = Workspace(architecture, plan, 1), architecture.layers[0]
        for parameters in self._parameters:
            workspace.check_parameters(parameters)
        memory = allocate_aligned_zeros(len(self._models) * workspace.memory.size, dtype)
        tensor_count = len(layer.shapes) if isinstance(layer, Embedding) else 0
        arguments = (
            memory.reshape(len(self._models), -1),
            *plan.records,
            np.array([parameters.ctypes.data for parameters in self._parameters], np.int64),
            int(np.count_nonzero(plan.blocks["tensor_index"] < tensor_count)),
        )
        # Calling one signature's entry point saves the dispatcher's typing of the arguments.
        examples = *arguments, np.empty((1, 1), dtype), np.empty((1, 1, 1), dtype)
        kernel: Any = get_kernel(predict_members, dtype)
        return partial(kernel.compile(tuple(map(typeof, examples))), *arguments)
