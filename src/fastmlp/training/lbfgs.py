"""Training with L-BFGS: the minimizer chooses the steps, and the engine computes the gradients."""

import numpy as np

from fastmlp.model.primitives import Array
from fastmlp.model.validation import is_finite
from fastmlp.training.blas import call_with_one_blas_thread
from fastmlp.training.cost import Cost, compute_cost
from fastmlp.training.lbfgs_minimizer import EPSILON, MEMORY_SIZE, LbfgsMinimizer
from fastmlp.training.monitor import DivergenceError, Monitor

SCIPY_COST_TOLERANCE = 1e7 * EPSILON  # The default `ftol`, which scikit-learn uses.
DEFAULT_TOLERANCE = 1e-4  # The `Settings.tolerance` down to which that `ftol` is appropriate.
OVERSHOOT_LOG_RATIO = np.log(100)  # Such a change of the cost corrupts the curvature estimate.


def run_lbfgs(monitor: Monitor) -> None:
    """Minimize the cost of the monitor's job. Each iteration is recorded as an epoch."""
    model, job, settings = monitor.model, monitor.job, monitor.job.settings
    if job.checkpoint:
        raise ValueError(
            "L-BFGS cannot resume from a checkpoint, which holds no curvature estimate. "
            "Use another solver, or checkpoint=None."
        )
    frozen = [t for t in model.architecture.tensors if not settings.get_tensor_scales(t)[0]]
    accepted_point = model.parameters.astype(np.float64)
    costs: list[Cost] = []  # At the accepted point, and at the last trial point.
    overshoot_epoch, evaluation_count = -np.inf, 0

    def evaluate_objective(point: Array) -> tuple[float, Array]:
        nonlocal overshoot_epoch, evaluation_count
        evaluation_count += 1
        with np.errstate(over="ignore", invalid="ignore"):
            model.parameters[:] = point
            cost = compute_cost(monitor.engine, model, job.dataset, settings)
        for tensor in frozen:
            cost.gradient[tensor.start : tensor.stop] = 0
        if costs and not abs(np.log1p(cost.total) - np.log1p(costs[0].total)) < OVERSHOOT_LOG_RATIO:
            overshoot_epoch = monitor.epoch_count
        if not (np.isfinite(cost.total) and is_finite(cost.gradient)):
            if not costs:
                raise DivergenceError(1)
            # A line search cannot backtrack from infinity: give it a higher cost, opposite slope.
            cost = Cost(2 * costs[0].total + 1, 0.0, -costs[0].gradient)
        costs[1:] = [cost]
        return cost.total, cost.gradient.astype(np.float64, copy=False)

    def run_iterations() -> str:
        """Iterate from the accepted point, and return why that ended, in SciPy's words."""
        nonlocal accepted_point
        minimizer = LbfgsMinimizer(evaluate_objective, accepted_point)
        for _ in minimizer.iterate_steps(settings.tolerance, cost_tolerance):
            accepted_point, costs[0] = minimizer.point, costs[-1]
            loss, penalty, _ = costs[0]
            monitor.record_epoch(settings.loss_scale * loss + penalty, penalty)
            if job.report_progress:
                job.report_progress(monitor.epoch_count / settings.max_epochs, monitor.loss)
            if monitor.stop_reason or monitor.epoch_count >= settings.max_epochs:
                return "STOP: TOTAL NO. OF ITERATIONS REACHED LIMIT"
            if evaluation_count > settings.max_evaluations:
                return "STOP: TOTAL NO. OF F,G EVALUATIONS EXCEEDS LIMIT"
        return "CONVERGENCE" if minimizer.is_converged else "ABNORMAL: NO STEP LOWERS THE COST"

    # It also stops when a step barely lowers the cost, which falls as the gradient squared.
    cost_tolerance = SCIPY_COST_TOLERANCE * min(1, settings.tolerance / DEFAULT_TOLERANCE) ** 2
    try:
        while True:
            initial_cost = costs[0].total if costs else np.inf
            message = call_with_one_blas_thread(run_iterations)
            # A stop soon after an overshoot is no convergence: restart without the curvature.
            is_stalled = overshoot_epoch >= monitor.epoch_count - MEMORY_SIZE
            is_stalled &= costs[0].total < (1 - DEFAULT_TOLERANCE) * initial_cost
            if message.startswith("STOP") or not is_stalled:
                break
    finally:
        model.parameters[:] = accepted_point  # Not a trial point of the line search.
    monitor.stop_reason = monitor.stop_reason or ("converged" if message == "CONVERGENCE" else "")
    monitor.loss = settings.loss_scale * costs[0].loss + costs[0].penalty
    monitor.solver_message = message
