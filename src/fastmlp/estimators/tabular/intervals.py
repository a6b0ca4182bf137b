"""Fitting of the error model behind quantiles and intervals, to the validation rows' residuals."""

from collections.abc import Sequence

import numpy as np

from fastmlp.data import folds
from fastmlp.data.dataset import Dataset
from fastmlp.engines import open_prediction_engine
from fastmlp.estimators.tabular.ensemble import EnsembleTrainer, Member, predict_out_of_fold
from fastmlp.estimators.tabular.members import MemberFactory
from fastmlp.estimators.tabular.network_inputs import build_numeric_input
from fastmlp.estimators.targets import Head
from fastmlp.model.primitives import Array
from fastmlp.quantiles import ErrorShape, Intervals, compress_values
from fastmlp.tables.encoding import evaluate_curves

MAX_ROW_COUNT = 50_000
QUANTILE_COUNT = 401
KNOT_COUNT = 16
BIN_COUNT = 25  # Wider outer bins would mix the rows that have long tails with those that do not.
MIN_SHAPE_ROW_COUNT = 500  # Fewer rows cannot show how the distribution's shape varies.
MIN_TIE_FRACTION = 0.02  # Of the rows at a target's minimum, for it to get a probability.
LOG_SCALE_QUANTILE = 0.1  # Of the positive targets. Above it, errors are relative.
MAX_SPREAD_ROW_COUNT = 2000
MIN_ENSEMBLE_FACTOR = 0.7
NORMAL_MEDIAN_SQUARE = 0.455  # The median of the square of a standard normal variable.


