"""The MLP parameters: their constraints, and the architecture and settings that they describe."""

import inspect
import operator
import os
from collections.abc import Callable, Sequence
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils._param_validation import (
    Interval,
    Options,
    StrOptions,
    validate_parameter_constraints,
)

from fastmlp.estimators.parameters import (
    COMMON_CONSTRAINTS,
    COUNT,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
)
from fastmlp.estimators.targets import Head, Target, build_head
from fastmlp.model.activations import ELEMENTWISE_ACTIVATIONS
from fastmlp.model.architecture import PRECISIONS, Architecture
from fastmlp.model.builder import build_architecture, expand_per_layer
from fastmlp.model.updates import OptimizerConstants
from fastmlp.predictor import Classes
from fastmlp.training.network_options import validate_frozen_layers
from fastmlp.training.settings import SOLVERS, Settings, build_tensor_scales

AUTO_BATCH_SIZE = 200
DEFAULT_ALPHA = 0.0001

ACTIVATION = StrOptions({*ELEMENTWISE_ACTIVATIONS, "logistic"})

CONSTRAINTS: dict[str, list[Any]] = {
    **COMMON_CONSTRAINTS,
    "hidden_layer_sizes": ["array-like", COUNT],
    "activation": [ACTIVATION, list, tuple],
    "solver": [StrOptions(set(SOLVERS) - {"lm"})],
    "batch_size": [StrOptions({"auto"}), COUNT],
    "learning_rate": [StrOptions({"constant", "invscaling", "adaptive", "cosine"})],
    "momentum": [Interval(Real, 0, 1, closed="both")],
    "n_iter_no_change": [COUNT, Options(Real, {np.inf})],
    "dropout": [FRACTION, list, tuple],
    "frozen_layers": ["array-like", None],
    "scoring": [str, callable, None],
    "precision": [StrOptions(set(PRECISIONS)), None],
    "checkpoint": [str, os.PathLike, None],
    **{name: [COUNT] for name in ("max_iter", "max_fun")},
    **{name: [POSITIVE] for name in ("learning_rate_init", "epsilon")},
    **{name: [NON_NEGATIVE] for name in ("alpha", "power_t", "tol", "weight_decay")},
    **{name: [FRACTION] for name in ("validation_fraction", "beta_1", "beta_2")},
    **{name: ["boolean"] for name in ("shuffle", "warm_start", "nesterovs_momentum")},
    **{name: ["boolean"] for name in ("early_stopping", "standardize", "residual")},
}


def validate_parameters(mlp: Any) -> None:
    """Validate the non-default parameters only: validating all can take longer than a fit."""
    mlp_class, constraints = mlp.__class__, mlp._parameter_constraints
    defaults = _get_default_parameters(mlp_class)
    non_defaults = {
        name: value
        for name in constraints
        if (value := getattr(mlp, name)) is not defaults.get(name, ...)
    }
    validate_parameter_constraints(constraints, non_defaults, mlp_class.__name__)


def validate_partial_fit_parameters(mlp: Any) -> None:
    validate_parameters(mlp)
    if mlp.checkpoint is not None:
        raise ValueError("checkpoint is for fit. Between calls of partial_fit, use save.")
    for name, value in (("early_stopping", True), ("learning_rate", "cosine")):
        if getattr(mlp, name) == value:
            raise ValueError(f"partial_fit does not support {name}={value!r}. Use fit.")


def get_parameter_values(mlp: Any) -> tuple[Any, ...]:
    """Return the values of all parameters, much faster than `get_params`."""
    return _build_parameter_getter(mlp.__class__)(mlp)


def validate_hidden_sizes(mlp: Any) -> list[Any]:
    value = mlp.hidden_layer_sizes
    sizes = [value] if isinstance(value, Integral) else list(value)
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(f"hidden_layer_sizes must be > 0 and integers, got {value!r}.")
    return sizes


