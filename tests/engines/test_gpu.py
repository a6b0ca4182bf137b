"""The GPU engine against the compiled engine."""

import copy
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import jax
import numpy as np
import pytest
from scipy import sparse

from fastmlp.engines import EngineConfig
from fastmlp.engines.gpu import engine as gpu_module
from fastmlp.engines.gpu import jitted
from fastmlp.model.architecture import Model
from fastmlp.model.layers import Dense, Embedding
from fastmlp.model.updates import OptimizerConstants
from fastmlp.training.job import TrainingJob, Validation
from fastmlp.training.loop import TrainingSession
from fastmlp.training.settings import Settings
from fastmlp.training.state import State

pytestmark = pytest.mark.usefixtures("gpu")

GPU, CPU = EngineConfig(device="gpu"), EngineConfig()
SEEDS = range(9)  # One for each head.
SOLVERS = [
    {"solver": "sgd", "constants": OptimizerConstants(momentum=0)},
    {"solver": "sgd", "nesterov": False},
    {"solver": "sgd", "schedule": "cosine", "anneal_regularization": True},
    {"solver": "adamw", "weight_decay": 0.1, "constants": OptimizerConstants(epsilon=1e-3)},
    {"solver": "rmsprop", "constants": OptimizerConstants(epsilon=1e-3)},
    {"solver": "adagrad", "constants": OptimizerConstants(epsilon=1e-3)},
]


@pytest.fixture
def make_dense_case(case, monkeypatch):
    monkeypatch.setattr(gpu_module, "CHUNK_ROW_COUNT", 40)

    def make_case(seed):
        generated = case(seed, [np.float64, np.float32][seed % 2], rows=[47, 97])
        dataset = generated.dataset
        if sparse.issparse(dataset.inputs):
            dataset = dataset._replace(inputs=dataset.inputs.toarray())
        return generated.model, dataset

    return make_case


@pytest.fixture
def run_calls(monkeypatch):
    """The arguments and the result of each call of `jitted.run_steps`."""
    calls, run_steps = [], jitted.run_steps

    def record_call(*arguments):
        calls.append((arguments, run_steps(*arguments)))
        return calls[-1][1]

    monkeypatch.setattr(jitted, "run_steps", record_call)
    return calls


def assert_arrays_close(actual_arrays, expected_arrays, model):
    tolerance = 1e-11 if model.parameters.dtype == np.float64 else 2e-4
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())


def create_job(dataset, validation=None, **options):
    defaults = {"max_epochs": 3, "learning_rate": 0.003, "l2_penalty": 0.01}
    settings = Settings(batch_l2_penalty=0.1, **defaults | options)
    return TrainingJob(dataset, settings, State(np.random.RandomState(0)), validation)


def train_copies(config, model, jobs):
    """Train a copy of `model` per job in one engine. Return all parameters and loss curves."""
    models = [copy.deepcopy(model) for _ in jobs]
    with closing(config.open_engine(models, [job.dataset for job in jobs])) as engine:
        TrainingSession(engine, jobs).run_jobs()
    return [*(model.parameters for model in models), *(job.state.history.loss for job in jobs)]


def test_cases_cover_every_layer_type(make_dense_case):
    layers = [layer for seed in SEEDS for layer in make_dense_case(seed)[0].architecture.layers]
    dense = [layer for layer in layers if isinstance(layer, Dense)]
    assert any(isinstance(layer, Embedding) for layer in layers)
    assert any(layer.mask is not None for layer in dense)
    assert any(layer.dropout for layer in dense)
    assert any(layer.residual for layer in dense)


@pytest.mark.parametrize("seed", SEEDS)
def test_outputs_gradients_and_training_agree(make_dense_case, seed):
    model, dataset = make_dense_case(seed)
    options = SOLVERS[seed % len(SOLVERS)] | {"batch_size": [None, 3, 45][seed % 3]}
    actual, expected = (
        [
            config.open_engine().predict(model, dataset.inputs, dataset.row_indices),
            *config.open_engine().compute_gradient(model, dataset),
            *train_copies(config, model, [create_job(dataset, **options)]),
        ]
        for config in (GPU, CPU)
    )
    assert_arrays_close(actual, expected, model)
    assert actual[0].dtype == actual[2].dtype == model.parameters.dtype
    assert not jax.config.jax_enable_x64


