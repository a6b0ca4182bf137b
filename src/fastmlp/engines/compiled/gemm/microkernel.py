"""The register-tiled GEMM: (m, k) A times one (k, n) panel B.

`n` is a multiple of the lane count, and at most the panel width.
"""

from collections.abc import Callable

from fastmlp.engines.compiled.codegen.host import PANEL_VECTORS
from fastmlp.engines.compiled.codegen.intrinsics import Variable, for_range, intrinsic, switch
from fastmlp.engines.compiled.codegen.ir_values import IRValue, Matrix, Pointer, Value
from fastmlp.engines.compiled.codegen.prefetch import issue_prefetches
from fastmlp.engines.compiled.gemm.epilogue import Epilogue, emit_epilogue
from fastmlp.model.primitives import maximum, minimum, where

TILE_ROWS = 6  # Of a tile that is a full panel wide.
MAX_TAIL_ROWS = 5  # The remaining rows take one tile up to this count, and otherwise two.
PREFETCH_INTERVAL = 384  # Vector multiply-adds between two calls of `issue_prefetches`.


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
    """Compute `epilogue` of a @ b. With `a_column_stride`, `a` can be a transpose.

    Every sum runs in order of k, in whichever tile it falls, so the result does not depend on how
    rows are partitioned among threads.
    """
    emit_gemm(Value.multiply_add, a, a_column_stride, b, epilogue, m, k, n, prefetch_queue)


def emit_gemm(
    multiply_add: Callable[[Value, Value, Value], Value],
    a: Matrix,
    a_column_stride: Value,
    b: Matrix,
    epilogue: Epilogue,
    m: Value,
    k: Value,
    n: Value,
    prefetch_queue: Pointer,
) -> None:
    """Emit loops that cover the output with register tiles, the tallest that fit first."""
    addend, lane_count = epilogue.addend, b.pointer.lane_count

    def emit_tile(first_row: Value, height: int, vector_count: int) -> None:
        columns = range(0, vector_count * lane_count, lane_count)
        a_rows = a.get_rows(first_row, height)
        accumulators = [
            [Variable(row[j]) for j in columns] for row in addend.get_rows(first_row, height)
        ]

        def emit_rank1_updates(k_start: IRValue, k_stop: Value) -> None:
            for p in for_range(k_start, k_stop):
                b_row, a_offset = b.get_row(p), p * a_column_stride
                b_vectors = [b_row[j] for j in columns]
                for a_row, accumulator_row in zip(a_rows, accumulators, strict=True):
                    a_vector = a_row.broadcast(a_row.load_scalar(a_offset))
                    for accumulator, b_vector in zip(accumulator_row, b_vectors, strict=True):
                        accumulator.value = multiply_add(a_vector, b_vector, accumulator.value)

        # Smaller tiles are bound by loads, so prefetches would slow them.
        if (height, vector_count) == (TILE_ROWS, PANEL_VECTORS):
            k_step = PREFETCH_INTERVAL // (height * vector_count)
            for k_start in for_range(0, k, k_step):
                issue_prefetches(prefetch_queue)
                emit_rank1_updates(k_start, minimum(k_start + k_step, k))
        else:
            emit_rank1_updates(0, k)
        emit_epilogue(epilogue, first_row, columns, accumulators)

    for vector_count in switch(n // lane_count - 1, range(1, PANEL_VECTORS + 1)):
        max_height = TILE_ROWS if vector_count == PANEL_VECTORS else 8
        start = m // max_height * max_height
        if max_height == TILE_ROWS:  # Tiles of 4 rows are faster than those of 6 and of 1 or 2.
            start = where((m > start) & (m - start <= 2), maximum(start - TILE_ROWS, 0), start)
        for first_row in for_range(0, start, max_height):
            emit_tile(first_row, max_height, vector_count)
        # One vector wide, a short tile is bound by FMA latency, and as slow as a full one.
        max_tail_height = max_height - 1 if vector_count == 1 else MAX_TAIL_ROWS
        tail_height = where(m - start > max_tail_height, 4, m - start)
        for first_row in for_range(start, m, tail_height):
            for height in switch(
                minimum(m - first_row, tail_height) - 1, range(1, max_tail_height + 1)
            ):
                emit_tile(first_row, height, vector_count)
