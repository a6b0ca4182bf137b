"""Levenberg-Marquardt: damped Gauss-Newton steps, corrected for the network's curvature."""

import numpy as np
from scipy.linalg import lapack

from fastmlp.engines.arrays.engine import ArrayEngine
from fastmlp.engines.compiled.engine import CompiledEngine
from fastmlp.model.primitives import Array
from fastmlp.training.blas import call_with_one_blas_thread
from fastmlp.training.evidence import Evidence, update_evidence
from fastmlp.training.least_squares import Fit, LeastSquares, compute_min_damping, factorize_matrix
from fastmlp.training.monitor import DivergenceError, Monitor

INITIAL_DAMPING = 0.01  # Relative to the cost. It limits the first step's length to 5.
DAMPING_DECREASE, DAMPING_INCREASE = 2.0, 3.0
MAX_CORRECTION_COUNT = 8
MIN_CORRECTION_GAIN = 0.05  # Relative to the step's whole change of the cost.
COST_RESOLUTION = 1e-14  # A smaller relative change of the cost is rounding error.

# MacKay's estimate of λ ignores that J depends on the parameters, so it lets spare units fit the
# noise while the evidence falls. This multiple prunes them. The factors 1 and 6 fit less well.
PENALTY_FACTOR = 3
# An untrained network's evidence treats the signal as noise, and its λ would hold the weights at 0.
# So the λ of the steps has an upper limit, which grows in each iteration.
INITIAL_PENALTY_LIMIT, PENALTY_LIMIT_GROWTH = 1e-3, 1.3
EVIDENCE_STALL_FACTOR = 3  # On `n_iter_no_change`: the evidence falls while a unit is recruited.


def run_levenberg_marquardt(monitor: Monitor) -> None:
    """Minimize the cost of the monitor's job. Each iteration is recorded as an epoch."""
    _check_job(monitor)
    call_with_one_blas_thread(LevenbergMarquardt(monitor).run_iterations)


