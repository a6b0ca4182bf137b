"""Dividing a training step into stages, and each stage into tasks for the threads."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from fastmlp.engines.compiled.layers.records import Stage
from fastmlp.engines.compiled.runtime.parallel import MAX_TASKS_PER_THREAD
from fastmlp.engines.compiled.runtime.partition import compute_task_bounds
from fastmlp.engines.compiled.runtime.planning import (
    SMALL_BATCH_SIZE,
    ExecutionPlan,
    build_record_array,
)
from fastmlp.model.primitives import Array


class Schedule(NamedTuple):
    """The first two fields are those of `TrainingRun`."""

    stages: Array
    task_bounds: Array
    thread_count: int


_schedule_cache: WeakKeyDictionary[ExecutionPlan, dict[int, Schedule]] = WeakKeyDictionary()


def get_schedule(plan: ExecutionPlan, max_thread_count: int) -> Schedule:
    """Return the cached division of a step among at most `max_thread_count` threads."""
    schedules = _schedule_cache.setdefault(plan, {})
    if max_thread_count not in schedules:
        schedules[max_thread_count] = _build_schedule(plan, max_thread_count)
    return schedules[max_thread_count]


def _build_schedule(plan: ExecutionPlan, thread_count: int) -> Schedule:
    layout, blocks, layer_count = plan.layout, plan.blocks, len(plan.records[1])
    stages = [Stage(0, layer_count, True, 0, layer_count), Stage(update_index=0)]
    if min(thread_count, layout.chunk_size // SMALL_BATCH_SIZE) <= layout.shard_count:
        thread_count, bounds = min(thread_count, layout.shard_count), plan.shard_bounds
        stages = _build_shard_stages(layer_count - 1, layout.shard_count)
    elif layout.microbatch_count:  # Each replica's task has all blocks.
        thread_count = min(thread_count, layout.microbatch_count)
        bounds = compute_task_bounds(blocks, 1).repeat(thread_count, axis=0)
    elif thread_count == 1:  # It needs no barrier, and a stage's overhead shows in a tiny step.
        stages, bounds = [stages[0]._replace(update_index=0)], compute_task_bounds(blocks, 1)
    elif layout.uses_prefetch:
        # With several tasks per thread, others can steal work from a delayed thread.
        tasks_per_thread = min(MAX_TASKS_PER_THREAD, len(blocks) // thread_count // 2)
        bounds = compute_task_bounds(blocks, thread_count * max(1, tasks_per_thread))
    else:
        bounds = compute_task_bounds(blocks, thread_count)
    return Schedule(build_record_array(Stage, stages), bounds, thread_count)


def _build_shard_stages(output_index: int, shard_count: int) -> list[Stage]:
    """A barrier precedes each reduction, and each use of a full δ. See `sharding`."""
    starts = range(0, output_index, 2 * shard_count)
    return [
        *(Stage(start, start + 2, task_stride=2) for start in starts),
        Stage(output_index, output_index + 1, True, output_index, output_index + 1),
        *(
            Stage(0, 0, False, start, start + 2, update_index, task_stride=2)
            for update_index, start in enumerate(reversed(starts))
        ),
    ]
