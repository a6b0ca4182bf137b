"""Conversion of a `torch.nn.Sequential` to a network that computes the same function."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import nn

from fastmlp.export.pytorch import modules
from fastmlp.model.architecture import Model
from fastmlp.model.builder import build_architecture
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array
from fastmlp.predictor import Numbers, Predictor
from fastmlp.tables.scaling import Scaling

ACTIVATION_NAMES = {type(build()): name for name, build in modules.ACTIVATION_MODULES.items()}
ACTIVATION_SETTINGS = ("negative_slope", "alpha", "approximate", "beta")
MIN_SOFTPLUS_THRESHOLD = 20  # PyTorch's default. Above it, softplus differs from z by under 3e-9.
HOMOGENEOUS_ACTIVATIONS = ("relu", "leaky_relu")  # They commute with dropout.


class ImportedNetwork(NamedTuple):
    predictor: Predictor
    frozen_layers: list[int]
    train_biases: list[bool]


class _Child(NamedTuple):
    path: str  # Such as "module[2][0]".
    module: Any

    def raise_unsupported(self, reason: str) -> NoReturn:
        description = f"{type(self.module).__name__}({self.module.extra_repr()})"
        raise ValueError(f"Cannot convert {self.path}, {description}: {reason}.")


def read_sequential(module: Any, loss: str, loss_setting: float | None) -> ImportedNetwork:
    """Return a copy of `module`. Raise ValueError naming any child with no exact equivalent."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Sequential, not {type(module).__name__}.")
    children = list(_iter_children(_Child("module", module)))
    input_scaling = _pop_scaling(children, 0, modules.Standardize)
    output_scaling = input_scaling and _pop_scaling(children, -1, modules.Unstandardize)
    layers, linears = _read_layers(children)
    if not layers:
        raise ValueError("module has no Linear layer.")
    if layers[-1].dropout or layers[-1].residual:
        children[-1].raise_unsupported("the output layer takes neither dropout nor a shortcut")
    _check_parameters(linears)

    sizes = [layers[0].inputs, *(layer.units for layer in layers)]
    activations = [layer.activation for layer in layers]
    validated = build_architecture(sizes, activations, loss=loss, loss_setting=loss_setting)
    architecture = replace(validated, layers=tuple(layers))
    tensors = [tensor for _, linear in linears for tensor in (linear.weight.T, linear.bias)]
    parameters = [_convert_tensor(tensor).ravel() for tensor in tensors if tensor is not None]
    model = Model(architecture, np.concatenate(parameters))
    model.apply_masks()
    model.check_parameters()
    return ImportedNetwork(
        Predictor(input_scaling, [model], Numbers(output_scaling)),
        frozen_layers=[
            i for i, (_, linear) in enumerate(linears) if not linear.weight.requires_grad
        ],
        train_biases=[
            linear.bias is None or linear.bias.requires_grad or not linear.weight.requires_grad
            for _, linear in linears
        ],
    )


def _iter_children(child: _Child) -> Iterator[_Child]:
    """Yield the modules within nested Sequentials, except those that leave rows unchanged."""
    path, module = child
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        child.raise_unsupported("it has a forward hook, as pruning and weight_norm add")
    if type(module).forward is nn.Sequential.forward:
        for index, item in enumerate(module):
            yield from _iter_children(_Child(f"{path}[{index}]", item))
    elif type(module) is nn.Flatten and (module.start_dim, module.end_dim) == (1, -1):
        return
    elif type(module) is not nn.Identity and not (type(module) is nn.Dropout and module.p == 0):
        yield child


def _pop_scaling(children: list[_Child], index: int, module_class: type) -> Scaling | None:
    if not children or type(children[index].module) is not module_class:
        return None
    module = children.pop(index).module
    return Scaling(_convert_tensor(module.mean), _convert_tensor(module.scale))


def _read_layers(children: list[_Child]) -> tuple[list[Dense], list[_Child]]:
    """Return the dense layers, and the `Linear` child of each."""
    layers: list[Dense] = []
    linears: list[_Child] = []
    for child in children:
        module, module_class = child.module, type(child.module)
        if module_class in (nn.Linear, modules.MaskedLinear):
            mask = None if module_class is nn.Linear else _convert_tensor(module.mask.T)
            units, inputs = module.weight.shape
            layers.append(Dense(inputs, units, "identity", module.bias is not None, mask))
            linears.append(child)
        elif module_class is modules.Residual:
            branch = _Child(f"{child.path}.branch", module.branch)
            branch_layers, branch_linears = _read_layers(list(_iter_children(branch)))
            if len(branch_layers) != 1 or branch_layers[0].residual or not module.scale > 0:
                child.raise_unsupported("it must have one Linear layer and a positive scale")
            layers.append(replace(branch_layers[0], residual=float(module.scale)))
            linears += branch_linears
        elif module_class is not nn.Dropout and module_class not in ACTIVATION_NAMES:
            supported = ", ".join(cls.__name__ for cls in ACTIVATION_NAMES)
            child.raise_unsupported(
                f"the supported modules are Sequential, Linear, Dropout, {supported}"
            )
        elif not layers or layers[-1].residual:
            child.raise_unsupported("it must follow a Linear layer")
        elif module_class is nn.Dropout:
            if layers[-1].dropout:
                child.raise_unsupported("a layer takes one Dropout")
            layers[-1] = replace(layers[-1], dropout=module.p)
        else:
            layers[-1] = replace(layers[-1], activation=_read_activation(child, layers[-1]))
    return layers, linears


def _read_activation(child: _Child, layer: Dense) -> str:
    """Return the name of the activation `child`, which follows the modules of `layer`."""
    module, name = child.module, ACTIVATION_NAMES[type(child.module)]
    if layer.activation != "identity" or (layer.dropout and name not in HOMOGENEOUS_ACTIVATIONS):
        child.raise_unsupported("it must directly follow a Linear layer")
    expected = modules.ACTIVATION_MODULES[name]()
    if (
        any(
            getattr(module, key, None) != getattr(expected, key, None)
            for key in ACTIVATION_SETTINGS
        )
        or (name == "softplus" and module.threshold < MIN_SOFTPLUS_THRESHOLD)
        or (name == "softmax" and module.dim not in (1, -1, None))
    ):
        child.raise_unsupported(f"fastmlp's {name} is {expected}")
    return name


def _check_parameters(linears: list[_Child]) -> None:
    """Raise ValueError for parameters that a `Network` cannot hold or would train otherwise."""
    dtype, seen_ids = linears[0].module.weight.dtype, set()
    for child in linears:
        for parameter in child.module.parameters():
            if parameter.dtype != dtype or dtype not in (torch.float32, torch.float64):
                child.raise_unsupported(
                    f"it has {parameter.dtype}. Call module.float() or module.double() first"
                )
            if id(parameter) in seen_ids:
                child.raise_unsupported("it shares parameters with an earlier layer")
            seen_ids.add(id(parameter))
        weight, bias = child.module.weight, child.module.bias
        if bias is not None and bias.requires_grad and not weight.requires_grad:
            child.raise_unsupported(
                "its weight is frozen and its bias is not. Freeze both or neither"
            )


def _convert_tensor(tensor: torch.Tensor) -> Array:
    return tensor.numpy(force=True).copy()
