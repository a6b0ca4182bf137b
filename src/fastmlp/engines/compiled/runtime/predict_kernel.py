"""The prediction kernels."""

import numpy as np

from fastmlp.engines.compiled.codegen.intrinsics import Float64, Variable, for_range, intrinsic
from fastmlp.engines.compiled.codegen.ir_values import IRValue, Matrix, Pointer
from fastmlp.engines.compiled.codegen.jit import Buffer, cast_pointer, get_pointer, inline_function
from fastmlp.engines.compiled.codegen.prefetch import clear_prefetches
from fastmlp.engines.compiled.gemm.matrix_ops import copy_from_padded, transpose_matrix
from fastmlp.engines.compiled.layers.dense import DropoutState
from fastmlp.engines.compiled.layers.embedding import get_tables
from fastmlp.engines.compiled.layers.head import compute_outputs
from fastmlp.engines.compiled.layers.inputs import (
    NULL_ARRAY,
    InputDescriptor,
    RawDescriptor,
    parse_descriptor,
)
from fastmlp.engines.compiled.layers.packing import pack_blocks
from fastmlp.engines.compiled.layers.passes import run_forward_pass
from fastmlp.engines.compiled.layers.records import (
    HEAD_ROWS,
    WEIGHTS,
    MemoryLayout,
    NetworkLayout,
    RowBlock,
    ThreadWorkspace,
    get_buffer_rows,
)
from fastmlp.engines.compiled.runtime.parallel import MAX_TASKS_PER_THREAD, fetch_add
from fastmlp.engines.compiled.runtime.subnormals import (
    FLUSH_TO_ZERO,
    get_float_mode,
    set_float_mode,
)
from fastmlp.model.layers import CHANNEL_COUNT


def predict_rows(
    counters: Buffer,
    thread_index: int,
    thread_count: int,
    memory: Buffer,
    layouts: Buffer,
    layers: Buffer,
    embedding_inputs: Buffer,
    blocks: Buffer,
    parameters: Buffer,
    raw_descriptor: RawDescriptor,
    row_indices: Buffer,
    out: Buffer,
    start: int,
    stop: int,
) -> int:
    """Compute `out[start:stop]` on all threads. Empty `row_indices` select all rows in order."""
    network = NetworkLayout(layouts[0], layers, get_pointer(embedding_inputs, 0), blocks)
    workspace = _get_thread_workspace(memory, network.memory, thread_index, parameters)
    block_size = min(
        network.memory.row_block_size, (stop - start + thread_count - 1) // thread_count
    )
    task_size = block_size * max(
        1, (stop - start) // (block_size * thread_count * 2 * MAX_TASKS_PER_THREAD)
    )
    while True:
        task_start = start + task_size * fetch_add(get_pointer(counters, 0), 1)
        if task_start >= stop:
            return stop
        for first in range(task_start, min(task_start + task_size, stop), block_size):
            count = min(block_size, stop - first)
            indices = (
                get_pointer(row_indices, first)
                if len(row_indices)
                else _generate_row_indices(workspace, network.memory, first, count)
            )
            _predict_row_block(
                workspace,
                network,
                parse_descriptor(raw_descriptor),
                RowBlock(indices, count, 0),
                out[first:],
            )


def predict_small_batch(
    memory: Buffer,
    layouts: Buffer,
    layers: Buffer,
    embedding_inputs: Buffer,
    blocks: Buffer,
    parameters: Buffer,
    inputs: Buffer,
    out: Buffer,
) -> None:
    """Pack and predict one row block in a single call, since call overhead dominates its time."""
    network = NetworkLayout(layouts[0], layers, get_pointer(embedding_inputs, 0), blocks)
    workspace = _get_thread_workspace(memory, network.memory, 0, parameters)
    _pack_and_predict(workspace, network, 0, inputs, out)


def predict_members(
    memory: Buffer,
    layouts: Buffer,
    layers: Buffer,
    embedding_inputs: Buffer,
    blocks: Buffer,
    addresses: Buffer,
    first_dense_block: int,
    inputs: Buffer,
    out: Buffer,
) -> bool:
    """Predict one row block with each member. Return whether all inputs and outputs are finite.

    Member i has its parameters at `addresses[i]`, and keeps its embedding tables in `memory[i]`.
    """
    network = NetworkLayout(layouts[0], layers, get_pointer(embedding_inputs, 0), blocks)
    for member in range(len(addresses)):
        parameters = cast_pointer(addresses[member], get_pointer(memory, 0))
        workspace = _get_thread_workspace(memory[member], network.memory, 0, parameters)
        has_tables = first_dense_block and _are_tables_current(workspace, network, inputs)
        first_block = first_dense_block if has_tables else 0
        _pack_and_predict(workspace, network, first_block, inputs, out[member])
    return _is_finite(inputs) and _is_finite(out)


