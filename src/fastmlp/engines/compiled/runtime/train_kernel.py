"""The training kernel: many steps in one call, on all threads of a team.

A chunk of a batch passes through a list of stages, with a barrier between them. There are three
ways to divide the work, and the plan chooses one from the network and the batch size:

- By rows. The tasks partition the rows for the forward and backward pass, and then the parameter
  blocks for their gradients and updates.
- By replicas, for a small network, where exchanging activations would take longer than the
  arithmetic. Each task has a replica of the network and runs fixed microbatches, and only their
  gradients are exchanged. Every replica applies the full update.
- By shards, for few rows through large layers: see `sharding`.

A replica or a shard reads no other task's weights, so it continues from its update to the next
chunk without a barrier. In all cases, no sum depends on the thread count, so no result does.
"""

from fastmlp.engines.compiled.codegen.jit import Buffer, get_pointer, inline_function, jit_function
from fastmlp.engines.compiled.gemm.matrix_ops import fill_buffer
from fastmlp.engines.compiled.layers.inputs import (
    RawDescriptor,
    parse_descriptor,
)
from fastmlp.engines.compiled.layers.packing import pack_blocks, unpack_blocks
from fastmlp.engines.compiled.layers.records import (
    FIRST_MOMENT,
    GRADIENT,
    MICROBATCH_GRADIENTS,
    WEIGHTS,
    MemoryLayout,
    NetworkLayout,
    ThreadWorkspace,
    get_packed_block,
)
from fastmlp.engines.compiled.runtime.parallel import (
    ThreadTeam,
    claim_task,
    wait_at_barrier,
)
from fastmlp.engines.compiled.runtime.planning import MAX_MICROBATCH_COUNT
from fastmlp.engines.compiled.runtime.stages import (
    NO_UPDATE,
    Chunk,
    TrainingRun,
    propagate_rows,
    update_blocks,
)
from fastmlp.engines.compiled.runtime.subnormals import (
    FLUSH_TO_ZERO,
    get_float_mode,
    set_float_mode,
)
from fastmlp.model.updates import OptimizerConstants

PACK, TRAIN, UNPACK, DONE = range(4)
"""The phases of a run. `TRAIN` repeats for each stage of each chunk."""


def run_steps(
    counters: Buffer,
    thread_index: int,
    thread_count: int,
    memory: Buffer,
    layouts: Buffer,
    layers: Buffer,
    embedding_inputs: Buffer,
    blocks: Buffer,
    raw_descriptor: RawDescriptor,
    run_arrays: tuple[Buffer, ...],
    rule_index: int,
    constants: tuple[float, ...],
    step_index: int,
    start: int,
    stop: int,
) -> int:
    """Train from position `start` in step `step_index`, until a chunk ends at or past `stop`.

    `run_arrays` are the array fields of `TrainingRun`. Return the position that was reached.
    """
    float_mode = get_float_mode()
    set_float_mode(float_mode | FLUSH_TO_ZERO)
    network = NetworkLayout(layouts[0], layers, get_pointer(embedding_inputs, 0), blocks)
    data, run = (
        parse_descriptor(raw_descriptor),
        TrainingRun(rule_index, OptimizerConstants(*constants), *run_arrays),
    )
    team = ThreadTeam(get_pointer(counters, 0), thread_index, thread_count)
    layout, barrier_count, row_count = network.memory, 0, len(run.row_indices)
    has_replicas, stage_index = layout.microbatch_count > 0, 0
    owns_weights = has_replicas or run.stages[0].task_stride > 0
    next_chunk = chunk = _get_chunk(layout, run, start, step_index, MICROBATCH_GRADIENTS)
    phase = PACK if start == 0 else TRAIN if start < row_count else UNPACK
    while phase != DONE:
        ends_chunk = stage_index == len(run.stages) - 1
        if ends_chunk:
            next_chunk = _get_next_chunk(layout, run, chunk)
        starts_next_chunk = ends_chunk and owns_weights and next_chunk.position < stop
        splits_by_thread = phase == TRAIN and stage_index == 0 and not owns_weights
        task_count = thread_count if splits_by_thread else len(run.task_bounds)
        barrier_count, finished_count = barrier_count + task_count, 0
        for attempt in range(task_count):
            task, finished_count = claim_task(
                team, attempt, task_count, finished_count, barrier_count
            )
            if task < 0:
                continue
            workspace = _get_thread_workspace(memory, layout, task * has_replicas, thread_index)
            is_primary = task == 0 or not has_replicas  # Other replicas report no results.
            if phase == TRAIN:
                for is_next in range(1 + starts_next_chunk):
                    stage = run.stages[0 if is_next else stage_index]
                    stage_chunk = next_chunk if is_next else chunk
                    if stage.forward_stop or stage.backward_stop:
                        propagate_rows(
                            workspace, network, data, run, stage_chunk, stage, task, task_count
                        )
                    if stage.update_index >= 0 and (is_primary or run.rule_index != NO_UPDATE):
                        update_blocks(
                            workspace, network, data, run, stage_chunk, stage, task, is_primary
                        )
            elif phase == PACK:
                _pack_state(workspace.memory, network, run, task)
            elif is_primary:
                _unpack_state(workspace.memory, network, run, task)
        wait_at_barrier(team, finished_count, barrier_count)
        if phase != TRAIN:
            phase = TRAIN if phase == PACK else DONE
        elif not ends_chunk:
            stage_index += 1
        else:
            chunk, stage_index = next_chunk, int(starts_next_chunk)
            if chunk.position >= stop:
                phase = UNPACK if chunk.position == row_count else DONE
    if thread_index == 0:
        run.position[0] = chunk.position
    set_float_mode(float_mode)
    return chunk.position


