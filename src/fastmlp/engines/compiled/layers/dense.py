"""A dense layer's forward and backward pass. Rows are samples, and SIMD lanes span the units."""

from typing import NamedTuple

from fastmlp.engines.compiled.codegen.basic_kernel import omit_from_basic_kernel
from fastmlp.engines.compiled.codegen.ir_values import Matrix, offset_matrix
from fastmlp.engines.compiled.codegen.jit import get_pointer, inline_function, jit_function
from fastmlp.engines.compiled.codegen.prefetch import READ, queue_matrix_prefetch, queue_prefetch
from fastmlp.engines.compiled.gemm import bfloat16, microkernel
from fastmlp.engines.compiled.gemm.epilogue import (
    IDENTITY,
    MULTIPLY,
    RELU,
    RELU_BACKWARD,
    Epilogue,
    offset_epilogue,
)
from fastmlp.engines.compiled.gemm.gemv import multiply_vector
from fastmlp.engines.compiled.gemm.matrix_ops import (
    multiply_elementwise,
    sum_matrices,
    transpose_matrix,
    zero_columns,
)
from fastmlp.engines.compiled.gemm.skinny_gemm import multiply_by_transpose
from fastmlp.engines.compiled.gemm.sparse_gemm import (
    L1_BLOCK_ROWS,
    is_sparse_enough,
    multiply_sparse,
    queue_l1_block_prefetch,
)
from fastmlp.engines.compiled.layers import csr
from fastmlp.engines.compiled.layers.elementwise import (
    apply_dropout,
    compute_activation,
    scale_and_add,
)
from fastmlp.engines.compiled.layers.inputs import InputDescriptor
from fastmlp.engines.compiled.layers.records import (
    BFLOAT16,
    BFLOAT16_WEIGHTS,
    CSR,
    DENSE,
    EMBEDDING,
    SKINNY,
    LayerLayout,
    MemoryLayout,
    RowBlock,
    ThreadWorkspace,
    get_bias,
    get_buffer_rows,
    get_sparse_gemm_scratch,
)

MAX_DOT_PRODUCT_ROWS = 8  # Up to this many rows, transposing the weights costs more than it saves.


class DropoutState(NamedTuple):
    rate_factor: float  # Multiplies every layer's dropout rate.
    key: int
    row_offset: int  # From a row's index in the activation buffers to its index in the batch.


@inline_function
def multiply_panel(
    workspace: ThreadWorkspace,
    kind: int,
    a: Matrix,
    a_column_stride: int,
    b: Matrix,
    epilogue: Epilogue,
    m: int,
    k: int,
    n: int,
) -> None:
    """Run the GEMM microkernel in the precision of a layer or block of this `kind`."""
    if kind == BFLOAT16:
        bfloat16.multiply_panel(a, a_column_stride, b, epilogue, m, k, n, workspace.prefetch_queue)
    else:
        microkernel.multiply_panel(
            a, a_column_stride, b, epilogue, m, k, n, workspace.prefetch_queue
        )


@inline_function
def compute_preactivation(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    layer: LayerLayout,
    data: InputDescriptor,
    rows: RowBlock,
    x: Matrix,
) -> None:
    """Store z = x W + b in the layer's `a` buffer, or ReLU(z) with `fused_relu`."""
    if layer.kind == BFLOAT16:
        x = _pack_a_operand(workspace, layout, x, rows.size, layer.padded_input_count)
    epilogue = _get_forward_epilogue(workspace, layout, layer, rows)
    start = (
        _multiply_sparse_columns(workspace, layout, layer, x, epilogue, rows.size)
        if layout.l1_block_width
        else 0
    )
    uses_gemv = layer.has_unpacked_weights and layer.kind == DENSE and rows.size == 1
    step = layer.padded_unit_count if uses_gemv else layout.panel_width
    j = start
    while j < layer.padded_unit_count:  # Numba's `range` would divide by its step.
        width, panel_epilogue = min(step, layer.padded_unit_count - j), offset_epilogue(epilogue, j)
        if layer.has_unpacked_weights:
            weights = Matrix(get_pointer(workspace.shared, layer.weights + j), layer.unit_count)
        else:
            weights = Matrix(
                get_pointer(workspace.memory, layer.weights + j * layer.padded_input_count), width
            )
        if layer.kind == BFLOAT16:
            weights = offset_matrix(weights, BFLOAT16_WEIGHTS * layout.packed_buffer_size)
        if layout.uses_prefetch:  # The next panel.
            panel_size = layer.padded_input_count * width
            queue_prefetch(
                workspace.prefetch_queue,
                READ,
                get_pointer(weights.pointer, panel_size),
                panel_size >> (layer.kind == BFLOAT16),
            )
        if uses_gemv:
            index_buffer = get_pointer(workspace.scratch, layout.nonzeros)
            multiply_vector(
                x.pointer, weights, panel_epilogue, layer.input_count, width, index_buffer
            )
        elif layer.kind == CSR:
            csr.multiply_panel(
                data, rows, weights, panel_epilogue.addend, panel_epilogue.out, width
            )
        else:
            multiply_panel(
                workspace,
                layer.kind,
                x,
                1,
                weights,
                panel_epilogue,
                rows.size,
                layer.input_count,
                width,
            )
        j += width


