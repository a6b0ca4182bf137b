"""The first layer's forward pass and weight gradient, for inputs in CSR format."""

from fastmlp.engines.compiled.codegen.basic_kernel import omit_from_basic_kernel
from fastmlp.engines.compiled.codegen.ir_values import Matrix
from fastmlp.engines.compiled.codegen.jit import get_pointer, jit_function
from fastmlp.engines.compiled.gemm.matrix_ops import add_scaled_vector, copy_to_padded
from fastmlp.engines.compiled.layers.inputs import (
    InputDescriptor,
    get_csr_row_bounds,
    read_float,
    read_integer,
)
from fastmlp.engines.compiled.layers.records import ParameterBlock, RowBlock


@omit_from_basic_kernel
@jit_function
def multiply_panel(
    data: InputDescriptor, rows: RowBlock, weights: Matrix, bias: Matrix, out: Matrix, width: int
) -> None:
    """out = x[rows] @ weights + bias, for one panel of `width` columns."""
    copy_to_padded(bias, out, rows.size, width)
    for i in range(rows.size):
        out_row = get_pointer(out.pointer, i * out.stride)
        for entry in range(*get_csr_row_bounds(data, rows.indices[i])):
            weight_row = get_pointer(
                weights.pointer, read_integer(data.csr_indices, entry) * weights.stride
            )
            add_scaled_vector(out_row, weight_row, read_float(data.values, entry, 0), width)


@omit_from_basic_kernel
@jit_function
def accumulate_gradient(
    data: InputDescriptor, rows: RowBlock, block: ParameterBlock, delta: Matrix, out: Matrix
) -> None:
    """out += x[rows]ᵀ @ delta, for the input columns that `block` covers."""
    for i in range(rows.size):
        delta_row = get_pointer(delta.pointer, i * delta.stride)
        for entry in range(*get_csr_row_bounds(data, rows.indices[i])):
            block_row = read_integer(data.csr_indices, entry) - block.first_row
            if 0 <= block_row < block.row_count:
                out_row = get_pointer(out.pointer, block_row * out.stride)
                add_scaled_vector(out_row, delta_row, read_float(data.values, entry, 0), out.stride)
