"""The NumPy engine: the reference for the other engines, and quick to import."""

from collections.abc import Mapping

import numpy as np

from fastmlp.data.arrays import RowArray
from fastmlp.data.dataset import Dataset
from fastmlp.engines.arrays.passes import DropoutState, forward
from fastmlp.engines.arrays.steps import apply_update, compute_loss_and_gradient
from fastmlp.engines.contract import Engine, ModelView, Run
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array

CHUNK_ROW_COUNT = 2048
"""Rows processed at once, so that memory does not grow with the batch size."""


class ArrayEngine(Engine):
    def predict(
        self, model: Model | ModelView, inputs: RowArray, row_indices: Array | None = None
    ) -> Array:
        model.check_parameters()
        row_indices = np.arange(inputs.shape[0]) if row_indices is None else row_indices
        shape = (len(row_indices), model.architecture.output.units)
        outputs = np.empty(shape, model.parameters.dtype)
        for start in range(0, len(row_indices), CHUNK_ROW_COUNT):
            chunk = slice(start, start + CHUNK_ROW_COUNT)
            outputs[chunk] = forward(model, inputs[row_indices[chunk]]).outputs
        return outputs

    def compute_gradient(
        self, model: Model, dataset: Dataset, dropout: DropoutState | None = None
    ) -> tuple[float, Array]:
        loss, gradient = 0.0, np.zeros_like(model.parameters)
        for start in range(0, dataset.row_count, CHUNK_ROW_COUNT):
            chunk = dataset.gather_rows(dataset.row_indices[start : start + CHUNK_ROW_COUNT])
            chunk_loss, chunk_gradient = compute_loss_and_gradient(
                model, *chunk[:3], dropout and dropout._replace(first_row=start)
            )
            loss, gradient = loss + float(chunk_loss), gradient + chunk_gradient
        return loss, gradient

    def run_steps(self, runs: Mapping[int, Run]) -> dict[int, Array]:
        return {member: self._execute_run(self.models[member], run) for member, run in runs.items()}

    def _execute_run(self, model: Model, run: Run) -> Array:
        dataset, steps, optimizer, moments = run
        cost_sums = np.zeros((steps["epoch"][-1] + 1, 2))
        for step, rows in zip(steps, np.split(dataset.row_indices, steps["end"][:-1]), strict=True):
            dropout = DropoutState(step["dropout"], int(step["key"]))
            loss, gradient = self.compute_gradient(model, dataset.select_rows(rows), dropout)
            model.parameters[:], moments[:], cost = apply_update(
                model, moments, loss, gradient, step, optimizer
            )
            cost_sums[step["epoch"]] += len(rows) * cost
        return cost_sums
