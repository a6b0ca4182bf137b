"""The training loop: runs, schedules, deadlines, averaging and Ctrl-C."""

import _thread
import signal
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fastmlp.data.dataset import Dataset
from fastmlp.engines.compiled.engine import CompiledEngine
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.initializers import initialize_glorot
from fastmlp.model.layers import Dense
from fastmlp.model.updates import OptimizerConstants
from fastmlp.training import blas, lbfgs, trainer
from fastmlp.training.job import TrainingJob, Validation
from fastmlp.training.loop import TrainingSession
from fastmlp.training.progress import open_progress_bar
from fastmlp.training.settings import Settings
from fastmlp.training.state import State


class RecordingEngine(CompiledEngine):
    """The compiled engine, which also records the steps of each run."""

    def __init__(self, model):
        super().__init__([model])
        self.runs = []

    def run_steps(self, runs):
        self.runs.append(runs[0].steps.copy())
        return super().run_steps(runs)


def create_problem(row_count=50, width=8, dropout=0.0):
    rng = np.random.RandomState(0)
    layers = Dense(3, width, "tanh", dropout=dropout), Dense(width, 1, "identity")
    inputs = rng.normal(size=(row_count, 3))
    model = initialize_glorot(Architecture(layers), rng, np.float64)
    return model, Dataset.from_arrays(inputs, inputs[:, :1] ** 2), State(rng)


def train_model(model, *job_arguments, **job_options):
    return TrainingSession(
        CompiledEngine([model]), [TrainingJob(*job_arguments, **job_options)]
    ).run_jobs()[0]


def test_thousands_of_epochs_are_one_run():
    model, dataset, state = create_problem(row_count=4)
    engine, settings = RecordingEngine(model), Settings("sgd", max_epochs=5000, shuffle=False)
    TrainingSession(engine, [TrainingJob(dataset, settings, state)]).run_jobs()
    assert [len(steps) for steps in engine.runs] == [5000]
    assert len(state.history.loss) == 5000


def test_engine_determines_the_run_length():
    model, dataset, state = create_problem()
    engine = RecordingEngine(model)
    engine.max_run_multiply_adds = 20 * model.architecture.size
    TrainingSession(
        engine, [TrainingJob(dataset, Settings(max_epochs=1, batch_size=5), state)]
    ).run_jobs()
    assert [len(steps) for steps in engine.runs] == [4, 4, 2]


@pytest.mark.parametrize("max_run_steps", [1, 3, 8, 20])
def test_run_length_does_not_change_the_result(monkeypatch, max_run_steps):
    def train_new_model():
        model, dataset, state = create_problem(dropout=0.2)
        settings = Settings(
            max_epochs=6,
            batch_size=7,
            schedule="cosine",
            weight_decay=0.1,
            anneal_regularization=True,
        )
        train_model(model, dataset, settings, state)
        return np.concatenate([model.parameters, state.history.loss])

    expected = train_new_model()
    monkeypatch.setattr(trainer, "MAX_RUN_STEPS", max_run_steps)
    np.testing.assert_allclose(train_new_model(), expected, rtol=1e-12)


def test_adamw_matches_the_published_update():
    model, dataset, state = create_problem()
    w, mean, square = model.parameters.copy(), 0, 0
    decayed = np.concatenate([np.ones(24), np.zeros(8), np.ones(8), [0]])
    for t in (1, 2, 3):
        g = CompiledEngine().compute_gradient(Model(model.architecture, w), dataset)[1] / 50
        mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
        w = w - 0.01 * (mean / (1 - 0.9**t) / np.sqrt(square / (1 - 0.999**t)) + 0.5 * decayed * w)
    constants = OptimizerConstants(epsilon=1e-300)
    settings = Settings("adamw", 3, learning_rate=0.01, weight_decay=0.5, constants=constants)
    train_model(model, dataset, settings, state)
    np.testing.assert_allclose(model.parameters, w, rtol=1e-10)


