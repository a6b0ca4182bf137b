"""GEMMs with few output columns or few rows. Their SIMD lanes span k, so B is read transposed."""

from fastmlp.engines.compiled.codegen.host import PANEL_VECTORS
from fastmlp.engines.compiled.codegen.intrinsics import Variable, for_range, intrinsic
from fastmlp.engines.compiled.codegen.ir_values import IRValue, Matrix, Pointer, Value
from fastmlp.engines.compiled.gemm.epilogue import Epilogue, emit_epilogue
from fastmlp.engines.compiled.gemm.matrix_ops import swap_lane_groups
from fastmlp.model.primitives import where


@intrinsic
def multiply_skinny(
    a: Matrix, b_transposed: Matrix, bias: Pointer, out: Matrix, m: IRValue, k: IRValue, n: IRValue
) -> None:
    """out[n, m] = (a[m, k] @ b[k, n] + bias)ᵀ."""
    lane_count = out.pointer.lane_count
    tail = (k - 1) // lane_count * lane_count
    tail_mask = out.pointer.lane_indices < k - tail  # The padding of `a` can hold any value.
    for i in for_range(0, m, lane_count):
        a_rows = [a.get_row(i + offset) for offset in range(lane_count)]
        for j in for_range(0, n):
            b_column = b_transposed.get_row(j)
            accumulators = [
                Variable(where(tail_mask, a_row[tail], 0) * b_column[tail]) for a_row in a_rows
            ]
            for p in for_range(0, tail, lane_count):
                for accumulator, a_row in zip(accumulators, a_rows, strict=True):
                    accumulator.value += a_row[p] * b_column[p]
            out.get_row(j)[i] = _sum_each_vector(accumulators) + bias.load_scalar(j)


@intrinsic
def multiply_by_transpose(
    a: Matrix, b_panels: Pointer, epilogue: Epilogue, m: IRValue, k: IRValue, n: IRValue
) -> None:
    """Compute `epilogue` of a[m, k] @ b[n, k]ᵀ. For few rows, this is faster than transposing b.

    `b_panels` is packed, and `k` and `n` include the padding, which must be 0 in `a` and `b`.
    """
    lane_count = b_panels.lane_count
    panel_width = PANEL_VECTORS * lane_count
    tail = k // panel_width * panel_width

    def add_products(accumulators: list[Variable], a_vector: Value, b: Matrix) -> None:
        for index, accumulator in enumerate(accumulators):
            accumulator.value = a_vector.multiply_add(b.get_row(index)[0], accumulator.value)

    for j in for_range(0, n, lane_count):
        for i in for_range(0, m):
            a_row = a.get_row(i)
            accumulators = [Variable(a_row.broadcast(0)) for _ in range(lane_count)]
            for p in for_range(0, tail, panel_width):
                tile = b_panels + (p * n + j * panel_width)
                for offset in range(0, panel_width, lane_count):
                    add_products(
                        accumulators, a_row[p + offset], Matrix(tile + offset, panel_width)
                    )
            tile = b_panels + (tail * n + j * (k - tail))
            for p in for_range(0, k - tail, lane_count):
                add_products(accumulators, a_row[tail + p], Matrix(tile + p, k - tail))
            total = Variable(_sum_each_vector(accumulators) + epilogue.addend.get_row(i)[j])
            emit_epilogue(epilogue, i, [j], [[total]])


def _sum_each_vector(accumulators: list[Variable]) -> Value:
    """Return a vector whose lane i is the sum of the lanes of `accumulators[i]`."""
    sums = [accumulator.value for accumulator in accumulators]
    while half := len(sums) // 2:
        pairs = (swap_lane_groups(sums[index], sums[index + half], half) for index in range(half))
        sums = [upper + lower for upper, lower in pairs]
    return sums[0]
