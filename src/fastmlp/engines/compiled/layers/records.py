"""The records that describe the working memory to kernels. Offsets count elements; -1 is absent.

The memory starts with packed buffers of identical layout: the parameters, and further values per
parameter. A packed matrix is a sequence of contiguous panels, zero-padded to full vectors in both
dimensions. Then come the activation buffers, with one row per row of a chunk, and a scratch area
per thread. With microbatches, each thread has a replica of all of this instead.
"""

from typing import NamedTuple

from fastmlp.engines.compiled.codegen.ir_values import Matrix
from fastmlp.engines.compiled.codegen.jit import Buffer, get_pointer, inline_function
from fastmlp.engines.compiled.gemm.sparse_gemm import SparseGemmScratch

WEIGHTS, FIRST_MOMENT, SECOND_MOMENT, GRADIENT, MASK, SIGNS, BFLOAT16_WEIGHTS = range(7)
MICROBATCH_GRADIENTS = 7
"""Indices of the packed buffers. From `MICROBATCH_GRADIENTS` on, each microbatch has one."""

DENSE, SKINNY, BFLOAT16, CSR, EMBEDDING, REDUCTION, BIAS, TRANSPOSED, FROZEN = range(9)
"""Kinds of layer and parameter block: see `skinny_gemm`, `bfloat16`, `csr` and `embedding`.

A `REDUCTION` layer sums the partial products of all shards (see `sharding`). Only blocks can be
`BIAS`, `TRANSPOSED` (see `transposed_gradient`), or `FROZEN` (not trained).
"""

HEAD_ROWS = 48
"""Rows whose losses are computed at once: a multiple of every lane count and tile height."""

TRANSPOSED_GEMM_ROWS = 128
"""Rows of δᵀ in one GEMM of a transposed gradient, each of which reuses a cached block of x."""


class MemoryLayout(NamedTuple):
    lane_count: int
    panel_width: int
    l1_block_width: int  # 0 disables `sparse_gemm`.
    row_alignment_log2: int  # Of a thread's first row in a chunk: for bfloat16 pairs, or for δᵀ.
    packed_buffer_size: int
    chunk_size: int  # The most rows per gradient computation.
    row_block_size: int  # The most rows that one thread passes through the layers at once.
    # If nonzero, each chunk is split into this many microbatches, and the thread that runs one also
    # computes its gradient. For a small network, gradients are less to exchange than activations.
    microbatch_count: int
    shard_count: int  # If nonzero, the hidden units are split into this many shards.
    uses_prefetch: int
    loss_index: int
    loss_setting: float
    has_softmax: int
    has_signs: int
    # Offsets from the start of the memory:
    zeros: int
    embedding_tables: int  # Scaled, unscaled, and the gradient of the scaled tables.
    activations: int
    scratch: int
    scratch_size: int
    # An offset in the activation buffers:
    losses: int
    # Offsets in the scratch area:
    grad_output: int
    grad_output_stride: int
    bfloat16_a: int  # A GEMM's A operand, packed.
    bfloat16_a_stride: int
    transposed: int  # A panel of Wᵀ, or some rows of a transposed gradient.
    partial_sums: int  # Of `sparse_gemm`.
    prefetch_queue: int
    nonzeros: int  # The masks of `sparse_gemm`, or the indices of `gemv`.
    row_indices: int  # Of a row block, if the caller passed none.
    block_gradient: int
    head: int


class LayerLayout(NamedTuple):
    kind: int
    input_count: int
    unit_count: int
    padded_input_count: int
    padded_unit_count: int
    first_unit_index: int  # Counted through all layers, for dropout.
    has_unpacked_weights: int  # If so, `weights` is an offset in the flat parameter vector.
    # Offsets in a packed buffer. For an embedding: base, shift and scale.
    weights: int
    bias: int
    scale: int
    # Offsets in the activation buffers:
    x: int
    x_stride: int
    a: int
    delta: int  # Unless `fused_relu`, it holds the activation's derivative until the backward pass.
    stride: int  # Of `a` and `delta`.
    x_bfloat16: int  # x and δ, packed in pairs of rows.
    delta_bfloat16: int
    delta_transposed: int = -1
    delta_transposed_stride: int = 0  # Nonzero if the gradient is computed transposed.
    reads_inputs: int = False  # Whether it is the first layer, or a shard of it.
    activation_index: int = 0
    fused_relu: int = False  # Whether GEMM epilogues apply the activation, forward and backward.
    calls_activation: int = False  # Whether `apply_activation` runs after the GEMM.
    has_mask: int = False
    dropout_rate: float = 0.0
    residual_scale: float = 0.0