def test_deadline_compresses_the_whole_schedule(monkeypatch):
    model, dataset, state = create_problem()
    engine = RecordingEngine(model)
    clock = SimpleNamespace(monotonic=lambda: sum(map(len, engine.runs)))  # 1 s per step.
    monkeypatch.setattr(trainer, "time", clock)
    settings = Settings("sgd", max_epochs=1000, batch_size=5, schedule="cosine", deadline=333)
    TrainingSession(engine, [TrainingJob(dataset, settings, state)]).run_jobs()
    rates = np.concatenate(engine.runs)["learning_rate"] / settings.learning_rate
    assert len(rates) == 333
    assert (np.diff(rates) < 0).all()
    assert rates[[0, 166, -1]] == pytest.approx([1, 0.5, 0], abs=0.03)


def test_ema_decay_keeps_a_moving_average_of_the_parameters():
    (model, dataset, state), epochs, scores = create_problem(), [], count()
    validation = Validation(dataset, lambda outputs: next(scores), ema_decay=0.5)
    callbacks = [lambda epoch: epochs.append(model.parameters.copy())]
    train_model(model, dataset, Settings(max_epochs=3), state, validation, callbacks)
    np.testing.assert_allclose(model.parameters, epochs[0] / 4 + epochs[1] / 4 + epochs[2] / 2)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_ctrl_c_keeps_the_current_parameters(solver, request):
    # A shell's background jobs ignore SIGINT, and the fit below would then never end.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    model, dataset, state = create_problem(row_count=20_000, width=300)
    initial_loss = CompiledEngine().compute_gradient(model, dataset)[0]

    def interrupt_after_three_epochs():
        while len(state.history.loss) < 3:
            time.sleep(0.001)
        _thread.interrupt_main()

    threading.Thread(target=interrupt_after_three_epochs, daemon=True).start()
    with pytest.warns(UserWarning, match="interrupted"):
        result = train_model(model, dataset, Settings(solver, 10**6, batch_size=256), state)
    assert result.stop_reason == "interrupted"
    assert CompiledEngine().compute_gradient(model, dataset)[0] < initial_loss


def test_progress_bar_shows_the_loss_and_the_remaining_time(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    model, dataset, state = create_problem()
    with open_progress_bar(True) as progress:
        train_model(model, dataset, Settings(max_epochs=3), state, report_progress=progress)
    out, err = capsys.readouterr()
    assert not out
    assert f"loss {state.history.loss[-1]:.4g}" in err
    assert "0:00:00" in err


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def run_lbfgs_iteration(callback=lambda epoch: None):
    model, dataset, state = create_problem()
    train_model(model, dataset, Settings("lbfgs", max_epochs=1), state, callbacks=[callback])


def test_lbfgs_holds_blas_to_one_thread_only_while_it_runs():
    counts = []
    with threadpool_limits(2, "blas"):
        before = get_blas_thread_counts()
        run_lbfgs_iteration(
            lambda _: [run_lbfgs_iteration(), counts.append(get_blas_thread_counts())]
        )
        assert counts == [{1} if before else set()]
        assert get_blas_thread_counts() == before


@pytest.mark.filterwarnings("ignore:Training interrupted")
def test_ctrl_c_at_any_call_of_lbfgs_restores_the_blas_threads():
    def raise_at_selected_call(frame, event, argument):
        if frame.f_code.co_filename in paths and next(calls) == selected_call:
            raise KeyboardInterrupt

    tracer, paths = sys.gettrace(), (lbfgs.__file__, blas.__file__)
    with threadpool_limits(2, "blas"):
        before = get_blas_thread_counts()
        for selected_call in range(12):  # noqa: B007
            calls = count()
            sys.settrace(raise_at_selected_call)
            with suppress(KeyboardInterrupt):
                run_lbfgs_iteration()
            sys.settrace(tracer)
            assert get_blas_thread_counts() == before
    assert next(calls) <= selected_call  # The last iteration made every call.
