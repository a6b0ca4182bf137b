"""The steps of an MLP's `fit` and `partial_fit`, and the state that each one changes."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastmlp.data.dataset import Dataset
from fastmlp.data.rows import map_rows_lazily
from fastmlp.engines import EngineConfig
from fastmlp.engines.contract import Engine
from fastmlp.estimators import targets
from fastmlp.estimators.inputs import (
    ValidatedData,
    create_rng,
)
from fastmlp.estimators.mlp import options, sklearn_conversion, weights
from fastmlp.estimators.mlp.standardization import Scalers, restore_scalers, update_scalers
from fastmlp.estimators.routing import TaskCallback
from fastmlp.model.architecture import Model
from fastmlp.model.initializers import initialize_glorot
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes, Numbers, Predictor
from fastmlp.training.checkpoint import Checkpoint
from fastmlp.training.evidence import fit_posterior
from fastmlp.training.job import TrainingJob, Validation
from fastmlp.training.loop import TrainingSession, check_memory
from fastmlp.training.network_options import FULL_BATCH_SOLVERS
from fastmlp.training.progress import open_progress_bar
from fastmlp.training.settings import Settings
from fastmlp.training.state import Epoch, History, State, TrainingResult

MAX_CLASS_COUNT = 100_000

type EpochCallbacks = Sequence[Callable[[Epoch], object]]


@contextmanager
def roll_back_on_error(mlp: Any) -> Iterator[None]:
    """Restore the attributes and the solver state on error. The loop restores the weights."""
    attributes = vars(mlp).copy()
    restore_state = None if mlp._predictor is None else mlp._state.create_rollback()
    try:
        yield
    except BaseException:
        mlp.__dict__ = attributes
        if restore_state:
            restore_state()
        raise


def get_fingerprint(mlp: Any) -> dict[str, Any]:
    """Return the parameters and any warm-start weights, which a resumed fit must repeat."""
    is_warm_start = mlp.warm_start and mlp.__sklearn_is_fitted__()
    tensors = [*mlp.coefs_, *mlp.intercepts_] if is_warm_start else None
    return mlp.get_params(deep=False) | {"starting weights": tensors}


def open_engine(mlp: Any, datasets: Sequence[Dataset] = ()) -> Engine:
    config = EngineConfig(mlp.n_threads, mlp.precision, mlp.device)
    return config.open_engine(mlp._get_predictor().models, datasets)


def initialize_network(
    mlp: Any,
    data: ValidatedData,
    labels: Array | None = None,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Give `mlp` a new network for `data`. `labels` lists all classes, if `data.y` may not."""
    dtype = options.get_parameter_dtype(mlp, data.X.dtype)
    target: targets.Target = Numbers()
    if is_classifier(mlp):
        target = targets.describe_classes(data.y if labels is None else labels, MAX_CLASS_COUNT)
        if labels is None:
            targets.warn_if_continuous(target, data.y)
    output_count = targets.count_outputs(target, data.y)
    sizes = [data.X.shape[1], *options.validate_hidden_sizes(mlp), output_count]
    architecture = options.build_mlp_architecture(mlp, sizes, target)
    check_memory(architecture, dtype, mlp.solver)
    rng = create_rng(mlp.random_state, checkpoint)
    model = initialize_glorot(architecture, rng, dtype, options.get_glorot_factor(mlp))
    if has_assigned_weights := weights.has_assigned_weights(mlp):
        weights.copy_assigned_weights(mlp, model)
    predictor = Predictor(None, [model], target)
    is_scaled_by_default = mlp.solver == "lm" and not has_assigned_weights
    if is_scaled_by_default if mlp.standardize is None else mlp.standardize:
        mlp._scalers, predictor = update_scalers(Scalers(), predictor, data)
    set_predictor(mlp, predictor, State(rng))


def update_scalings(mlp: Any, data: ValidatedData) -> None:
    """Add `data` to the scalings of a standardized network, unless frozen layers rely on them."""
    if mlp._predictor.encoding is not None and (
        mlp.frozen_layers is None or not len(mlp.frozen_layers)
    ):
        mlp._scalers, mlp._predictor = update_scalers(mlp._scalers, mlp._predictor, data)


def adapt_task_callback(mlp: Any, end_task: TaskCallback | None) -> EpochCallbacks:
    """Return the epoch callbacks that report to scikit-learn's: one, or none."""

    def copy_predictor() -> dict[str, Any]:
        return {"_predictor": copy.deepcopy(mlp._predictor)}

    return [lambda epoch: end_task(copy_predictor)] if end_task else []


