"""Networks large enough for the sparse GEMM and for transposed gradients."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from fastmlp.engines.arrays.engine import ArrayEngine
from fastmlp.engines.compiled import engine as compiled
from fastmlp.engines.compiled.engine import CompiledEngine
from fastmlp.engines.compiled.layers.records import TRANSPOSED
from fastmlp.engines.compiled.runtime import planning
from fastmlp.engines.contract import ModelView
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense
from fastmlp.training.job import TrainingJob
from fastmlp.training.loop import TrainingSession
from fastmlp.training.settings import Settings
from fastmlp.training.state import State


@pytest.fixture(autouse=True)
def _force_sparse_gemm_and_threads(monkeypatch):
    monkeypatch.setattr(planning, "USES_SPARSE_GEMM", True)
    monkeypatch.setattr(compiled, "STEP_WORK", 1)
    monkeypatch.setattr(compiled, "CALL_WORK", 1)


def run_engine(open_engine, generated):
    model, dataset = generated.model, generated.dataset
    model = Model(replace(model.architecture), model.parameters.copy())  # No cached plans.
    engine = open_engine([model])
    outputs, (_, gradient) = (
        engine.predict(model, dataset.inputs),
        engine.compute_gradient(model, dataset),
    )
    settings = Settings(max_epochs=2, batch_size=1 + dataset.row_count // 2, solver="sgd")
    TrainingSession(
        engine, [TrainingJob(dataset, settings, State(np.random.RandomState(0)))]
    ).run_jobs()
    return outputs, gradient, model.parameters


@pytest.mark.parametrize("seed", range(40))
def test_the_engines_agree(make_relu_case, seed):
    generated = make_relu_case(seed, np.float64)
    actual, expected = (
        run_engine(partial(CompiledEngine, n_threads=1 + seed % 3), generated),
        run_engine(ArrayEngine, generated),
    )
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(
            actual_array, expected_array, rtol=0, atol=1e-11 * np.abs(expected_array).max()
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(40, 80))
def test_the_sparse_gemm_changes_no_bit(make_relu_case, monkeypatch, seed, dtype):
    generated = make_relu_case(seed, dtype)
    actual = run_engine(partial(CompiledEngine, n_threads=1 + seed % 5), generated)
    monkeypatch.setattr(planning, "USES_SPARSE_GEMM", False)
    for actual_array, expected_array in zip(
        actual, run_engine(partial(CompiledEngine, n_threads=1), generated), strict=True
    ):
        np.testing.assert_array_equal(actual_array, expected_array)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(80, 100))
def test_one_hot_inputs_change_no_bit(make_relu_case, monkeypatch, seed, dtype):
    generated = make_relu_case(seed, dtype)
    if isinstance(inputs := generated.dataset.inputs, np.ndarray):
        inputs[generated.rng.random(inputs.shape) < 0.93] = 0
    actual = run_engine(partial(CompiledEngine, n_threads=1 + seed % 3), generated)
    monkeypatch.setattr(planning, "USES_SPARSE_GEMM", False)
    np.testing.assert_equal(actual, run_engine(partial(CompiledEngine, n_threads=1), generated))


def build_two_layer_model():
    architecture = Architecture(
        (Dense(200, 128, "identity"), Dense(128, 1, "identity")), "squared_error"
    )
    return Model(architecture, np.ones(architecture.size, np.float32))


def test_a_large_layers_gradient_is_transposed():
    workload = planning.Workload(np.dtype(np.float32), is_training=True, batch_size=65)
    assert (
        TRANSPOSED
        in planning.get_plan(build_two_layer_model().architecture, workload).blocks["kind"]
    )


@pytest.mark.parametrize("row_count", [1, 100])
def test_a_weight_that_meets_only_zeros_is_not_read(row_count):
    model, inputs = build_two_layer_model(), np.zeros((row_count, 200), np.float32)
    inputs[:, -1], model.views[0]["weights"][:-1] = 3, np.nan
    unchecked = ModelView(model.architecture, model.parameters)
    np.testing.assert_array_equal(CompiledEngine().predict(unchecked, inputs), 128 * 4 + 1)


@pytest.mark.parametrize("row_count", [1, 100])
def test_nan_is_not_taken_for_zero(row_count):
    inputs = np.zeros((row_count, 200), np.float32)
    inputs[-1, 150] = np.nan
    outputs = CompiledEngine().predict(build_two_layer_model(), inputs)
    assert np.flatnonzero(np.isnan(outputs)).tolist() == [row_count - 1]
