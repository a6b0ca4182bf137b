"""The hyperparameters of a training job."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fastmlp.engines.contract import OptimizerConfig
from fastmlp.model.architecture import Architecture, Tensor
from fastmlp.model.primitives import Array
from fastmlp.model.updates import OptimizerConstants

SOLVERS = ("sgd", "adam", "adamw", "lbfgs", "lm")
NETWORK_ONLY_SOLVERS = ("rmsprop", "adagrad")

type TensorScales = Callable[[Tensor], tuple[float, float]]
"""Returns a tensor's factor on the learning rate, and its factor on the penalty and the decay."""


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")


def get_default_scales(tensor: Tensor) -> tuple[float, float]:
    """Return the scales that train every tensor at the same rate, and regularize only weights."""
    return 1.0, float(tensor.name == "weights")


@lru_cache(maxsize=4)  # The table of scales is cached by the identity of the returned function.
def build_tensor_scales(
    frozen_layers: tuple[int, ...], train_biases: tuple[bool, ...] | None = None
) -> TensorScales:
    """Return the default scales, but with a rate of 0 for each tensor that is not trained."""

    def get_scales(tensor: Tensor) -> tuple[float, float]:
        rate_scale, penalty_scale = get_default_scales(tensor)
        is_frozen_bias = tensor.name == "bias" and train_biases and not train_biases[tensor.layer]
        # Frozen weights keep their penalty, so that J does not depend on what is trained.
        return 0.0 if is_frozen_bias or tensor.layer in frozen_layers else rate_scale, penalty_scale

    return get_scales


@dataclass(frozen=True)
class Settings:
    solver: str = "adam"
    max_epochs: int = 200  # For L-BFGS, iterations.
    batch_size: int | None = None  # None: all rows.
    shuffle: bool = True
    learning_rate: float = 0.001
    schedule: str = "constant"  # A key of `SCHEDULES`.
    power_t: float = 0.5  # The exponent of the "invscaling" schedule.
    constants: OptimizerConstants = OptimizerConstants()  # noqa: RUF009
    nesterov: bool = True

    # The cost adds (λ/2) Σ W², with λ = l2_penalty + batch_l2_penalty / (batch size · mean weight).
    l2_penalty: float = 0.0
    batch_l2_penalty: float = 0.0
    weight_decay: float = 0.0  # Decoupled: each step subtracts rate · weight_decay · W from W.
    anneal_regularization: bool = False  # Dropout and `weight_decay` fall to 0 in the second half.
    get_tensor_scales: TensorScales = get_default_scales
    learns_penalty: bool = False  # Levenberg-Marquardt then chooses λ by maximising the evidence.
    loss_scale: float = 1.0  # A factor on the reported loss, excluding the penalty.

    # Stop when more than `n_iter_no_change` consecutive epochs improve by less than `tolerance`.
    tolerance: float = 0.0  # For L-BFGS, the gradient norm at which to stop.
    n_iter_no_change: float = math.inf
    max_evaluations: int = 15_000  # Of the gradient, for L-BFGS.
    deadline: float | None = None  # The `time.monotonic()` by which the schedule must end.

    def __post_init__(self) -> None:
        check_choice("solver", self.solver, SOLVERS + NETWORK_ONLY_SOLVERS)

    def build_optimizer(self, architecture: Architecture) -> OptimizerConfig:
        momentum_rule = "nesterov" if self.nesterov else "momentum"
        sgd_rule = momentum_rule if self.constants.momentum else "descent"
        rule = {"sgd": sgd_rule, "adamw": "adam"}.get(self.solver, self.solver)
        scales = _build_scale_table(self.get_tensor_scales, architecture)
        return OptimizerConfig(rule, self.constants, scales)


@lru_cache(maxsize=4)  # Consecutive single steps use the same table.
def _build_scale_table(get_scales: TensorScales, architecture: Architecture) -> Array:
    pairs = map(get_scales, architecture.tensors)
    return np.array([(rate, penalty, rate * penalty) for rate, penalty in pairs])
