"""An embedding layer's forward and backward pass. One SIMD vector is one row of a table.

`NetworkLayout.embedding_inputs` holds two integers per input: its table's first row, and whether
the input is ordered. A final pair starts with the total row count.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fastmlp.engines.compiled.codegen.basic_kernel import omit_from_basic_kernel
from fastmlp.engines.compiled.codegen.intrinsics import Variable, for_range, intrinsic
from fastmlp.engines.compiled.codegen.ir_values import IRValue, Matrix, Pointer, Value
from fastmlp.engines.compiled.codegen.jit import Buffer, get_pointer, inline_function
from fastmlp.engines.compiled.layers.records import NetworkLayout
from fastmlp.model.layers import CHANNEL_COUNT
from fastmlp.model.primitives import minimum, where


class EmbeddingTables(NamedTuple):
    input_count: IRValue
    inputs: IRValue
    base: IRValue
    shift: IRValue
    scale: IRValue
    scaled: IRValue  # scale · unscaled
    unscaled: IRValue
    grad_scaled: IRValue  # Zero outside `accumulate_gradients`.


@inline_function
def get_tables(memory: Buffer, network: NetworkLayout) -> EmbeddingTables:
    layer, start = network.layers[0], network.memory.embedding_tables
    size = CHANNEL_COUNT * network.embedding_inputs[2 * layer.input_count]
    return EmbeddingTables(
        layer.input_count,
        network.embedding_inputs,
        get_pointer(memory, layer.weights),
        get_pointer(memory, layer.bias),
        get_pointer(memory, layer.scale),
        get_pointer(memory, start),
        get_pointer(memory, start + size),
        get_pointer(memory, start + 2 * size),
    )


@omit_from_basic_kernel
@intrinsic
def build_tables(tables: EmbeddingTables) -> None:
    """Compute `scaled` and `unscaled` from the parameters."""
    base, shift, scale, scaled, unscaled, _ = _get_row_pointers(tables)
    for column, start, stop, is_ordered in _iterate_inputs(tables):
        cumulative_shift = Variable(-0.5 * _sum_table_rows(shift, start, stop))
        for k in for_range(start, stop, CHANNEL_COUNT):
            cumulative_shift.value += shift[k]
            row = base[k] + where(is_ordered, cumulative_shift.value, shift[k])
            unscaled[k], scaled[k] = row, scale[column * CHANNEL_COUNT] * row


@omit_from_basic_kernel
@intrinsic
def interpolate_tables(
    tables: EmbeddingTables, positions: Matrix, out: Matrix, row_count: IRValue
) -> None:
    """Store in `out` each input's table, linearly interpolated at `positions`."""
    scaled = tables.scaled.with_lane_count(CHANNEL_COUNT)
    for column, start, stop, _ in _iterate_inputs(tables):
        for i, offset, fraction in _iterate_positions(positions, column, start, stop, row_count):
            lower, upper = scaled[offset], scaled[offset + CHANNEL_COUNT]
            out.get_row(i).with_lane_count(CHANNEL_COUNT)[column * CHANNEL_COUNT] = (
                lower + fraction * (upper - lower)
            )


@omit_from_basic_kernel
@intrinsic
def accumulate_gradients(
    tables: EmbeddingTables,
    positions: Matrix,
    grad_output: Matrix,
    row_count: IRValue,
    gradient_offset: IRValue,
) -> None:
    """Add to the gradients of shift and scale, which are `gradient_offset` past the parameters."""
    _, shift, scale, _, unscaled, grad_scaled = _get_row_pointers(tables)
    for column, start, stop, is_ordered in _iterate_inputs(tables):
        for i, offset, fraction in _iterate_positions(positions, column, start, stop, row_count):
            gradient = grad_output.get_row(i).with_lane_count(CHANNEL_COUNT)[column * CHANNEL_COUNT]
            grad_scaled[offset] += (1 - fraction) * gradient
            grad_scaled[offset + CHANNEL_COUNT] += fraction * gradient
        suffix_sum = Variable(0.5 * _sum_table_rows(grad_scaled, start, stop))
        grad_scale = Variable(scale.broadcast(0))
        for k in for_range(start, stop, CHANNEL_COUNT):
            gradient = grad_scaled[k]
            shift[gradient_offset + k] += scale[column * CHANNEL_COUNT] * where(
                is_ordered, suffix_sum.value, gradient
            )
            grad_scale.value += gradient * unscaled[k]
            suffix_sum.value -= gradient
            grad_scaled[k] = 0
        scale[gradient_offset + column * CHANNEL_COUNT] += grad_scale.value


def _get_row_pointers(tables: EmbeddingTables) -> list[Pointer]:
    """Return the fields from `base` on, as pointers whose vectors are table rows."""
    return [pointer.with_lane_count(CHANNEL_COUNT) for pointer in tables[2:]]


def _iterate_inputs(tables: EmbeddingTables) -> Iterator[tuple[Value, Value, Value, Value]]:
    """Yield each input's column, its table's start and stop offsets, and whether it is ordered."""
    for column in for_range(0, tables.input_count):
        start, is_ordered, stop = (tables.inputs.load_scalar(2 * column + k) for k in range(3))
        yield column, start * CHANNEL_COUNT, stop * CHANNEL_COUNT, is_ordered > 0


def _iterate_positions(
    positions: Matrix, column: Value, start: Value, stop: Value, row_count: Value
) -> Iterator[tuple[Value, Value, Value]]:
    """Yield each row index, the offset of the knot at or below its position, and the fraction."""
    last_knot = (stop - start) // CHANNEL_COUNT - 1
    for i in for_range(0, row_count):
        position = positions.get_row(i).load_scalar(column)
        position = minimum(where(position > 0, position, 0), last_knot)  # NaN becomes 0.
        knot = minimum(position.truncate_to_integer(), last_knot - 1)
        yield i, start + knot * CHANNEL_COUNT, position - knot


def _sum_table_rows(table: Pointer, start: Value, stop: Value) -> Value:
    total = Variable(table.broadcast(0))
    for k in for_range(start, stop, CHANNEL_COUNT):
        total.value += table[k]
    return total.value
