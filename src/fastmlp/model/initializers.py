"""Random initialization of the parameters of dense layers."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array
from fastmlp.model.validation import validate_number

RECTIFIERS = ("relu", "leaky_relu", "gelu", "silu", "mish", "softplus")
GAINS = dict.fromkeys(RECTIFIERS, math.sqrt(2)) | {"sigmoid": 2.0}
"""The gain that compensates for each activation's loss of variance. The default is 1."""

BIAS_BOUND = 0.01

WEIGHT_VARIANCES: dict[str, Callable[[Array | int, Array | int], Array | float]] = {
    "he": lambda fan_in, fan_out: 2 / fan_in,
    "glorot": lambda fan_in, fan_out: 2 / (fan_in + fan_out),
    "zeros": lambda fan_in, fan_out: 0.0,
}


def initialize_glorot(
    architecture: Architecture,
    rng: np.random.RandomState,
    dtype: DTypeLike,
    bound_factor: float = 6.0,
) -> Model:
    """Return a model with parameters uniform in ±sqrt(bound_factor / (inputs + units)).

    This is Glorot and Bengio's (2010) rule, with tensors sampled in scikit-learn's order.
    """
    model = Model(architecture, np.empty(architecture.size, dtype))
    for layer, tensors in zip(architecture.layers, model.views, strict=True):
        bound = math.sqrt(bound_factor / (layer.inputs + layer.units))
        for tensor in tensors.values():
            tensor[...] = rng.uniform(-bound, bound, tensor.shape)
    model.apply_masks()
    return model


def initialize_fan_in(
    architecture: Architecture, rng: np.random.RandomState, dtype: DTypeLike
) -> Model:
    """Return a model with uniform weights of standard deviation gain / sqrt(fan-in).

    This preserves the variance of the activations: He et al.'s (2015) rule for rectifiers, and
    LeCun's for a gain of 1. Biases are uniform in ±`BIAS_BOUND`.
    """
    model = Model(architecture, np.empty(architecture.size, dtype))
    for layer, tensors in zip(architecture.layers, model.views, strict=True):
        assert isinstance(layer, Dense)
        # A skip connection already preserves the variance.
        gain = 1.0 if layer.residual else GAINS.get(layer.activation, 1.0)
        bound = gain * np.sqrt(3 / _count_connections(layer)[0])
        tensors["weights"][...] = rng.uniform(-bound, bound, layer.shapes["weights"])
        if layer.bias:
            tensors["bias"][...] = rng.uniform(-BIAS_BOUND, BIAS_BOUND, layer.units)
    model.apply_masks()
    return model


def initialize_normal(
    architecture: Architecture,
    rng: np.random.RandomState,
    dtype: DTypeLike,
    initializer: str | float,
) -> Model:
    """Return a model with normal weights and zero biases.

    `initializer` is a key of `WEIGHT_VARIANCES`, or the standard deviation.
    """
    if isinstance(initializer, str | bool) and initializer not in WEIGHT_VARIANCES:
        raise ValueError(
            f"Unknown initializer {initializer!r}. "
            f"Choose from {', '.join(WEIGHT_VARIANCES)}, or pass a standard deviation."
        )
    model = Model(architecture, np.zeros(architecture.size, dtype))
    for layer, tensors in zip(architecture.layers, model.views, strict=True):
        assert isinstance(layer, Dense)
        deviation = (
            np.sqrt(WEIGHT_VARIANCES[initializer](*_count_connections(layer)))
            if isinstance(initializer, str)
            else validate_number("initializer", initializer)
        )
        tensors["weights"][...] = rng.normal(0, deviation, layer.shapes["weights"])
    model.apply_masks()
    return model


def _count_connections(layer: Dense) -> tuple[Array | int, Array | int]:
    """Return the fan-in and the fan-out, as values that broadcast against the weights."""
    if layer.mask is None:
        return layer.inputs, layer.units
    return layer.mask.sum(axis=0).clip(1), layer.mask.sum(axis=1, keepdims=True)
