"""Vectorized copies, transposes, reductions and scalings. Rows are padded to full vectors."""

from fastmlp.engines.compiled.codegen.intrinsics import (
    Float64,
    Variable,
    for_range,
    if_then,
    intrinsic,
)
from fastmlp.engines.compiled.codegen.ir_values import IRValue, Matrix, Pointer, Value
from fastmlp.engines.compiled.gemm.epilogue import Epilogue, emit_epilogue
from fastmlp.model.primitives import minimum, where


@intrinsic
def transpose_matrix(
    source: Matrix, out: Matrix, row_count: IRValue, column_count: IRValue
) -> None:
    """out = sourceᵀ. Reads full square tiles, and writes exactly `column_count` rows."""
    lane_count = out.pointer.lane_count
    for i in for_range(0, row_count, lane_count):
        for j in for_range(0, column_count, lane_count):
            tile = [source.get_row(i + k)[j] for k in range(lane_count)]
            # Swap the off-diagonal halves, then the off-diagonal quarters of each half, and so on.
            for size in (lane_count >> level for level in range(1, lane_count.bit_length())):
                for k in (k for k in range(lane_count) if not k & size):
                    tile[k], tile[k + size] = swap_lane_groups(tile[k], tile[k + size], size)
            for k in reversed(range(lane_count)):  # The last valid row overwrites the excess rows.
                out.get_row(minimum(j + k, column_count - 1))[i] = tile[k]


def swap_lane_groups(upper: Value, lower: Value, size: int) -> tuple[Value, Value]:
    """Swap each odd group of `size` lanes of `upper` with the preceding group of `lower`."""
    count = upper.llvm.type.count
    return (
        upper.shuffle_lanes(lower, [count + j - size if j & size else j for j in range(count)]),
        upper.shuffle_lanes(lower, [count + j if j & size else j + size for j in range(count)]),
    )


@intrinsic
def copy_to_padded(source: Matrix, out: Matrix, row_count: IRValue, column_count: IRValue) -> None:
    """Read exactly `column_count` elements of each row, and zero-pad them to a full vector."""
    tail = column_count // out.pointer.lane_count * out.pointer.lane_count
    for i in for_range(0, row_count):
        _copy_vectors(source.get_row(i), out.get_row(i), tail)
        with if_then(tail < column_count):
            out.get_row(i)[tail] = source.get_row(i).load_masked(tail, column_count - tail)


@intrinsic
def copy_from_padded(
    source: Matrix, out: Matrix, row_count: IRValue, column_count: IRValue
) -> None:
    """Copy padded rows, changing no element of `out` outside (row_count, column_count)."""
    lane_count = out.pointer.lane_count
    tail = column_count // lane_count * lane_count
    # A masked store can be slow. If `out` is contiguous, later rows overwrite the excess.
    unmasked_row_count = where(
        out.stride.equals(column_count), row_count - (lane_count - 1) // column_count - 1, 0
    )
    for i in for_range(0, row_count):
        stop = where(i < unmasked_row_count, column_count, tail)
        _copy_vectors(source.get_row(i), out.get_row(i), stop)
        with if_then(stop < column_count):
            out.get_row(i).store_masked(tail, column_count - tail, source.get_row(i)[tail])


def _copy_vectors(source: Pointer, out: Pointer, count: Value) -> None:
    for j in for_range(0, count, out.lane_count):
        out[j] = source[j]


@intrinsic
def multiply_elementwise(
    out: Matrix, factors: Matrix, row_count: IRValue, column_count: IRValue
) -> None:
    """out *= factors."""
    for i in for_range(0, row_count):
        for j in for_range(0, column_count, out.pointer.lane_count):
            out.get_row(i)[j] *= factors.get_row(i)[j]


@intrinsic
def zero_columns(out: Matrix, row_count: IRValue, start: IRValue, stop: IRValue) -> None:
    """out[:row_count, start:stop] = 0."""
    lane_count = out.pointer.lane_count
    for i in for_range(0, row_count):
        for j in for_range(start // lane_count * lane_count, stop, lane_count):
            # LLVM would otherwise emit a masked store, which is slow on AMD's CPUs.
            values = out.get_row(i).hide_origin()[j]
            out.get_row(i)[j] = where(out.pointer.lane_indices < start - j, values, 0)


@intrinsic
def add_scaled_vector(out: Pointer, values: Pointer, factor: IRValue, count: IRValue) -> None:
    """out += factor * values."""
    for j in for_range(0, count, out.lane_count):
        out[j] += factor * values[j]


@intrinsic
def sum_rows(matrix: Matrix, out: Pointer, row_count: IRValue, column_count: IRValue) -> None:
    """out = matrix.sum(axis=0). Four accumulators hide the latency of the additions."""
    for j in for_range(0, column_count, out.lane_count):
        accumulators = [Variable(out.broadcast(0)) for _ in range(4)]
        tail = row_count // len(accumulators) * len(accumulators)
        for i in for_range(0, tail, len(accumulators)):
            for offset, accumulator in enumerate(accumulators):
                accumulator.value += matrix.get_row(i + offset)[j]
        for i in for_range(tail, row_count):
            accumulators[0].value += matrix.get_row(i)[j]
        out[j] = sum((other.value for other in accumulators[1:]), accumulators[0].value)


@intrinsic
def sum_matrices(
    first: Matrix,
    matrix_stride: IRValue,
    matrix_count: IRValue,
    epilogue: Epilogue,
    row_count: IRValue,
    column_count: IRValue,
) -> None:
    """Compute `epilogue` of the sum of matrices that start `matrix_stride` elements apart."""
    for i in for_range(0, row_count):
        for j in for_range(0, column_count, first.pointer.lane_count):
            total = Variable(epilogue.addend.get_row(i)[j])
            for offset in for_range(0, matrix_count * matrix_stride, matrix_stride):
                total.value += first.get_row(i)[offset + j]
            emit_epilogue(epilogue, i, [j], [[total]])


@intrinsic
def sum_elements(values: Pointer, count: IRValue) -> Float64:
    accumulator = Variable(values.broadcast(0))
    for j in for_range(0, count, values.lane_count):
        accumulator.value += values.load_masked(j, count - j)
    return accumulator.value.sum_lanes()


@intrinsic
def fill_buffer(out: Pointer, value: IRValue, count: IRValue) -> None:
    for j in for_range(0, count, out.lane_count):
        out[j] = value
