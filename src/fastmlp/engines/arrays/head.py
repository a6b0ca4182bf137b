"""The output head: from the output layer's z to its activations, the loss and δ."""

import numpy as np

from fastmlp.model.architecture import Architecture
from fastmlp.model.losses import LOSSES, LossInputs, get_loss_key
from fastmlp.model.primitives import Array, exp, log


def compute_outputs(architecture: Architecture, z: Array) -> Array:
    return _apply_output_activation(architecture, z)[1]


def compute_losses(architecture: Architecture, z: Array, targets: Array) -> tuple[Array, Array]:
    """Return the loss of each example, and the output layer's δ."""
    z, a, derivative = _apply_output_activation(architecture, z)
    if targets.ndim == 1:
        targets = targets[:, None] == np.arange(z.shape[1])
    loss_inputs = LossInputs(z, a, derivative, targets.astype(z.dtype), architecture.loss_setting)
    loss = LOSSES[get_loss_key(architecture.loss, architecture.output.activation)]
    return loss.value(loss_inputs).sum(axis=1), _backpropagate_softmax_shift(
        architecture, a, loss.delta(loss_inputs)
    )


def compute_delta(architecture: Architecture, z: Array, grad_output: Array) -> Array:
    """Return δ for any function of the outputs, given its gradient `grad_output`."""
    _, a, derivative = _apply_output_activation(architecture, z)
    return _backpropagate_softmax_shift(architecture, a, grad_output * derivative)


def differentiate_outputs(
    architecture: Architecture, z: Array, jacobian: Array
) -> tuple[Array, Array]:
    """Return the outputs and their derivatives, given those of `z`, (rows, outputs, variables)."""
    _, a, derivative = _apply_output_activation(architecture, z)
    if architecture.output.activation == "softmax":
        jacobian = jacobian - a[:, None] @ jacobian
    return a, derivative[..., None] * jacobian


def _apply_output_activation(architecture: Architecture, z: Array) -> tuple[Array, Array, Array]:
    """Return z (as log-probabilities for softmax), f(z) and f'(z)."""
    if architecture.output.activation == "softmax":
        z = z - z.max(axis=1, keepdims=True)
        z = z - log(exp(z).sum(axis=1, keepdims=True))
    activation = architecture.get_activation(len(architecture.layers) - 1)
    a = activation.value(z)
    return z, a, activation.derivative(z, a)


def _backpropagate_softmax_shift(architecture: Architecture, a: Array, delta: Array) -> Array:
    """Add to `delta` the gradient of softmax's shift, which depends on every z of the row."""
    if architecture.output.activation == "softmax":
        return delta - a * delta.sum(axis=1, keepdims=True)
    return delta
