"""Reading the caller's arrays in place, with any precision and strides."""

from typing import NamedTuple

import numpy as np

from fastmlp.engines.compiled.codegen.intrinsics import for_range, intrinsic
from fastmlp.engines.compiled.codegen.ir_values import IRValue, Matrix, Pointer
from fastmlp.engines.compiled.codegen.jit import Buffer, cast_pointer, inline_function
from fastmlp.engines.compiled.codegen.prefetch import READ, queue_prefetch
from fastmlp.engines.compiled.layers.records import (
    DENSE,
    LayerLayout,
    RowBlock,
    ThreadWorkspace,
    get_buffer_rows,
)
from fastmlp.model.primitives import minimum

PREFETCH_DISTANCE = 16  # In rows.


class StridedArray(NamedTuple):
    """An untyped array of 4- or 8-byte elements, so that one compilation serves all dtypes."""

    address: int = 0
    itemsize: int = 0
    row_stride: int = 0  # In bytes.
    column_stride: int = 0  # In bytes; 0 for one dimension.


class InputDescriptor(NamedTuple):
    values: StridedArray
    csr_indices: StridedArray
    csr_indptr: StridedArray
    targets: StridedArray
    labels: StridedArray
    sample_weights: StridedArray


type RawDescriptor = tuple[tuple[int, ...], ...]
"""An `InputDescriptor` as plain tuples, which Numba's dispatcher types ten times faster."""

NULL_ARRAY = tuple(StridedArray())


@inline_function
def parse_descriptor(raw_descriptor: RawDescriptor) -> InputDescriptor:
    values, indices, indptr, targets, labels, weights = raw_descriptor
    return InputDescriptor(
        StridedArray(*values),
        StridedArray(*indices),
        StridedArray(*indptr),
        StridedArray(*targets),
        StridedArray(*labels),
        StridedArray(*weights),
    )


@inline_function
def read_float(array: StridedArray, row: int, column: int) -> float:
    address = array.address + row * array.row_stride + column * array.column_stride
    if array.itemsize == 4:
        return cast_pointer(address, np.float32)[0]
    return cast_pointer(address, np.float64)[0]


@inline_function
def read_integer(array: StridedArray, index: int) -> int:
    address = array.address + index * array.row_stride
    if array.itemsize == 4:
        return cast_pointer(address, np.int32)[0]
    return cast_pointer(address, np.int64)[0]


@inline_function
def get_csr_row_bounds(data: InputDescriptor, row: int) -> tuple[int, int]:
    """Return the start and stop of the stored entries of `row`."""
    return read_integer(data.csr_indptr, row), read_integer(data.csr_indptr, row + 1)


@inline_function
def _are_consecutive(rows: RowBlock) -> bool:
    difference_bits = 0
    for i in range(rows.size):
        difference_bits |= rows.indices[i] - rows.indices[0] - i
    return difference_bits == 0


@inline_function
def queue_row_prefetch(
    workspace: ThreadWorkspace,
    layer: LayerLayout,
    values: StridedArray,
    row_indices: Buffer,
    row_count: int,
) -> None:
    """Queue input rows that `gather_rows` will read."""
    if values.itemsize == values.column_stride == workspace.itemsize:
        for i in range(row_count):
            row = cast_pointer(
                values.address + row_indices[i] * values.row_stride, workspace.memory
            )
            queue_prefetch(workspace.prefetch_queue, READ, row, layer.input_count)


@inline_function
def gather_rows(
    workspace: ThreadWorkspace,
    layer: LayerLayout,
    values: StridedArray,
    rows: RowBlock,
    lookahead_count: int,
) -> Matrix:
    """Return `rows` as the first layer's input. `lookahead_count` more indices follow theirs."""
    out = get_buffer_rows(workspace, layer.x, layer.x_stride, rows)
    if values.itemsize == values.column_stride == workspace.itemsize:
        # In prediction, a dense GEMM reads A element by element, so it needs no padded copy.
        needs_no_copy = layer.delta < 0 and layer.kind == DENSE and not layer.residual_scale
        if (
            needs_no_copy
            and values.row_stride == layer.input_count * workspace.itemsize
            and _are_consecutive(rows)
        ):
            address = values.address + rows.indices[0] * values.row_stride
            return Matrix(cast_pointer(address, out.pointer), layer.input_count)
        _copy_rows(
            values, rows.indices, rows.size + lookahead_count, out, rows.size, layer.input_count
        )
    else:
        for i in range(rows.size):
            for j in range(layer.input_count):
                out.pointer[i * out.stride + j] = read_float(values, rows.indices[i], j)
    return out


@intrinsic
def _copy_rows(
    values: StridedArray,
    row_indices: Pointer,
    index_count: IRValue,
    out: Matrix,
    row_count: IRValue,
    column_count: IRValue,
) -> None:
    """Copy the first `row_count` of `index_count` rows, and prefetch those that follow."""
    lane_count = out.pointer.lane_count
    tail = (column_count - 1) // lane_count * lane_count
    for i in for_range(0, row_count):
        row, prefetched_row = (
            Pointer.from_address(
                values.address + row_indices.load_scalar(index) * values.row_stride,
                out.pointer.element_type,
            )
            for index in (i, minimum(i + PREFETCH_DISTANCE, index_count - 1))
        )
        for j in for_range(0, tail, lane_count):
            prefetched_row.prefetch(j)
            out.get_row(i)[j] = row[j]
        prefetched_row.prefetch(tail)
        prefetched_row.prefetch(column_count - 1)
        out.get_row(i)[tail] = row.load_masked(tail, column_count - tail)
