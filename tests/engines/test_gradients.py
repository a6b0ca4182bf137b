"""Both engines against central differences."""

from dataclasses import replace

import numpy as np
import pytest

from fastmlp.data.dataset import Dataset
from fastmlp.engines.arrays.engine import ArrayEngine
from fastmlp.engines.arrays.passes import compute_jacobian
from fastmlp.engines.compiled.engine import CompiledEngine
from fastmlp.model.activations import ELEMENTWISE_ACTIVATIONS, OUTPUT_ACTIVATIONS
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense

ENGINES = pytest.mark.parametrize(
    "engine", [ArrayEngine(), CompiledEngine()], ids=["array", "compiled"]
)
GENERIC_LOSSES = ["squared_error", "absolute_error", "huber", "quantile"]
HEADS = [(name, loss) for name in OUTPUT_ACTIVATIONS if name != "step" for loss in GENERIC_LOSSES]
HEADS += [("softmax", "cross_entropy"), ("sigmoid", "cross_entropy"), ("exp", "poisson")]
HEADS += [("exp", "gamma"), ("exp", "tweedie")]


def compute_central_differences(function, point, step=1e-6):
    derivatives = []
    for index in np.ndindex(point.shape):
        perturbation = np.zeros_like(point)
        perturbation[index] = step
        derivatives.append(
            (function(point + perturbation) - function(point - perturbation)) / (2 * step)
        )
    return np.array(derivatives)


def assert_gradient_matches(engine, model, dataset):
    def compute_loss(parameters):
        perturbed_model = Model(model.architecture, parameters)
        perturbed_model.apply_masks()
        return engine.compute_gradient(perturbed_model, dataset)[0]

    numeric = compute_central_differences(compute_loss, model.parameters)
    for tensors in model.architecture.split(numeric):
        tensors.get("base", np.zeros(0))[...] = 0  # It is frozen.
    np.testing.assert_allclose(
        engine.compute_gradient(model, dataset)[1], numeric, rtol=1e-6, atol=1e-7
    )


def build_small_case(hidden, head, masked, residual):
    rng = np.random.default_rng(0)
    layers = [Dense(2, 3, hidden), Dense(3, 3, hidden, residual=residual), Dense(3, 2, head[0])]
    if masked:
        layers = [replace(x, mask=rng.random((x.inputs, x.units)) < 0.7) for x in layers]
    architecture = Architecture(tuple(layers), head[1], 1.3 if head[1] == "tweedie" else 0.3)
    model = Model(architecture, rng.normal(0, 0.4, architecture.size))
    model.apply_masks()
    return model, Dataset.from_arrays(rng.normal(size=(4, 2)), rng.random((4, 2)))


@ENGINES
@pytest.mark.parametrize("residual", [0.0, 0.5])
@pytest.mark.parametrize("masked", [False, True])
class TestEveryCombination:
    @pytest.mark.parametrize("hidden", [name for name in ELEMENTWISE_ACTIVATIONS if name != "step"])
    def test_hidden_activations(self, engine, hidden, masked, residual):
        head = ("identity", "squared_error")
        assert_gradient_matches(engine, *build_small_case(hidden, head, masked, residual))

    @pytest.mark.parametrize("head", HEADS, ids="-".join)
    def test_outputs_and_losses(self, engine, head, masked, residual):
        assert_gradient_matches(engine, *build_small_case("tanh", head, masked, residual))


@ENGINES
@pytest.mark.parametrize("seed", range(36))
def test_random_networks(case, engine, seed):
    generated = case(seed, widths=[2, 3, 5], rows=[1, 4])
    assert_gradient_matches(engine, generated.model, generated.dataset)


@pytest.mark.parametrize("seed", range(36))
def test_jacobian(case, seed):
    model = case(seed, widths=[2, 3, 5], rows=[1]).model
    row = np.random.default_rng(seed).uniform(0.1, 0.9, (1, model.architecture.inputs))
    numeric = compute_central_differences(lambda x: ArrayEngine().predict(model, x)[0], row)
    np.testing.assert_allclose(compute_jacobian(model, row)[0], numeric.T, rtol=1e-6, atol=1e-8)
