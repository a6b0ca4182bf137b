"""Losses: each has a value per output unit, and δ, its derivative with respect to that unit's z.

With a softmax output, z is shifted so that it equals log a.
"""

from collections.abc import Callable
from typing import NamedTuple

from fastmlp.model.activations import softplus, step
from fastmlp.model.primitives import Values, exp, log, maximum, minimum, where


class LossInputs(NamedTuple):
    """The arguments of a loss. Formulas call this `u`, for one output unit."""

    z: Values
    a: Values
    derivative: Values
    y: Values
    setting: Values  # Huber's threshold, the quantile, or Tweedie's power.


class Loss(NamedTuple):
    value: Callable[[LossInputs], Values]
    delta: Callable[[LossInputs], Values]


def compute_huber_gradient(u: LossInputs) -> Values:
    return minimum(maximum(u.a - u.y, -u.setting), u.setting)


def compute_quantile_gradient(u: LossInputs) -> Values:
    return step(u.a - u.y) - u.setting


def compute_poisson_loss(u: LossInputs) -> Values:
    """Return half the Poisson deviance."""
    return u.y * (log(where(u.y > 0, u.y, 1)) - u.z) - u.y + u.a


def compute_gamma_loss(u: LossInputs) -> Values:
    """Return half the gamma deviance, for y > 0."""
    return u.z - log(u.y) + u.y * exp(-u.z) - 1


def compute_tweedie_loss(u: LossInputs) -> Values:
    """Return half the Tweedie deviance, for a power strictly between 1 and 2."""
    p = u.setting
    y_term = u.y * exp((1 - p) * log(where(u.y > 0, u.y, 1))) / (2 - p)
    return (y_term - u.y * exp((1 - p) * u.z)) / (1 - p) + exp((2 - p) * u.z) / (2 - p)


LOSSES = {
    "squared_error": Loss(
        lambda u: 0.5 * (u.a - u.y) * (u.a - u.y), lambda u: (u.a - u.y) * u.derivative
    ),
    "absolute_error": Loss(
        lambda u: abs(u.a - u.y), lambda u: (step(u.a - u.y) - step(u.y - u.a)) * u.derivative
    ),
    "huber": Loss(
        lambda u: compute_huber_gradient(u) * (u.a - u.y - 0.5 * compute_huber_gradient(u)),
        lambda u: compute_huber_gradient(u) * u.derivative,
    ),
    "quantile": Loss(
        lambda u: compute_quantile_gradient(u) * (u.a - u.y),
        lambda u: compute_quantile_gradient(u) * u.derivative,
    ),
    "poisson": Loss(compute_poisson_loss, lambda u: u.a - u.y),
    "gamma": Loss(compute_gamma_loss, lambda u: 1 - u.y * exp(-u.z)),
    "tweedie": Loss(compute_tweedie_loss, lambda u: (u.a - u.y) * exp((1 - u.setting) * u.z)),
    "sigmoid_cross_entropy": Loss(lambda u: softplus(u.z) - u.y * u.z, lambda u: u.a - u.y),
    "softmax_cross_entropy": Loss(lambda u: -u.y * u.z, lambda u: -u.y),
}

DEVIANCES = ("poisson", "gamma", "tweedie")
"""The losses for counts and amounts, which need the output activation "exp"."""

LOSS_NAMES = ("squared_error", "cross_entropy", "absolute_error", "huber", "quantile", *DEVIANCES)


def get_loss_key(loss: str, output_activation: str) -> str:
    """Return the key in `LOSSES` for `loss` combined with `output_activation`."""
    if loss not in LOSS_NAMES:
        raise ValueError(f"Unknown loss {loss!r}. Choose from {', '.join(LOSS_NAMES)}.")
    valid_activations = (
        ("exp",) if loss in DEVIANCES else {"cross_entropy": ("sigmoid", "softmax")}.get(loss)
    )
    if valid_activations and output_activation not in valid_activations:
        raise ValueError(
            f"The {loss} loss needs the output activation {' or '.join(valid_activations)}, "
            f"not {output_activation}."
        )
    return f"{output_activation}_{loss}" if loss == "cross_entropy" else loss
