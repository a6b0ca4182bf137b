"""Vector-matrix multiplication (GEMV) for one input row, which is bound by memory bandwidth.

The matrix is read in storage order, and its rows are skipped where the input is 0. For a finite
matrix, the result equals that of `microkernel` bit for bit.
"""

from fastmlp.engines.compiled.codegen.basic_kernel import omit_from_basic_kernel
from fastmlp.engines.compiled.codegen.intrinsics import Variable, for_range, intrinsic
from fastmlp.engines.compiled.codegen.ir_values import INT32, INT64, IRValue, Matrix, Pointer, Value
from fastmlp.engines.compiled.gemm.epilogue import Epilogue, emit_epilogue
from fastmlp.model.primitives import where

UNROLL_ROWS = 8  # Rows of the matrix that are added in one pass over the output.


@omit_from_basic_kernel
@intrinsic
def multiply_vector(
    x: Pointer, b: Matrix, epilogue: Epilogue, k: IRValue, n: IRValue, index_buffer: Pointer
) -> None:
    """Compute `epilogue` of x[k] @ b[k, n]. `index_buffer` is scratch for `k` 32-bit integers."""
    nonzero_indices, count = index_buffer.view_as_scalars(INT32), Variable(Value(INT64(0)))
    for p in for_range(0, k):
        nonzero_indices[count.value] = p
        count.value = where(abs(x.load_scalar(p)) <= 0, count.value, count.value + 1)

    out, tail = epilogue.out.pointer, count.value // UNROLL_ROWS * UNROLL_ROWS
    for j in for_range(0, n, x.lane_count):
        out[j] = epilogue.addend.pointer[j]
    for start, stop, step in ((0, tail, UNROLL_ROWS), (tail, count.value, 1)):
        for entry in for_range(start, stop, step):
            row_indices = [k.broadcast(nonzero_indices.load_scalar(entry + i)) for i in range(step)]
            terms = [(x.broadcast(x.load_scalar(p)), b.get_row(p)) for p in row_indices]
            for j in for_range(0, n, x.lane_count):
                accumulator = out[j]
                for x_vector, b_row in terms:
                    accumulator = x_vector.multiply_add(b_row[j], accumulator)
                out[j] = accumulator
    for j in for_range(0, n, x.lane_count):
        emit_epilogue(epilogue, 0, [j], [[Variable(out[j])]])
