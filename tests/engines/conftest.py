"""Random networks and data, with sizes around every edge of a vector, tile, panel and chunk."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from fastmlp.data.dataset import Dataset
from fastmlp.engines.compiled.runtime import planning
from fastmlp.model.activations import ELEMENTWISE_ACTIVATIONS
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense, Embedding

WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 129]
ROW_COUNTS = [1, 2, 5, 6, 7, 8, 9, 15, 16, 17, 47, 48, 49, 97, 241, 511, 512, 513, 1030]
LARGE_WIDTHS = [33, 63, 64, 65, 127, 128, 129, 143, 200, 257]  # Around the edges of an L1 block.
LARGE_ROW_COUNTS = [7, 8, 17, 63, 64, 65, 100, 129, 241, 513]
SHARDED_ROW_COUNTS = [1, 2, 4, 5, 7, 8, 9, 16, 17, 33, 63, 64, 65, 129, 241, 513, 1030]
HEADS = [
    ("softmax", "cross_entropy"),
    ("sigmoid", "cross_entropy"),
    ("exp", "poisson"),
    ("softmax", "squared_error"),
    ("identity", "squared_error"),
    ("sigmoid", "squared_error"),
    ("identity", "absolute_error"),
    ("tanh", "huber"),
    ("softplus", "quantile"),
    ("exp", "gamma"),
    ("exp", "tweedie"),
]
DIFFERENTIABLE_ACTIVATIONS = [
    name for name in ELEMENTWISE_ACTIVATIONS if name not in ("step", "exp")
]


def generate_model(rng, dtype, widths, head):
    sizes = [int(size) for size in rng.choice(widths, rng.integers(2, 6))]
    layers = []
    if rng.random() < 0.25:
        knots = rng.integers(2, 9, min(sizes[0], 9))
        layers = [Embedding(tuple(knots.tolist()), tuple(rng.random(len(knots)) < 0.6))]
        sizes[0] = layers[0].units
    for index, (inputs, units) in enumerate(pairwise(sizes)):
        layer = Dense(
            inputs,
            units,
            head[0],
            bias=rng.random() < 0.8,
            mask=rng.random((inputs, units)) < 0.6 if rng.random() < 0.25 else None,
        )
        if index < len(sizes) - 2:
            layer = replace(
                layer,
                activation=str(rng.choice(DIFFERENTIABLE_ACTIVATIONS)),
                dropout=0.3 * (rng.random() < 0.3),
                residual=0.7 * (len(layers) > 0 and rng.random() < 0.4),
            )
        layers.append(layer)
    architecture = Architecture(tuple(layers), head[1], 1.3 if head[1] == "tweedie" else 0.3)
    model = Model(architecture, rng.normal(0, 0.5, architecture.size).astype(dtype))
    for layer, tensors in zip(layers, model.views, strict=True):
        if "weights" in tensors:
            tensors["weights"] /= np.sqrt(layer.inputs)
    model.apply_masks()
    return model


def generate_dataset(rng, architecture, row_count):
    first_layer, output_count = architecture.layers[0], architecture.output.units
    inputs = rng.normal(size=(row_count + 3, first_layer.inputs))
    if isinstance(first_layer, Embedding):
        inputs = rng.uniform(-0.3, np.array(first_layer.knots) - 0.7, inputs.shape)
    inputs = inputs.astype(rng.choice(["f4", "f8"]))
    input_format = rng.integers(5)
    if input_format == 0:
        inputs = np.asfortranarray(inputs)
    elif input_format == 1:
        inputs = np.repeat(inputs, 2, axis=1)[::-1, ::2]
    elif input_format == 2 and isinstance(first_layer, Dense):
        inputs = sparse.csr_array(inputs * (rng.random(inputs.shape) < 0.7))
        if rng.random() < 0.5:
            inputs.indices, inputs.indptr = inputs.indices.astype("i8"), inputs.indptr.astype("i8")
    targets = rng.random((row_count + 3, output_count)).astype(rng.choice(["f4", "f8"]))
    if architecture.output.activation == "softmax" and rng.random() < 0.7:
        targets = rng.integers(output_count, size=row_count + 3).astype(rng.choice(["i4", "i8"]))
    weights = rng.uniform(0.5, 2, row_count + 3) if rng.random() < 0.4 else None
    return Dataset(inputs, targets, weights, rng.permutation(row_count + 3)[:row_count])


@pytest.fixture
def case():
    """Return a function that generates the model and dataset for a seed."""

    def make_case(seed, dtype=np.float64, widths=WIDTHS, rows=ROW_COUNTS):
        rng = np.random.default_rng(seed)
        model = generate_model(rng, dtype, widths, HEADS[seed % len(HEADS)])
        dataset = generate_dataset(rng, model.architecture, rng.choice(rows))
        return SimpleNamespace(model=model, dataset=dataset, rng=rng)

    return make_case


@pytest.fixture
def make_relu_case(case):
    """As `case`, but larger and mostly of ReLUs. With an odd seed, half of the inputs are 0."""

    def make_case(seed, dtype):
        generated = case(seed, dtype, LARGE_WIDTHS, LARGE_ROW_COUNTS)
        architecture, inputs = generated.model.architecture, generated.dataset.inputs
        *hidden, output = architecture.layers
        for index, layer in enumerate(hidden):
            if isinstance(layer, Dense) and generated.rng.random() < 0.8:
                hidden[index] = replace(layer, activation="relu")
        if seed % 2 and isinstance(inputs, np.ndarray):
            inputs[inputs < 0] = 0
        architecture = replace(architecture, layers=(*hidden, output))
        generated.model = Model(architecture, generated.model.parameters)
        return generated

    return make_case


@pytest.fixture
def make_sharded_case(case, monkeypatch):
    """As `case`, but trained in 2 to 16 shards, of which some have no units in a narrow layer."""
    monkeypatch.setattr(planning, "SMALL_NETWORK_SIZE", 0)

    def make_case(seed, dtype):
        monkeypatch.setattr(planning, "choose_shard_count", lambda *_: (2, 2, 4, 16)[seed % 4])
        generated = case(seed, dtype, [*WIDTHS, 200, 300], SHARDED_ROW_COUNTS)
        architecture = generated.model.architecture
        if len(architecture.layers) == 1 or isinstance(architecture.layers[0], Embedding):
            return make_case(seed + 1000, dtype)
        layers = tuple(replace(layer, residual=0.0) for layer in architecture.layers)
        generated.model = Model(replace(architecture, layers=layers), generated.model.parameters)
        return generated

    return make_case
