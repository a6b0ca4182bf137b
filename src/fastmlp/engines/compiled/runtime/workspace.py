"""The working memory of one network."""

import numpy as np

from fastmlp.engines.compiled.codegen.host import CACHE_LINE_BYTES
from fastmlp.engines.compiled.codegen.kernel_cache import get_kernel
from fastmlp.engines.compiled.layers.packing import pack_all_blocks
from fastmlp.engines.compiled.layers.records import MASK, SIGNS
from fastmlp.engines.compiled.runtime.planning import ExecutionPlan
from fastmlp.engines.compiled.runtime.thread_tuner import ThreadTuner
from fastmlp.model.architecture import Architecture
from fastmlp.model.primitives import Array


class Workspace:
    tuner: ThreadTuner | None = None  # Kept with the memory, so that its timings span short runs.

    def __init__(self, architecture: Architecture, plan: ExecutionPlan, thread_count: int) -> None:
        self.plan, self.thread_count = plan, thread_count
        self._parameter_count, dtype, layout = architecture.size, plan.workload.dtype, plan.layout
        replica_count = thread_count if layout.microbatch_count else 1
        self.memory = allocate_aligned_zeros(
            replica_count * layout.scratch + thread_count * layout.scratch_size, dtype
        )
        self.kernel_arguments = self.memory, *plan.records
        if architecture.masks and plan.workload.is_training:
            flat_mask = np.ones(architecture.size, dtype)
            views = architecture.split(flat_mask)
            for index, mask in architecture.masks:
                views[index]["weights"][...] = mask
            self.pack_vector(flat_mask, MASK)
        if architecture.signs is not None and plan.workload.is_training:
            self.pack_vector(architecture.signs.astype(dtype), SIGNS)

    def pack_vector(self, flat: Array, buffer_index: int) -> None:
        """Copy `flat`, which has one value per parameter, into a packed buffer."""
        self.check_parameters(flat)
        get_kernel(pack_all_blocks, flat.dtype)(*self.kernel_arguments, flat, buffer_index)

    def check_parameters(self, parameters: Array) -> None:
        if (
            parameters.shape != (self._parameter_count,)
            or parameters.dtype != self.memory.dtype
            or not parameters.flags.carray
        ):
            raise ValueError(
                f"parameters must be a writable, contiguous {self.memory.dtype} array of shape "
                f"({self._parameter_count},), got {parameters.dtype} of shape {parameters.shape}."
            )


def allocate_aligned_zeros(size: int, dtype: np.dtype[np.floating]) -> Array:
    """Return `size` zeros that start on a cache line."""
    buffer = np.zeros(size + CACHE_LINE_BYTES // dtype.itemsize, dtype)
    return buffer[-buffer.ctypes.data % CACHE_LINE_BYTES // dtype.itemsize :][:size]