@inline_function
def _get_chunk(
    layout: MemoryLayout, run: TrainingRun, position: int, step_index: int, microbatch_buffer: int
) -> Chunk:
    start, stop = run.steps[step_index - 1].end if step_index else 0, run.steps[step_index].end
    size = min(layout.chunk_size, stop - position)
    return Chunk(position, size, step_index, stop - start, position - start, microbatch_buffer)


@inline_function
def _get_next_chunk(layout: MemoryLayout, run: TrainingRun, chunk: Chunk) -> Chunk:
    position = chunk.position + chunk.size
    starts_step = chunk.batch_offset + chunk.size == chunk.batch_size and position < len(
        run.row_indices
    )
    buffer_offset = layout.microbatch_count * (chunk.microbatch_buffer == MICROBATCH_GRADIENTS)
    return _get_chunk(
        layout, run, position, chunk.step_index + starts_step, MICROBATCH_GRADIENTS + buffer_offset
    )


@inline_function
def _get_thread_workspace(
    memory: Buffer, layout: MemoryLayout, replica_index: int, thread_index: int
) -> ThreadWorkspace:
    replica = get_pointer(memory, replica_index * (layout.scratch + layout.scratch_size))
    scratch = get_pointer(
        replica,
        layout.scratch + (0 if layout.microbatch_count else thread_index * layout.scratch_size),
    )
    return ThreadWorkspace(
        replica,
        get_pointer(replica, layout.activations),
        scratch,
        get_pointer(scratch, layout.prefetch_queue),
        get_pointer(memory, 0),
        memory.itemsize,
    )


@jit_function
def _pack_state(memory: Buffer, network: NetworkLayout, run: TrainingRun, task: int) -> None:
    """Pack the parameters and moments of the task's blocks."""
    start, stop = run.task_bounds[task, 0], run.task_bounds[task, -1]
    for buffer_index in range(1 + len(run.moments) * (run.rule_index != NO_UPDATE)):
        pack_blocks(memory, network, start, stop, _get_flat_vector(run, buffer_index), buffer_index)


@jit_function
def _unpack_state(memory: Buffer, network: NetworkLayout, run: TrainingRun, task: int) -> None:
    """Unpack the results of the task's blocks, and zero the accumulators for the next run."""
    start, stop = run.task_bounds[task, 0], run.task_bounds[task, -1]
    if task == 0:
        _reduce_partial_sums(run.partial_sums, run.totals)
    if run.rule_index == NO_UPDATE:
        unpack_blocks(memory, network, start, stop, get_pointer(run.moments, 0), GRADIENT)
        for index in range(start, stop):
            gradient, width = get_packed_block(
                memory, network.memory, GRADIENT, network.blocks[index]
            )
            fill_buffer(gradient, 0, network.blocks[index].row_count * width)
    else:
        for buffer_index in range(1 + len(run.moments)):
            unpack_blocks(
                memory, network, start, stop, _get_flat_vector(run, buffer_index), buffer_index
            )


@inline_function
def _get_flat_vector(run: TrainingRun, buffer_index: int) -> Buffer:
    """Return the parameters or the moment that a packed buffer mirrors."""
    moment = get_pointer(run.moments, (buffer_index - FIRST_MOMENT) * len(run.parameters))
    return get_pointer(run.parameters, 0) if buffer_index == WEIGHTS else moment


@inline_function
def _reduce_partial_sums(partial_sums: Buffer, totals: Buffer) -> None:
    for epoch in range(len(totals)):
        totals[epoch, 0] = totals[epoch, 1] = 0
        for row in range(len(partial_sums)):
            totals[epoch, int(row >= MAX_MICROBATCH_COUNT)] += partial_sums[row, epoch]
            partial_sums[row, epoch] = 0
