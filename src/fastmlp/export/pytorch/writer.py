"""Conversion of a fitted network to a `torch.nn.Sequential`."""

from collections.abc import Collection

import torch
from torch import nn

from fastmlp.export.pytorch import modules
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array
from fastmlp.predictor import Numbers, Predictor
from fastmlp.tables.encoding import TableEncoding
from fastmlp.tables.scaling import Scaling


def build_sequential(
    predictor: Predictor, frozen_layers: Collection[int] = (), frozen_biases: Collection[int] = ()
) -> nn.Sequential:
    """Return a copy of the predictor's network and scalings, in evaluation mode.

    The parameters of `frozen_layers` and the biases of `frozen_biases` require no gradient.
    """
    model, encoding, target = predictor.models[0], predictor.encoding, predictor.target
    layers = [layer for layer in model.architecture.layers if isinstance(layer, Dense)]
    if isinstance(encoding, TableEncoding) or len(layers) < len(model.architecture.layers):
        raise ValueError(
            "to_torch converts dense layers on numeric inputs, and this model has a table's "
            "encoding or embedding. Use to_onnx."
        )
    model.check_parameters()

    def convert_scaling(scaling: Scaling) -> list[torch.Tensor]:
        return [
            torch.tensor(v.astype(model.parameters.dtype)) for v in (scaling.mean, scaling.scale)
        ]

    sequential = nn.Sequential()
    if encoding:
        sequential.append(modules.Standardize(*convert_scaling(encoding)))
    for index, (layer, tensors) in enumerate(zip(layers, model.views, strict=True)):
        linear = _build_linear(layer, tensors).requires_grad_(index not in frozen_layers)
        if layer.bias and index in frozen_biases:
            linear.bias.requires_grad_(False)
        block = nn.Sequential(linear)
        if layer.activation == "step":
            block.append(modules.Step(is_hidden=index < len(layers) - 1))
        elif layer.activation != "identity":
            block.append(modules.ACTIVATION_MODULES[layer.activation]())
        if layer.dropout:
            block.append(nn.Dropout(layer.dropout))
        sequential.extend([modules.Residual(block, layer.residual)] if layer.residual else block)
    if isinstance(target, Numbers) and target.scaling:
        sequential.append(modules.Unstandardize(*convert_scaling(target.scaling)))
    return sequential.eval()


def _build_linear(layer: Dense, tensors: dict[str, Array]) -> nn.Linear:
    linear_class = nn.Linear if layer.mask is None else modules.MaskedLinear
    # On the meta device, the constructor does not advance PyTorch's random generator.
    linear = linear_class(layer.inputs, layer.units, layer.bias, device="meta")
    linear.weight = nn.Parameter(torch.from_numpy(tensors["weights"].T.copy()))
    if layer.bias:
        linear.bias = nn.Parameter(torch.tensor(tensors["bias"]))
    if layer.mask is not None:
        linear.register_buffer("mask", torch.from_numpy(layer.mask.T.copy()))
    return linear
