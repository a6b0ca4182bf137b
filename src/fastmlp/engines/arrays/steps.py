"""The two halves of a training step, as pure functions that NumPy runs and JAX compiles."""

from typing import Any

from fastmlp.engines.arrays import head
from fastmlp.engines.arrays.namespace import get_namespace
from fastmlp.engines.arrays.passes import DropoutState, ModelLike, backward, forward
from fastmlp.engines.contract import OptimizerConfig
from fastmlp.model.primitives import Array
from fastmlp.model.updates import UPDATE_RULES, StepHyperparameters, clip_to_sign, update_parameters


def compute_loss_and_gradient(
    model: ModelLike,
    inputs: Any,
    targets: Array,
    weights: Array | None,
    dropout: DropoutState | None,
) -> tuple[Array, Array]:
    """Return the weighted sum of the rows' losses, and its gradient."""
    forward_cache = forward(model, inputs, dropout)
    losses, delta = head.compute_losses(model.architecture, forward_cache.z, targets)
    if weights is not None:
        weights = weights.astype(delta.dtype)
        losses, delta = weights * losses, weights[:, None] * delta
    return losses.sum(dtype="float64"), backward(model, forward_cache, delta).gradient


def apply_update(
    model: ModelLike,
    moments: Array,
    loss: Any,
    gradient: Array,
    step: Any,
    optimizer: OptimizerConfig,
) -> tuple[Array, Array, Array]:
    """Return the parameters and moments after `step`, and the (mean loss, penalty) before it."""
    w, xp = model.parameters, get_namespace(model.parameters)
    sizes = [tensor.stop - tensor.start for tensor in model.architecture.tensors]

    def expand_to_parameters(tensor_values: Array) -> Array:
        pairs = zip(sizes, tensor_values.astype(w.dtype), strict=True)
        return xp.concatenate([xp.full(size, value) for size, value in pairs])

    named_scales = zip(StepHyperparameters._fields, optimizer.tensor_scales.T, strict=True)
    hyperparameters = StepHyperparameters(
        *(expand_to_parameters(step[name] * scales) for name, scales in named_scales)
    )
    cost = xp.stack([step["scale"] * loss, (hyperparameters.l2_penalty * w * w).sum() / 2])
    mean_gradient = step["scale"].astype(w.dtype) * gradient
    rule = UPDATE_RULES[optimizer.rule]
    w, new_moments = update_parameters(
        rule, w, mean_gradient, list(moments), hyperparameters, optimizer.constants
    )
    if model.architecture.signs is not None:
        w = clip_to_sign(w, model.architecture.signs)
    return w, xp.asarray(new_moments, moments.dtype).reshape(moments.shape), cost
