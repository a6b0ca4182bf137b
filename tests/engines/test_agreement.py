"""The compiled engine against the array engine."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from fastmlp.engines.arrays import passes
from fastmlp.engines.arrays.engine import ArrayEngine
from fastmlp.engines.compiled import engine as compiled
from fastmlp.engines.compiled.codegen.host import HAS_FAST_BFLOAT16
from fastmlp.engines.compiled.engine import CompiledEngine
from fastmlp.engines.compiled.layers.records import BFLOAT16, DENSE
from fastmlp.engines.compiled.runtime import planning, scheduling, thread_tuner
from fastmlp.engines.jacobian import compute_jacobian
from fastmlp.model.architecture import Architecture
from fastmlp.model.builder import build_dense_layers
from fastmlp.model.updates import OptimizerConstants
from fastmlp.training.job import TrainingJob
from fastmlp.training.loop import TrainingSession
from fastmlp.training.settings import Settings
from fastmlp.training.state import State

TOLERANCES = {np.float64: 1e-11, np.float32: 2e-4}
SOLVERS = [
    {"solver": "sgd", "constants": OptimizerConstants(momentum=0)},
    {"solver": "sgd", "nesterov": False},
    {"solver": "sgd", "schedule": "cosine", "anneal_regularization": True},
    {"solver": "adamw", "weight_decay": 0.1, "constants": OptimizerConstants(epsilon=1e-3)},
]


@pytest.fixture(autouse=True)
def _force_threads_and_slices(monkeypatch):
    monkeypatch.setattr(compiled, "STEP_WORK", 1)
    monkeypatch.setattr(compiled, "CALL_WORK", 1)
    monkeypatch.setattr(compiled, "SLICE_WORK", 200_000)


def assert_close(actual, expected, dtype):
    scale = max(1e-3, np.abs(expected).max())
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCES[dtype] * scale)


def train_copy(open_engine, generated, seed):
    model, state = copy.deepcopy(generated.model), State(np.random.RandomState(0))
    row_count = generated.dataset.row_count
    settings = Settings(
        max_epochs=2,
        batch_size=[row_count, 1 + row_count // 2, 1 + row_count // 5][seed % 3],
        learning_rate=0.003,
        l2_penalty=0.01,
        batch_l2_penalty=0.1,
        **SOLVERS[seed % len(SOLVERS)],
    )
    TrainingSession(
        open_engine([model]), [TrainingJob(generated.dataset, settings, state)]
    ).run_jobs()
    return model.parameters, state.history.loss


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("seed", range(120))
def test_outputs_and_gradients_agree(case, seed, dtype):
    generated, engine = case(seed, dtype), CompiledEngine(n_threads=1 + seed % 3)
    model, dataset = generated.model, generated.dataset
    expected = ArrayEngine().predict(model, dataset.inputs, dataset.row_indices)
    expected_loss, expected_gradient = ArrayEngine().compute_gradient(model, dataset)
    for _ in range(2):  # The second iteration reuses the workspace.
        assert_close(engine.predict(model, dataset.inputs, dataset.row_indices), expected, dtype)
        loss, gradient = engine.compute_gradient(model, dataset)
        assert_close(loss, expected_loss, dtype)
        assert_close(gradient, expected_gradient, dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("seed", range(200, 290))
def test_training_agrees(case, seed, dtype):
    generated = case(seed, dtype)
    parameters, losses = train_copy(partial(CompiledEngine, n_threads=2), generated, seed)
    expected_parameters, expected_losses = train_copy(ArrayEngine, generated, seed)
    assert_close(parameters, expected_parameters, dtype)
    assert_close(losses, expected_losses, dtype)


@pytest.mark.parametrize("seed", range(300, 340))
def test_thread_count_changes_no_bit(case, seed):
    generated = case(seed, np.float32)
    parameters, losses = train_copy(partial(CompiledEngine, n_threads=1), generated, seed)
    for thread_count in (2, 5):
        parallel_parameters, parallel_losses = train_copy(
            partial(CompiledEngine, n_threads=thread_count), generated, seed
        )
        np.testing.assert_array_equal(parallel_parameters, parameters)
        assert parallel_losses == losses


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("seed", range(700, 780))
def test_shards_agree(make_sharded_case, seed, dtype):
    generated, engine = make_sharded_case(seed, dtype), CompiledEngine(n_threads=1 + seed % 3)
    job = generated.model, generated.dataset
    assert_close(engine.compute_gradient(*job)[1], ArrayEngine().compute_gradient(*job)[1], dtype)
    parameters, losses = train_copy(partial(CompiledEngine, n_threads=1), generated, seed)
    expected_parameters, expected_losses = train_copy(ArrayEngine, generated, seed)
    assert_close(parameters, expected_parameters, dtype)
    assert_close(losses, expected_losses, dtype)
    for thread_count in (2, 3, 9):  # With the last, threads mostly divide the rows.
        parallel = train_copy(partial(CompiledEngine, n_threads=thread_count), generated, seed)
        np.testing.assert_equal(parallel, (parameters, losses))


@pytest.mark.parametrize(
    ("sizes", "batch_size", "residual", "expected"),
    [
        ([150, 600, 600, 10], 14, 0.0, 4),
        ([150, 600, 600, 10], 14, 1.0, 0),
        ([150, 600, 600, 10], 65, 0.0, 2),
        ([150, 600, 600, 10], 512, 0.0, 0),
        ([2000, 600, 600, 10], 128, 0.0, 2),
        ([2000, 600, 600, 10], 129, 0.0, 0),
        ([784, 80, 80, 10], 16, 0.0, 0),
        ([784, 110, 110, 10], 16, 0.0, 2),
        ([900, 5000, 5000, 7], 1, 0.0, 16),
    ],
)
def test_only_wide_layers_are_sharded(sizes, batch_size, residual, expected):
    layers = list(build_dense_layers(sizes, ["relu", "relu", "identity"]))
    layers[1] = replace(layers[1], residual=residual)
    workload = planning.Workload(np.dtype(np.float32), True, batch_size)
    plan = planning.get_plan(Architecture(tuple(layers), "squared_error"), workload)
    assert plan.layout.shard_count == expected


@pytest.mark.parametrize(("batch_size", "expected"), [(16, 2), (32, 2), (64, 8), (512, 8)])
def test_threads_beyond_the_shard_count_divide_the_rows(batch_size, expected):
    layers = build_dense_layers([100, 200, 10], ["relu", "identity"])
    workload = planning.Workload(np.dtype(np.float32), True, batch_size)
    plan = planning.get_plan(Architecture(tuple(layers), "squared_error"), workload)
    assert (plan.layout.shard_count, scheduling.get_schedule(plan, 8).thread_count) == (2, expected)


@pytest.mark.parametrize("seed", range(340, 360))
def test_changing_threads_within_a_call_changes_no_bit(case, request, monkeypatch, seed):
    generated, choices = case(seed, np.float32, rows=[1030]), []
    if seed % 4 == 0:
        generated = request.getfixturevalue("make_sharded_case")(seed, np.float32)

    def cycle_thread_counts(tuner, row_count, seconds):
        tuner.thread_count, tuner.remaining_rows = 1 + len(choices) % tuner.max_thread_count, 1
        choices.append(tuner.thread_count)

    def train_with_threads(thread_count):
        settings = Settings(max_epochs=5, batch_size=200 if seed % 4 == 1 else 7)
        model, state = copy.deepcopy(generated.model), State(np.random.RandomState(0))
        engine = CompiledEngine([model], thread_count)
        TrainingSession(engine, [TrainingJob(generated.dataset, settings, state)]).run_jobs()
        return np.append(model.parameters, state.history.loss)

    monkeypatch.setattr(compiled, "MAX_TUNED_STEP_WORK", np.inf)
    monkeypatch.setattr(thread_tuner, "TRIALS_PER_PERIOD", 1)
    monkeypatch.setattr(compiled, "TRIAL_WORK", 1)
    monkeypatch.setattr(thread_tuner.ThreadTuner, "record_slice", cycle_thread_counts)
    np.testing.assert_array_equal(train_with_threads(3), train_with_threads(1))
    assert {1, 2} <= set(choices)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("seed", range(500, 540))
def test_a_row_gives_the_same_bits_alone_and_in_a_batch(case, seed, dtype):
    model, (inputs, *_) = (generated := case(seed, dtype)).model, generated.dataset
    inputs = inputs.astype(dtype)
    batch_outputs = CompiledEngine().predict(model, inputs)
    np.testing.assert_array_equal(CompiledEngine().predict(model, inputs[-1:]), batch_outputs[-1:])


@pytest.mark.skipif(not HAS_FAST_BFLOAT16, reason="this CPU has no fast bfloat16 instructions")
@pytest.mark.parametrize("seed", range(600, 690))
def test_bfloat16_training_stays_close(case, monkeypatch, seed):
    monkeypatch.setattr(planning, "MIN_BFLOAT16_SIZE", 1 + 8 * (seed % 2))
    generated = case(4 * seed, np.float32, rows=[47, 48, 49, 97, 241, 513, 1030])
    start, (expected, expected_losses) = (
        generated.model.parameters,
        train_copy(ArrayEngine, generated, 4 * seed),
    )
    parameters, losses = train_copy(
        partial(CompiledEngine, n_threads=1, precision="bfloat16"), generated, 4 * seed
    )
    assert np.linalg.norm(parameters - expected) <= 0.1 * np.linalg.norm(expected - start)
    np.testing.assert_allclose(losses, expected_losses, rtol=0.01)
    np.testing.assert_array_equal(
        train_copy(partial(CompiledEngine, n_threads=3, precision="bfloat16"), generated, 4 * seed)[
            0
        ],
        parameters,
    )


def test_bfloat16_trains_in_float32_without_fast_instructions(case, monkeypatch):
    monkeypatch.setattr(compiled, "HAS_FAST_BFLOAT16", False)
    generated = case(0, np.float32, widths=[65], rows=[241])
    actual = train_copy(partial(CompiledEngine, precision="bfloat16"), generated, 0)[0]
    np.testing.assert_array_equal(actual, train_copy(CompiledEngine, generated, 0)[0])


@pytest.mark.parametrize(("batch_size", "large_layer_kind"), [(32, DENSE), (33, BFLOAT16)])
def test_only_large_gemms_use_bfloat16(batch_size, large_layer_kind):
    layers = build_dense_layers([20, 80, 80, 20], ["relu", "relu", "identity"])
    workload = planning.Workload(np.dtype(np.float32), True, batch_size, uses_bfloat16=True)
    plan = planning.get_plan(Architecture(tuple(layers), "squared_error"), workload)
    assert plan.records[1]["kind"].tolist() == [DENSE, large_layer_kind, DENSE]


@pytest.mark.parametrize("generator", [np.random.MT19937, np.random.PCG64])
@pytest.mark.parametrize("row_count", [1, 2, 3, 623, 1024, 1025, 40_000])
def test_shuffles_match_numpy(row_count, generator):
    def run_shuffle(engine):
        rng, order = np.random.RandomState(generator(row_count)), np.arange(row_count)
        rng.normal()  # This caches a second Gaussian value in the state.
        out = np.empty((1 + 9000 // row_count, row_count), np.int64)
        engine.shuffle_rows(rng, order, out)
        return np.concatenate([out.ravel(), order, rng.normal(size=3)])

    np.testing.assert_array_equal(run_shuffle(CompiledEngine()), run_shuffle(ArrayEngine()))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("seed", range(44))
def test_jacobians_agree(case, seed, dtype):
    generated = case(seed, dtype)
    shape = 1 + seed % 19, generated.model.architecture.inputs
    inputs = generated.rng.uniform(0.1, 0.9, shape).astype(dtype)
    expected = passes.compute_jacobian(generated.model, inputs)
    assert_close(compute_jacobian(generated.model, inputs), expected, dtype)


@pytest.mark.parametrize("seed", range(16))
def test_updates_keep_the_signs(case, seed):
    generated = case(seed)
    model = generated.model
    signs = generated.rng.integers(-1, 2, model.architecture.size, np.int8)
    model.parameters[model.parameters * signs < 0] = 0
    model.architecture = replace(model.architecture, signs=signs)
    parameters, _ = train_copy(partial(CompiledEngine, n_threads=2), generated, seed)
    assert (parameters * signs >= 0).all()
    np.testing.assert_allclose(parameters, train_copy(ArrayEngine, generated, seed)[0], atol=1e-9)
