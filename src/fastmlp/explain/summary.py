"""A network's layers, with their parameter and multiply-add counts."""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from fastmlp.explain.text import align_columns
from fastmlp.model.architecture import Architecture
from fastmlp.model.layers import CHANNEL_COUNT, Embedding, Layer


class LayerSummary(NamedTuple):
    kind: str  # The activation and options, such as "residual relu".
    units: int
    parameters: int  # Trainable parameters only; masked weights are excluded.
    multiply_adds: int  # In the forward pass of one example.


class LayerGroup(NamedTuple):
    """Consecutive layers with equal summaries."""

    label: str  # The range of layer numbers; the input is layer 1.
    layer_count: int
    layer: LayerSummary


@dataclass(frozen=True, repr=False)
class Summary:
    """The result of `Network.summary`. It prints as a table.

    Attributes
    ----------
    inputs
        The number of inputs.
    layers
        Each weight layer's `kind`, `units`, `parameters` and `multiply_adds`.

    Examples
    --------
    >>> from fastmlp import Network
    >>> [layer.parameters for layer in Network([2, 3, 1]).summary().layers]
    [9, 4]
    """

    inputs: int
    layers: tuple[LayerSummary, ...]  # One for each weight layer.

    @property
    def parameters(self) -> int:
        """The total number of weights and biases."""
        return sum(layer.parameters for layer in self.layers)

    @property
    def multiply_adds(self) -> int:
        """The total number of multiply-adds for one example."""
        return sum(layer.multiply_adds for layer in self.layers)

    def group_layers(self) -> list[LayerGroup]:
        """Return every layer, starting with the input, with consecutive equal layers grouped."""
        groups, first_number = [LayerGroup("1", 1, LayerSummary("input", self.inputs, 0, 0))], 2
        for layer, identical_layers in groupby(self.layers):
            layer_count = len(list(identical_layers))
            label = (
                str(first_number)
                if layer_count == 1
                else f"{first_number}-{first_number + layer_count - 1}"
            )
            groups.append(LayerGroup(label, layer_count, layer))
            first_number += layer_count
        return groups

    def __repr__(self) -> str:
        rows = [["Layer", "Kind", "Units", "Parameters", "Multiply-adds"]]
        for label, layer_count, (kind, units, *costs) in self.group_layers():
            multiplier = f"{layer_count} × " if layer_count > 1 else ""
            rows.append([label, kind, f"{units:,}", *(f"{multiplier}{cost:,}" for cost in costs)])
        rows.append(["Total", "", "", f"{self.parameters:,}", f"{self.multiply_adds:,}"])
        return align_columns(rows, "<<>>>")


def summarize_architecture(architecture: Architecture) -> Summary:
    return Summary(architecture.inputs, tuple(map(_summarize_layer, architecture.layers)))


def _summarize_layer(layer: Layer) -> LayerSummary:
    if isinstance(layer, Embedding):
        # Each output interpolates between two table rows.
        parameter_count = CHANNEL_COUNT * (sum(layer.knots) + layer.inputs)
        return LayerSummary("embedding", layer.units, parameter_count, 2 * layer.units)
    weight_count = layer.inputs * layer.units if layer.mask is None else int(layer.mask.sum())
    prefix = "residual " * bool(layer.residual) + "local " * (layer.mask is not None)
    kind = f"{prefix}{layer.activation_name}{'' if layer.bias else ' (no bias)'}"
    return LayerSummary(kind, layer.units, weight_count + layer.units * layer.bias, weight_count)