@inline_function
def reduce_partial_products(
    workspace: ThreadWorkspace, layout: MemoryLayout, layer: LayerLayout, rows: RowBlock, x: Matrix
) -> None:
    """As `compute_preactivation`, where x W is the sum of `x` and the other shards' products."""
    shard_stride = layout.row_block_size * x.stride
    epilogue = _get_forward_epilogue(workspace, layout, layer, rows)
    sum_matrices(x, shard_stride, layout.shard_count, epilogue, rows.size, layer.padded_unit_count)


@inline_function
def _get_forward_epilogue(
    workspace: ThreadWorkspace, layout: MemoryLayout, layer: LayerLayout, rows: RowBlock
) -> Epilogue:
    z = get_buffer_rows(workspace, layer.a, layer.stride, rows)
    return Epilogue(
        get_bias(workspace, layout, layer.bias), z, RELU if layer.fused_relu else IDENTITY, z
    )


@jit_function
def _multiply_sparse_columns(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    layer: LayerLayout,
    x: Matrix,
    epilogue: Epilogue,
    row_count: int,
) -> int:
    """Compute the leading columns of x W with `sparse_gemm` if it is faster. Return their count."""
    column_count = _count_sparse_columns(
        layout, layer, x, row_count, layer.input_count, layer.padded_unit_count
    )
    scratch, panel_stride = (
        get_sparse_gemm_scratch(workspace, layout),
        layout.panel_width * layer.padded_input_count,
    )
    for j in range(0, column_count, layout.l1_block_width):
        weights = Matrix(
            get_pointer(workspace.memory, layer.weights + j * layer.padded_input_count),
            layout.panel_width,
        )
        next_weights = offset_matrix(weights, layout.l1_block_width * layer.padded_input_count)
        queue_l1_block_prefetch(scratch, next_weights, panel_stride, L1_BLOCK_ROWS)
        multiply_sparse(
            scratch,
            x,
            weights,
            panel_stride,
            offset_epilogue(epilogue, j),
            row_count,
            layer.input_count,
        )
    return column_count


@inline_function
def _count_sparse_columns(
    layout: MemoryLayout, layer: LayerLayout, a: Matrix, m: int, k: int, n: int
) -> int:
    """Return how many of the `n` output columns of a GEMM `sparse_gemm` should compute."""
    if layer.kind == DENSE and 0 < layout.l1_block_width <= n and is_sparse_enough(a, m, k):
        return n - n % layout.l1_block_width
    return 0


@inline_function
def apply_activation(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    layer: LayerLayout,
    rows: RowBlock,
    dropout: DropoutState,
) -> None:
    """Replace a hidden layer's z with its output. In training, also store its derivative by z."""
    a, width = get_buffer_rows(workspace, layer.a, layer.stride, rows), layer.padded_unit_count
    is_training = layer.delta >= 0
    # Prediction discards the derivative, in a scratch row that the forward pass does not use.
    derivative = (
        get_buffer_rows(workspace, layer.delta, layer.stride, rows)
        if is_training
        else Matrix(get_pointer(workspace.scratch, layout.grad_output), 0)
    )
    compute_activation(layer.activation_index, a, a, derivative, rows.size, width)
    rate = layer.dropout_rate * dropout.rate_factor
    if rate:
        first_row = dropout.row_offset + rows.first_row
        apply_dropout(
            a, derivative, rate, dropout.key, first_row, layer.first_unit_index, rows.size, width
        )
    if layer.residual_scale:
        x = get_buffer_rows(workspace, layer.x, layer.x_stride, rows)
        scale_and_add(
            a, layer.residual_scale, x, min(layer.input_count, layer.unit_count), rows.size, width
        )
        if is_training and layer.residual_scale != 1:
            scale_and_add(derivative, layer.residual_scale, x, 0, rows.size, width)


