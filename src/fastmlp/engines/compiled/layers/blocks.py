"""A parameter block's gradient, and its update while the gradient is still in the cache."""

from fastmlp.engines.compiled.codegen.basic_kernel import omit_from_basic_kernel, select_formulas
from fastmlp.engines.compiled.codegen.host import PANEL_VECTORS
from fastmlp.engines.compiled.codegen.intrinsics import (
    Float64,
    Variable,
    for_range,
    intrinsic,
    switch,
)
from fastmlp.engines.compiled.codegen.ir_values import (
    IRValue,
    Matrix,
    Pointer,
    Value,
    offset_matrix,
)
from fastmlp.engines.compiled.codegen.jit import get_pointer, inline_function
from fastmlp.engines.compiled.codegen.prefetch import (
    READ,
    WRITE,
    clear_prefetches,
    queue_matrix_prefetch,
    queue_prefetch,
)
from fastmlp.engines.compiled.gemm.epilogue import IDENTITY, Epilogue
from fastmlp.engines.compiled.gemm.matrix_ops import (
    add_scaled_vector,
    multiply_elementwise,
    sum_rows,
    zero_columns,
)
from fastmlp.engines.compiled.gemm.sparse_gemm import L1_BLOCK_ROWS, queue_l1_block_prefetch
from fastmlp.engines.compiled.layers import csr, transposed_gradient
from fastmlp.engines.compiled.layers.dense import multiply_panel
from fastmlp.engines.compiled.layers.inputs import InputDescriptor
from fastmlp.engines.compiled.layers.packing import refresh_bfloat16_weights
from fastmlp.engines.compiled.layers.records import (
    BFLOAT16,
    BIAS,
    CSR,
    DENSE,
    EMBEDDING,
    FROZEN,
    GRADIENT,
    MASK,
    SIGNS,
    SKINNY,
    TRANSPOSED,
    WEIGHTS,
    MemoryLayout,
    NetworkLayout,
    ParameterBlock,
    RowBlock,
    ThreadWorkspace,
    get_bias,
    get_gradient_operands,
    get_packed_block,
    get_sparse_gemm_scratch,
)
from fastmlp.model.primitives import where
from fastmlp.model.updates import (
    UPDATE_RULES,
    OptimizerConstants,
    StepHyperparameters,
    UpdateRule,
    clip_to_sign,
    update_parameters,
)

MAX_FUSED_ROWS = 5  # Up to this many rows, a stored gradient costs more than its arithmetic.


@inline_function
def queue_block_prefetch(
    workspace: ThreadWorkspace,
    network: NetworkLayout,
    block_index: int,
    sample_count: int,
    buffer_count: int,
) -> None:
    """Queue the next GEMM's operands, and `buffer_count` packed buffers of the blocks before it."""
    layout, blocks, queue = network.memory, network.blocks, workspace.prefetch_queue
    block, stop = blocks[block_index], block_index + 1
    while stop < len(blocks) and blocks[stop].gemm_row:
        stop += 1
    next_block = blocks[min(stop, len(blocks) - 1)]
    (a, b), kind = get_gradient_operands(workspace, next_block), next_block.kind
    row_count, has_new_a = sample_count >> (kind == BFLOAT16), next_block.a != block.a
    uses_microkernel = (kind == DENSE) | (kind == SKINNY) | (kind == BFLOAT16)
    clear_prefetches(queue)
    if next_block.first_row == 0 and (uses_microkernel or kind == BIAS):
        queue_matrix_prefetch(queue, b, row_count, next_block.padded_column_count)
    if has_new_a and uses_microkernel:
        queue_matrix_prefetch(queue, a, row_count, next_block.row_count)
    if kind == TRANSPOSED:
        queue_l1_block_prefetch(
            get_sparse_gemm_scratch(workspace, layout),
            b,
            layout.panel_width,
            min(row_count, L1_BLOCK_ROWS),
        )
        if has_new_a:
            queue_prefetch(queue, READ, a.pointer, next_block.gemm_row_count * a.stride)
    if block.kind == TRANSPOSED:  # Its GEMM is too short to prefetch the moments too.
        buffer_count = min(buffer_count, 1)
    for index in range(block_index, stop):
        for buffer_index in range(buffer_count):
            start, width = get_packed_block(workspace.memory, layout, buffer_index, blocks[index])
            queue_prefetch(
                queue,
                WRITE if buffer_index == WEIGHTS else READ,
                start,
                blocks[index].row_count * width,
            )


@inline_function
def compute_gradient(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    block: ParameterBlock,
    sample_count: int,
    out: Matrix,
) -> None:
    """out = xᵀ δ over `sample_count` rows, or its transpose if `SKINNY`. For a bias, x is 1."""
    (a, b), column_count = get_gradient_operands(workspace, block), block.padded_column_count
    if block.kind == BIAS:
        sum_rows(b, out.pointer, sample_count, column_count)
    elif block.kind == TRANSPOSED:
        transposed_gradient.compute_gradient(workspace, layout, block, sample_count, out)
    else:
        j = 0
        while j < column_count:
            panel, width = offset_matrix(out, j), min(layout.panel_width, column_count - j)
            epilogue = Epilogue(get_bias(workspace, layout, -1), panel, IDENTITY, panel)
            multiply_panel(
                workspace,
                block.kind,
                Matrix(a.pointer, 1),
                a.stride,
                offset_matrix(b, j),
                epilogue,
                block.row_count,
                sample_count,
                width,
            )
            j += width
    if block.kind == SKINNY:  # The padding of x can be nonzero.
        zero_columns(out, block.row_count, block.column_count, column_count)


