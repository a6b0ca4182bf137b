"""The `ConvergenceWarning` for a fit that reached `max_iter`, or whose data is far from scaled."""

from typing import Any

from sklearn.exceptions import ConvergenceWarning

from fastmlp.data.validation import EXTREME_MAGNITUDE, describe_unscaled_arrays
from fastmlp.estimators.inputs import ValidatedData
from fastmlp.predictor import Numbers
from fastmlp.tables.messages import warn_caller
from fastmlp.training.state import TrainingResult

UNSCALED_MAGNITUDE = 50  # A possible cause if training does not converge.
RECENT_ITERATION_COUNT = 10
NO_PROGRESS_MESSAGE = "The network may have learned little or nothing."


def warn_if_unconverged(mlp: Any, data: ValidatedData, result: TrainingResult | None) -> None:
    """Warn if `result` stopped early or `data` is unlearnable. None checks only the data."""
    # Programs filter the first two messages by their prefix, which is scikit-learn's.
    is_unconverged = result is not None and result.stop_reason == "max_epochs"
    if result and is_unconverged and mlp.solver == "lbfgs":
        message = (
            f"lbfgs failed to converge after {result.epoch_count} iterations: "
            f"{result.solver_message}."
        )
    elif result and mlp.solver == "lm":
        # Without noise the loss falls for ever, and such a fit needs no warning.
        losses = mlp.loss_curve_[-RECENT_ITERATION_COUNT:]
        is_unconverged &= len(losses) < RECENT_ITERATION_COUNT or losses[0] - losses[-1] > mlp.tol
        message = (
            f"Levenberg-Marquardt reached max_iter={mlp.max_iter} while the loss was still falling."
            if is_unconverged
            else NO_PROGRESS_MESSAGE
        )
    elif is_unconverged := is_unconverged and mlp.learning_rate != "cosine":
        message = (
            f"Stochastic Optimizer: Maximum iterations ({mlp.max_iter}) reached and the "
            "optimization hasn't converged yet."
        )
    else:
        message = NO_PROGRESS_MESSAGE
    is_regression = isinstance(mlp._predictor.target, Numbers)
    is_standardized = mlp._predictor.encoding is not None
    arrays = {} if is_standardized else {"X": data.X} | ({"y": data.y} if is_regression else {})
    limit = UNSCALED_MAGNITUDE if is_unconverged else EXTREME_MAGNITUDE
    if details := describe_unscaled_arrays(arrays, limit):
        message += f" The data is unscaled ({details}): try standardize=True."
    if details or is_unconverged:
        warn_caller(message, ConvergenceWarning)
