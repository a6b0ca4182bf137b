"""Comparison of backpropagation's gradient with central differences of the cost."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmlp.data.dataset import Dataset
from fastmlp.engines.arrays import head
from fastmlp.engines.arrays.dense import DenseCache
from fastmlp.engines.arrays.passes import forward
from fastmlp.explain.text import align_columns
from fastmlp.model.activations import CUSTOM_ACTIVATION
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array

STEP_SIZE = 1e-5
TOLERANCE = 1e-6
MAX_CHECKED_PARAMETERS = 1000  # Over all layers. Larger layers are sampled.
NON_SMOOTH_FUNCTIONS = ("relu", "leaky_relu", "selu", "absolute_error", "quantile")


class LayerCheck(NamedTuple):
    error: float  # ‖numeric - analytic‖ / ‖numeric + analytic‖, or NaN if not measurable.
    compared: int
    note: str = ""


@dataclass(frozen=True, repr=False)
class GradientCheck:
    """The result of `Network.check_gradients`. It prints as a table.

    Attributes
    ----------
    layers
        Each weight layer's `error`, ‖numeric - analytic‖ / ‖numeric + analytic‖; `compared`, the
        number of parameters checked; and a `note` on any that were excluded.

    Examples
    --------
    >>> from fastmlp import Network
    >>> Network([2, 3, 1]).check_gradients([1, 1], [1]).layers[1].compared
    4
    """

    layers: tuple[LayerCheck, ...]  # One for each weight layer.

    @property
    def error(self) -> float:
        """The maximum error over the layers that could be checked, or NaN if none could."""
        return float(np.fmax.reduce([layer.error for layer in self.layers]))

    @property
    def passed(self) -> bool:
        """Whether `error` is below 1e-6."""
        return self.error < TOLERANCE

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        rows = [["Layer", "Compared", "Relative error", ""]]
        for layer_number, (error, compared, note) in enumerate(self.layers, start=1):
            status = "" if math.isnan(error) else "agrees" if error < TOLERANCE else "DIFFERS"
            error_text = f"{error:.1e}" if status else "-"
            remarks = "; ".join(filter(None, [status, note]))
            rows.append(
                [f"W({layer_number}), b({layer_number})", str(compared), error_text, remarks]
            )
        return align_columns(rows, "<>><")


def check_gradients(
    model: Model, examples: Dataset, weight_decay: float, gradient: Array
) -> GradientCheck:
    """Compare the flat `gradient` of a float64 model's cost with central differences, per layer."""
    layers = model.architecture.layers
    step_indices = [
        i
        for i, layer in enumerate(layers)
        if isinstance(layer, Dense) and layer.activation == "step"
    ]
    checks = []
    for index in range(len(layers)):
        if index <= max(step_indices, default=-1):
            note = "does not apply: a step's true derivative is 0, and training uses a surrogate"
            checks.append(LayerCheck(math.nan, 0, note))
        else:
            parameter_indices = _sample_parameter_indices(
                model, index, max(8, MAX_CHECKED_PARAMETERS // len(layers))
            )
            checks.append(
                _compare_gradients(
                    model, examples, weight_decay, parameter_indices, gradient[parameter_indices]
                )
            )
    return GradientCheck(tuple(checks))


def _sample_parameter_indices(model: Model, index: int, max_count: int) -> Array:
    """Return up to `max_count` flat indices of trainable parameters of the layer at `index`."""
    layer = model.architecture.layers[index]
    tensors = model.architecture.split(np.arange(model.architecture.size))[index]
    tensors.pop("base", None)
    if isinstance(layer, Dense) and layer.mask is not None:
        tensors["weights"] = tensors["weights"][layer.mask]
    rng, count_per_tensor = np.random.default_rng(index), max_count // len(tensors)
    return np.concatenate(
        [rng.permutation(indices.ravel())[:count_per_tensor] for indices in tensors.values()]
    )


def _compare_gradients(
    model: Model, examples: Dataset, weight_decay: float, parameter_indices: Array, analytic: Array
) -> LayerCheck:
    """Compare `analytic` with central differences at `parameter_indices`."""
    numeric, is_smooth, cost_magnitude = (
        np.zeros(len(parameter_indices)),
        np.ones(len(parameter_indices), bool),
        0.0,
    )
    for i, parameter_index in enumerate(parameter_indices):
        original = model.parameters[parameter_index]
        model.parameters[parameter_index] = original + STEP_SIZE
        cost_plus, branches_plus = _compute_cost_and_branches(model, examples, weight_decay)
        model.parameters[parameter_index] = original - STEP_SIZE
        cost_minus, branches_minus = _compute_cost_and_branches(model, examples, weight_decay)
        model.parameters[parameter_index] = original
        numeric[i], cost_magnitude = (cost_plus - cost_minus) / (2 * STEP_SIZE), abs(cost_plus)
        is_smooth[i] = all(map(np.array_equal, branches_plus, branches_minus, strict=True))

    compared, skipped_count = int(is_smooth.sum()), int((~is_smooth).sum())
    note = f"{skipped_count} skipped: not differentiable, like ReLU at 0" if skipped_count else ""
    if not compared:
        return LayerCheck(math.nan, 0, note or "no parameters")
    difference = float(np.linalg.norm((numeric - analytic)[is_smooth]))
    total = float(np.linalg.norm((numeric + analytic)[is_smooth]))
    error = difference / total if total > 0 else math.inf if difference else 0.0
    rounding_error = 10 * math.sqrt(compared) * math.ulp(1.0) * cost_magnitude / STEP_SIZE
    if error >= TOLERANCE and difference < rounding_error:
        return LayerCheck(math.nan, 0, "the gradient is too small for differences to measure")
    return LayerCheck(error, compared, note)


def _compute_cost_and_branches(
    model: Model, examples: Dataset, weight_decay: float
) -> tuple[float, list[Array]]:
    """Return the cost J, and a mask of the active branch for each non-smooth function."""
    architecture, targets = model.architecture, examples.targets
    forward_cache = forward(model, examples.inputs)
    losses, _ = head.compute_losses(architecture, forward_cache.z, targets)
    squared_weight_sum = sum(np.square(tensors.get("weights", 0)).sum() for tensors in model.views)
    branches = [
        layer_cache.z > 0
        for index, layer_cache in enumerate(forward_cache.layers)
        if isinstance(layer_cache, DenseCache) and _is_non_smooth_at_zero(architecture, index)
    ]
    if architecture.loss in NON_SMOOTH_FUNCTIONS:
        branches.append(
            forward_cache.outputs
            > (np.eye(forward_cache.z.shape[1])[targets] if targets.ndim == 1 else targets)
        )
    return float(losses.mean() + weight_decay / 2 * squared_weight_sum), branches


def _is_non_smooth_at_zero(architecture: Architecture, index: int) -> bool:
    """Return whether the derivative of the activation at `index` is discontinuous at z = 0."""
    if (key := architecture.get_activation_key(index)) != CUSTOM_ACTIVATION:
        return key in NON_SMOOTH_FUNCTIONS
    activation, z = architecture.get_activation(index), np.array([[-1e-12, 1e-12]])
    return bool(np.ptp(activation.derivative(z, activation.value(z))) > TOLERANCE)
