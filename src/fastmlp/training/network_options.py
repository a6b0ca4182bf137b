"""The options of `Network.step` and `Network.train`, validated and converted to `Settings`."""

import math
from collections.abc import Collection
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastmlp.model.architecture import Architecture
from fastmlp.model.builder import expand_per_layer
from fastmlp.model.updates import OptimizerConstants
from fastmlp.model.validation import validate_count, validate_flag, validate_number
from fastmlp.training.schedules import SCHEDULES
from fastmlp.training.settings import Settings, build_tensor_scales, check_choice
from fastmlp.training.state import State

# "adaptive" needs `n_iter_no_change`, which `Network.train` does not have.
FIXED_SCHEDULES = tuple(name for name in SCHEDULES if name != "adaptive")


class SolverPreset(NamedTuple):
    """A solver of `Network.train`: the solver of `Settings`, and its default hyperparameters."""

    solver: str
    learning_rate: float = 0.001
    constants: OptimizerConstants = OptimizerConstants(momentum=0.0)


SOLVER_PRESETS = {
    "sgd": SolverPreset("sgd", 0.5),
    "nesterov": SolverPreset("sgd", 0.05, OptimizerConstants(momentum=0.9)),
    "adagrad": SolverPreset("adagrad", 0.1, OptimizerConstants(momentum=0.0, epsilon=1e-10)),
    "rmsprop": SolverPreset("rmsprop", 0.001, OptimizerConstants(momentum=0.0, beta_2=0.99)),
    **{name: SolverPreset(name) for name in ("adam", "adamw", "lbfgs", "lm")},
}
FULL_BATCH_SOLVERS = {"lbfgs": "L-BFGS", "lm": "Levenberg-Marquardt"}


class StepOptions(NamedTuple):
    """The validated attributes of a `Network` that users may assign between steps."""

    l2_penalty: float
    train_biases: tuple[bool, ...]  # One for each weight layer.
    frozen_layers: tuple[int, ...]  # Sorted indices of weight layers.

    def check_trainable(self) -> None:
        if len(self.frozen_layers) == len(self.train_biases):
            raise ValueError(
                f"frozen_layers={list(self.frozen_layers)} freezes every weight layer. "
                "Leave at least one to train."
            )


def validate_step_options(
    weight_decay: Any, train_biases: Any, frozen_layers: Any, layer_count: int
) -> StepOptions:
    return StepOptions(
        validate_number("weight_decay", weight_decay),
        _validate_train_biases(train_biases, layer_count),
        validate_frozen_layers(frozen_layers, layer_count),
    )


def validate_frozen_layers(value: Any, layer_count: int) -> tuple[int, ...]:
    """Return the distinct indices in `value`, sorted. Negative ones count from the output."""
    if value is None:
        return ()
    indices: list[Any] = list(value) if isinstance(value, Collection) else [math.nan]
    for index in indices:
        is_integer = isinstance(index, Integral) and not isinstance(index, bool)
        if not is_integer or index not in range(-layer_count, layer_count):
            raise ValueError(
                f"frozen_layers must list indices of weight layers, from 0 to {layer_count - 1}, "
                f"not {value!r}."
            )
    return tuple(sorted({range(layer_count)[index] for index in indices}))


def _validate_train_biases(value: Any, layer_count: int) -> tuple[bool, ...]:
    """Return, for each weight layer, whether its biases are trained."""
    if value is True or value is False:  # The general case would cost a tenth of a small step.
        return (value,) * layer_count
    values = expand_per_layer("train_biases", value, layer_count, "weight")
    return tuple(validate_flag("train_biases", flag) for flag in values)


def build_step_settings(learning_rate: float, options: StepOptions) -> Settings:
    """Return the settings of one step of batch gradient descent."""
    return Settings(
        solver="sgd",
        max_epochs=1,
        shuffle=False,
        learning_rate=learning_rate,
        constants=OptimizerConstants(momentum=0.0),
        nesterov=False,
        l2_penalty=options.l2_penalty,
        get_tensor_scales=build_tensor_scales(options.frozen_layers, options.train_biases),
    )


def build_train_settings(
    step_settings: Settings,
    epochs: int,
    learning_rate: float | None,
    solver: str,
    batch_size: int | None,
    momentum: float | None,
    schedule: str,
) -> Settings:
    """Return `step_settings` extended by the other options of `Network.train`."""
    check_choice("schedule", schedule, FIXED_SCHEDULES)
    check_choice("solver", solver, SOLVER_PRESETS)
    preset, is_decoupled = SOLVER_PRESETS[solver], solver == "adamw"
    learning_rate = preset.learning_rate if learning_rate is None else learning_rate
    momentum = preset.constants.momentum if momentum is None else momentum
    settings = replace(
        step_settings,
        solver=preset.solver,
        learning_rate=validate_number("learning_rate", learning_rate),
        nesterov=solver == "nesterov",
        max_epochs=validate_count("epochs", epochs),
        batch_size=None if batch_size is None else validate_count("batch_size", batch_size),
        shuffle=batch_size is not None,
        schedule=schedule,
        constants=preset.constants._replace(
            momentum=validate_number("momentum", momentum, below=1)
        ),
        l2_penalty=0.0 if is_decoupled else step_settings.l2_penalty,
        weight_decay=step_settings.l2_penalty if is_decoupled else 0.0,
        max_evaluations=100 * epochs,  # So that only `epochs` limits the iterations.
    )
    if momentum and preset.solver != "sgd":
        raise ValueError(f"momentum is for the sgd and nesterov solvers, not {solver}.")
    if solver in FULL_BATCH_SOLVERS and (batch_size or schedule != "constant"):
        raise ValueError(
            f"{FULL_BATCH_SOLVERS[solver]} takes the whole set and no schedule, but got "
            f"batch_size={batch_size} and schedule={schedule!r}. Omit both."
        )
    return settings


def clear_frozen_moments(state: State, settings: Settings, architecture: Architecture) -> None:
    """Zero the moments of frozen tensors, which an earlier call's momentum would keep moving."""
    for tensor in architecture.tensors:
        if state.moments is not None and not settings.get_tensor_scales(tensor)[0]:
            state.moments = np.require(state.moments, requirements="W")  # joblib may map it.
            state.moments[:, tensor.start : tensor.stop] = 0
