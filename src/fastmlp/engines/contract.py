"""The interface that every engine implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmlp.data.arrays import RowArray
from fastmlp.data.dataset import Dataset
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.primitives import Array
from fastmlp.model.updates import OptimizerConstants

STEP_DTYPE = np.dtype(
    [
        ("end", np.int64),  # The batch is `row_indices[previous step's end : end]`.
        ("epoch", np.int64),  # The row of the returned cost sums that this step adds to.
        ("scale", np.float64),  # 1 / (the batch's row count * the data's mean weight).
        ("learning_rate", np.float64),  # Three `StepHyperparameters`, before `tensor_scales`.
        ("l2_penalty", np.float64),
        ("weight_decay", np.float64),
        ("dropout", np.float64),  # A factor on every layer's dropout rate.
        ("key", np.int64),  # The seed of this step's dropout masks.
    ]
)


class OptimizerConfig(NamedTuple):
    rule: str  # A key of `UPDATE_RULES`.
    constants: OptimizerConstants
    tensor_scales: Array  # (tensors, 3): each tensor's factors on the `StepHyperparameters`.


class Run(NamedTuple):
    """Consecutive optimizer steps of one model.

    The same object may be run again after its inputs and targets were overwritten in place.
    """

    dataset: Dataset  # Selects the rows of all the steps, in order.
    steps: Array  # Of `STEP_DTYPE`.
    optimizer: OptimizerConfig
    moments: Array  # (the rule's moment count, parameters): the optimizer state on the host.


class ModelView(NamedTuple):
    """An unvalidated `Model`, whose parameters may be in an engine's device memory."""

    architecture: Architecture
    parameters: Any

    @property
    def views(self) -> list[dict[str, Any]]:
        return self.architecture.split(self.parameters)

    def check_parameters(self) -> None:
        """Do nothing: the training loop reports divergence itself."""


class Engine(ABC):
    """Trains `models`, and keeps its buffers and device arrays until it is closed.

    A `member` is an index into `models`. From its first run until it is downloaded, a member's
    state belongs to the engine, and the host arrays may be out of date. After a download the
    caller may read and write them, and the next run starts from their values.
    An engine must not be used by two threads at once.
    """

    # A run is long enough to amortize its overhead, and short enough for progress reports. It is
    # sized by work and not by time, so that the results are reproducible.
    max_run_multiply_adds = 2e10
    max_run_rows = 2**17

    def __init__(self, models: Sequence[Model] = ()) -> None:
        self.models = models

    @abstractmethod
    def predict(
        self, model: Model | ModelView, inputs: RowArray, row_indices: Array | None = None
    ) -> Array:
        """Return the (rows, outputs) outputs for `row_indices`, or for all rows if it is None."""

    @abstractmethod
    def compute_gradient(self, model: Model, dataset: Dataset) -> tuple[float, Array]:
        """Return the weighted sum of the losses of `dataset`, and its flat gradient."""

    @abstractmethod
    def run_steps(self, runs: Mapping[int, Run]) -> dict[int, Array]:
        """Execute each member's run, and return its (epochs, 2) cost sums.

        The columns are each batch's weighted loss times `scale`, and its penalty (λ/2) Σ W² before
        its step, multiplied by its row count and summed over the epoch. The next call may overwrite
        them.
        """

    def shuffle_rows(self, rng: np.random.RandomState, order: Array, out: Array) -> None:
        """For each row of `out`, apply `rng.shuffle(order)` and copy `order` to that row."""
        for row in out:
            rng.shuffle(order)
            row[:] = order

    def average_parameters(self, member: int, average: Any, weight: float) -> Any:
        """Return `average + weight * (parameters - average)` as a new array in engine memory.

        If `average` is None, return a copy of the member's parameters.
        """
        parameters = self._get_parameters(member)
        return parameters.copy() if average is None else average + weight * (parameters - average)

    def download_parameters(self, member: int) -> None:  # noqa: B027
        """Bring `models[member].parameters` up to date. CPU engines do so after every run."""

    def download_moments(self, member: int) -> None:  # noqa: B027
        """Bring the member's `Run.moments` up to date. CPU engines do so after every run."""

    def close(self) -> None:  # noqa: B027
        """Free the buffers and device arrays, and discard any state that was not downloaded."""

    def _get_parameters(self, member: int) -> Any:
        return self.models[member].parameters