class LevenbergMarquardt:
    fit: Fit
    matrix: Array  # Jᵀ w J at `fit`.
    evidence: Evidence | None = None
    best_log_evidence, stalled_count = -np.inf, 0
    penalty_factor = PENALTY_FACTOR

    def __init__(self, monitor: Monitor) -> None:
        self.monitor, dataset, settings = monitor, monitor.job.dataset, monitor.job.settings
        self.problem = LeastSquares(monitor.engine, monitor.model, dataset, settings)
        monitor.alpha = settings.l2_penalty * dataset.total_weight + settings.batch_l2_penalty
        self.penalty = monitor.alpha / self.problem.mean_weight  # λ
        self.penalty_limit = max(INITIAL_PENALTY_LIMIT, PENALTY_LIMIT_GROWTH * self.penalty)
        *hidden_tensors, _ = (t for t in monitor.model.architecture.tensors if t.name == "weights")
        if all(not settings.get_tensor_scales(tensor)[0] for tensor in hidden_tensors):
            self.penalty_factor, self.penalty_limit = 1, np.inf  # The estimate is then exact.

    def run_iterations(self) -> None:
        monitor, problem, job = self.monitor, self.problem, self.monitor.job
        parameters, indices = monitor.model.parameters, problem.parameter_indices
        self._move_to_fit(problem.evaluate_point(problem.get_point()))
        self.damping = INITIAL_DAMPING * self._compute_cost(self.fit)
        while not monitor.stop_reason and monitor.epoch_count < job.settings.max_epochs:
            if (result := self._search_step()) is None:
                monitor.stop_reason = "converged"
            else:
                self._move_to_fit(result)
            parameters[indices] = written = self.fit.point.astype(parameters.dtype)
            scale = 0.5 / job.dataset.row_count
            loss = scale * job.settings.loss_scale * float(self.fit.squared_errors.sum())
            penalty = scale * self.penalty * problem.sum_squared_weights()
            if job.settings.learns_penalty:
                self._update_penalty()
            monitor.record_epoch(loss + penalty, penalty)
            if job.report_progress:
                job.report_progress(monitor.epoch_count / job.settings.max_epochs, monitor.loss)
            if not np.array_equal(parameters[indices], written):  # A callback has changed them.
                self._move_to_fit(problem.evaluate_point(problem.get_point()))

    @np.errstate(over="ignore", invalid="ignore")
    def _move_to_fit(self, fit: Fit) -> None:
        self.fit, self.matrix = fit, self.problem.compute_gauss_newton(fit.point)
        if not np.isfinite(self._compute_cost(fit) + self.matrix.trace()):
            raise DivergenceError(self.monitor.epoch_count + 1)

    @np.errstate(over="ignore", invalid="ignore")  # A trial that overflows is rejected.
    def _search_step(self) -> Fit | None:
        """Raise the damping until a step lowers the cost. Return None if none does."""
        cost, gradient = self._compute_cost(self.fit), self._compute_gradient(self.fit)
        self.damping = max(self.damping, compute_min_damping(self.matrix))
        while gradient.any() and np.isfinite(self.damping):
            diagonal = self.damping + self.penalty * self.problem.penalty_scales
            if (factor := factorize_matrix(self.matrix, diagonal)) is not None:
                step = -lapack.dpotrs(factor, gradient, lower=1)[0]
                if self._compute_cost(result := self._correct_step(step, factor)) < cost:
                    self.damping /= DAMPING_DECREASE
                    return result
                if -gradient @ step <= COST_RESOLUTION * cost:
                    break
            self.damping *= DAMPING_INCREASE
        return None

    def _correct_step(self, step: Array, factor: Array) -> Fit:
        """Return the best trial of the chord method, which reuses J and `factor`.

        The cost's valleys are narrow and curved, so a long straight step leaves them. Each
        correction leads back, at the cost of one gradient. The first is the geodesic acceleration
        of Transtrum and Sethna (2012).
        """
        best = self.problem.evaluate_point(self.fit.point + step)
        initial_cost, best_cost = self._compute_cost(self.fit), self._compute_cost(best)
        for _ in range(MAX_CORRECTION_COUNT if np.isfinite(best_cost) else 0):
            gradient = self._compute_gradient(best) + self.damping * step
            step = step - lapack.dpotrs(factor, gradient, lower=1)[0]
            trial = self.problem.evaluate_point(self.fit.point + step)
            if not (cost := self._compute_cost(trial)) < best_cost:
                break
            best, best_cost, gain = trial, cost, best_cost - cost
            if gain < MIN_CORRECTION_GAIN * abs(initial_cost - cost):
                break
        return best

    def _update_penalty(self) -> None:
        """Re-estimate λ, and keep the parameters of the greatest evidence."""
        monitor, job = self.monitor, self.monitor.job
        self.evidence = update_evidence(self.problem, self.fit, self.matrix, self.evidence)
        monitor.alpha = self.penalty * self.problem.mean_weight  # That of the last step.
        self.penalty = min(self.penalty_factor * self.evidence.penalty, self.penalty_limit)
        is_limited = self.penalty == self.penalty_limit
        self.penalty_limit *= PENALTY_LIMIT_GROWTH
        if job.validation and job.validation.early_stopping:  # Its score selects the epoch.
            job.state.no_improvement_count *= not is_limited
            return
        if self.evidence.log_value > self.best_log_evidence:
            self.best_log_evidence, self.stalled_count = self.evidence.log_value, 0
            monitor.best_parameters = monitor.model.parameters.copy()
            monitor.best_alpha = monitor.alpha
        elif not is_limited:
            self.stalled_count += 1
        if self.stalled_count >= EVIDENCE_STALL_FACTOR * job.settings.n_iter_no_change:
            monitor.stop_reason = "converged"

    def _compute_cost(self, fit: Fit) -> float:
        penalty = self.penalty * self.problem.sum_squared_parameters(fit.point)
        return float(fit.squared_errors.sum()) + penalty

    def _compute_gradient(self, trial: Fit) -> Array:
        """Return half the gradient of the cost at `trial`, but with the current J."""
        gradient = self.problem.backpropagate_residuals(self.fit, trial)
        return gradient + self.penalty * self.problem.penalty_scales * trial.point


def _check_job(monitor: Monitor) -> None:
    architecture, engine = monitor.model.architecture, monitor.engine
    for is_invalid, reason in (
        (
            architecture.loss != "squared_error",
            f"needs loss='squared_error', got {architecture.loss!r}. Use solver='lbfgs'",
        ),
        (architecture.has_dropout, "needs an exact gradient. Set dropout=0, or use solver='adam'"),
        (monitor.job.checkpoint, "cannot resume from a checkpoint. Set checkpoint=None"),
        (
            not isinstance(engine, CompiledEngine | ArrayEngine),
            "runs on one machine's CPU. Use device='cpu' and an X that is not a Dask collection, "
            "or solver='lbfgs'",
        ),
    ):
        if is_invalid:
            raise ValueError(f"solver='lm' {reason}.")
