"""PyTorch with its fused optimisers: eager, under `torch.compile`, and under autocast."""

from functools import partial

import torch
from torch.nn import functional

from benchmarks.speed.shapes import (
    generate_data,
    generate_masks,
    generate_weights,
    get_residual_scale,
)

ACTIVATIONS = {
    "identity": lambda z: z,
    "gelu": partial(functional.gelu, approximate="tanh"),
}

torch.set_flush_denormal(True)


def fit(shape):
    loss = _build_loss_function(shape)
    return _prepare_training(
        shape, torch.autocast("cpu")(loss) if shape.precision == "bfloat16" else loss
    )


def compiled_fit(shape):
    torch.compiler.reset()  # It would fall back to eager after a few shapes.
    return _prepare_training(
        shape, torch.compile(_build_loss_function(shape), dynamic=False, fullgraph=True)
    )


def _build_loss_function(shape):
    activation = ACTIVATIONS.get(shape.activation) or getattr(functional, shape.activation)
    masks = [
        None if mask is None else _to_tensor(mask.astype(shape.dtype))
        for mask in generate_masks(shape)
    ]
    scales = [get_residual_scale(shape, layer) for layer in range(len(masks))]

    def loss(layers, a, y):
        for layer, ((W, b), mask, scale) in enumerate(zip(layers, masks, scales, strict=True)):
            z = functional.linear(a, W if mask is None else W * mask, b)
            if layer < len(layers) - 1:
                a = activation(z) if scale is None else torch.add(a, activation(z), alpha=scale)
                a = functional.dropout(a, shape.dropout) if shape.dropout else a
        if shape.regression:
            return functional.mse_loss(z[:, 0], y) / 2
        return functional.cross_entropy(z, y)

    return loss


def _prepare_training(shape, loss):
    optimizers = {
        "adam": torch.optim.Adam,
        "adamw": torch.optim.AdamW,
        "sgd": partial(torch.optim.SGD, momentum=shape.momentum),
    }
    if shape.solver not in optimizers:
        raise NotImplementedError
    X, y = map(torch.from_numpy, generate_data(shape))
    initial_layers = [[_to_tensor(array) for array in layer] for layer in generate_weights(shape)]

    def iterate_batches():
        if shape.steps == 1:
            return [(X, y)]
        order = torch.randperm(shape.rows).split(shape.batch)
        return ((X.index_select(0, rows), y.index_select(0, rows)) for rows in order)

    def run(epochs):
        torch.manual_seed(0)
        layers = [[tensor.clone().requires_grad_() for tensor in layer] for layer in initial_layers]
        parameters = [tensor for layer in layers for tensor in layer]
        optimizer = optimizers[shape.solver](parameters, lr=shape.rate, fused=True)

        def step(batch):
            optimizer.zero_grad()
            value = loss(layers, *batch)
            value.backward()
            optimizer.step()
            return value.item()

        return [sum(map(step, iterate_batches())) for _ in range(epochs)]

    return run


def _to_tensor(array):
    """Return `array` transposed to PyTorch's (units, inputs) layout."""
    return torch.from_numpy(array.T.copy())
