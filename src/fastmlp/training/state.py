"""The training state that persists between calls, and the records that training produces."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastmlp.model.primitives import Array
from fastmlp.storage.migration import RENAMED_STATE_FIELDS

MAX_DISPLAYED_VALUES = 6


@dataclass(repr=False)
class History:
    """The values of each epoch (for L-BFGS and Levenberg-Marquardt, each iteration).

    Attributes
    ----------
    loss
        The training cost, including the penalty.
    validation_loss
        The mean validation loss, without the penalty.
    validation_score
        The score that early stopping compares.
    penalty
        The part of `loss` that comes from the L2 term.
    validation_epochs
        The epoch number of each item of the validation lists.

    Examples
    --------
    >>> from fastmlp import Network
    >>> history = Network([1, 1]).train([[0]], [1], epochs=3, validation=([[1]], [1]))
    >>> len(history.loss), history.validation_epochs
    (3, [1, 2, 3])
    """

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_score: list[float] = field(default_factory=list)
    penalty: list[float] = field(default_factory=list, compare=False)
    validation_epochs: list[float] = field(default_factory=list, compare=False)

    first_epoch = 1  # The epoch number of `loss[0]`. Only `slice_epochs` sets another.

    def __post_init__(self) -> None:
        """Where they were not recorded, assume no penalty, and validation in the last epochs."""
        self.penalty = self.penalty or [0.0] * len(self.loss)
        skipped_count = max(0, len(self.loss) - len(self.validation_loss))
        self.validation_epochs = self.validation_epochs or [
            skipped_count + index + 1 for index in range(len(self.validation_loss))
        ]

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update({"penalty": [], "validation_epochs": []} | fields)
        self.__post_init__()

    def __repr__(self) -> str:
        def format_curve(values: list[float]) -> str:
            if len(values) <= MAX_DISPLAYED_VALUES:
                return repr(values)
            return f"[{values[0]:.6g}, ..., {values[-1]:.6g}] ({len(values):,} epochs)"

        names = "loss", "validation_loss", "validation_score"
        return f"History({', '.join(f'{name}={format_curve(vars(self)[name])}' for name in names)})"

    def slice_epochs(self, start: int, validation_start: int) -> History:
        """Return the losses from these indices on, with their original epoch numbers."""
        history = History(
            self.loss[start:],
            self.validation_loss[validation_start:],
            penalty=self.penalty[start:],
            validation_epochs=self.validation_epochs[validation_start:],
        )
        history.first_epoch = self.first_epoch + start
        return history


class Epoch(NamedTuple):
    """The argument of a callback. A callback that returns True stops the training.

    Attributes
    ----------
    number
        The epoch's number, from 1.
    loss
        Its training cost.
    validation_loss
        The mean validation loss, or None without validation rows.
    validation_score
        The score that early stopping compares: None without validation rows, NaN for a `Network`.

    Examples
    --------
    >>> from fastmlp import Network
    >>> _ = Network([1, 1]).train([[0]], [1], 2, callbacks=[lambda epoch: print(epoch.number)])
    1
    2
    """

    number: int  # From 1, within this call.
    loss: float
    validation_loss: float | None = None
    validation_score: float | None = None


@dataclass
class State:
    """Everything that a later call needs to continue the training exactly."""

    rng: np.random.RandomState
    history: History = field(default_factory=History)
    rows_seen: int = 0
    dropout_seed: int | None = None
    dropout_step_count: int = 0

    update_rule: str = ""  # The rule to which `moments` and `step_count` belong.
    moments: Array | None = None
    step_count: int = 0
    learning_rate_scale: float = 1.0  # The factor of the "adaptive" schedule.
    best_score: float = -math.inf  # The validation score with early stopping, else minus the loss.
    best_validation_loss: float = math.inf
    no_improvement_count: int = 0  # Consecutive epochs.
    # Of the rows of the last `fit` and of every later `partial_fit`.
    total_weight: float = 0.0
    total_row_count: int = 0

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update((RENAMED_STATE_FIELDS.get(name, name), fields[name]) for name in fields)

    def reset_optimizer(self) -> State:
        """Return a state with the same history and RNG, but no moments and no best score."""
        return State(
            self.rng, self.history, self.rows_seen, self.dropout_seed, self.dropout_step_count
        )

    def create_rollback(self) -> Callable[[], None]:
        """Return a function that restores the current state, except the position of `rng`."""
        fields = vars(self) | {"moments": None if self.moments is None else self.moments.copy()}
        lengths = [(curve, len(curve)) for curve in vars(self.history).values()]

        def roll_back() -> None:
            vars(self).update(fields)
            for curve, length in lengths:
                del curve[length:]

        return roll_back


class TrainingResult(NamedTuple):
    epoch_count: int
    stop_reason: str  # "converged", "max_epochs", "callback" or "interrupted".
    loss: float
    solver_message: str = ""  # Why L-BFGS ended.
    alpha: float = math.nan  # Levenberg-Marquardt's `batch_l2_penalty`, which it may have learned.
