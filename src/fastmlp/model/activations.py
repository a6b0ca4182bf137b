"""Activations: each has a value f(z) and a derivative f'(z), computed from z and a = f(z)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastmlp.model.primitives import (
    Array,
    Values,
    exp,
    expm1,
    log1p,
    maximum,
    minimum,
    ones_like,
    tanh,
    where,
)

LEAKY_RELU_SLOPE = 0.01
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
GELU_SCALE, GELU_CUBIC = 0.7978845608028654, 0.044715


class ActivationFormulas(NamedTuple):
    value: Callable[[Values], Values]
    derivative: Callable[[Values, Values], Values]


CUSTOM_ACTIVATION = "custom"
"""The `Dense.activation` of a layer with a user's `Activation`. No table of built-ins has it."""


@dataclass(frozen=True, eq=False)
class Activation:
    """A user's activation for `Network`, which then runs on the NumPy engine.

    A model file holds no code, so such a network cannot be saved or exported.

    Parameters
    ----------
    name
        The label in traces, plots and summaries. It need not be unique.
    function
        Returns f(z) for each element of a NumPy array z.
    derivative
        Returns f'(z) for each element of z, or one constant. It is given z, not f(z).

    Examples
    --------
    >>> import numpy as np
    >>> from fastmlp import Activation, Network
    >>> network = Network([1, 4, 1], [Activation("sine", np.sin, np.cos), "identity"])
    >>> network.check_gradients([0.5], [1.0]).passed
    True
    """

    name: str
    function: Callable[[Array], Values] = field(repr=False)
    derivative: Callable[[Array], Values] = field(repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip() or not self.name.isprintable():
            raise ValueError(f"name must be one line of text, not {self.name!r}.")
        for role in ("function", "derivative"):
            if not callable(value := getattr(self, role)):
                raise TypeError(f"{role} of activation {self.name!r} must be callable: {value!r}.")

    @property
    def formulas(self) -> ActivationFormulas:
        return ActivationFormulas(
            lambda z: self._call_function("function", z),
            lambda z, a: self._call_function("derivative", z),
        )

    def _call_function(self, role: str, z: Array) -> Array:
        subject = f"The {role} of activation {self.name!r} must map a NumPy array elementwise"
        try:
            result = np.asarray(getattr(self, role)(z.copy()))  # It may write to its argument.
            result = result.astype(z.dtype, casting="same_kind", copy=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{subject} to real numbers, as np.sin does: {error}") from error
        if role == "derivative" and not result.ndim:
            return np.full_like(z, result)
        if result.shape != z.shape:
            raise ValueError(f"{subject}, but returned shape {result.shape} for shape {z.shape}.")
        return result


def step(z: Values) -> Values:
    return where(z > 0, ones_like(z), 0)


def sigmoid(z: Values) -> Values:
    """Return 1 / (1 + e^-z), without overflow for large |z|."""
    exp_negative = exp(-abs(z))
    return where(z >= 0, 1, exp_negative) / (1 + exp_negative)


def softplus(z: Values) -> Values:
    """Return log(1 + e^z)."""
    return maximum(z, 0) + log1p(exp(-abs(z)))


def elu(z: Values, alpha: float = 1.0) -> Values:
    return where(z > 0, z, alpha * expm1(minimum(z, 0)))


def compute_gelu_gate(z: Values) -> Values:
    """Return the standard normal CDF, in Hendrycks and Gimpel's tanh approximation."""
    return sigmoid(2 * GELU_SCALE * z * (1 + GELU_CUBIC * z * z))


def compute_gelu_derivative(z: Values, a: Values) -> Values:
    gate = compute_gelu_gate(z)
    clipped_z = minimum(abs(z), 30)  # For |z| > 30 the gate is constant; z² could overflow.
    return gate + a * (1 - gate) * (2 * GELU_SCALE) * (1 + 3 * GELU_CUBIC * clipped_z * clipped_z)


def compute_silu_derivative(z: Values, a: Values) -> Values:
    gate = sigmoid(z)
    return gate + a * (1 - gate)


def _compute_mish_terms(z: Values) -> tuple[Values, Values, Values]:
    """Return e^z, 1 / (n + 2) and tanh(softplus z) = n / (n + 2), where n = e^z (e^z + 2)."""
    e = exp(minimum(z, 30))  # For z > 30, tanh(softplus z) is 1 in any precision.
    n = e * (e + 2)
    inverse = 1 / (n + 2)
    return e, inverse, n * inverse


def compute_mish_derivative(z: Values, a: Values) -> Values:
    e, inverse, gate = _compute_mish_terms(z)
    return gate + minimum(z, 30) * (4 * e * (e + 1) * inverse * inverse)


ACTIVATIONS = {
    "identity": ActivationFormulas(lambda z: z, lambda z, a: ones_like(z)),
    "relu": ActivationFormulas(lambda z: maximum(z, 0), lambda z, a: step(z)),
    "sigmoid": ActivationFormulas(sigmoid, lambda z, a: a * (1 - a)),
    "tanh": ActivationFormulas(tanh, lambda z, a: 1 - a * a),
    "leaky_relu": ActivationFormulas(
        lambda z: where(z > 0, z, LEAKY_RELU_SLOPE * z),
        lambda z, a: where(z > 0, ones_like(z), LEAKY_RELU_SLOPE),
    ),
    "elu": ActivationFormulas(elu, lambda z, a: where(z > 0, 1, a + 1)),
    "selu": ActivationFormulas(
        lambda z: SELU_SCALE * elu(z, SELU_ALPHA),
        lambda z, a: where(z > 0, SELU_SCALE, a + SELU_SCALE * SELU_ALPHA),
    ),
    "gelu": ActivationFormulas(lambda z: z * compute_gelu_gate(z), compute_gelu_derivative),
    "silu": ActivationFormulas(lambda z: z * sigmoid(z), compute_silu_derivative),
    "mish": ActivationFormulas(lambda z: z * _compute_mish_terms(z)[2], compute_mish_derivative),
    "softplus": ActivationFormulas(softplus, lambda z, a: sigmoid(z)),
    "exp": ActivationFormulas(exp, lambda z, a: a),
    # The step's true derivative is 0. A surrogate of 1 gives the perceptron rule at the output.
    "step": ActivationFormulas(step, lambda z, a: ones_like(z)),
    # In hidden layers the surrogate decays with |z|; otherwise the weights grow without bound.
    "hidden_step": ActivationFormulas(step, lambda z, a: 1 / ((1 + abs(z)) * (1 + abs(z)))),
}

ELEMENTWISE_ACTIVATIONS = tuple(name for name in ACTIVATIONS if name != "hidden_step")
"""The activation names that are valid for any layer."""

NON_MONOTONIC_ACTIVATIONS = ("gelu", "silu", "mish")

OUTPUT_ACTIVATIONS = (*ELEMENTWISE_ACTIVATIONS, "softmax")
"""Softmax is `exp` of z shifted by -log Σ e^z, a reduction that each engine implements."""
