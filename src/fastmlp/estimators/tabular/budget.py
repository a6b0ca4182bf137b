"""The training budget: small members for a noisy table, and large ones for a smooth table."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from fastmlp.data.folds import Split
from fastmlp.estimators.tabular.ensemble import EnsembleTrainer, Member
from fastmlp.estimators.tabular.members import MemberFactory
from fastmlp.estimators.targets import Head

PILOT_MEMBER_COUNT = 2
EARLY_EPOCH_FRACTION = 0.2  # Of the maximum.
UNDERFIT_LATE_GAIN = 0.07  # The relative fall of the validation error after the early epochs.
UNDERFIT_LOSS_RATIO = 0.25  # Of the best validation loss to the first epoch's training loss.


def train_ensemble(
    factory: MemberFactory,
    head: Head,
    splits: Sequence[Split],
    trainer: EnsembleTrainer,
    deadline: float | None,
    report_progress: Callable[[float, float], object] | None,
    rng: np.random.RandomState,
) -> list[Member]:
    """Train two pilot members, then the rest like them, or all anew and larger if they underfit.

    Member i trains on `splits[i % len(splits)]`.
    """
    member_count, larger = factory.member_count, factory.larger_factory

    def train_range(source: MemberFactory, indices: range, end_time: float | None) -> list[Member]:
        members = [source.build_member(head, *splits[i % len(splits)], rng, i) for i in indices]
        report = report_progress and (
            lambda done, loss: report_progress(
                (indices.start + done * len(indices)) / member_count, loss
            )
        )
        return trainer.train_members(members, end_time, report) if members else []

    if larger is None:
        return train_range(factory, range(member_count), deadline)
    pilot_count, start_time = min(PILOT_MEMBER_COUNT, member_count), time.monotonic()
    pilot_deadline = deadline and start_time + (deadline - start_time) * pilot_count / member_count
    pilots = train_range(factory, range(pilot_count), pilot_deadline)
    if trainer.interrupted.is_set():
        return pilots
    required_seconds = member_count * larger.estimate_seconds(splits[0][0].row_count)
    if _is_underfit(pilots) and (not deadline or time.monotonic() + required_seconds < deadline):
        return train_range(larger, range(member_count), deadline)
    return pilots + train_range(factory, range(pilot_count, member_count), deadline)


def _is_underfit(members: Sequence[Member]) -> bool:
    """Return whether the validation scores were still improving late, or show little noise."""
    gains, ratios = [], []
    for member in members:
        history, errors = member.history, -np.array(member.history.validation_score)
        early_count = max(1, round(EARLY_EPOCH_FRACTION * member.settings.max_epochs))
        gains.append(1 - errors.min() / (errors[:early_count].min() or 1))
        ratios.append(history.validation_loss[errors.argmin()] / (history.loss[0] or 1))
    return bool(np.mean(gains) >= UNDERFIT_LATE_GAIN or np.mean(ratios) <= UNDERFIT_LOSS_RATIO)
