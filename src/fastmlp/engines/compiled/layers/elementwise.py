"""The element-wise operations that follow a layer's GEMM: activation, dropout and residual."""

from fastmlp.engines.compiled.codegen.basic_kernel import select_formulas
from fastmlp.engines.compiled.codegen.intrinsics import for_range, intrinsic, switch
from fastmlp.engines.compiled.codegen.ir_values import IRValue, Matrix
from fastmlp.model.activations import ACTIVATIONS
from fastmlp.model.dropout import RANDOM_BITS_RANGE, generate_random_bits
from fastmlp.model.primitives import where


@intrinsic
def compute_activation(
    activation_index: IRValue,
    z: Matrix,
    a: Matrix,
    derivative: Matrix,
    row_count: IRValue,
    column_count: IRValue,
) -> None:
    """a = f(z) and derivative = f'(z). `a` may alias `z`."""
    for activation in switch(activation_index, select_formulas(ACTIVATIONS)):
        for i in for_range(0, row_count):
            for j in for_range(0, column_count, z.pointer.lane_count):
                z_vector = z.get_row(i)[j]
                a_vector = activation.value(z_vector)
                derivative.get_row(i)[j] = activation.derivative(z_vector, a_vector)
                a.get_row(i)[j] = a_vector


@intrinsic
def apply_dropout(
    a: Matrix,
    derivative: Matrix,
    rate: IRValue,
    key: IRValue,
    first_row: IRValue,
    first_unit: IRValue,
    row_count: IRValue,
    column_count: IRValue,
) -> None:
    """Apply one mask to `a` and `derivative`. It depends on `key` and the row and unit indices."""
    lanes, scale = a.pointer.lane_indices, a.pointer.broadcast(1 / (1 - rate))
    threshold = (rate * RANDOM_BITS_RANGE).truncate_to_integer()
    for i in for_range(0, row_count):
        for j in for_range(0, column_count, a.pointer.lane_count):
            keep_mask = (
                generate_random_bits(key, lanes.broadcast(first_row + i), lanes + (first_unit + j))
                >= threshold
            )
            for matrix in (a, derivative):
                matrix.get_row(i)[j] = where(keep_mask, scale * matrix.get_row(i)[j], 0)


@intrinsic
def scale_and_add(
    out: Matrix,
    factor: IRValue,
    addend: Matrix,
    addend_column_count: IRValue,
    row_count: IRValue,
    column_count: IRValue,
) -> None:
    """out = factor * out, plus the first `addend_column_count` columns of `addend`."""
    lane_count = out.pointer.lane_count
    for i in for_range(0, row_count):
        for j in for_range(0, addend_column_count, lane_count):
            shortcut = where(
                out.pointer.lane_indices < addend_column_count - j, addend.get_row(i)[j], 0
            )
            out.get_row(i)[j] = factor * out.get_row(i)[j] + shortcut
        for j in for_range(
            (addend_column_count + lane_count - 1) // lane_count * lane_count,
            column_count,
            lane_count,
        ):
            out.get_row(i)[j] *= factor
