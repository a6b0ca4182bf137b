"""A GEMM with bfloat16 operands and float32 accumulators.

The CPU's instruction multiplies two adjacent values along k at once. Two packed bfloat16 values
have the size of one float32, so packed matrices use the same buffers and tiles, with k halved.
"""

from llvmlite import ir

from fastmlp.engines.compiled.codegen.host import HAS_FAST_BFLOAT16
from fastmlp.engines.compiled.codegen.intrinsics import for_range, if_then, intrinsic
from fastmlp.engines.compiled.codegen.ir_values import IRValue, Matrix, Pointer, Value, emit_call
from fastmlp.engines.compiled.gemm.epilogue import Epilogue
from fastmlp.engines.compiled.gemm.microkernel import emit_gemm


class _BFloat16Type(ir.Type):  # llvmlite does not define this type.
    def _to_string(self) -> str:
        return "bfloat"


_VECTOR_TYPE = ir.VectorType(_BFloat16Type(), 32)


def _is_supported(matrix: Matrix) -> bool:
    """If not, the intrinsics here compile to empty functions, which no execution plan calls."""
    return HAS_FAST_BFLOAT16 and isinstance(matrix.pointer.element_type, ir.FloatType)


@intrinsic
def multiply_panel(
    a: Matrix,
    a_column_stride: IRValue,
    b: Matrix,
    epilogue: Epilogue,
    m: IRValue,
    k: IRValue,
    n: IRValue,
    prefetch_queue: Pointer,
) -> None:
    """As `microkernel.multiply_panel`, with `a` and `b` packed to bfloat16 along k."""
    if _is_supported(a):
        emit_gemm(
            _multiply_add, a, a_column_stride, b, epilogue, m, (k + 1) // 2, n, prefetch_queue
        )


@intrinsic
def pack_row_pairs(source: Matrix, out: Matrix, row_count: IRValue, column_count: IRValue) -> None:
    """Pack rows 2i and 2i + 1 into row i, possibly in place. An odd last row is paired with 0."""
    if _is_supported(out):
        for i in for_range(0, row_count // 2):
            for j in for_range(0, column_count, out.pointer.lane_count):
                out.get_row(i)[j] = _interleave_vectors(
                    source.get_row(2 * i)[j], source.get_row(2 * i + 1)[j]
                )
        with if_then((row_count & 1) > 0):
            for j in for_range(0, column_count, out.pointer.lane_count):
                out.get_row(row_count // 2)[j] = _interleave_vectors(
                    source.get_row(row_count - 1)[j], out.pointer.broadcast(0)
                )


@intrinsic
def pack_column_pairs(
    source: Matrix, out: Matrix, row_count: IRValue, column_count: IRValue
) -> None:
    """Pack columns 2j and 2j + 1 into column j."""
    if _is_supported(out):
        lane_count = out.pointer.lane_count
        for i in for_range(0, row_count):
            # A vector read past `column_count` is stored past k, where no GEMM reads it.
            for j in for_range(0, column_count, 2 * lane_count):
                packed = _convert_vectors(source.get_row(i)[j], source.get_row(i)[j + lane_count])
                out.get_row(i)[j // 2] = packed.bitcast(out.pointer.vector_type)


def _multiply_add(a: Value, b: Value, addend: Value) -> Value:
    operands = (operand.bitcast(_VECTOR_TYPE).llvm for operand in (a, b))
    return emit_call("llvm.x86.avx512bf16.dpbf16ps.512", addend.llvm.type, addend.llvm, *operands)


def _convert_vectors(low: Value, high: Value) -> Value:
    """Round two float32 vectors to bfloat16, and concatenate them."""
    return emit_call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", _VECTOR_TYPE, high.llvm, low.llvm)


def _interleave_vectors(even: Value, odd: Value) -> Value:
    """Round two float32 vectors to bfloat16, and alternate their lanes."""
    words = _convert_vectors(even, odd).bitcast(ir.VectorType(ir.IntType(16), 32))
    return words.shuffle_lanes(words, [i // 2 + 16 * (i % 2) for i in range(32)]).view_like(even)
