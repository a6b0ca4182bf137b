"""A network as plain data: its layers and loss, and one flat vector of parameters."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastmlp.model.activations import (
    ACTIVATIONS,
    ELEMENTWISE_ACTIVATIONS,
    OUTPUT_ACTIVATIONS,
    Activation,
    ActivationFormulas,
)
from fastmlp.model.layers import Dense, Embedding, Layer
from fastmlp.model.losses import get_loss_key
from fastmlp.model.primitives import Array

MAX_LAYERS = 10_000
MAX_PARAMETERS = 2**31

PRECISIONS = {"float64": "float64", "float32": "float32", "bfloat16": "float32"}
"""The dtype of the parameters for each precision."""


class Tensor(NamedTuple):
    """The name, shape and offsets of one layer's array within the flat parameter vector."""

    layer: int
    name: str
    shape: tuple[int, ...]
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Architecture:
    """Layers and a loss. Validated on construction, because kernels check no bounds."""

    layers: tuple[Layer, ...]
    loss: str = "squared_error"
    loss_setting: float = 0.0  # Huber's threshold, the quantile, or Tweedie's power.
    # Per parameter: 1 or -1 if each update must leave it with that sign or 0, and otherwise 0.
    signs: Array | None = None

    def __post_init__(self) -> None:
        if self.loss == "tweedie" and not 1 < self.loss_setting < 2:
            raise ValueError(
                f"The tweedie loss needs a power above 1 and below 2, got {self.loss_setting}."
            )
        check_depth(len(self.layers))
        for index, layer in enumerate(self.layers):
            if isinstance(layer, Dense):
                _check_dense(layer, is_output=index == len(self.layers) - 1)
            else:
                _check_embedding(layer, is_first=index == 0 and len(self.layers) > 1)
        for previous_layer, next_layer in pairwise(self.layers):
            if previous_layer.units != next_layer.inputs:
                raise ValueError(
                    f"A layer with units={previous_layer.units} "
                    f"is followed by one with inputs={next_layer.inputs}."
                )
        if self.size > MAX_PARAMETERS:
            raise ValueError(
                f"This network has {self.size:,} parameters; the limit is {MAX_PARAMETERS:,}."
            )
        get_loss_key(self.loss, self.output.activation)

    @cached_property
    def inputs(self) -> int:
        return self.layers[0].inputs

    @cached_property
    def output(self) -> Dense:
        assert isinstance(self.layers[-1], Dense)
        return self.layers[-1]

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        tensors, start = [], 0
        for index, layer in enumerate(self.layers):
            for name, shape in layer.shapes.items():
                tensors.append(Tensor(index, name, shape, start, start + math.prod(shape)))
                start = tensors[-1].stop
        return tuple(tensors)

    @cached_property
    def size(self) -> int:
        return self.tensors[-1].stop

    @cached_property
    def masks(self) -> tuple[tuple[int, Array], ...]:
        """The index and mask of each locally connected layer."""
        dense_layers = (
            (i, layer) for i, layer in enumerate(self.layers) if isinstance(layer, Dense)
        )
        return tuple((i, layer.mask) for i, layer in dense_layers if layer.mask is not None)

    @cached_property
    def has_dropout(self) -> bool:
        return any(isinstance(layer, Dense) and layer.dropout for layer in self.layers)

    @cached_property
    def custom_activations(self) -> tuple[Activation, ...]:
        """The user's activations, which only the NumPy engine runs."""
        layers = (layer for layer in self.layers if isinstance(layer, Dense))
        return tuple(layer.custom_activation for layer in layers if layer.custom_activation)

    @cached_property
    def linear_output_architecture(self) -> Architecture:
        """This architecture with an identity output activation, so that it outputs z."""
        output = replace(self.output, activation="identity", custom_activation=None)
        return Architecture((*self.layers[:-1], output))

    def get_activation(self, index: int) -> ActivationFormulas:
        """Return the built-in or custom activation of the dense layer at `index`."""
        layer = self.layers[index]
        if isinstance(layer, Dense) and layer.custom_activation:
            return layer.custom_activation.formulas
        return ACTIVATIONS[self.get_activation_key(index)]

    def check_built_in_activations(self, operation: str, reason: str) -> None:
        """Raise ValueError if there is a custom activation, which `operation` cannot take."""
        if self.custom_activations:
            raise ValueError(
                f"Cannot {operation} a network with the custom activation "
                f"{self.custom_activations[0].name!r}: {reason}. Use a built-in activation."
            )

    def get_activation_key(self, index: int) -> str:
        """Return the key in `ACTIVATIONS` for the dense layer at `index`."""
        layer = self.layers[index]
        assert isinstance(layer, Dense)
        if index == len(self.layers) - 1:
            return "exp" if layer.activation == "softmax" else layer.activation
        return "hidden_step" if layer.activation == "step" else layer.activation

    def split(self, vector: Array) -> list[dict[str, Array]]:
        """Return views of the flat `vector`: for each layer, its tensors by name."""
        views: list[dict[str, Array]] = [{} for _ in self.layers]
        for tensor in self.tensors:
            segment = vector[tensor.start : tensor.stop]
            views[tensor.layer][tensor.name] = segment.reshape(tensor.shape)
        return views