def reconfigure_network(mlp: Any, state: State) -> None:
    """Move the trained weights into the architecture that the current parameters describe."""
    predictor = mlp._get_predictor()
    previous, parameters = predictor.models[0].architecture, predictor.models[0].parameters
    sizes = [previous.inputs, *options.validate_hidden_sizes(mlp), previous.output.units]
    architecture = options.build_mlp_architecture(mlp, sizes, predictor.target)
    is_standardized = predictor.encoding is not None
    if architecture.tensors != previous.tensors or mlp.standardize not in (None, is_standardized):
        raise ValueError(
            "hidden_layer_sizes and standardize cannot change once training has begun. "
            "Restore their values, or fit with warm_start=False."
        )
    if is_standardized and mlp._scalers.inputs is None:
        mlp._scalers = restore_scalers(predictor, max(1, state.rows_seen))
    parameters = parameters.astype(options.get_parameter_dtype(mlp, parameters.dtype), copy=False)
    models = [Model(architecture, parameters)]
    set_predictor(mlp, replace(predictor, models=models, posterior=None), state)


def check_warm_start_classes(target: targets.Target, y: Array) -> None:
    if isinstance(target, Classes):
        labels = targets.describe_classes(y, MAX_CLASS_COUNT).labels
        if not np.array_equal(target.labels, labels):
            # Programs written for scikit-learn match this message.
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {target.labels}, `y` has {labels}"
            )


def encode_dataset(mlp: Any, data: ValidatedData, training_data: ValidatedData) -> Dataset:
    """Return `data` in the engines' format, without the rows of zero weight.

    Class weights are computed from `training_data`.
    """
    predictor, row_weights = mlp._get_predictor(), data.weights
    model, target, scaling = predictor.models[0], predictor.target, predictor.encoding
    inputs = data.X if scaling is None else map_rows_lazily(data.X, scaling.encode)
    y = targets.encode_target(
        target, data.y, model.architecture.output.units, model.parameters.dtype
    )
    if mlp.loss == "poisson" and y.min() < 0:
        raise ValueError(f"The Poisson loss needs y >= 0, got {data.y.min()}.")
    if isinstance(target, Classes) and mlp.class_weight is not None:
        row_weights = targets.compute_class_weights(
            target, mlp.class_weight, training_data.y, training_data.weights
        )[targets.get_strata(target, y)] * (1 if row_weights is None else row_weights)
    dataset = Dataset.from_arrays(inputs, y, row_weights)
    return dataset if row_weights is None else dataset.select_rows(np.flatnonzero(row_weights))


def train_network(
    mlp: Any,
    engine: Engine,
    dataset: Dataset,
    settings: Settings,
    validation: Validation | None = None,
    callbacks: EpochCallbacks = (),
    checkpoint: Checkpoint | None = None,
) -> TrainingResult:
    """Run the training loop, and set the fitted attributes that describe the run."""
    model, state, row_count = mlp._get_predictor().models[0], mlp._state, dataset.row_count
    state.total_weight += dataset.total_weight
    state.total_row_count += row_count
    mean_weight = state.total_weight / state.total_row_count
    if (
        mlp.batch_size != "auto"
        and mlp.batch_size > row_count
        and mlp.solver not in FULL_BATCH_SOLVERS
    ):
        warnings.warn(
            "Got `batch_size` less than 1 or larger than sample size. It is clipped to "
            f"{row_count}.",
            stacklevel=3,
        )
    with open_progress_bar(mlp.verbose) as report_progress:
        log = print if mlp.verbose else None
        job = TrainingJob(
            dataset,
            settings,
            state,
            validation,
            callbacks,
            log,
            report_progress,
            checkpoint,
            mean_weight,
        )
        [result] = TrainingSession(engine, [job]).run_jobs()
    if mlp._get_predictor().models[0] is not model:
        raise ValueError("The weights were replaced during training. Assign to coefs_[i] instead.")

    if mlp.solver == "lm":
        posterior = fit_posterior(engine, model, dataset, settings, result.alpha)
        mlp._predictor = replace(mlp._predictor, posterior=posterior)

    used_early_stopping = validation is not None and validation.early_stopping
    mlp.n_iter_, mlp.loss_, mlp.t_ = result.epoch_count, float(result.loss), state.rows_seen
    mlp.best_validation_score_ = state.best_score if used_early_stopping else None
    mlp.best_loss_ = None if used_early_stopping else min(-state.best_score, mlp.loss_)
    set_learning_curves(mlp, state.history)
    return result


def set_predictor(mlp: Any, predictor: Predictor, state: State) -> None:
    """Replace any assigned weights by `predictor`, and set the attributes that describe it."""
    for name in weights.TENSOR_NAMES:
        mlp.__dict__.pop(name, None)
    architecture = predictor.models[0].architecture
    mlp._predictor, mlp._state = predictor, state
    mlp.n_features_in_, mlp.n_outputs_ = architecture.inputs, architecture.output.units
    mlp.n_layers_ = len(architecture.layers) + 1
    mlp.out_activation_ = sklearn_conversion.get_sklearn_activation(architecture.output.activation)
    if isinstance(predictor.target, Classes):
        mlp.classes_ = predictor.target.labels


def set_learning_curves(mlp: Any, history: History) -> None:
    mlp.loss_curve_ = history.loss
    mlp.validation_loss_curve_ = history.validation_loss or None
    mlp.validation_scores_ = history.validation_score or None
