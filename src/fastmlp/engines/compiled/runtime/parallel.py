"""A team of threads that stay inside one kernel call and run its phases together.

Each phase is split into tasks. A thread claims its own and waits briefly, then steals any that are
unclaimed. The barrier counts finished tasks, not threads, so a thread that starts late or is
descheduled delays the others only while it holds a task.

Tasks are counted across phases. A phase's `barrier_count` is that count at its end.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding
import numpy as np
from llvmlite import ir

from fastmlp.engines.compiled.codegen.host import IS_ARM, IS_X86
from fastmlp.engines.compiled.codegen.intrinsics import Int64, intrinsic
from fastmlp.engines.compiled.codegen.ir_values import (
    BUILDER,
    INT32,
    IRValue,
    Pointer,
    Value,
    emit_call,
)
from fastmlp.engines.compiled.codegen.jit import Buffer, get_pointer, inline_function, jit_function

MAX_TASKS_PER_THREAD = 16
COUNTER_STRIDE = 16  # Keeps each counter on its own pair of cache lines.
STEAL_SPIN_COUNT = 100  # About 2 µs. Stealing sooner would contend for the claims' cache lines.
MAX_SPIN_COUNT = 8_000  # About 100 µs. After that, a waiting thread sleeps.

if sys.platform == "win32":
    _SLEEP_FUNCTION, _SLEEP_DURATION = ctypes.windll.kernel32.Sleep, 0
else:
    _SLEEP_FUNCTION, _SLEEP_DURATION = ctypes.CDLL(None).usleep, 20
llvmlite.binding.add_symbol("fastmlp_sleep", ctypes.cast(_SLEEP_FUNCTION, ctypes.c_void_p).value)


def run_parallel(kernel: Callable[..., int], thread_count: int, *arguments: Any) -> int:
    """Call `kernel(counters, thread_index, thread_count, *arguments)` on `thread_count` threads.

    The calling thread has index 0, and its result is returned.
    """
    if thread_count == 1:  # It claims no task.
        return kernel(np.zeros(1, np.int64), 0, 1, *arguments)
    counters = np.zeros(COUNTER_STRIDE * (1 + MAX_TASKS_PER_THREAD * thread_count), np.int64)
    workers = [
        threading.Thread(target=kernel, args=(counters, index, thread_count, *arguments))
        for index in range(1, thread_count)
    ]
    try:
        for worker in workers:
            worker.start()
    finally:  # Also on KeyboardInterrupt: when this returns, no task is partly finished.
        result = kernel(counters, 0, thread_count, *arguments)
    for worker in workers:
        worker.join()
    return result


class ThreadTeam(NamedTuple):
    counters: Buffer  # The count of finished tasks; then each task's last claimed `barrier_count`.
    thread_index: int
    thread_count: int


@inline_function
def get_partition_start(size: int, index: int, partition_count: int) -> int:
    """Return the start of partition `index`, when `size` items are split evenly."""
    # The division is slow enough to be measurable in a tiny step.
    return size * index if partition_count == 1 else size * index // partition_count


@inline_function
def claim_task(
    team: ThreadTeam, attempt: int, task_count: int, finished_count: int, barrier_count: int
) -> tuple[int, int]:
    """Return the task of this thread's `attempt`, or -1 if it is taken, and a new `finished_count`.

    A thread tries its own tasks in ascending order. Then it adds `finished_count` to the barrier's
    counter, waits briefly, and tries the others' tasks in descending order. The returned count is
    of the tasks not yet added, including the returned one, which the caller must run.
    """
    if team.thread_count == 1:
        return attempt, 0
    start = get_partition_start(task_count, team.thread_index, team.thread_count)
    stop = get_partition_start(task_count, team.thread_index + 1, team.thread_count)
    if start + attempt == stop:
        _arrive_and_spin(team, finished_count, barrier_count, STEAL_SPIN_COUNT)
        finished_count = 0
    if start + attempt >= stop and _load_atomic(team.counters) >= barrier_count:
        return -1, finished_count
    task = start + attempt if start + attempt < stop else (stop - 1 - attempt) % task_count
    claim = get_pointer(team.counters, COUNTER_STRIDE * (1 + task))
    if _load_atomic(claim) < barrier_count and _fetch_max(claim, barrier_count) < barrier_count:
        return task, finished_count + 1
    return -1, finished_count


@inline_function
def wait_at_barrier(team: ThreadTeam, finished_count: int, barrier_count: int) -> None:
    """Add this thread's `finished_count` tasks, and wait until the total is `barrier_count`."""
    if team.thread_count > 1:
        _arrive_and_spin(team, finished_count, barrier_count, MAX_SPIN_COUNT)
        while _load_atomic(team.counters) < barrier_count:
            _sleep_thread()


@jit_function
def _arrive_and_spin(
    team: ThreadTeam, finished_count: int, barrier_count: int, spin_count: int
) -> None:
    """Add `finished_count` tasks, and spin at most `spin_count` times for the others."""
    if finished_count:
        fetch_add(team.counters, finished_count)
    while spin_count and _load_atomic(team.counters) < barrier_count:
        _pause_cpu()
        spin_count -= 1


@intrinsic
def fetch_add(counter: Pointer, amount: IRValue) -> Int64:
    """Add `amount` atomically, and return the previous value."""
    return Value(BUILDER.get().atomic_rmw("add", counter.llvm, amount.llvm, "acq_rel"))


@intrinsic
def _fetch_max(counter: Pointer, value: IRValue) -> Int64:
    """Store max(counter, value) atomically, and return the previous value."""
    return Value(BUILDER.get().atomic_rmw("max", counter.llvm, value.llvm, "monotonic"))


@intrinsic
def _load_atomic(counter: Pointer) -> Int64:
    return Value(BUILDER.get().load_atomic(counter.llvm, "acquire", 8))


@intrinsic
def _pause_cpu() -> None:
    if IS_X86:
        emit_call("llvm.x86.sse2.pause", ir.VoidType())
    elif IS_ARM:
        emit_call("llvm.aarch64.isb", ir.VoidType(), INT32(15))


@intrinsic
def _sleep_thread() -> None:
    emit_call("fastmlp_sleep", ir.VoidType(), INT32(_SLEEP_DURATION))