@omit_from_basic_kernel
@inline_function
def pack_gradient_operands(workspace: ThreadWorkspace, layer: LayerLayout, rows: RowBlock) -> None:
    """Pack the layer's x and δ to bfloat16, for the GEMM of its weight gradient."""
    row_pairs = RowBlock(rows.indices, rows.size, rows.first_row // 2)
    for source, packed, stride, width in (
        (layer.x, layer.x_bfloat16, layer.x_stride, layer.padded_input_count),
        (layer.delta, layer.delta_bfloat16, layer.stride, layer.padded_unit_count),
    ):
        out = get_buffer_rows(workspace, packed, stride, row_pairs)
        bfloat16.pack_row_pairs(
            get_buffer_rows(workspace, source, stride, rows), out, rows.size, width
        )


@inline_function
def backpropagate_delta(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    layer: LayerLayout,
    previous: LayerLayout,
    rows: RowBlock,
    chunk_size: int,
) -> None:
    """Compute the `previous` layer's δ: its derivative times (δ Wᵀ + the shortcut's gradient)."""
    m, k, n = rows.size, layer.unit_count, layer.padded_input_count
    delta = get_buffer_rows(workspace, layer.delta, layer.stride, rows)
    grad_output = Matrix(
        get_pointer(workspace.scratch, layout.grad_output), layout.grad_output_stride
    )
    if layer.kind == BFLOAT16:
        delta = _pack_a_operand(workspace, layout, delta, m, layer.padded_unit_count)
    if layer.residual_scale:
        zero_columns(grad_output, m, min(layer.input_count, k), n)
    derivative = get_buffer_rows(workspace, previous.delta, previous.stride, rows)
    out, epilogue_kind, factors = derivative, MULTIPLY, derivative
    if previous.residual_scale:  # Its own shortcut needs the gradient by its output.
        out, epilogue_kind = grad_output, IDENTITY
    elif previous.fused_relu:
        epilogue_kind, factors = (
            RELU_BACKWARD,
            get_buffer_rows(workspace, previous.a, previous.stride, rows),
        )
    elif previous.kind == EMBEDDING:  # It has no activation.
        epilogue_kind = IDENTITY
    addend = grad_output if layer.residual_scale else get_bias(workspace, layout, -1)
    j, sparse_column_count = 0, _count_sparse_columns(layout, layer, delta, m, k, n)
    # This adds in another order, so it must depend on the chunk and not on the thread's rows.
    max_dot_product_rows = min(
        MAX_DOT_PRODUCT_ROWS, layout.lane_count, layer.padded_unit_count >> 3
    )
    if layer.kind == DENSE and chunk_size <= max_dot_product_rows:
        panels, j = get_pointer(workspace.memory, layer.weights), n
        epilogue = Epilogue(addend, out, epilogue_kind, factors)
        multiply_by_transpose(delta, panels, epilogue, m, layer.padded_unit_count, n)
    while j < n:
        width = layout.l1_block_width if j < sparse_column_count else min(layout.panel_width, n - j)
        weights = _transpose_weights(workspace, layout, layer, j, width)
        epilogue = offset_epilogue(Epilogue(addend, out, epilogue_kind, factors), j)
        if layout.uses_prefetch and epilogue_kind != IDENTITY:
            queue_matrix_prefetch(workspace.prefetch_queue, epilogue.factors, m, width)
        if j < sparse_column_count:
            multiply_sparse(
                get_sparse_gemm_scratch(workspace, layout),
                delta,
                weights,
                layout.panel_width,
                epilogue,
                m,
                k,
            )
        else:
            multiply_panel(workspace, layer.kind, delta, 1, weights, epilogue, m, k, width)
        j += width
    if previous.residual_scale:
        multiply_elementwise(derivative, grad_output, m, previous.padded_unit_count)


@inline_function
def _transpose_weights(
    workspace: ThreadWorkspace, layout: MemoryLayout, layer: LayerLayout, start: int, count: int
) -> Matrix:
    """Return `count` columns of Wᵀ from `start`. A copy per thread costs less than sharing one."""
    if layer.kind == SKINNY:
        return Matrix(
            get_pointer(workspace.memory, layer.weights + start), layer.padded_input_count
        )
    out = Matrix(get_pointer(workspace.scratch, layout.transposed), count)
    j = 0
    while j < layer.padded_unit_count:
        width = min(layout.panel_width, layer.padded_unit_count - j)
        source = get_pointer(
            workspace.memory, layer.weights + j * layer.padded_input_count + start * width
        )
        transpose_matrix(Matrix(source, width), offset_matrix(out, j * count), count, width)
        if layout.uses_prefetch and start + count < layer.padded_input_count:
            queue_prefetch(
                workspace.prefetch_queue, READ, get_pointer(source, count * width), count * width
            )
        j += width
    if layer.kind == BFLOAT16:
        bfloat16.pack_row_pairs(out, out, layer.unit_count, count)
    return out


@inline_function
def _pack_a_operand(
    workspace: ThreadWorkspace, layout: MemoryLayout, a: Matrix, m: int, k: int
) -> Matrix:
    """Return a bfloat16 copy of `a`, in the scratch area."""
    out = Matrix(get_pointer(workspace.scratch, layout.bfloat16_a), layout.bfloat16_a_stride)
    bfloat16.pack_column_pairs(a, out, m, k)
    return out