@dataclass(eq=False)
class Model:
    """An architecture and its parameters, which training updates in place."""

    architecture: Architecture
    parameters: Array

    def __post_init__(self) -> None:
        if self.parameters.shape != (self.architecture.size,):
            raise ValueError(
                f"The layers have {self.architecture.size} parameters, "
                f"but the vector has shape {self.parameters.shape}."
            )
        if self.parameters.dtype not in (np.float32, np.float64):
            raise ValueError(f"parameters must be float32 or float64, not {self.parameters.dtype}.")
        self.parameters = np.require(self.parameters, requirements=["C", "A", "W"])
        self._is_checked = False
        self._alias: weakref.ref[Array] | None = None

    def __reduce__(self) -> tuple[type[Model], tuple[Architecture, Array]]:
        # Run __post_init__ on unpickling: joblib may return a read-only memory map.
        return Model, (self.architecture, self.parameters)

    @property
    def views(self) -> list[dict[str, Array]]:
        return self.architecture.split(self.parameters)

    def export_parameters(self) -> Array:
        """Return a writable alias of `parameters`, from which to make the views that users get."""
        if self._alias is None or (alias := self._alias()) is None:
            # With a memoryview as its base, `alias` is the base of its views, and outlives them.
            alias = np.frombuffer(self.parameters.data, self.parameters.dtype)
            self._alias = weakref.ref(alias)
        self._is_checked = False
        return alias

    def check_parameters(self) -> None:
        """Raise ValueError for NaN or infinity, which engines that skip zeros would not read.

        A scan doubles the time to predict one row, so it repeats only if a user could have written.
        """
        if not self._is_checked:
            has_live_views = self._alias is not None and self._alias() is not None
            if not np.isfinite(self.parameters).all():
                raise ValueError("The weights contain NaN or infinity. Assign finite values.")
            self._is_checked = not has_live_views

    def apply_masks(self) -> None:
        """Set masked weights to 0. Engines leave them at 0."""
        views = self.views if self.architecture.masks else []
        for index, mask in self.architecture.masks:
            views[index]["weights"][~mask] = 0


def add_shortcuts(layers: Sequence[Dense]) -> list[Dense]:
    """Return `layers` with every hidden layer but the first made residual.

    The residual scales sum to at most 2, so that neither the activations nor the effect of a
    training step grows with the depth.
    """
    residual_count = len(layers) - 2
    return [
        replace(layer, residual=min(1.0, 2 / residual_count))
        if 0 < index <= residual_count
        else layer
        for index, layer in enumerate(layers)
    ]


def check_depth(layer_count: int) -> None:
    if not 1 <= layer_count <= MAX_LAYERS:
        raise ValueError(f"A network has 1 to {MAX_LAYERS:,} layers, not {layer_count:,}.")


def _check_dense(layer: Dense, is_output: bool) -> None:
    if min(layer.inputs, layer.units) < 1:
        raise ValueError(
            f"inputs and units must be at least 1, got {layer.inputs} and {layer.units}."
        )
    choices = OUTPUT_ACTIVATIONS if is_output else ELEMENTWISE_ACTIVATIONS
    if layer.activation not in choices and not layer.custom_activation:
        position = "the output" if is_output else "a hidden"
        raise ValueError(
            f"Unknown activation {layer.activation!r} for {position} layer. "
            f"Choose from {', '.join(choices)}."
        )
    shape = (layer.inputs, layer.units)
    if layer.mask is not None and (layer.mask.shape != shape or layer.mask.dtype != bool):
        raise ValueError(
            f"mask must be bool of shape {shape}, "
            f"got {layer.mask.dtype} of shape {layer.mask.shape}."
        )
    if not 0 <= layer.dropout < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, not {layer.dropout}.")
    if is_output and (layer.dropout or layer.residual):
        raise ValueError("The output layer must have dropout=0 and residual=0.")


def _check_embedding(layer: Embedding, is_first: bool) -> None:
    if not is_first:
        raise ValueError("An embedding can only be the first of several layers.")
    if min(layer.knots, default=0) < 2 or len(layer.ordered) != len(layer.knots):
        raise ValueError("An embedding needs knots >= 2 and an `ordered` flag for each input.")
