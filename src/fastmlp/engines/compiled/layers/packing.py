"""Copying parameter blocks between a flat vector and a packed buffer."""

from fastmlp.engines.compiled.codegen.ir_values import Matrix, offset_matrix
from fastmlp.engines.compiled.codegen.jit import Buffer, get_pointer, inline_function, jit_function
from fastmlp.engines.compiled.gemm import bfloat16
from fastmlp.engines.compiled.gemm.matrix_ops import copy_from_padded, copy_to_padded, fill_buffer
from fastmlp.engines.compiled.layers import embedding
from fastmlp.engines.compiled.layers.records import (
    BFLOAT16,
    BFLOAT16_WEIGHTS,
    EMBEDDING,
    SKINNY,
    WEIGHTS,
    MemoryLayout,
    NetworkLayout,
    ParameterBlock,
    get_packed_block,
)


@inline_function
def refresh_bfloat16_weights(memory: Buffer, layout: MemoryLayout, block: ParameterBlock) -> None:
    """Update the bfloat16 copy of the block's weights, if it has one."""
    if block.kind == BFLOAT16:
        out = get_packed_block(memory, layout, BFLOAT16_WEIGHTS, block)
        out = offset_matrix(out, -(block.first_row // 2) * out.stride)
        bfloat16.pack_row_pairs(
            get_packed_block(memory, layout, WEIGHTS, block), out, block.row_count, out.stride
        )


def pack_all_blocks(
    memory: Buffer,
    layouts: Buffer,
    layers: Buffer,
    embedding_inputs: Buffer,
    blocks: Buffer,
    flat: Buffer,
    buffer_index: int,
) -> None:
    """The kernel for `pack_blocks`."""
    network = NetworkLayout(layouts[0], layers, get_pointer(embedding_inputs, 0), blocks)
    pack_blocks(get_pointer(memory, 0), network, 0, len(blocks), get_pointer(flat, 0), buffer_index)


@jit_function
def pack_blocks(
    memory: Buffer, network: NetworkLayout, start: int, stop: int, flat: Buffer, buffer_index: int
) -> None:
    """Copy blocks `start` to `stop` from `flat` into a packed buffer."""
    for index in range(start, stop):
        block = network.blocks[index]
        source = Matrix(get_pointer(flat, block.flat_offset), block.flat_stride)
        packed = get_packed_block(memory, network.memory, buffer_index, block)
        if block.kind == SKINNY:
            fill_buffer(packed.pointer, 0, block.row_count * packed.stride)  # Clear NaN padding.
            _transpose_unpadded(source, packed, block.column_count, block.row_count)
        else:
            copy_to_padded(source, packed, block.row_count, block.column_count)
        if buffer_index == WEIGHTS:
            refresh_bfloat16_weights(memory, network.memory, block)
    if buffer_index == WEIGHTS and start == 0 < stop and network.layers[0].kind == EMBEDDING:
        embedding.build_tables(embedding.get_tables(memory, network))


@jit_function
def unpack_blocks(
    memory: Buffer, network: NetworkLayout, start: int, stop: int, flat: Buffer, buffer_index: int
) -> None:
    """Copy blocks `start` to `stop` from a packed buffer into `flat`."""
    for index in range(start, stop):
        block = network.blocks[index]
        packed = get_packed_block(memory, network.memory, buffer_index, block)
        out = Matrix(get_pointer(flat, block.flat_offset), block.flat_stride)
        if block.kind == SKINNY:
            _transpose_unpadded(packed, out, block.row_count, block.column_count)
        else:
            copy_from_padded(packed, out, block.row_count, block.column_count)


@inline_function
def _transpose_unpadded(source: Matrix, out: Matrix, row_count: int, column_count: int) -> None:
    """out = sourceᵀ, element by element, because the flat vector has no padding."""
    for j in range(column_count):
        for i in range(row_count):
            out.pointer[j * out.stride + i] = source.pointer[i * source.stride + j]
