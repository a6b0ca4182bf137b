"""A job with squared error as a least-squares problem in its trainable parameters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fastmlp.data.dataset import Dataset, copy_row_indices
from fastmlp.engines.arrays.row_gradients import BLOCK_ROW_COUNT, iter_row_gradients
from fastmlp.engines.contract import Engine, ModelView
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array
from fastmlp.training.cost import compute_cost
from fastmlp.training.settings import Settings

MAX_PARAMETER_COUNT = 5000  # The matrix then takes 200 MB, and its factorization about a second.


class Fit(NamedTuple):
    """The result of one `point`."""

    point: Array
    outputs: Array
    squared_errors: Array  # Σ w r² for each output.


class LeastSquares:
    """The cost Σ w r² + λ Σ s θ², in float64 at any precision of the model.

    r are the residuals, w the row weights divided by their mean, θ the trainable parameters (a
    `point`), and s their `penalty_scales`. J is ∂r/∂θ, which is never held for all rows at once.
    """

    def __init__(self, engine: Engine, model: Model, dataset: Dataset, settings: Settings) -> None:
        self.engine, self.model, self.dataset = engine, model, dataset
        architecture = model.architecture
        scales = [settings.get_tensor_scales(tensor) for tensor in architecture.tensors]
        sizes = [tensor.stop - tensor.start for tensor in architecture.tensors]
        is_trainable = np.repeat([rate > 0 for rate, _ in scales], sizes)
        for index, mask in architecture.masks:
            architecture.split(is_trainable)[index]["weights"] &= mask
        if not 0 < (count := np.count_nonzero(is_trainable)) <= MAX_PARAMETER_COUNT:
            raise ValueError(
                f"solver='lm' takes 1 to {MAX_PARAMETER_COUNT:,} trainable parameters, and this "
                f"network has {count:,}. Use smaller layers, or solver='lbfgs'."
            )
        self.parameter_indices = np.flatnonzero(is_trainable)
        self._all_penalty_scales = np.repeat([scale for _, scale in scales], sizes)
        self.penalty_scales = self._all_penalty_scales[is_trainable]

        self.targets, weights = dataset.gather_targets()
        if self.targets.ndim == 1:  # Class indices.
            self.targets = self.targets[:, None] == np.arange(architecture.output.units)
        self.mean_weight = dataset.total_weight / dataset.row_count
        self.weights = np.ones(dataset.row_count) if weights is None else weights / self.mean_weight
        self._row_indices = copy_row_indices(dataset.row_indices)
        self._unpenalized_settings = replace(settings, l2_penalty=0.0, batch_l2_penalty=0.0)
        shape = len(dataset.targets), architecture.output.units
        self._shifted_dataset = dataset._replace(targets=np.zeros(shape))

    def get_point(self) -> Array:
        return self.model.parameters[self.parameter_indices].astype(np.float64)

    def evaluate_point(self, point: Array) -> Fit:
        view, chunks = self._build_view(point), self.dataset.iter_chunks()
        outputs = np.vstack([self.engine.predict(view, c.inputs, c.row_indices) for c in chunks])
        return Fit(point, outputs, self.sum_squared_errors(outputs))

    @np.errstate(over="ignore")  # The callers check the cost.
    def sum_squared_errors(self, outputs: Array) -> Array:
        """Return Σ w r² for each output."""
        return self.weights @ np.square(outputs - self.targets)

    def sum_squared_parameters(self, point: Array) -> float:
        """Return Σ s θ²."""
        return float(self.penalty_scales @ np.square(point))

    def sum_squared_weights(self) -> float:
        """Return that sum for the model's parameters, including the frozen ones."""
        return float(self._all_penalty_scales @ np.square(self.model.parameters))

    def backpropagate_residuals(self, start: Fit, trial: Fit) -> Array:
        """Return Jᵀ w r for J of `start` and r of `trial`."""
        # It is the gradient at `start` for the targets that make its residuals equal r.
        dataset, model = self._shifted_dataset, Model(*self._build_view(start.point))
        dataset.targets[self._row_indices] = self.targets + (start.outputs - trial.outputs)
        cost = compute_cost(self.engine, model, dataset, self._unpenalized_settings)
        return dataset.row_count * cost.gradient[self.parameter_indices]

    def compute_gauss_newton(self, point: Array) -> Array:
        """Return the lower triangle of Jᵀ w J, accumulated over blocks of rows."""
        view, matrix = self._build_view(point), np.zeros((len(point),) * 2, order="F")
        for start in range(0, self.dataset.row_count, BLOCK_ROW_COUNT):
            block = slice(start, start + BLOCK_ROW_COUNT)
            inputs = self.dataset.inputs[self._row_indices[block]]
            for gradients in iter_row_gradients(view, inputs, self.parameter_indices):
                if self.dataset.weights is not None:
                    gradients *= np.sqrt(self.weights[block])
                blas.dsyrk(1.0, gradients.T, 1.0, matrix, trans=1, lower=1, overwrite_c=1)
        return matrix

    def _build_view(self, point: Array) -> ModelView:
        parameters = self.model.parameters.astype(np.float64)
        parameters[self.parameter_indices] = point
        return ModelView(self.model.architecture, parameters)


def compute_min_damping(matrix: Array) -> float:
    """Return an addition to the diagonal of `matrix` that exceeds its rounding errors."""
    return float(np.finfo(np.float64).eps * max(matrix.trace(), 1.0))


def factorize_matrix(matrix: Array, diagonal: Array | float) -> Array | None:
    """Return the lower Cholesky factor of `matrix` + diag(`diagonal`), or None if it has none."""
    total = matrix.copy("F")
    np.fill_diagonal(total, matrix.diagonal() + diagonal)
    factor, status = lapack.dpotrf(total, lower=1, clean=0, overwrite_a=1)
    return None if status else factor