def test_members_share_one_call_and_match_separate_training(make_dense_case, run_calls):
    model, dataset = make_dense_case(0)

    def create_jobs():
        subsets = [dataset.select_rows(dataset.row_indices[5 * i :]) for i in range(3)]
        return [create_job(x, batch_size=9 + i, max_epochs=1 + i) for i, x in enumerate(subsets)]

    actual = train_copies(GPU, model, create_jobs())
    for index, job in enumerate(create_jobs()):
        assert_arrays_close(actual[index::3], train_copies(CPU, model, [job]), model)
    assert len(run_calls) == 1


def test_members_with_equal_signs_share_one_call(make_dense_case, run_calls):
    model, dataset = make_dense_case(0)
    signs = np.resize(np.int8([1, 0, -1]), model.architecture.size)
    model.architecture.split(signs)[0]["base"][:] = 0  # The embedding's frozen tensor.
    model = Model(replace(model.architecture, signs=signs), model.parameters)
    actual, expected = (
        train_copies(config, model, [create_job(dataset, batch_size=20) for _ in range(2)])
        for config in (GPU, CPU)
    )
    assert_arrays_close(actual, expected, model)
    assert (signs * model.parameters).min() < 0 == (signs * actual[0]).min()
    assert len(run_calls) == 1


def test_state_and_data_stay_on_the_device_until_training_ends(make_dense_case, run_calls):
    model, dataset = make_dense_case(0)
    reference, initial_parameters = copy.deepcopy(model), model.parameters.copy()

    def assert_host_state_is_unchanged(fraction, loss):
        np.testing.assert_array_equal(model.parameters, initial_parameters)
        assert not job.state.moments.any()

    job, reference_job = (
        create_job(dataset, Validation(dataset, None, ema_decay=0.5), batch_size=20) for _ in "ab"
    )
    job = job._replace(report_progress=assert_host_state_is_unchanged)
    TrainingSession(GPU.open_engine([model], [dataset]), [job]).run_jobs()
    TrainingSession(CPU.open_engine([reference]), [reference_job]).run_jobs()

    assert len(run_calls) == 3
    for (previous_arguments, (previous_states, _)), (arguments, _) in pairwise(run_calls):
        *_, data, states, _, _ = arguments
        assert data.inputs is previous_arguments[5].inputs
        assert states[0][0] is previous_states[0][0]
        assert states[0][1] is previous_states[0][1]
    expected = reference.parameters, reference_job.state.moments
    assert_arrays_close((model.parameters, job.state.moments), expected, model)


def test_run_length_of_a_large_network_is_limited_by_rows():
    engine, parameter_count = GPU.open_engine(), 784 * 1024 + 1024 * 1024 + 1024 * 10
    assert engine.max_run_multiply_adds / parameter_count > engine.max_run_rows


def test_other_run_lengths_do_not_recompile(make_dense_case):
    model, dataset = make_dense_case(0)
    train_copies(GPU, model, [create_job(dataset, batch_size=20, max_epochs=1)])
    compilation_count = jitted.run_steps._cache_size()
    validation = Validation(dataset, None)  # Later runs then start from device arrays.
    train_copies(GPU, model, [create_job(dataset, validation, batch_size=19, max_epochs=4)])
    assert jitted.run_steps._cache_size() == compilation_count


def test_sparse_input_is_refused(make_dense_case):
    model, dataset = make_dense_case(0)
    dataset = dataset._replace(inputs=sparse.csr_array(dataset.inputs))
    with pytest.raises(ValueError, match="takes dense X"):
        GPU.open_engine().compute_gradient(model, dataset)
