"""Splitting the parameters into blocks, and the blocks into tasks for the threads."""

from collections.abc import Iterator
from itertools import batched, product

import numpy as np

from fastmlp.engines.compiled.layers.records import (
    BFLOAT16,
    BIAS,
    CSR,
    EMBEDDING,
    FROZEN,
    SKINNY,
    TRANSPOSED,
    TRANSPOSED_GEMM_ROWS,
    LayerLayout,
    MemoryLayout,
    ParameterBlock,
)
from fastmlp.model.architecture import Tensor
from fastmlp.model.primitives import Array

BLOCK_ROWS = 96
CSR_BLOCKS_PER_PANEL = 4  # Few, because each block scans all stored entries of the chunk.
L2_PANEL_ROWS = 1024  # Panel rows of δ that stay in the L2 cache while x is streamed.


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class ArenaAllocator:
    """Assigns consecutive offsets, each a multiple of `alignment`."""

    def __init__(self, alignment: int) -> None:
        self.alignment, self.size = alignment, 0

    def allocate(self, count: int) -> int:
        offset = self.size
        self.size += round_up(count, self.alignment)
        return offset


def split_tensor(
    layout: MemoryLayout, layer: LayerLayout, tensor: Tensor, tensor_index: int, packed_offset: int
) -> Iterator[ParameterBlock]:
    """Yield the blocks of `tensor`, in the order in which they are updated."""
    location, size = (tensor_index, tensor.start, packed_offset), tensor.stop - tensor.start
    if tensor.name != "weights":
        kind = {"bias": BIAS, "base": FROZEN}.get(tensor.name, EMBEDDING)
        yield ParameterBlock(
            kind,
            *location,
            1,
            size,
            round_up(size, layout.lane_count),
            b=layer.delta,
            b_stride=layer.stride,
        )
    elif layer.kind == SKINNY:
        shape = layer.unit_count, layer.input_count, layer.padded_input_count, layer.unit_count
        operands = layer.delta, layer.stride, layer.x, layer.x_stride
        yield ParameterBlock(SKINNY, *location, *shape, *operands, has_mask=layer.has_mask)
    else:
        yield from _split_panels(layout, layer, tensor, *location)


def _split_panels(
    layout: MemoryLayout,
    layer: LayerLayout,
    tensor: Tensor,
    tensor_index: int,
    flat_offset: int,
    packed_offset: int,
) -> Iterator[ParameterBlock]:
    height = -(-layer.input_count // CSR_BLOCKS_PER_PANEL) if layer.kind == CSR else BLOCK_ROWS
    height = height if layer.delta >= 0 else layer.input_count  # Prediction only packs the blocks.
    is_bfloat16 = layer.kind == BFLOAT16
    x, delta = (layer.x_bfloat16, layer.delta_bfloat16) if is_bfloat16 else (layer.x, layer.delta)
    panel_starts = range(0, layer.unit_count, layout.panel_width)
    group_size = (L2_PANEL_ROWS << is_bfloat16) // layout.chunk_size
    if layer.delta_transposed_stride:
        height, group_size = layout.l1_block_width, TRANSPOSED_GEMM_ROWS // layout.panel_width
    for panel_group in batched(panel_starts, group_size, strict=False):
        for i, j in product(range(0, layer.input_count, height), panel_group):
            column_count = min(layout.panel_width, layer.unit_count - j)
            width = round_up(column_count, layout.lane_count)
            block = ParameterBlock(
                kind=layer.kind,
                tensor_index=tensor_index,
                flat_offset=flat_offset + i * tensor.shape[1] + j,
                packed_offset=packed_offset + j * layer.padded_input_count + i * width,
                row_count=min(height, layer.input_count - i),
                column_count=column_count,
                padded_column_count=width,
                flat_stride=tensor.shape[1],
                a=x + i,
                a_stride=layer.x_stride,
                b=delta + j,
                b_stride=layer.stride,
                first_row=i,
                has_mask=layer.has_mask,
            )
            is_transposed = (
                layer.delta_transposed_stride and block.row_count == layout.l1_block_width
            )
            yield _use_transposed_gradient(block, layer, j) if is_transposed else block


def _use_transposed_gradient(
    block: ParameterBlock, layer: LayerLayout, first_unit: int
) -> ParameterBlock:
    return block._replace(
        kind=TRANSPOSED,
        a=layer.delta_transposed + first_unit * layer.delta_transposed_stride,
        a_stride=layer.delta_transposed_stride,
        b=block.a,
        b_stride=block.a_stride,
        delta=block.b,
        delta_stride=block.b_stride,
        gemm_row=first_unit % TRANSPOSED_GEMM_ROWS,
        gemm_row_count=min(TRANSPOSED_GEMM_ROWS, layer.unit_count - first_unit),
    )


def compute_task_bounds(blocks: Array, task_count: int) -> Array:
    """Return (task_count, 2) start and stop indices into `blocks`, of about equal cost."""
    costs = (blocks["row_count"] + 1) * blocks["padded_column_count"]
    cumulative_costs = costs.cumsum()
    bounds = np.searchsorted(
        cumulative_costs - costs / 2, np.arange(task_count + 1) * cumulative_costs[-1] / task_count
    )
    # An embedding's blocks depend on each other, so they all belong to the first task.
    bounds[1:] = np.maximum(
        bounds[1:], ((blocks["kind"] == EMBEDDING) | (blocks["kind"] == FROZEN)).sum()
    )
    # Blocks that share a GEMM belong to one task too.
    gemm_starts = np.append(np.flatnonzero(blocks["gemm_row"] == 0), len(blocks))
    bounds = gemm_starts[gemm_starts.searchsorted(bounds)]
    return np.column_stack([bounds[:-1], bounds[1:]])
