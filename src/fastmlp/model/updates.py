"""Update rules: each maps a gradient g and the optimizer's moments to a parameter update."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastmlp.model.primitives import Values, sqrt, where

Moments = Sequence[Values]


class OptimizerConstants(NamedTuple):
    momentum: float = 0.9
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8


class UpdateRule(NamedTuple):
    compute_update: Callable[[Values, Moments, Values, OptimizerConstants], tuple[Values, Moments]]
    moment_count: int


def compute_descent_update(
    g: Values, moments: Moments, learning_rate: Values, constants: OptimizerConstants
) -> tuple[Values, Moments]:
    return -learning_rate * g, ()


def compute_momentum_update(
    g: Values, moments: Moments, learning_rate: Values, constants: OptimizerConstants
) -> tuple[Values, Moments]:
    """Polyak (1964): v = μ v - α g, and the update is v."""
    velocity = constants.momentum * moments[0] - learning_rate * g
    return velocity, (velocity,)


def compute_nesterov_update(
    g: Values, moments: Moments, learning_rate: Values, constants: OptimizerConstants
) -> tuple[Values, Moments]:
    """Sutskever et al. (2013): momentum applied twice, which looks one step ahead."""
    _, new_moments = compute_momentum_update(g, moments, learning_rate, constants)
    return compute_momentum_update(g, new_moments, learning_rate, constants)[0], new_moments


def compute_adam_update(
    g: Values, moments: Moments, learning_rate: Values, constants: OptimizerConstants
) -> tuple[Values, Moments]:
    """Kingma and Ba (2015). `learning_rate` must include `compute_adam_correction`."""
    mean = constants.beta_1 * moments[0] + (1 - constants.beta_1) * g
    mean_square = constants.beta_2 * moments[1] + (1 - constants.beta_2) * (g * g)
    return -learning_rate * mean / (sqrt(mean_square) + constants.epsilon), (mean, mean_square)


def compute_adam_correction(t: Values, constants: OptimizerConstants) -> Values:
    """Return Adam's bias correction at step t = 1, 2, ..., as a factor on the learning rate."""

    def compute_debias_factor(beta: float) -> Values:
        return -np.expm1(t * math.log(beta)) if beta else 1.0  # 1 - β^t

    return compute_debias_factor(constants.beta_2) ** 0.5 / compute_debias_factor(constants.beta_1)


def compute_rmsprop_update(
    g: Values, moments: Moments, learning_rate: Values, constants: OptimizerConstants
) -> tuple[Values, Moments]:
    """Tieleman and Hinton (2012): Adam without the mean of g and without the bias correction."""
    mean_square = constants.beta_2 * moments[0] + (1 - constants.beta_2) * (g * g)
    return -learning_rate * g / (sqrt(mean_square) + constants.epsilon), (mean_square,)


def compute_adagrad_update(
    g: Values, moments: Moments, learning_rate: Values, constants: OptimizerConstants
) -> tuple[Values, Moments]:
    """Duchi et al. (2011): RMSprop with the sum of g² instead of its moving average."""
    square_sum = moments[0] + g * g
    return -learning_rate * g / (sqrt(square_sum) + constants.epsilon), (square_sum,)


UPDATE_RULES = {
    "descent": UpdateRule(compute_descent_update, moment_count=0),
    "momentum": UpdateRule(compute_momentum_update, moment_count=1),
    "nesterov": UpdateRule(compute_nesterov_update, moment_count=1),
    "adam": UpdateRule(compute_adam_update, moment_count=2),
    "rmsprop": UpdateRule(compute_rmsprop_update, moment_count=1),
    "adagrad": UpdateRule(compute_adagrad_update, moment_count=1),
}


def clip_to_sign(w: Values, sign: Values) -> Values:
    """Return `w`, or 0 where its sign is the opposite of `sign`."""
    return where(sign * w < 0, 0, w)


class StepHyperparameters(NamedTuple):
    """The hyperparameters of one step for one tensor."""

    learning_rate: Values
    l2_penalty: Values  # λ of the cost's (λ/2) Σ W².
    weight_decay: Values  # Decoupled decay, which makes Adam AdamW (Loshchilov and Hutter, 2019).


def update_parameters(
    rule: UpdateRule,
    w: Values,
    g: Values,
    moments: Moments,
    hyperparameters: StepHyperparameters,
    constants: OptimizerConstants,
) -> tuple[Values, Moments]:
    """Return the parameters `w` and the `moments` after one step with gradient `g`."""
    update, moments = rule.compute_update(
        g + hyperparameters.l2_penalty * w, moments, hyperparameters.learning_rate, constants
    )
    return (1 - hyperparameters.weight_decay) * w + update, moments
