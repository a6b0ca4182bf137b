"""What a table regressor minimises: its loss, the output that suits it, and the output's offset."""

import numpy as np

from fastmlp.data.dataset import Dataset
from fastmlp.engines.contract import Engine
from fastmlp.estimators import targets
from fastmlp.estimators.targets import Head
from fastmlp.model.architecture import Model
from fastmlp.model.losses import DEVIANCES
from fastmlp.model.primitives import Array
from fastmlp.predictor import Numbers
from fastmlp.tables.scaling import Scaling

REGRESSION_LOSSES = ("squared_error", "absolute_error", *DEVIANCES)
MIN_SKEWNESS = 2.0  # For a log link under squared error, with the next.
MIN_RELATIVE_DEVIATION = 0.5  # The standard deviation over the mean.
MIN_LOG_DEVIATION = 1.5  # Of a positive target that spans so much that errors must be relative.
HEAVY_TAIL_POWER = 1.5


def select_objective(
    y: Array, weights: Array | None, loss: str, power: float, allows_log_link: bool
) -> tuple[Numbers, Head]:
    """Return the scaling of a (rows, targets) `y`, and the head that is trained on it.

    With `allows_log_link`, squared error on a skewed, non-negative target becomes a deviance with
    an exp output. It estimates the same mean, but is not dominated by the few largest rows.
    """
    target, mean = targets.describe_numbers(y), np.average(y, axis=0, weights=weights)
    assert target.scaling is not None
    scale = target.scaling.scale
    if loss == "squared_error" and allows_log_link and y.min() >= 0:
        skewness = (target.scaling.encode(y) ** 3).mean(axis=0)
        if skewness.min() > MIN_SKEWNESS and (scale > MIN_RELATIVE_DEVIATION * mean).all():
            is_heavy = y.min() > 0 and np.log(y).std(axis=0).min() > MIN_LOG_DEVIATION
            loss, power = ("tweedie", HEAVY_TAIL_POWER) if is_heavy else ("poisson", power)
    if loss not in DEVIANCES:
        return Numbers(Scaling(mean, scale), target.floor), Head(len(mean), "identity", loss)
    check_domain(y, loss)
    if not mean.all():
        raise ValueError(f"loss={loss!r} needs a y with some value above 0, but all are 0.")
    head = Head(len(mean), "exp", loss, power if loss == "tweedie" else None)
    return Numbers(Scaling(np.zeros_like(mean), mean), target.floor), head


def check_domain(y: Array, loss: str) -> None:
    """Raise ValueError if `loss` is undefined for a value of `y`."""
    if loss in DEVIANCES and (invalid_count := np.sum(y <= 0 if loss == "gamma" else y < 0)):
        bound = "above 0" if loss == "gamma" else "of 0 or more"
        raise ValueError(
            f"loss={loss!r} needs a y {bound}, but {invalid_count:,} values are not, down to "
            f"{y.min():g}."
        )


def calibrate_total(model: Model, training: Dataset, engine: Engine) -> None:
    """Shift an exp output's bias, so that the weighted total over `training` is the true one."""
    totals = np.zeros((2, model.architecture.output.units))
    for chunk in training.iter_chunks():
        y, weights = chunk.gather_targets()
        pair = np.stack([y, engine.predict(model, chunk.inputs, chunk.row_indices)])
        totals += (np.ones(len(y)) if weights is None else weights) @ pair
    model.views[-1]["bias"] += np.log(np.where(totals.all(axis=0), totals[0] / totals[1], 1))
