"""A large layer's weight gradient, computed transposed: δᵀ x.

That makes δ the A operand, whose zeros `sparse_gemm` skips, and reads A along its rows. One GEMM
serves several adjacent blocks: the first of them runs it, and each transposes its own rows back.
"""

from fastmlp.engines.compiled.codegen.ir_values import Matrix, offset_matrix
from fastmlp.engines.compiled.codegen.jit import Buffer, get_pointer, inline_function, jit_function
from fastmlp.engines.compiled.codegen.prefetch import queue_matrix_prefetch
from fastmlp.engines.compiled.gemm.epilogue import IDENTITY, Epilogue, offset_epilogue
from fastmlp.engines.compiled.gemm.matrix_ops import (
    copy_to_padded,
    fill_buffer,
    transpose_matrix,
    zero_columns,
)
from fastmlp.engines.compiled.gemm.microkernel import multiply_panel
from fastmlp.engines.compiled.gemm.sparse_gemm import (
    L1_BLOCK_ROWS,
    estimate_density,
    is_sparse_enough,
    multiply_sparse,
    multiply_sparse_transpose,
)
from fastmlp.engines.compiled.layers.records import (
    TRANSPOSED_GEMM_ROWS,
    LayerLayout,
    MemoryLayout,
    ParameterBlock,
    RowBlock,
    ThreadWorkspace,
    get_bias,
    get_buffer_rows,
    get_gradient_operands,
    get_sparse_gemm_scratch,
)

MAX_ONE_HOT_DENSITY = 0.15  # Below this, skipping the zeros of x saves more than those of δ.


@inline_function
def transpose_delta(workspace: ThreadWorkspace, layer: LayerLayout, rows: RowBlock) -> None:
    out = Matrix(
        get_pointer(workspace.activations, layer.delta_transposed + rows.first_row),
        layer.delta_transposed_stride,
    )
    transpose_matrix(
        get_buffer_rows(workspace, layer.delta, layer.stride, rows),
        out,
        rows.size,
        layer.unit_count,
    )


@jit_function
def compute_gradient(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    block: ParameterBlock,
    sample_count: int,
    out: Matrix,
) -> None:
    """out = xᵀ δ, for one `TRANSPOSED` block."""
    product = Matrix(get_pointer(workspace.scratch, layout.transposed), layout.l1_block_width)
    delta, x = get_gradient_operands(workspace, block)
    if estimate_density(x, sample_count, block.row_count) < MAX_ONE_HOT_DENSITY:
        _compute_one_hot_gradient(workspace, block, sample_count, product.pointer, out)
        return
    if block.gemm_row == 0:
        epilogue = Epilogue(get_bias(workspace, layout, -1), product, IDENTITY, product)
        m, k, width, queue = (
            block.gemm_row_count,
            sample_count,
            layout.panel_width,
            workspace.prefetch_queue,
        )
        if is_sparse_enough(delta, m, k):
            multiply_sparse(
                get_sparse_gemm_scratch(workspace, layout), delta, x, width, epilogue, m, k
            )
        else:
            for j in range(0, layout.l1_block_width, width):
                queue_matrix_prefetch(queue, offset_matrix(x, j + width), k, width)
                multiply_panel(
                    delta, 1, offset_matrix(x, j), offset_epilogue(epilogue, j), m, k, width, queue
                )
    block_rows = offset_matrix(product, block.gemm_row * product.stride)
    transpose_matrix(block_rows, out, block.padded_column_count, block.row_count)
    zero_columns(out, block.row_count, block.column_count, block.padded_column_count)


@inline_function
def _compute_one_hot_gradient(
    workspace: ThreadWorkspace,
    block: ParameterBlock,
    sample_count: int,
    scratch: Buffer,
    out: Matrix,
) -> None:
    """out = xᵀ δ, for an x that is nearly all zeros. The shared product is not transposed."""
    product = Matrix(scratch, TRANSPOSED_GEMM_ROWS)
    if block.gemm_row == 0:
        delta = Matrix(get_pointer(workspace.activations, block.delta), block.delta_stride)
        fill_buffer(scratch, 0, block.row_count * product.stride)
        x = get_gradient_operands(workspace, block)[1]
        for j in range(0, block.gemm_row_count, L1_BLOCK_ROWS):
            multiply_sparse_transpose(
                x, offset_matrix(delta, j), offset_matrix(product, j), sample_count
            )
    copy_to_padded(offset_matrix(product, block.gemm_row), out, block.row_count, block.column_count)