class Stage(NamedTuple):
    """What a task does with a chunk between two barriers, in the order of the fields."""

    forward_start: int = 0  # Indices of layers.
    forward_stop: int = 0
    computes_loss: int = False  # Only such a stage divides the chunk's rows among the tasks.
    backward_start: int = 0
    backward_stop: int = 0
    update_index: int = -1  # The column of the task's bounds at which its blocks start, if any.
    task_stride: int = 0  # Each further task's layers are this many indices later.


class NetworkLayout(NamedTuple):
    memory: MemoryLayout
    layers: Buffer  # Of `LayerLayout` records.
    embedding_inputs: Buffer  # See `embedding`.
    blocks: Buffer  # Of `ParameterBlock` records.


class ParameterBlock(NamedTuple):
    """Some rows of a panel. A dense block's gradient is aᵀ @ b, of two activation buffers."""

    kind: int
    tensor_index: int
    flat_offset: int
    packed_offset: int
    row_count: int
    column_count: int
    padded_column_count: int
    flat_stride: int = 0
    a: int = 0
    a_stride: int = 0
    b: int = 0
    b_stride: int = 0
    first_row: int = 0  # In its panel.
    has_mask: int = False
    gemm_row: int = 0  # If `TRANSPOSED`: its first row in the GEMM that it shares with others...
    gemm_row_count: int = 0  # ...and the rows of that GEMM, if it is the first.
    delta: int = 0  # If `TRANSPOSED`, `a` is δᵀ, and this is δ itself.
    delta_stride: int = 0


class ThreadWorkspace(NamedTuple):
    """One thread's pointers into the working memory."""

    memory: Buffer
    activations: Buffer
    scratch: Buffer
    prefetch_queue: Buffer
    shared: Buffer  # In training, the first replica's memory. In prediction, the flat parameters.
    itemsize: int


class RowBlock(NamedTuple):
    """Rows that pass through the layers together."""

    indices: Buffer  # In the input data.
    size: int
    first_row: int  # In the activation buffers.


@inline_function
def get_buffer_rows(workspace: ThreadWorkspace, offset: int, stride: int, rows: RowBlock) -> Matrix:
    """Return the part of the activation buffer at `offset` that starts at `rows`."""
    return Matrix(get_pointer(workspace.activations, offset + rows.first_row * stride), stride)


@inline_function
def get_bias(workspace: ThreadWorkspace, layout: MemoryLayout, offset: int) -> Matrix:
    """Return the bias at `offset`, broadcast over rows, or zeros if `offset` is -1."""
    return Matrix(get_pointer(workspace.memory, layout.zeros if offset < 0 else offset), 0)


@inline_function
def get_packed_block(
    memory: Buffer, layout: MemoryLayout, buffer_index: int, block: ParameterBlock
) -> Matrix:
    """Return `block` in one of the packed buffers."""
    offset = buffer_index * layout.packed_buffer_size + block.packed_offset
    return Matrix(get_pointer(memory, offset), block.padded_column_count)


@inline_function
def get_gradient_operands(
    workspace: ThreadWorkspace, block: ParameterBlock
) -> tuple[Matrix, Matrix]:
    return (
        Matrix(get_pointer(workspace.activations, block.a), block.a_stride),
        Matrix(get_pointer(workspace.activations, block.b), block.b_stride),
    )


@inline_function
def get_sparse_gemm_scratch(workspace: ThreadWorkspace, layout: MemoryLayout) -> SparseGemmScratch:
    return SparseGemmScratch(
        Matrix(get_pointer(workspace.scratch, layout.partial_sums), layout.l1_block_width),
        get_pointer(workspace.scratch, layout.nonzeros),
        workspace.prefetch_queue,
        layout.panel_width,
    )
