"""Timing, with two worker processes per library: one on a single core and one on all cores.

This module imports no heavy library, so a worker is restricted before any thread pool exists.
"""

import math
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from typing import NamedTuple

THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
REQUIRED_PACKAGES = {
    "pytorch": ["torch"],
    "xla": ["jax", "optax"],
    "runtime": ["onnx", "onnxruntime"],
    "tables": ["pandas"],
}
FAILED = "failed"


class Implementation(NamedTuple):
    label: str
    module: str
    function: str = "fit"


class Timing(NamedTuple):
    seconds: float = math.nan  # For an epoch, or a prediction.
    compile_seconds: float = math.nan  # The first call's time minus a later call's.
    cores: str = ""
    skip_reason: str = ""  # Empty if the measurement succeeded.


class BenchmarkRunner(ExitStack):
    """The options and workers of a run. Workers persist, so each imports its library once."""

    seconds, repeats = 0.3, 3  # The length of a timed run, and the runs of which the best counts.

    def __init__(self, options):
        super().__init__()
        self.options, self._workers, self._timings = options, {}, {}

    def select_shapes(self, shapes):
        return [shape for shape in shapes if shape.name in (self.options.only or [shape.name])]

    def call(self, module, function, *arguments):
        """Call `function` of this package's `module` in fastmlp's worker process."""
        return (
            self._get_worker("ours", "all")
            .submit(_call_function, module, function, *arguments)
            .result()
        )

    def time(self, implementation, shape):
        """Return a peer's best timing on one core or all cores. fastmlp always gets all cores."""
        if not all(map(find_spec, REQUIRED_PACKAGES.get(implementation.module, []))):
            return Timing(skip_reason="absent")
        if (implementation, shape) not in self._timings:
            print(f"{shape.name}: {implementation.label}", file=sys.stderr)
            choices = (
                ["all"]
                if implementation.module == "ours" or implementation.function == "prepare_fastmlp"
                else ["one", "all"]
            )
            timings = [self._time_on_cores(implementation, shape, cores) for cores in choices]
            best = min(timings, key=lambda timing: (not timing.skip_reason, timing.seconds))
            self._timings[implementation, shape] = best
        return self._timings[implementation, shape]

    def _time_on_cores(self, implementation, shape, cores):
        time.sleep(0.05)  # Wait for the previous worker's threads to stop spinning.
        # Longer runs amortize the initialization of a large network, which every `fit` includes.
        seconds = self.seconds * min(3, 1 + shape.parameter_count / 1e6)
        task = _measure_run, implementation, shape, seconds, self.repeats
        try:
            return Timing(
                *self._get_worker(implementation.module, cores).submit(*task).result(), cores
            )
        except NotImplementedError as error:
            return Timing(skip_reason=str(error) or "cannot")
        except Exception as error:  # One failure must not abort a long run.
            print(f"{implementation.label} failed on {shape}: {error!r}", file=sys.stderr)
            return Timing(skip_reason=FAILED)

    def _get_worker(self, module, cores):
        if (module, cores) not in self._workers:
            worker = ProcessPoolExecutor(
                1, get_context("spawn"), _restrict_to_one_core if cores == "one" else None
            )
            self._workers[module, cores] = self.enter_context(worker)
        return self._workers[module, cores]


def _restrict_to_one_core():
    os.environ.update(dict.fromkeys(THREAD_LIMITS, "1"))
    if hasattr(os, "sched_setaffinity"):  # JAX ignores the environment variables.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def _call_function(module, function, *arguments):
    return getattr(import_module(f"{__package__}.{module}"), function)(*arguments)


def _measure_run(implementation, shape, seconds, repeats):
    """Return the best seconds per epoch over runs of about `seconds`, and the compile seconds."""
    run = _call_function(f"contenders.{implementation.module}", implementation.function, shape)

    def time_run(count):
        start = time.perf_counter()
        losses = run(count)
        return time.perf_counter() - start, losses

    first, losses = time_run(1)
    count = shape.epochs or (1 if losses is None else 2)
    if first > 5 or (count == 2 and implementation.module == "ours"):
        time_run(count)  # A longer fit may compile the shuffling kernel.
    elapsed, losses = time_run(count)
    while not shape.epochs and elapsed < 0.7 * seconds:
        count = math.ceil(count * seconds / elapsed)
        elapsed, losses = time_run(count)
    if not shape.epochs and losses is not None and losses[-1] >= losses[0]:
        count *= 4  # With a small batch, the loss can rise in the first epochs.
        elapsed, losses = time_run(count)
    if losses is not None and not (len(losses) == count and losses[-1] < losses[0]):
        raise RuntimeError(
            f"In {len(losses)} of {count} epochs the loss went from {losses[0]} to {losses[-1]}."
        )
    repeats = repeats if elapsed < 10 * seconds else 1  # A long run averages out the noise.
    best = min([elapsed, *(time_run(count)[0] for _ in range(repeats - 1))]) / count
    return best, max(0.0, first - best)
