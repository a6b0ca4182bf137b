"""One task's work in a stage of the training kernel: the passes, the gradients and the update."""

from typing import NamedTuple

from fastmlp.engines.compiled.codegen.ir_values import Matrix
from fastmlp.engines.compiled.codegen.jit import Buffer, get_pointer, inline_function
from fastmlp.engines.compiled.codegen.prefetch import clear_prefetches
from fastmlp.engines.compiled.gemm.matrix_ops import sum_elements
from fastmlp.engines.compiled.layers import embedding
from fastmlp.engines.compiled.layers.blocks import (
    accumulate_gradient,
    can_fuse_gradient,
    compute_gradient,
    queue_block_prefetch,
    update_block,
)
from fastmlp.engines.compiled.layers.dense import DropoutState
from fastmlp.engines.compiled.layers.inputs import (
    InputDescriptor,
    queue_row_prefetch,
)
from fastmlp.engines.compiled.layers.passes import (
    compute_output_delta,
    run_backward_pass,
    run_forward_pass,
)
from fastmlp.engines.compiled.layers.records import (
    EMBEDDING,
    FROZEN,
    GRADIENT,
    MemoryLayout,
    NetworkLayout,
    RowBlock,
    Stage,
    ThreadWorkspace,
    get_buffer_rows,
    get_packed_block,
)
from fastmlp.engines.compiled.runtime.parallel import (
    get_partition_start,
)
from fastmlp.engines.compiled.runtime.planning import MAX_MICROBATCH_COUNT
from fastmlp.model.updates import OptimizerConstants, StepHyperparameters

MAX_UNPREFETCHED_ROWS = 8  # Up to this count, a gradient's GEMM is too short to hide prefetches.
NO_UPDATE = -1  # The `rule_index` that computes a gradient only.


class TrainingRun(NamedTuple):
    rule_index: int
    constants: OptimizerConstants
    parameters: Buffer
    moments: Buffer  # With `NO_UPDATE`, one row that receives the gradient.
    row_indices: Buffer
    steps: Buffer
    parameter_group_scales: Buffer
    stages: Buffer  # Of `Stage` records.
    task_bounds: Buffer  # A row per task: its first block, then the stop of each update's blocks.
    partial_sums: Buffer  # By epoch: a row per microbatch for the loss, then per block for L2.
    totals: Buffer  # (epochs, 2): the loss and the L2 penalty, summed at the end of the run.
    position: Buffer  # One element: the return value, which a KeyboardInterrupt would discard.


class Chunk(NamedTuple):
    position: int  # In `TrainingRun.row_indices`.
    size: int
    step_index: int
    batch_size: int
    batch_offset: int  # The batch's rows in earlier chunks.
    # The packed buffer of the first microbatch's gradient. It alternates between two sets, because
    # a replica may still be reading the previous chunk's.
    microbatch_buffer: int


@inline_function
def propagate_rows(
    workspace: ThreadWorkspace,
    network: NetworkLayout,
    data: InputDescriptor,
    run: TrainingRun,
    chunk: Chunk,
    stage: Stage,
    task: int,
    task_count: int,
) -> None:
    """Run the stage's passes on the task's part of `chunk`, and a microbatch's gradient too."""
    layout, step = network.memory, run.steps[chunk.step_index]
    first_layer = task * stage.task_stride
    if not stage.computes_loss:
        task, task_count = 0, 1  # All rows.
    partition_count, shift = layout.microbatch_count or task_count, layout.row_alignment_log2
    group_count = (chunk.size + (1 << shift) - 1) >> shift
    for partition in range(
        get_partition_start(partition_count, task, task_count),
        get_partition_start(partition_count, task + 1, task_count),
    ):
        start = get_partition_start(group_count, partition, partition_count) << shift
        stop = get_partition_start(group_count, partition + 1, partition_count) << shift
        rows = RowBlock(
            get_pointer(run.row_indices, chunk.position + start),
            max(0, min(chunk.size, stop) - start),
            0 if layout.microbatch_count else start,
        )
        remaining_count = len(run.row_indices) - chunk.position - start
        if layout.uses_prefetch and stage.forward_start == 0 < stage.forward_stop:
            clear_prefetches(workspace.prefetch_queue)
            queue_row_prefetch(  # The same partition of the next chunk.
                workspace,
                network.layers[0],
                data.values,
                get_pointer(rows.indices, chunk.size),
                min(rows.size, remaining_count - chunk.size),
            )
        dropout = DropoutState(step.dropout, step.key, chunk.batch_offset + start - rows.first_row)
        run_forward_pass(
            workspace,
            network,
            data,
            rows,
            dropout,
            remaining_count - rows.size,
            first_layer + stage.forward_start,
            first_layer + stage.forward_stop,
        )
        if stage.computes_loss:
            compute_output_delta(workspace, network, data, rows, step.scale)
        run_backward_pass(
            workspace,
            network,
            rows,
            chunk.size,
            first_layer + stage.backward_start,
            first_layer + stage.backward_stop,
        )
        if layout.microbatch_count:
            _accumulate_loss(workspace, layout, run, chunk, partition, rows.size)
            for index in range(len(network.blocks)):
                out = get_packed_block(
                    workspace.shared,
                    layout,
                    chunk.microbatch_buffer + partition,
                    network.blocks[index],
                )
                compute_gradient(workspace, layout, network.blocks[index], rows.size, out)