def fit_intervals(
    factory: MemberFactory,
    validation: Dataset,
    predictions: Array,
    importances: Array,
    trainer: EnsembleTrainer,
    deadline: float | None,
    rng: np.random.RandomState,
    members: Sequence[Member],
) -> Intervals:
    """Fit normalised conformal prediction (Papadopoulos, Gammerman and Vovk, 2008), and its shape.

    Two small networks each learn the absolute residual from half of the rows. Each residual is
    then divided by the estimate of the network that did not train on it, and two more networks
    learn how these ratios are distributed for each row. If no row was held out, all of
    `predictions` is NaN, and the errors are taken to be those of predicting the mean.
    """
    is_held_out = ~np.isnan(predictions[:, 0])
    is_weighted = True if validation.weights is None else validation.weights > 0
    rows = np.flatnonzero((is_held_out | ~is_held_out.any()) & is_weighted)
    rows = rng.permutation(rows)[:MAX_ROW_COUNT]
    rows = rows.repeat(2) if len(rows) == 1 else rows  # Each half needs a row.
    targets, inputs = validation.targets[rows], validation.inputs[rows]
    weights = np.ones(len(rows)) if validation.weights is None else validation.weights[rows]
    has_shape = is_held_out.any() and len(rows) >= MIN_SHAPE_ROW_COUNT
    minimums = _find_tied_minimums(targets) if has_shape else np.full(targets.shape[1], -np.inf)
    is_above_minimum, log_scales = targets > minimums, None
    if has_shape and members[0].model.architecture.output.activation == "exp":
        log_scales = np.array([_choose_log_scale(values) for values in targets.T])
    if is_held_out.any():
        predictions = predictions[rows]
        residuals = compress_values(targets, log_scales) - compress_values(predictions, log_scales)
    else:
        predictions = targets
        residuals = (targets - targets.mean(axis=0)) * len(rows) / (len(rows) - 1)  # Leave one out.
    factory, curves = factory.build_residual_factory(
        [build_numeric_input(i, values, KNOT_COUNT) for i, values in enumerate(predictions.T)]
    )
    error_inputs = np.hstack([inputs, evaluate_curves(curves, predictions, factory.dtype)])
    fold_indices = folds.assign_stratified_folds(np.zeros(len(rows), int), 2, rng)

    def train_halves(head: Head, y: Array, row_weights: Array, bias: Array) -> list[Member]:
        splits = folds.split_by_fold(
            Dataset.from_arrays(error_inputs, y, row_weights), fold_indices, 2
        )
        halves = [factory.build_member(head, *split, rng) for split in splits]
        for member in halves:
            member.model.views[-1]["bias"] += bias
        return trainer.train_members(halves, deadline)

    mean_error = np.abs(residuals).mean(axis=0, where=is_above_minimum) + np.finfo(np.float32).eps
    size_members = train_halves(
        Head(residuals.shape[1], "exp", "poisson"),
        np.minimum(np.abs(residuals) / mean_error, 10),  # Clipped, so no outlier dominates the fit.
        weights * is_above_minimum.mean(axis=1).clip(1e-3),
        np.zeros(1),
    )
    for member in size_members:
        member.model.views[-1]["bias"] += np.log(mean_error)
    sizes = predict_out_of_fold(size_members, trainer.config.n_threads)
    sizes = np.maximum(np.where(np.isnan(sizes), mean_error, sizes), np.finfo(np.float32).tiny)
    ratios, ratio_weights = residuals / sizes, weights[:, None] * is_above_minimum
    # The finite-sample correction: a new residual is one of n + 1.
    levels = (0.5 + np.linspace(-0.5, 0.5, QUANTILE_COUNT) * (1 + 1 / len(rows))).clip(0, 1)
    table = np.quantile(ratios, levels, axis=0, weights=ratio_weights, method="inverted_cdf")

    shape = None
    if has_shape:
        edges = table[: -1 : (QUANTILE_COUNT - 1) // BIN_COUNT].T
        is_below = (ratios[..., None] < edges) | ~is_above_minimum[..., None]
        is_below = is_below.reshape(len(rows), -1).astype(np.float32)
        prior = np.average(is_below, axis=0, weights=weights).clip(1e-9, 1 - 1e-9)
        head = Head(len(prior), "sigmoid", "cross_entropy")
        shape_members = train_halves(head, is_below, weights, np.log(prior / (1 - prior)))
        shape = ErrorShape(tuple(member.model for member in shape_members), minimums)
        if members[0].training.inputs is validation.inputs:  # One member predicted each row.
            table = table * _estimate_ensemble_factor(members, inputs, sizes, table, log_scales)

    # Importances average over the targets, so one target may depend on a column that much more.
    shares = np.minimum(1, importances * predictions.shape[1])
    # The factor 2 is for the difference of two independent values of the column's effect.
    variances = 2 * np.outer(shares, predictions.var(axis=0))
    models = tuple(member.model for member in size_members)
    return Intervals(curves, models, table, len(rows), variances, log_scales, shape)


def _find_tied_minimums(targets: Array) -> Array:
    """Return each target's minimum if many rows but not all have it, and otherwise -inf."""
    minimums = targets.min(axis=0)
    fractions = (targets == minimums).mean(axis=0)
    return np.where((fractions >= MIN_TIE_FRACTION) & (fractions < 1), minimums, -np.inf)


def _choose_log_scale(values: Array) -> float:
    return float(np.quantile(values[values > 0], LOG_SCALE_QUANTILE)) if values.any() else 1.0


def _estimate_ensemble_factor(
    members: Sequence[Member], inputs: Array, sizes: Array, table: Array, log_scales: Array | None
) -> Array:
    """Return the ratio of the ensemble's error to one member's, for each target.

    A member's squared error is the ensemble's plus the variance of the members.
    """
    engine, rows = open_prediction_engine(1), slice(MAX_SPREAD_ROW_COUNT)
    outputs = np.stack([engine.predict(member.model, inputs[rows]) for member in members])
    variances = np.median(compress_values(outputs, log_scales).var(axis=0) / sizes[rows] ** 2, 0)
    squared_errors = np.median(table**2, axis=0) / NORMAL_MEDIAN_SQUARE
    fractions = 1 - variances / np.maximum(squared_errors, np.finfo(np.float32).tiny)
    return np.sqrt(fractions.clip(MIN_ENSEMBLE_FACTOR**2))
