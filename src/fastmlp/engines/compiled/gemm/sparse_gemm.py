"""A GEMM that skips the zeros of A. With ReLUs, about half of the activations and deltas are 0.

B is processed one L1 cache block at a time. Each row of A accumulates the rows of the block for
which its element is nonzero. That takes one load per multiply-add, so it is faster only if over
30% of A is zero. For a finite B, the result equals that of `microkernel` bit for bit.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fastmlp.engines.compiled.codegen.host import CACHE_LINE_BYTES, PANEL_VECTORS
from fastmlp.engines.compiled.codegen.intrinsics import Int64, Variable, for_range, intrinsic
from fastmlp.engines.compiled.codegen.ir_values import (
    BUILDER,
    INT1,
    INT64,
    IRValue,
    Matrix,
    Pointer,
    Value,
    emit_call,
    offset_matrix,
)
from fastmlp.engines.compiled.codegen.jit import Buffer, inline_function, jit_function
from fastmlp.engines.compiled.codegen.prefetch import issue_prefetches, queue_matrix_prefetch
from fastmlp.engines.compiled.gemm.epilogue import IDENTITY, Epilogue, emit_epilogue
from fastmlp.model.primitives import minimum

L1_BLOCK_ROWS, L1_BLOCK_VECTORS = 64, 8  # One row for each bit of a 64-bit mask.
L1_BLOCK_PANELS = L1_BLOCK_VECTORS // PANEL_VECTORS
SAMPLE_ROWS = 8  # Rows of A that estimate its sparsity.
MAX_DENSITY = 0.7
PREFETCH_DISTANCE = 4  # In rows of A.


class SparseGemmScratch(NamedTuple):
    partial_sums: Matrix  # (m, L1 block width), contiguous.
    nonzero_masks: Buffer  # 64 bits for each row of A.
    prefetch_queue: Buffer
    panel_width: int


@jit_function
def is_sparse_enough(a: Matrix, m: int, k: int) -> bool:
    """Return whether `multiply_sparse` is expected to be faster than the microkernel."""
    if m == 0 or k < L1_BLOCK_ROWS:
        return False
    column_count = k // L1_BLOCK_ROWS * L1_BLOCK_ROWS  # `a` can be the caller's array.
    # The microkernel takes as long for fewer than 4 rows as for 4.
    return estimate_density(a, m, column_count) * min(m, 4) < MAX_DENSITY * 4


@jit_function
def estimate_density(a: Matrix, m: int, k: int) -> float:
    """Return the nonzero fraction of the first rows of `a`. It reads `k` rounded up to 64."""
    row_count = min(m, SAMPLE_ROWS)
    return _count_nonzeros(a, row_count, k) / (row_count * k)


@inline_function
def queue_l1_block_prefetch(
    scratch: SparseGemmScratch, b: Matrix, panel_stride: int, row_count: int
) -> None:
    """Queue `row_count` rows of an L1 block whose panels are `panel_stride` elements apart."""
    for panel_index in range(L1_BLOCK_PANELS):
        panel = offset_matrix(b, panel_index * panel_stride)
        queue_matrix_prefetch(scratch.prefetch_queue, panel, row_count, scratch.panel_width)


@jit_function
def multiply_sparse(
    scratch: SparseGemmScratch,
    a: Matrix,
    b: Matrix,
    panel_stride: int,
    epilogue: Epilogue,
    m: int,
    k: int,
) -> None:
    """Compute `epilogue` of a @ b, for a `b` one L1 block wide and `k` >= `L1_BLOCK_ROWS`."""
    sums = scratch.partial_sums
    is_cached = b.stride == sums.stride  # Only a B that this thread has just transposed has it.
    for k_start in range(0, k, L1_BLOCK_ROWS):
        # The last block overlaps the previous one, so that no row is read past its end.
        block_start, remaining = min(k_start, k - L1_BLOCK_ROWS), k - k_start - L1_BLOCK_ROWS
        b_block = offset_matrix(b, block_start * b.stride)
        block_epilogue = Epilogue(sums if k_start else epilogue.addend, sums, IDENTITY, sums)
        if remaining <= 0:
            block_epilogue = Epilogue(
                block_epilogue.addend, epilogue.out, epilogue.kind, epilogue.factors
            )
        elif not is_cached:
            next_block = offset_matrix(b_block, L1_BLOCK_ROWS * b.stride)
            queue_l1_block_prefetch(
                scratch, next_block, panel_stride, min(L1_BLOCK_ROWS, remaining)
            )
        a_block, column_mask = offset_matrix(a, block_start), -1 << (k_start - block_start)
        _multiply_l1_block(
            a_block,
            column_mask,
            b_block,
            panel_stride,
            block_epilogue,
            m,
            scratch.prefetch_queue,
            scratch.nonzero_masks,
        )


@intrinsic
def _multiply_l1_block(
    a: Matrix,
    column_mask: IRValue,
    b: Matrix,
    panel_stride: IRValue,
    epilogue: Epilogue,
    m: IRValue,
    prefetch_queue: Pointer,
    mask_buffer: Pointer,
) -> None:
    """Compute `epilogue` of a @ b, over the columns of `a` whose bit is set in `column_mask`."""
    lane_count = a.pointer.lane_count
    columns = range(0, L1_BLOCK_VECTORS * lane_count, lane_count)
    panels = [b.pointer + index * panel_stride for index in range(L1_BLOCK_PANELS)]
    # Each mask is computed one row ahead. It goes through memory, or LLVM would sink it to its use.
    masks = mask_buffer.view_as_scalars(INT64)
    masks[0] = _get_nonzero_mask(a.pointer) & column_mask
    for i in for_range(0, m):
        a_row, mask, next_i = a.get_row(i), masks.load_scalar(i), minimum(i + 1, m - 1)
        masks[next_i] = _get_nonzero_mask(a.get_row(next_i)) & column_mask
        for j in range(0, L1_BLOCK_ROWS, CACHE_LINE_BYTES // a_row.itemsize):
            a.get_row(i + PREFETCH_DISTANCE).prefetch(j)
        issue_prefetches(prefetch_queue)
        accumulators = [Variable(epilogue.addend.get_row(i)[j]) for j in columns]
        for p in _iterate_set_bits(mask):
            a_vector = a_row.broadcast(a_row.load_scalar(p))
            for vector_index, accumulator in enumerate(accumulators):
                panel_index, j = divmod(vector_index, PANEL_VECTORS)
                b_vector = (panels[panel_index] + p * b.stride)[j * lane_count]
                accumulator.value = a_vector.multiply_add(b_vector, accumulator.value)
        emit_epilogue(epilogue, i, columns, [accumulators])


@intrinsic
def multiply_sparse_transpose(a: Matrix, b: Matrix, out: Matrix, k: IRValue) -> None:
    """out += aᵀ @ b, for `a` (k, L1 block width) and `b` (k, `L1_BLOCK_ROWS`).

    Each nonzero of `a` loads and stores a row of `out`, so `a` must be as sparse as one-hot inputs.
    """
    width = L1_BLOCK_VECTORS * a.pointer.lane_count
    for p in for_range(0, k):
        a.get_row(p + PREFETCH_DISTANCE).prefetch(0)
        b_vector = b.get_row(p).with_lane_count(L1_BLOCK_ROWS)[0]
        for start in range(0, width, L1_BLOCK_ROWS):
            a_row = a.get_row(p) + start
            for i in _iterate_set_bits(_get_nonzero_mask(a_row, width - start)):
                out_row = out.get_row(start + i).with_lane_count(L1_BLOCK_ROWS)
                out_row[0] = out_row.broadcast(a_row.load_scalar(i)).multiply_add(
                    b_vector, out_row[0]
                )


@intrinsic
def _count_nonzeros(matrix: Matrix, row_count: IRValue, column_count: IRValue) -> Int64:
    count = Variable(Value(INT64(0)))
    for i in for_range(0, row_count):
        for j in for_range(0, column_count, L1_BLOCK_ROWS):
            count.value += _get_nonzero_mask(
                matrix.get_row(i) + j, column_count - j
            ).call_intrinsic("ctpop")
    return count.value


def _get_nonzero_mask(values: Pointer, count: IRValue = L1_BLOCK_ROWS) -> Value:
    """Return a bit for each of the first `count` (at most 64) values, set if nonzero or NaN."""
    values = values.with_lane_count(L1_BLOCK_ROWS)
    is_nonzero = BUILDER.get().fcmp_unordered("!=", values[0].llvm, values.broadcast(0).llvm)
    mask = Value(is_nonzero).bitcast(INT64)
    return mask & (
        mask.broadcast(-1) >> (L1_BLOCK_ROWS - minimum(mask.broadcast(count), L1_BLOCK_ROWS))
    )


def _iterate_set_bits(mask: Value) -> Iterator[Value]:
    """Emit a loop over the indices of the set bits, in ascending order."""
    remaining = Variable(mask)
    for _ in for_range(0, mask.call_intrinsic("ctpop")):
        yield emit_call("llvm.cttz.i64", INT64, remaining.value.llvm, INT1(1))
        remaining.value &= remaining.value - 1
