"""Gradient descent for one model: planning each run of steps, and accounting for its result."""

import math
import time
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastmlp.data.batches import Batches, create_sampler
from fastmlp.engines.contract import STEP_DTYPE, Run
from fastmlp.model.dropout import hash_uint32
from fastmlp.model.primitives import Array
from fastmlp.model.updates import UPDATE_RULES, compute_adam_correction
from fastmlp.storage.container import Tensors
from fastmlp.training.checkpoint import Checkpoint
from fastmlp.training.monitor import Monitor
from fastmlp.training.schedules import SCHEDULES, compute_annealing_factor

MAX_RUN_STEPS = 2**14
MIN_DEADLINE_RUNS = 64  # With a deadline, the remaining steps are re-estimated this many times.


class Trainer:
    """`start_training` and `finish_run` return the next run, or None when training has ended."""

    def __init__(self, monitor: Monitor) -> None:
        job, model = monitor.job, monitor.model
        self.monitor, self.settings, self.state = monitor, job.settings, job.state
        shuffle = (
            partial(monitor.engine.shuffle_rows, job.state.rng) if job.settings.shuffle else None
        )
        self._sampler = create_sampler(job.dataset, job.settings.batch_size, shuffle)
        self._optimizer = job.settings.build_optimizer(model.architecture)
        # Dividing a batch by its own total weight would cancel the weight of a heavy row.
        self._mean_weight = job.mean_weight or job.dataset.total_weight / job.dataset.row_count

    def start_training(self) -> Run | None:
        """Begin the job's epochs from the current state, or from its checkpoint."""
        model, job, state = self.monitor.model, self.monitor.job, self.state
        self.remaining_steps = self.settings.max_epochs * self._sampler.batches_per_epoch
        self.completed_steps, self.fraction = 0, 0.0  # `fraction` is of the schedule.
        self.epoch_cost_sum = self.epoch_penalty_sum = 0.0  # Of the unfinished epoch.
        if model.architecture.has_dropout and state.dropout_seed is None:
            # Derived without drawing from the RNG, so that dropout does not change the row order.
            state.dropout_seed = zlib.crc32(repr(state.rng.get_state(legacy=False)).encode())
        if job.checkpoint:
            self._resume_from(job.checkpoint)
        rule, dtype = self._optimizer.rule, model.parameters.dtype
        if state.moments is None or state.update_rule != rule:
            shape = (UPDATE_RULES[rule].moment_count, model.architecture.size)
            state.update_rule, state.step_count, state.moments = rule, 0, np.zeros(shape, dtype)
        elif state.moments.dtype != dtype or not state.moments.flags.carray:
            state.moments = state.moments.astype(dtype, "C")
        self._moments, self._start_time = state.moments, time.monotonic()
        return self._plan_run()

    def _plan_run(self) -> Run | None:
        """Return the next run: whole epochs, or part of one."""
        if not self.remaining_steps:
            return None
        self._step_count = self._choose_step_count() if self.remaining_steps > 1 else 1
        batches = self._sampler.take_batches(self._step_count)
        return Run(batches.dataset, self._build_steps(batches), self._optimizer, self._moments)

    def finish_run(self, cost_sums: Sequence[Sequence[float]]) -> Run | None:
        """Account for the last run, given each epoch's sums from `Engine.run_steps`."""
        monitor, job = self.monitor, self.monitor.job
        sampler, settings = self._sampler, self.settings
        self.fraction += (1 - self.fraction) * self._step_count / self.remaining_steps
        self.remaining_steps -= self._step_count
        self.completed_steps += self._step_count

        row_count = sampler.position * sampler.batch_size or sampler.row_count
        for loss, penalty in cost_sums:
            self.epoch_cost_sum += settings.loss_scale * loss + penalty
            self.epoch_penalty_sum += penalty
            cost = self.epoch_cost_sum / row_count
            if not (sampler.position and self.remaining_steps and math.isfinite(cost)):
                self.state.rows_seen += row_count
                monitor.record_epoch(cost, self.epoch_penalty_sum / row_count)
                self.epoch_cost_sum = self.epoch_penalty_sum = 0.0
        if job.report_progress:
            job.report_progress(self.fraction, cost)

        if monitor.stop_reason:
            self.remaining_steps = 0
        elif settings.deadline is not None and self.remaining_steps:
            now, completed = time.monotonic(), self.completed_steps
            affordable = completed * (settings.deadline - now) / max(now - self._start_time, 1e-9)
            planned = settings.max_epochs * sampler.batches_per_epoch
            self.remaining_steps = min(planned - completed, max(1, int(affordable)))
        if job.checkpoint and (job.checkpoint.is_due() or not self.remaining_steps):
            job.checkpoint.save_state(self._take_snapshot())
        return self._plan_run()

    def _choose_step_count(self) -> int:
        engine, size = self.monitor.engine, self.monitor.model.architecture.size
        row_count = min(engine.max_run_rows, engine.max_run_multiply_adds / size)
        count = min(self.remaining_steps, MAX_RUN_STEPS, int(row_count / self._sampler.batch_size))
        if self.settings.deadline is not None:
            count = min(
                count, 1 + self.remaining_steps // MIN_DEADLINE_RUNS if self.fraction else 8
            )
        return self._sampler.limit_batch_count(count or 1, self.monitor.count_unobserved_epochs())

    def _build_steps(self, batches: Batches) -> Array:
        """Return the `STEP_DTYPE` record of each batch, and advance the state's step counts."""
        settings, state, (_, end, epoch, size) = self.settings, self.state, batches
        count, scale = self._step_count, 1 / (size * self._mean_weight)
        index: Any = 0 if count == 1 else np.arange(count)  # A scalar avoids NumPy's overhead.
        rate: Any = settings.learning_rate * state.learning_rate_scale
        annealing: Any = 1.0
        if settings.schedule != "constant" or settings.anneal_regularization:
            fraction = self.fraction + (1 - self.fraction) * (index + 0.5) / self.remaining_steps
            rows_seen = state.rows_seen + np.atleast_1d(epoch) * self._sampler.row_count
            rate = rate * SCHEDULES[settings.schedule](fraction, rows_seen, settings.power_t)
            if settings.anneal_regularization:
                annealing = compute_annealing_factor(fraction)
        weight_decay = rate * settings.weight_decay * annealing
        if self._optimizer.rule == "adam":
            rate = rate * compute_adam_correction(
                index + (state.step_count + 1.0), settings.constants
            )
        state.step_count += count

        steps = np.zeros(count, STEP_DTYPE)
        steps["end"], steps["epoch"], steps["scale"] = end, epoch, scale
        steps["learning_rate"], steps["weight_decay"] = rate, weight_decay
        steps["l2_penalty"] = settings.l2_penalty + settings.batch_l2_penalty * scale
        if state.dropout_seed is not None and self.monitor.model.architecture.has_dropout:
            counters = np.atleast_1d(state.dropout_seed + state.dropout_step_count + index)
            steps["dropout"], steps["key"] = annealing, hash_uint32(counters.astype(np.uint32))
            state.dropout_step_count += count
        return steps

    def _get_snapshot_scalars(self) -> list[tuple[object, str]]:
        """Return the owner and the attribute name of each number that a checkpoint stores."""
        own_names = (
            "remaining_steps",
            "completed_steps",
            "fraction",
            "epoch_cost_sum",
            "epoch_penalty_sum",
        )
        state_names = [name for name, x in vars(self.state).items() if isinstance(x, int | float)]
        return [
            *((self, name) for name in own_names),
            *((self.monitor, name) for name in ("epoch_count", "loss")),
            *((self.state, name) for name in state_names),
        ]

    def _take_snapshot(self) -> dict[str, Any]:
        """Return the checkpoint's values. The row order is omitted, as the RNG reproduces it."""
        monitor = self.monitor
        monitor.engine.download_parameters(monitor.member)
        monitor.engine.download_moments(monitor.member)
        return {name: getattr(owner, name) for owner, name in self._get_snapshot_scalars()} | {
            **{f"history.{name}": curve for name, curve in vars(self.state.history).items()},
            "parameters": monitor.model.parameters,
            "moments": self._moments,
            "best_parameters": monitor.best_parameters,
            "scored_parameters": monitor.scored_parameters,
            "stop_reason": np.frombuffer(monitor.stop_reason.encode(), np.uint8),
        }

    def _restore_snapshot(self, tensors: Tensors) -> None:
        monitor, state = self.monitor, self.state
        for owner, name in self._get_snapshot_scalars():
            setattr(owner, name, tensors[name].item())
        for name, curve in vars(state.history).items():
            curve[:] = tensors[f"history.{name}"].tolist()
        monitor.model.parameters[:] = tensors["parameters"]
        state.update_rule, state.moments = self._optimizer.rule, tensors["moments"].copy()
        monitor.best_parameters = tensors.get("best_parameters")
        monitor.scored_parameters = tensors.get("scored_parameters")
        monitor.stop_reason = tensors["stop_reason"].tobytes().decode()
        self._sampler.skip_batches(self.completed_steps)

    def _resume_from(self, checkpoint: Checkpoint) -> None:
        """Verify that `checkpoint` belongs to this job, and restore its snapshot if it has one."""
        job, architecture = self.monitor.job, self.monitor.model.architecture
        fingerprint = vars(self.settings) | {
            "X": job.dataset.inputs,
            "y": job.dataset.targets,
            "weights": job.dataset.weights,
            "training rows": job.dataset.row_indices,
            "validation rows": job.validation and job.validation.dataset,
            "layers": architecture.layers,
            "loss": (architecture.loss, architecture.loss_setting),
            "masks": [mask for _, mask in architecture.masks],
            "sampler": type(self._sampler),
        }
        checkpoint.verify_fingerprint("job", fingerprint)
        if tensors := checkpoint.load_state():
            self._restore_snapshot(tensors)
