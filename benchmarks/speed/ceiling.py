"""Hardware limits: peak multiply-add throughput in registers, and cache read time."""

from concurrent.futures import ThreadPoolExecutor
from timeit import repeat

import numpy as np
from numba import njit
from threadpoolctl import threadpool_limits

from benchmarks.speed.shapes import generate_weights
from fastmlp.engines.compiled.codegen.host import HAS_FAST_BFLOAT16, REGISTER_COUNT, VECTOR_BYTES
from fastmlp.engines.compiled.codegen.intrinsics import Variable, for_range, intrinsic
from fastmlp.engines.compiled.codegen.jit import get_pointer
from fastmlp.engines.threads import get_default_thread_count

LANES = VECTOR_BYTES // 4
CHAINS = REGISTER_COUNT * 3 // 4  # Independent sums: enough to hide the latency, too few to spill.
ITERATION_COUNT = 5_000_000


@intrinsic
def multiply_add(values, iteration_count) -> None:
    left, right = values[0], values[LANES]
    sums = [Variable(values[chain * LANES]) for chain in range(CHAINS)]
    for _ in for_range(0, iteration_count):
        for total in sums:
            total.value = total.value * left + right
    for chain, total in enumerate(sums):
        values[chain * LANES] = total.value


@njit(nogil=True)
def run_multiply_add(values, iteration_count):
    multiply_add(get_pointer(values, 0), iteration_count)


def has_avx512():
    return VECTOR_BYTES == 64


def has_fast_bfloat16():
    return HAS_FAST_BFLOAT16


def measure_gigaflops():
    thread_count = get_default_thread_count()

    def run_thread(_):
        run_multiply_add(np.full(CHAINS * LANES, 0.5, np.float32), ITERATION_COUNT)

    with ThreadPoolExecutor(thread_count) as pool:
        seconds = min(
            repeat(lambda: list(pool.map(run_thread, range(thread_count))), number=1, repeat=15)
        )
    return 2 * LANES * CHAINS * ITERATION_COUNT * thread_count / seconds / 1e9


def measure_weight_read_seconds(shape):
    """Return the seconds that one core takes to read the network's weights once from cache."""
    flat = np.concatenate([W.ravel() for W, _ in generate_weights(shape)])
    with threadpool_limits(1):
        return min(repeat(lambda: np.vdot(flat, flat), number=100, repeat=5)) / 100
