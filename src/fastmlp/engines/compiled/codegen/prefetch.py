"""Software prefetching, interleaved with the GEMMs.

A kernel queues the address ranges that it will need next. The queue is last in, first out, and each
running GEMM prefetches a few cache lines from it at a time. A prefetch is only a hint: it changes
no result, and its address need not be valid.
"""

from itertools import product

from fastmlp.engines.compiled.codegen.host import CACHE_LINE_BYTES, PANEL_VECTORS, VECTOR_BYTES
from fastmlp.engines.compiled.codegen.intrinsics import for_range, if_then, intrinsic
from fastmlp.engines.compiled.codegen.ir_values import (
    BUILDER,
    INT8,
    INT64,
    IRValue,
    Matrix,
    Pointer,
    Value,
)

READ, WRITE = range(2)  # Each access type has its own stack.
PREFETCHES_PER_CALL = {READ: 2, WRITE: 1}
"""In segments. A write prefetch must also invalidate other cores' copies, which is far slower."""

SEGMENT_BYTES = max(CACHE_LINE_BYTES, PANEL_VECTORS * VECTOR_BYTES)  # One row of a panel.
ENTRY_WORDS = 3  # An address, the bytes between segments, and the count of remaining segments.
STACK_WORDS = 1024  # The first word is the index of the top of the stack.
QUEUE_BYTES = 8 * STACK_WORDS * len(PREFETCHES_PER_CALL)


@intrinsic
def queue_prefetch(queue: Pointer, access: IRValue, start: Pointer, count: IRValue) -> None:
    """Queue `count` contiguous elements from `start`."""
    _push_entry(queue, access, start, SEGMENT_BYTES, count * start.itemsize // SEGMENT_BYTES)


@intrinsic
def queue_matrix_prefetch(
    queue: Pointer, matrix: Matrix, row_count: IRValue, column_count: IRValue
) -> None:
    """Queue a matrix for reading, one panel of columns after another."""
    itemsize = matrix.pointer.itemsize
    for j in for_range(0, column_count, SEGMENT_BYTES // itemsize):
        _push_entry(queue, READ, matrix.pointer + j, matrix.stride * itemsize, row_count)


@intrinsic
def clear_prefetches(queue: Pointer) -> None:
    for access in PREFETCHES_PER_CALL:
        _get_stack(queue, access)[0] = 0


def issue_prefetches(queue: Pointer) -> None:
    """Prefetch the next segments of the top entry of each stack."""
    for access, segment_count in PREFETCHES_PER_CALL.items():
        stack = _get_stack(queue, access)
        top = stack.load_scalar(0)
        with if_then(top > 0):
            address, stride, remaining = (stack.load_scalar(top - field) for field in (2, 1, 0))
            start = Pointer.from_address(address, INT8)
            for segment, offset in product(
                range(segment_count), range(0, SEGMENT_BYTES, CACHE_LINE_BYTES)
            ):
                start.prefetch(segment * stride + offset, for_write=access == WRITE)
            stack[top - 2], stack[top] = address + segment_count * stride, remaining - segment_count
            with if_then(remaining <= segment_count):
                stack[0] = top - ENTRY_WORDS


def _push_entry(
    queue: Pointer, access: IRValue, start: Pointer, stride: IRValue, segment_count: Value
) -> None:
    """Push an entry, or drop it if the stack is full. `stride` is in bytes."""
    stack = _get_stack(queue, access)
    top = stack.load_scalar(0)
    with if_then(top + ENTRY_WORDS < STACK_WORDS):
        address = Value(BUILDER.get().ptrtoint(start.llvm, INT64))
        stack[top + 1], stack[top + 2], stack[top + 3] = address, stride, segment_count
        stack[0] = top + ENTRY_WORDS


def _get_stack(queue: Pointer, access: IRValue) -> Pointer:
    return queue.view_as_scalars(INT64) + access * STACK_WORDS
