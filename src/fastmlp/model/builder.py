"""Construction of dense layers and architectures from layer sizes and per-layer options."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmlp.model.activations import CUSTOM_ACTIVATION, Activation
from fastmlp.model.architecture import Architecture, add_shortcuts, check_depth
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array
from fastmlp.model.validation import validate_array, validate_count, validate_flag, validate_number


def build_architecture(
    sizes: Sequence[int],
    activation: str | Activation | Sequence[str | Activation],
    bias: bool | Sequence[bool] = True,
    connections: Sequence[ArrayLike | None] | None = None,
    dropout: float | Sequence[float] = 0.0,
    residual: bool = False,
    loss: str = "squared_error",
    loss_setting: float | None = None,
) -> Architecture:
    """Validate a user's options, which `Network` documents, and return their architecture."""
    if np.ndim(sizes) != 1 or len(sizes) < 2:
        raise ValueError(f"sizes must list the layers, input first, as in [2, 3, 1], got {sizes}.")
    layer_count = len(sizes) - 1
    check_depth(layer_count)
    sizes = [validate_count("A layer's size", size) for size in sizes]
    activations = expand_per_layer("activation", activation, layer_count, "weight")
    biases = expand_per_layer("bias", bias, layer_count, "weight")
    masks = expand_per_layer("connections", connections, layer_count, "weight")
    dropouts = [*expand_per_layer("dropout", dropout, layer_count - 1, "hidden"), 0.0]
    if any(value not in (True, False) for value in biases):
        raise ValueError(f"bias is True or False, not {bias}. Set values through `biases`.")
    if function := next(filter(callable, activations), None):
        raise ValueError(
            f"activation={function!r} needs a derivative: "
            "pass fastmlp.Activation(name, function, derivative)."
        )
    if activations[-1] == "softmax" and sizes[-1] == 1:
        raise ValueError("Softmax over one unit is always 1. Use sigmoid, or a unit per class.")
    layers = build_dense_layers(
        sizes,
        [CUSTOM_ACTIVATION if isinstance(item, Activation) else item for item in activations],
        custom_activation=[item if isinstance(item, Activation) else None for item in activations],
        bias=list(map(bool, biases)),
        mask=[_validate_mask(i, mask, (sizes[i + 1], sizes[i])) for i, mask in enumerate(masks)],
        dropout=[validate_number("dropout", value, below=1) for value in dropouts],
    )
    layers = add_shortcuts(layers) if validate_flag("residual", residual) else layers
    return Architecture(tuple(layers), loss, _resolve_loss_setting(loss, loss_setting))


def build_dense_layers(
    sizes: Sequence[int], activations: Sequence[str], **fields: Sequence[Any]
) -> list[Dense]:
    """Connect consecutive `sizes`. Each of `fields` is a `Dense` field with one value per layer."""
    return [
        Dense(sizes[i], sizes[i + 1], activation, **{name: fields[name][i] for name in fields})
        for i, activation in enumerate(activations)
    ]


def expand_per_layer(name: str, value: Any, layer_count: int, layer_kind: str) -> list[Any]:
    """Return one entry per layer for the parameter `name`, repeating a scalar `value`."""
    if not isinstance(value, Sequence | np.ndarray) or isinstance(value, str):
        return [value] * layer_count
    if len(value) != layer_count:
        raise ValueError(
            f"{name} needs one entry per {layer_kind} layer: {layer_count}, not {len(value)}."
        )
    return list(value)


def _validate_mask(index: int, values: ArrayLike | None, shape: tuple[int, int]) -> Array | None:
    if values is None:
        return None
    name = f"connections[{index}]"
    mask = validate_array(name, values, np.float64)
    if mask.shape != shape:
        raise ValueError(
            f"{name} must have shape {shape}, (units out, units in), but has shape {mask.shape}."
        )
    if not np.isin(mask, (0, 1)).all():
        raise ValueError(f"{name} may hold only 0 and 1.")
    return np.ascontiguousarray(mask.T, dtype=bool)


def _resolve_loss_setting(loss: str, setting: float | None) -> float:
    if loss == "huber":
        return 1.0 if setting is None else validate_number("Huber's threshold", setting)
    if loss == "quantile":
        return 0.5 if setting is None else validate_number("The quantile", setting, below=1)
    if loss == "tweedie":
        return 1.5 if setting is None else validate_number("Tweedie's power", setting)
    if setting is not None:
        raise ValueError(f"loss_setting is for the tweedie, huber and quantile losses, not {loss}.")
    return 0.0