@inline_function
def _accumulate_loss(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    run: TrainingRun,
    chunk: Chunk,
    microbatch_index: int,
    row_count: int,
) -> None:
    loss = sum_elements(get_pointer(workspace.activations, layout.losses), row_count)
    run.partial_sums[microbatch_index, run.steps[chunk.step_index].epoch] += chunk.batch_size * loss


@inline_function
def update_blocks(
    workspace: ThreadWorkspace,
    network: NetworkLayout,
    data: InputDescriptor,
    run: TrainingRun,
    chunk: Chunk,
    stage: Stage,
    task: int,
    reports_penalty: bool,
) -> None:
    """Accumulate the gradients of the task's blocks, and update them if `chunk` ends its batch."""
    layout, layer, step = network.memory, network.layers[0], run.steps[chunk.step_index]
    rows = RowBlock(get_pointer(run.row_indices, chunk.position), chunk.size, 0)
    applies_update = (
        chunk.batch_offset + chunk.size == chunk.batch_size and run.rule_index != NO_UPDATE
    )
    has_embedding = task == 0 and layer.kind == EMBEDDING
    if task == 0 and stage.update_index == 0 and not layout.microbatch_count:
        _accumulate_loss(workspace, layout, run, chunk, 0, chunk.size)
    if has_embedding:
        embedding.accumulate_gradients(
            embedding.get_tables(workspace.memory, network),
            get_buffer_rows(workspace, layer.x, layer.x_stride, rows),
            get_buffer_rows(workspace, layer.delta, layer.stride, rows),
            rows.size,
            GRADIENT * layout.packed_buffer_size,
        )
    is_full_batch = applies_update and not chunk.batch_offset
    bounds = get_pointer(run.task_bounds, task * run.task_bounds.shape[1] + stage.update_index)
    for index in range(bounds[0], bounds[1]):
        block = network.blocks[index]
        if layout.uses_prefetch and not block.gemm_row and rows.size > MAX_UNPREFETCHED_ROWS:
            queue_block_prefetch(
                workspace, network, index, rows.size, (1 + len(run.moments)) * applies_update
            )
        fused_row_count = rows.size * (is_full_batch & can_fuse_gradient(layout, block, rows.size))
        gradient = Matrix(workspace.scratch, 0)  # Not read if the gradient is fused.
        if not fused_row_count:
            gradient = accumulate_gradient(
                workspace, layout, block, data, rows, chunk.microbatch_buffer, is_full_batch
            )
        if applies_update and block.kind != FROZEN:
            scales = get_pointer(run.parameter_group_scales, 3 * block.tensor_index)
            hyperparameters = StepHyperparameters(
                step.learning_rate * scales[0],
                step.l2_penalty * scales[1],
                step.weight_decay * scales[2],
            )
            squared_norm = update_block(
                workspace,
                layout,
                block,
                gradient,
                run.rule_index,
                hyperparameters,
                run.constants,
                fused_row_count,
            )
            if hyperparameters.l2_penalty and reports_penalty:
                penalty = chunk.batch_size * hyperparameters.l2_penalty / 2 * squared_norm
                run.partial_sums[MAX_MICROBATCH_COUNT + index, step.epoch] += penalty
    if has_embedding and applies_update:
        embedding.build_tables(embedding.get_tables(workspace.memory, network))
