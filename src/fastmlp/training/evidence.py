"""MacKay's (1992) evidence approximation: the penalty, the noise and the posterior of a fit.

With Gaussian noise of variance σ² and a Gaussian prior of variance τ² on the weights, the most
probable parameters minimize the cost with λ = σ² / τ². The evidence is greatest at
σ² = Σ w r² / (N - γ) and τ² = Σ s θ² / γ, where the N targets determine γ of the parameters.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastmlp.data.arrays import iter_buffer_slices
from fastmlp.data.dataset import Dataset, copy_row_indices
from fastmlp.engines.contract import Engine
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array
from fastmlp.posterior import Posterior, compute_checksum
from fastmlp.training.blas import call_with_one_blas_thread
from fastmlp.training.least_squares import Fit, LeastSquares, compute_min_damping, factorize_matrix
from fastmlp.training.settings import Settings

MIN_SQUARED_NORM = 1e-12  # Without any signal, λ grows for ever as the weights shrink to 0.
POSTERIOR_UPDATE_COUNT = 3


class Evidence(NamedTuple):
    log_value: float  # Up to a constant of the dataset.
    penalty: float  # λ
    determined: Array  # Each parameter's part of γ, from 0 to 1.
    inverse_factor: Array  # Of Jᵀ w J + λ I.


def update_evidence(
    problem: LeastSquares, fit: Fit, matrix: Array, previous: Evidence | None
) -> Evidence:
    """Return the evidence of `fit`, whose Jᵀ w J is `matrix`, at the λ of `previous`'s γ."""
    size, target_count = len(fit.point), fit.outputs.size
    determined = previous.determined if previous else np.full(size, min(1, target_count / size) / 2)
    squared_norm = max(problem.sum_squared_parameters(fit.point), MIN_SQUARED_NORM)
    weight_count = max(problem.penalty_scales @ determined, 1)
    penalty = float(_estimate_noise(fit, determined).mean() * weight_count / squared_norm)
    penalty = max(penalty, compute_min_damping(matrix))
    # Biases get the weights' prior here, as that of a saturated unit is otherwise unbounded.
    while (factor := factorize_matrix(matrix, penalty)) is None:
        penalty *= 10
    log_value = -np.log(factor.diagonal() / np.sqrt(penalty)).sum()
    log_value -= target_count / 2 * np.log(fit.squared_errors.sum() + penalty * squared_norm)
    inverse = lapack.dtrtri(factor, lower=1, overwrite_c=1)[0]
    determined = 1 - penalty * np.einsum("ij,ij->j", inverse, inverse)
    return Evidence(log_value, penalty, determined, inverse)


def fit_posterior(
    engine: Engine, model: Model, dataset: Dataset, settings: Settings, alpha: float
) -> Posterior:
    """Return the posterior around the parameters of `model`, fitted with the penalty `alpha`."""
    problem = LeastSquares(engine, model, dataset, settings)
    return call_with_one_blas_thread(_build_posterior, problem, alpha)


def _build_posterior(problem: LeastSquares, alpha: float) -> Posterior:
    fit = problem.evaluate_point(problem.get_point())
    matrix, evidence = problem.compute_gauss_newton(fit.point), None
    for _ in range(POSTERIOR_UPDATE_COUNT):  # The prior is the evidence's, as `alpha` may be 0.
        evidence = update_evidence(problem, fit, matrix, evidence)
    assert evidence
    # After an exact interpolation, σ² / λ must still be the variance of an undetermined parameter.
    min_noise_variance = compute_min_damping(matrix) * np.mean(np.square(fit.point))
    mean_targets = np.average(problem.targets, 0, problem.weights)
    return Posterior(
        compute_checksum(problem.model),
        float(alpha),
        problem.parameter_indices,
        evidence.inverse_factor,
        np.maximum(_estimate_noise(fit, evidence.determined), min_noise_variance),
        problem.sum_squared_errors(mean_targets) / len(fit.outputs),
        *_compute_input_range(problem.dataset),
    )


def _estimate_noise(fit: Fit, determined: Array) -> Array:
    """Return σ² for each output. The outputs share γ equally."""
    row_count, output_count = fit.outputs.shape
    return fit.squared_errors / max(row_count - determined.sum() / output_count, 1)


def _compute_input_range(dataset: Dataset) -> tuple[Array, Array]:
    low, high = np.full(dataset.inputs.shape[1], np.inf), np.full(dataset.inputs.shape[1], -np.inf)
    for rows in iter_buffer_slices(dataset.inputs):
        block = dataset.inputs[copy_row_indices(dataset.row_indices[rows])]
        block = block if isinstance(block, np.ndarray) else block.toarray()
        low = np.minimum(low, block.min(axis=0, initial=np.inf))
        high = np.maximum(high, block.max(axis=0, initial=-np.inf))
    return low, high