@inline_function
def _are_tables_current(workspace: ThreadWorkspace, network: NetworkLayout, inputs: Buffer) -> bool:
    """Return whether the embedding parameters that `inputs` depend on equal their packed copies."""
    tables = get_tables(workspace.memory, network)
    size = CHANNEL_COUNT * tables.inputs[2 * tables.input_count]
    base, shift = workspace.shared, get_pointer(workspace.shared, size)
    scale = get_pointer(shift, size)
    is_current = _are_equal(scale, tables.scale, 0, tables.input_count)
    for column in range(tables.input_count):
        start, stop = tables.inputs[2 * column], tables.inputs[2 * column + 2]
        if tables.inputs[2 * column + 1]:  # Each row of an ordered table depends on every shift.
            is_current &= _are_equal(shift, tables.shift, start, stop)
        for i in range(len(inputs)):
            position = inputs[i, column]
            knot = start + (int(min(position, stop - start - 2)) if position > 0 else 0)
            is_current &= _are_equal(base, tables.base, knot, knot + 2)
            is_current &= _are_equal(shift, tables.shift, knot, knot + 2)
    return is_current


@inline_function
def _are_equal(table: Buffer, other: Buffer, start_row: int, stop_row: int) -> bool:
    start, count = CHANNEL_COUNT * start_row, CHANNEL_COUNT * (stop_row - start_row)
    return _sum_differences(get_pointer(table, start), get_pointer(other, start), count) == 0


@inline_function
def _is_finite(array: Buffer) -> bool:
    """x - x is NaN for infinity and for NaN."""
    return _sum_differences(get_pointer(array, 0), get_pointer(array, 0), array.size) == 0


@intrinsic
def _sum_differences(a: Pointer, b: Pointer, count: IRValue) -> Float64:
    """Return Σ |a - b| over `count` elements."""
    tail = count // a.lane_count * a.lane_count
    total = Variable(abs(a.load_masked(tail, count - tail) - b.load_masked(tail, count - tail)))
    for index in for_range(0, tail, a.lane_count):
        total.value += abs(a[index] - b[index])
    return total.value.sum_lanes()


@inline_function
def _pack_and_predict(
    workspace: ThreadWorkspace,
    network: NetworkLayout,
    first_block: int,
    inputs: Buffer,
    out: Buffer,
) -> None:
    block_count = len(network.blocks)
    pack_blocks(workspace.memory, network, first_block, block_count, workspace.shared, WEIGHTS)
    address: Buffer = np.int64(inputs.ctypes.data)
    values = address, inputs.itemsize, inputs.strides[0], inputs.strides[1]
    data = parse_descriptor((values, NULL_ARRAY, NULL_ARRAY, NULL_ARRAY, NULL_ARRAY, NULL_ARRAY))
    indices = _generate_row_indices(workspace, network.memory, 0, len(inputs))
    _predict_row_block(workspace, network, data, RowBlock(indices, len(inputs), 0), out)


@inline_function
def _get_thread_workspace(
    memory: Buffer, layout: MemoryLayout, thread_index: int, parameters: Buffer
) -> ThreadWorkspace:
    """In prediction, each thread's scratch area starts with its own activation buffers."""
    scratch = get_pointer(memory, layout.scratch + thread_index * layout.scratch_size)
    return ThreadWorkspace(
        get_pointer(memory, 0),
        scratch,
        scratch,
        get_pointer(scratch, layout.prefetch_queue),
        get_pointer(parameters, 0),
        memory.itemsize,
    )


@inline_function
def _generate_row_indices(
    workspace: ThreadWorkspace, layout: MemoryLayout, first: int, count: int
) -> Buffer:
    """Return a pointer to `range(first, first + count)`, in the scratch area."""
    indices = cast_pointer(get_pointer(workspace.scratch, layout.row_indices), np.int64)
    for i in range(count):
        indices[i] = first + i
    return indices


@inline_function
def _predict_row_block(
    workspace: ThreadWorkspace,
    network: NetworkLayout,
    data: InputDescriptor,
    rows: RowBlock,
    out: Buffer,
) -> None:
    float_mode = get_float_mode()
    set_float_mode(float_mode | FLUSH_TO_ZERO)
    clear_prefetches(workspace.prefetch_queue)
    no_dropout = DropoutState(0.0, 0, 0)
    run_forward_pass(workspace, network, data, rows, no_dropout, 0, 0, len(network.layers))
    layer = network.layers[-1]
    for start in range(0, rows.size, HEAD_ROWS):
        head_rows = RowBlock(rows.indices, min(HEAD_ROWS, rows.size - start), start)
        head = compute_outputs(workspace, network.memory, layer, head_rows)
        a = get_buffer_rows(workspace, layer.a, layer.stride, head_rows)
        transpose_matrix(head.a, a, layer.unit_count, head_rows.size)
        out_rows = Matrix(get_pointer(out, start * layer.unit_count), layer.unit_count)
        copy_from_padded(a, out_rows, head_rows.size, layer.unit_count)
    set_float_mode(float_mode)