def build_mlp_architecture(mlp: Any, sizes: Sequence[int], target: Target) -> Architecture:
    """Return the architecture for `mlp`'s parameters. `sizes` includes the input and output."""
    if isinstance(target, Classes):
        head = build_head(target, sizes[-1])
    else:
        loss_setting = {"huber": mlp.huber_delta, "quantile": mlp.quantile}.get(mlp.loss)
        activation = mlp.output_activation or ("exp" if mlp.loss == "poisson" else "identity")
        head = Head(sizes[-1], activation, mlp.loss, loss_setting)
    activations = expand_per_layer("activation", mlp.activation, len(sizes) - 2, "hidden")
    return build_architecture(
        sizes,
        ["sigmoid" if name == "logistic" else name for name in (*activations, head.activation)],
        dropout=mlp.dropout,
        residual=mlp.residual,
        loss=head.loss,
        loss_setting=head.loss_setting,
    )


def get_parameter_dtype(mlp: Any, default: DTypeLike) -> DTypeLike:
    return PRECISIONS.get(mlp.precision, np.float64 if mlp.solver == "lm" else default)


def get_glorot_factor(mlp: Any) -> float:
    """Return the numerator of the Glorot bound, which scikit-learn reduces for logistic units."""
    names = {mlp.activation} if isinstance(mlp.activation, str) else set(mlp.activation)
    return 2.0 if names and names <= {"logistic", "sigmoid"} else 6.0


def build_settings(
    mlp: Any, architecture: Architecture, epoch_count: int, initial_alpha: float = 0.0
) -> Settings:
    if mlp.solver == "lbfgs" and np.any(mlp.dropout):
        raise ValueError("L-BFGS needs an exact gradient. Set dropout=0, or use solver='adam'.")
    follows_schedule = mlp.solver == "sgd" or mlp.learning_rate == "cosine"
    # On a schedule with a fixed end, the training loss plateaus until the rate has fallen.
    runs_to_end = mlp.learning_rate == "cosine" and not mlp.early_stopping
    sums_outputs = architecture.loss in ("cross_entropy", "poisson")
    if mlp.alpha == "auto" and mlp.solver != "lm":
        raise ValueError(f"alpha='auto' needs solver='lm', got {mlp.solver!r}. Pass a number.")
    # scikit-learn's default would stop Levenberg-Marquardt at L-BFGS's precision.
    learns_penalty = mlp.solver == "lm" and mlp.alpha in ("auto", DEFAULT_ALPHA)
    layer_count = len(architecture.layers)
    frozen_layers = validate_frozen_layers(mlp.frozen_layers, layer_count)
    if len(frozen_layers) == layer_count:
        raise ValueError(
            f"frozen_layers={mlp.frozen_layers!r} freezes all {layer_count} weight layers. "
            "Leave at least one to train."
        )
    return Settings(
        solver=mlp.solver,
        max_epochs=int(epoch_count),
        batch_size=AUTO_BATCH_SIZE if mlp.batch_size == "auto" else int(mlp.batch_size),
        shuffle=mlp.shuffle,
        learning_rate=float(mlp.learning_rate_init),
        schedule=mlp.learning_rate if follows_schedule else "constant",
        power_t=mlp.power_t,
        constants=OptimizerConstants(
            *map(float, (mlp.momentum, mlp.beta_1, mlp.beta_2, mlp.epsilon))
        ),
        nesterov=mlp.nesterovs_momentum,
        batch_l2_penalty=initial_alpha if learns_penalty else float(mlp.alpha),
        learns_penalty=learns_penalty,
        get_tensor_scales=build_tensor_scales(frozen_layers),
        weight_decay=mlp.weight_decay if mlp.solver == "adamw" else 0.0,
        loss_scale=1.0 if sums_outputs else 1 / architecture.output.units,
        tolerance=mlp.tol,
        n_iter_no_change=np.inf if runs_to_end else mlp.n_iter_no_change,
        max_evaluations=mlp.max_fun,
    )


@cache
def _get_default_parameters(mlp_class: Any) -> dict[str, Any]:
    parameters = inspect.signature(mlp_class).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


@cache
def _build_parameter_getter(mlp_class: Any) -> Callable[[Any], tuple[Any, ...]]:
    return operator.attrgetter(*mlp_class._parameter_constraints)
