"""Results are bit-identical for any number of threads and processes."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config
from numpy.testing import assert_array_equal

from fastmlp import MLPClassifier, MLPRegressor, Network, TabularRegressor
from fastmlp.engines.compiled import engine

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit_mlp(X, y, seed=0, n_threads=2):
    options = {"max_iter": 4, "batch_size": 50, "dropout": 0.1, "n_threads": n_threads}
    return MLPRegressor(hidden_layer_sizes=(70, 40), random_state=seed, **options).fit(X, y).predict


def fit_network(X, y, seed=0, n_threads=2):
    network = Network([4, 70, 1], ["tanh", "identity"], random_state=seed, n_threads=n_threads)
    network.train(X, y, epochs=4, solver="adam", batch_size=50)
    return network.forward


def fit_tabular(X, y, seed=0, n_threads=2):
    return TabularRegressor(effort="fast", random_state=seed, n_threads=n_threads).fit(X, y).predict


parametrize_trainers = pytest.mark.parametrize("fit", [fit_mlp, fit_network, fit_tabular])


@pytest.fixture(autouse=True)
def _force_multithreading(monkeypatch):
    monkeypatch.setattr(engine, "STEP_WORK", 1)
    monkeypatch.setattr(engine, "CALL_WORK", 1)


@parametrize_trainers
def test_eight_threads_predict_with_one_model(fit, linear_data):
    predict = fit(linear_data.X, linear_data.y)
    parts = [linear_data.X[start : start + size] for start in range(40) for size in (1, 3, 150)]
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(predict, parts))
    assert_array_equal(np.concatenate(actual), np.concatenate([predict(part) for part in parts]))


@parametrize_trainers
def test_fits_run_in_parallel_without_leaking_threads(fit, linear_data):
    fit_with, initial_threads = (
        partial(fit, linear_data.X, linear_data.y),
        set(threading.enumerate()),
    )
    with ThreadPoolExecutor(4) as pool:
        fitted = list(pool.map(fit_with, range(4)))
    for seed, predict in enumerate(fitted):
        assert_array_equal(predict(linear_data.X), fit_with(seed, n_threads=1)(linear_data.X))
    assert set(threading.enumerate()) <= initial_threads


@parametrize_trainers
def test_oversubscription_gives_identical_results(fit, linear_data):
    oversubscribed, single_threaded = (
        fit(linear_data.X, linear_data.y, n_threads=n)(linear_data.X) for n in (64, 1)
    )
    assert_array_equal(oversubscribed, single_threaded)


@parametrize_trainers
def test_flush_to_zero_does_not_leak_to_the_caller(fit, linear_data):
    tiny = np.float64(1e-300)
    fit(linear_data.X, linear_data.y)(linear_data.X)
    assert (tiny * 1e-20).view(np.int64) == 2024  # In units of 2⁻¹⁰⁷⁴. Flushed, it would be 0.


def test_joblib_workers_fit_and_predict_on_read_only_memory_maps(linear_data):
    make_model = partial(MLPClassifier, max_iter=4, random_state=0)
    expected = make_model().fit(linear_data.X, linear_data.labels)
    jobs = (
        delayed(make_model().fit)(linear_data.X, linear_data.labels),
        delayed(expected.predict_proba)(linear_data.X),
    )
    with parallel_config(backend="loky", max_nbytes=0, idle_worker_timeout=1):
        fitted, predicted = Parallel(2)(jobs)
    assert_array_equal(fitted.predict_proba(linear_data.X), expected.predict_proba(linear_data.X))
    # A worker that has not loaded the kernels predicts with NumPy, which rounds differently.
    np.testing.assert_allclose(predicted, expected.predict_proba(linear_data.X), rtol=1e-12)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Requires fork and affinity.")
def test_a_child_forked_after_a_fit_fits_again_on_one_core(python):
    script = """
        import os, signal
        import numpy as np
        from fastmlp import MLPRegressor, TabularRegressor

        X = np.random.default_rng(0).normal(size=(400, 50))

        def fit_and_predict():
            options = {"n_threads": 4, "random_state": 0}
            mlp = MLPRegressor(hidden_layer_sizes=(200, 200), max_iter=3, **options)
            tabular = TabularRegressor(effort="fast", **options)
            pairs = (mlp, X), (tabular, X[:, :3])
            return [model.fit(rows, X[:, 0]).predict(rows).tolist() for model, rows in pairs]

        expected = fit_and_predict()
        if os.fork() == 0:
            signal.alarm(60)
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            os._exit(fit_and_predict() != expected)
        print(os.wait()[1])
    """
    assert python(script) == ["0"]
