"""Ctrl-C stops a fit and leaves a usable model: the previous one, or the partially trained one."""

import sys
import threading
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastmlp
from fastmlp import MLPClassifier, Network, TabularClassifier
from fastmlp.engines.compiled import engine as compiled
from fastmlp.engines.compiled.runtime import launch

PACKAGE_DIRECTORY = str(Path(fastmlp.__file__).parent)


@contextmanager
def interrupt_at_call(call_index):
    """Raise KeyboardInterrupt at this thread's call number `call_index` into the package."""
    calls, tracer = count(), sys.gettrace()

    def trace_call(frame, event, argument):
        if frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY) and next(calls) == call_index:
            raise KeyboardInterrupt

    sys.settrace(trace_call)
    try:
        with suppress(KeyboardInterrupt):
            yield calls
    finally:
        sys.settrace(tracer)


def sample_call_indices(job, sample_count):
    job()  # Load the kernels and fill the caches.
    with interrupt_at_call(-1) as calls:
        job()
    return np.unique(np.linspace(0, next(calls) - 1, sample_count, dtype=int))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "sample_count"),
    [
        (MLPClassifier(8, max_iter=2, early_stopping=True, random_state=0), 200),
        (MLPClassifier(8, max_iter=2, solver="lbfgs", random_state=0), 60),
        (TabularClassifier(epochs=2, hidden_layer_sizes=[8], random_state=0), 100),
    ],
    ids=["adam", "lbfgs", "tabular"],
)
def test_a_fit_is_interrupted_at_any_point(model, sample_count, linear_data):
    threads = set(threading.enumerate())
    expected = model.fit(linear_data.X, linear_data.labels).predict_proba(linear_data.X)
    names = np.array(["low", "middle", "high"])[np.digitize(linear_data.y, [-1, 1])]
    for call_index in sample_call_indices(lambda: model.fit(linear_data.X, names), sample_count):
        assert_array_equal(
            model.fit(linear_data.X, linear_data.labels).predict_proba(linear_data.X), expected
        )
        with interrupt_at_call(call_index):
            model.fit(linear_data.X, names)
        actual = model.predict_proba(linear_data.X)
        if len(model.classes_) == 2:
            assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual @ np.ones(3), 1)
        assert set(threading.enumerate()) <= threads


@pytest.mark.filterwarnings("ignore:Training interrupted")
def test_an_interrupted_network_trains_like_a_new_one_with_its_weights(linear_data):
    network = Network([4, 9, 1])

    def train():
        network.train(linear_data.X, linear_data.labels, epochs=3)
        network.gradients(linear_data.X, linear_data.labels)

    for call_index in sample_call_indices(train, 200):
        with interrupt_at_call(call_index):
            train()
        new_network = Network([4, 9, 1])
        new_network.weights, new_network.biases = network.weights, network.biases
        assert network.step(linear_data.X, linear_data.labels) == new_network.step(
            linear_data.X, linear_data.labels
        )
        assert_array_equal(network.forward(linear_data.X), new_network.forward(linear_data.X))


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("batch", [20, 150])
def test_an_interrupt_after_a_kernel_call_preserves_completed_steps(
    linear_data, monkeypatch, batch, steps
):
    X, y = np.resize(linear_data.X, (batch, 4)), np.resize(linear_data.labels, batch)
    interrupted, expected = Network([4, 9, 1]), Network([4, 9, 1])
    run_parallel, slices = launch.run_parallel, count(1)

    def run_until_interrupted(*arguments):
        position = run_parallel(*arguments)
        if next(slices) == steps:
            raise KeyboardInterrupt
        return position

    expected.train(X, y, epochs=steps)
    monkeypatch.setattr(compiled, "SLICE_WORK", 1)  # One step per kernel call.
    monkeypatch.setattr(launch, "run_parallel", run_until_interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        interrupted.train(X, y, epochs=10)
    assert_array_equal(interrupted.model.parameters, expected.model.parameters)


def test_sigint_stops_a_fit_after_polars_is_imported(python):
    # Polars installs its handler with SA_RESTART, so interrupted waits are resumed.
    script = """
        import faulthandler, os, signal, threading, warnings
        import numpy as np
        signal.signal(signal.SIGINT, signal.default_int_handler)
        import polars
        from fastmlp import MLPRegressor, TabularRegressor

        def send_sigint():
            if os.name == "nt":  # There, Ctrl-C calls the handler on another thread too.
                signal.raise_signal(signal.SIGINT)
            else:
                os.kill(os.getpid(), signal.SIGINT)

        X = np.random.default_rng(0).normal(size=(400, 50))
        wide = {"hidden_layer_sizes": (200, 200), "n_threads": 2}
        for model, length in [
            (MLPRegressor(n_iter_no_change=np.inf, **wide), "max_iter"),
            (TabularRegressor(**wide), "epochs"),
        ]:
            model.set_params(**{length: 1}).fit(X, X[:, 0])
            model.set_params(**{length: 10**8})
            faulthandler.dump_traceback_later(60, exit=True)
            timer = threading.Timer(1, send_sigint)
            timer.start()
            try:
                with warnings.catch_warnings(action="ignore"):
                    model.fit(X, X[:, 0])
            except KeyboardInterrupt:  # The signal arrived before training started.
                pass
            timer.join()
            print(np.isfinite(model.predict(X)).all(), threading.active_count())
    """
    assert python(script) == ["True 1"] * 2
