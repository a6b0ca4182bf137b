"""Concurrent training of an ensemble's members: one per core, or all together on a GPU."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import numpy as np

from fastmlp.data.dataset import Dataset
from fastmlp.engines import EngineConfig
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array
from fastmlp.training.checkpoint import Checkpoint
from fastmlp.training.job import TrainingJob, Validation
from fastmlp.training.loop import TrainingSession
from fastmlp.training.settings import Settings
from fastmlp.training.state import Epoch, History, State

MAX_SCORED_ROW_COUNT = 20_000  # Validation rows that suffice to select the best epoch.


@dataclass
class Member:
    model: Model
    settings: Settings
    ema_decay: float  # Of the exponential moving average of the weights.
    seed: int
    training: Dataset
    validation: Dataset
    history: History = field(default_factory=History)


@dataclass
class EnsembleTrainer:
    """The engine options, checkpoint and interrupt flag that the networks of one fit share."""

    config: EngineConfig
    checkpoint: Checkpoint | None = None
    callbacks: Sequence[Callable[[Epoch], object]] = ()
    interrupted: threading.Event = field(default_factory=threading.Event)
    _network_ids: Iterator[int] = field(default_factory=count)  # Keys in the checkpoint.

    def train_members(
        self,
        members: Sequence[Member],
        deadline: float | None,
        report_progress: Callable[[float, float], object] | None = None,
    ) -> list[Member]:
        """Train `members` in place. Return all of them, or after Ctrl-C those that had started."""
        group_size, engine_count, config = self.config.plan_ensemble(
            members[0].training, len(members)
        )
        if members[0].settings.solver == "lbfgs":  # Its members cannot share a call.
            group_size = 1
        groups = [
            range(len(members))[i : i + group_size] for i in range(0, len(members), group_size)
        ]
        fractions, network_ids = [0.0] * len(members), [next(self._network_ids) for _ in members]

        def record_progress(index: int, fraction: float, loss: float) -> None:
            fractions[index] = fraction
            if report_progress:
                report_progress(sum(fractions) / len(members), loss)
            if self.interrupted.is_set():
                raise KeyboardInterrupt  # Python delivers SIGINT to the main thread only.

        def build_job(index: int, job_deadline: float | None) -> TrainingJob:
            member = members[index]
            rows = member.validation.row_indices[:MAX_SCORED_ROW_COUNT]
            scored = member.validation.select_rows(rows)
            return TrainingJob(
                member.training,
                replace(member.settings, deadline=job_deadline),
                State(np.random.RandomState(member.seed), member.history),
                Validation(scored, _build_scorer(member, scored), ema_decay=member.ema_decay),
                self.callbacks,
                report_progress=partial(record_progress, index),
                checkpoint=self.checkpoint and self.checkpoint.create_namespace(network_ids[index]),
            )

        def train_group(group_index: int) -> list[Member]:
            if self.interrupted.is_set() and group_index >= engine_count:
                return []
            rounds, now = math.ceil((len(groups) - group_index) / engine_count), time.monotonic()
            group_deadline = None if deadline is None else now + (deadline - now) / rounds
            group = [members[index] for index in groups[group_index]]
            datasets = [part for member in group for part in (member.training, member.validation)]
            with closing(config.open_engine([m.model for m in group], datasets)) as engine:
                TrainingSession(
                    engine, [build_job(i, group_deadline) for i in groups[group_index]]
                ).run_jobs()
            return group

        futures = []
        with ThreadPoolExecutor(engine_count) as pool:
            try:
                futures = [pool.submit(train_group, index) for index in range(len(groups))]
                running = set(futures)
                while running:
                    # On Windows, or once Polars is imported, Ctrl-C does not end an untimed wait.
                    finished, running = wait(running, timeout=0.1, return_when="FIRST_EXCEPTION")
                    if any(future.exception() for future in finished):
                        running = {future for future in running if not future.cancel()}
            except KeyboardInterrupt:
                self.interrupted.set()
                if self.checkpoint:
                    self.checkpoint.freeze_file()
                if not futures:
                    raise
        return [member for f in futures if not f.cancelled() for member in f.result()]


def compute_squared_errors(outputs: Array, targets: Array) -> Array:
    """Return one error per row. For classes it is the Brier score, less noisy than log loss."""
    if targets.ndim == 1:
        targets = targets[:, None] == np.arange(outputs.shape[1])
    return ((outputs - targets) ** 2).sum(axis=1)


def predict_out_of_fold(members: Sequence[Member], n_threads: int | None) -> Array:
    """Return each row's mean output from the members that held it out, or NaN if none did."""
    inputs = members[0].validation.inputs
    engine = EngineConfig(n_threads).open_engine((), [members[0].validation])
    totals = np.zeros((inputs.shape[0], members[0].model.architecture.output.units))
    counts = np.zeros((inputs.shape[0], 1))
    for member in members:
        rows = member.validation.row_indices
        totals[rows] += engine.predict(member.model, inputs, rows)
        counts[rows] += 1
    return totals / np.where(counts, counts, np.nan)


def _build_scorer(member: Member, dataset: Dataset) -> Callable[[Array], float] | None:
    """Return the negated squared error, or None if the member's own loss is to be the score."""
    if member.model.architecture.loss not in ("squared_error", "cross_entropy"):
        return None
    targets, weights = dataset.gather_targets()
    return lambda outputs: (
        -float(np.average(compute_squared_errors(outputs, targets), weights=weights))
    )
