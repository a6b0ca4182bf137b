"""The description of one model's training."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastmlp.data.dataset import Dataset
from fastmlp.model.primitives import Array
from fastmlp.training.checkpoint import Checkpoint
from fastmlp.training.settings import Settings
from fastmlp.training.state import Epoch, State


class Validation(NamedTuple):
    dataset: Dataset
    # Takes the outputs for the dataset's rows. Higher is better. None scores by minus the loss.
    compute_score: Callable[[Array], float] | None
    early_stopping: bool = True  # Whether the score decides when to stop, and the best epoch.
    ema_decay: float = 0.0  # If not 0, a moving average of the parameters is scored and kept.
    # Such a `compute_score` reads the model's parameters, and may be flat while the loss falls.
    is_custom_score: bool = False
    chance_score: float = -math.inf  # Until the score exceeds this, the loss decides in its stead.


class TrainingJob(NamedTuple):
    dataset: Dataset
    settings: Settings
    state: State  # Updated in place.
    validation: Validation | None = None
    callbacks: Sequence[Callable[[Epoch], object]] = ()  # They may read and write the parameters.
    log: Callable[[str], object] | None = None  # Receives a line per epoch and per decision.
    report_progress: Callable[[float, float], object] | None = None  # The fraction, and the loss.
    checkpoint: Checkpoint | None = None  # `state.rng` must have been restored from it.
    mean_weight: float | None = None  # If `dataset` is a part of the data, that of all of it.