@inline_function
def accumulate_gradient(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    block: ParameterBlock,
    data: InputDescriptor,
    rows: RowBlock,
    microbatch_buffer: int,
    is_full_batch: bool,
) -> Matrix:
    """Add the gradient of `rows` to that of the batch's earlier chunks, and return the sum.

    `microbatch_buffer` is the index of the packed buffer with the first microbatch's gradient.
    """
    gradient = get_packed_block(workspace.memory, layout, GRADIENT, block)
    size = block.row_count * block.padded_column_count
    if block.kind == CSR:
        csr.accumulate_gradient(
            data, rows, block, get_gradient_operands(workspace, block)[1], gradient
        )
    elif layout.microbatch_count:
        for buffer_index in range(microbatch_buffer, microbatch_buffer + layout.microbatch_count):
            addend = get_packed_block(workspace.shared, layout, buffer_index, block)
            add_scaled_vector(gradient.pointer, addend.pointer, 1.0, size)
    elif block.kind != EMBEDDING and block.kind != FROZEN:
        chunk_gradient = Matrix(
            get_pointer(workspace.scratch, layout.block_gradient), gradient.stride
        )
        compute_gradient(workspace, layout, block, rows.size, chunk_gradient)
        if is_full_batch:
            gradient = chunk_gradient
        else:
            add_scaled_vector(gradient.pointer, chunk_gradient.pointer, 1.0, size)
    if block.has_mask:
        multiply_elementwise(
            gradient, get_packed_block(workspace.shared, layout, MASK, block), 1, size
        )
    return gradient


@inline_function
def can_fuse_gradient(layout: MemoryLayout, block: ParameterBlock, row_count: int) -> bool:
    """Return whether `update_block` should compute the gradient of a batch. No result differs."""
    is_plain_panel = (block.kind == DENSE) & (block.padded_column_count == layout.panel_width)
    return (
        is_plain_panel
        & (row_count <= MAX_FUSED_ROWS)
        & (block.has_mask + layout.microbatch_count == 0)
    )


@inline_function
def update_block(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    block: ParameterBlock,
    gradient: Matrix,
    rule_index: int,
    hyperparameters: StepHyperparameters,
    constants: OptimizerConstants,
    fused_row_count: int,
) -> float:
    """Update the weights and moments, and zero `gradient`. Return Σ w² before the update.

    If `fused_row_count` is nonzero, the gradient of that many rows is computed here instead.
    """
    x, delta = get_gradient_operands(workspace, block)
    weights, width = get_packed_block(workspace.memory, layout, WEIGHTS, block)
    squared_norm = _apply_update_rule(
        rule_index,
        weights,
        layout.packed_buffer_size,
        gradient.pointer,
        block.row_count * width,
        hyperparameters,
        constants,
        x,
        delta,
        fused_row_count,
    )
    if layout.has_signs:
        signs = get_packed_block(workspace.shared, layout, SIGNS, block).pointer
        _clip_to_signs(weights, signs, block.row_count * width)
    refresh_bfloat16_weights(workspace.memory, layout, block)
    return squared_norm


@omit_from_basic_kernel
@intrinsic
def _clip_to_signs(weights: Pointer, signs: Pointer, size: IRValue) -> None:
    for j in for_range(0, size, weights.lane_count):
        weights[j] = clip_to_sign(weights[j], signs[j])


@intrinsic
def _apply_update_rule(
    rule_index: IRValue,
    weights: Pointer,
    moment_stride: IRValue,
    gradient: Pointer,
    size: IRValue,
    hyperparameters: StepHyperparameters,
    constants: OptimizerConstants,
    x: Matrix,
    delta: Matrix,
    fused_row_count: IRValue,
) -> Float64:
    squared_norm, lane_count = Variable(weights.broadcast(0)), weights.lane_count
    columns = range(0, PANEL_VECTORS * lane_count, lane_count)

    def update_vector(rule: UpdateRule, j: Value, g: Value) -> None:
        moments = [weights + (k + 1) * moment_stride for k in range(rule.moment_count)]
        w, old_moments = weights[j], [moment[j] for moment in moments]
        squared_norm.value += w * w
        weights[j], new_moments = update_parameters(
            rule, w, g, old_moments, hyperparameters, constants
        )
        for moment, value in zip(moments, new_moments, strict=True):
            moment[j] = value

    fused_size = where(fused_row_count > 0, size, 0)
    for rule in switch(rule_index, select_formulas(UPDATE_RULES)):
        for i in for_range(0, fused_size // columns.stop):
            sums = [Variable(weights.broadcast(0)) for _ in columns]
            for row in for_range(0, fused_row_count):
                x_vector = weights.broadcast(x.get_row(row).load_scalar(i))
                for j, total in zip(columns, sums, strict=True):
                    total.value = x_vector.multiply_add(delta.get_row(row)[j], total.value)
            for j, total in zip(columns, sums, strict=True):
                update_vector(rule, i * columns.stop + j, total.value)
        for index in for_range(fused_size, size, lane_count):
            update_vector(rule, index, gradient[index])
            gradient[index] = 0
    return squared_norm.value.sum_lanes()
