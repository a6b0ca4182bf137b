"""fastmlp, through its public interface and with its own choice of threads."""

import tracemalloc
from functools import partial

import numpy as np
from joblib import parallel_config
from sklearn.model_selection import GridSearchCV

import fastmlp
from benchmarks.speed.contenders import estimators
from benchmarks.speed.shapes import generate_data, generate_masks, make_repeating_run

partial_fit = partial(estimators.partial_fit, fastmlp)
predict = partial(estimators.predict, fastmlp)
predict_proba = partial(estimators.predict_proba, fastmlp)


def fit(shape):
    if shape.masked:
        return network_train(shape)
    return estimators.fit(fastmlp, shape)


def network_train(shape):
    X, y = generate_data(shape)
    build_network, batch = _make_network_factory(shape), None if shape.steps == 1 else shape.batch
    return lambda epochs: build_network().train(X, y, epochs, shape.rate, shape.solver, batch).loss


def network_step(shape):
    X, y = generate_data(shape)
    build_network = _make_network_factory(shape)

    def run(steps):
        network = build_network()
        return [network.step(X, y, shape.rate) for _ in range(steps)]

    return run


def search_with_one_job(shape):
    return _prepare_search(shape, jobs=1)


def search_with_two_jobs(shape):
    return _prepare_search(shape, jobs=2)


def measure_peak_bytes(shape):
    """Return each method's peak memory, excluding its input and output.

    Kernels cannot allocate, so `tracemalloc` sees every allocation.
    """
    X, y = generate_data(shape)
    model = estimators.build_estimator(fastmlp, shape, 2)
    peaks = {}
    for method, arguments in {"fit": (X, y), "predict": (X,), "predict_proba": (X,)}.items():
        call = getattr(model, method)
        call(*(argument[:1000] for argument in arguments))
        tracemalloc.start()
        output = call(*arguments)
        peaks[method] = tracemalloc.get_traced_memory()[1] - getattr(output, "nbytes", 0)
        tracemalloc.stop()
    return peaks


def _make_network_factory(shape):
    output = "identity" if shape.regression else "softmax"
    return partial(
        fastmlp.Network,
        shape.layers,
        [shape.activation] * (len(shape.layers) - 2) + [output],
        loss="squared_error" if shape.regression else "cross_entropy",
        connections=[None if mask is None else mask.T for mask in generate_masks(shape)],
        precision=shape.precision,
    )


def _prepare_search(shape, jobs):
    """Return a run of twelve fits. joblib reuses its workers, so they are warm after setup."""
    X, y = generate_data(shape)
    model = estimators.build_estimator(fastmlp, shape, 10)
    grid = {"alpha": np.logspace(-5, -2, 4)}
    search = GridSearchCV(model, grid, cv=3, n_jobs=jobs, refit=False, error_score="raise")
    parallel_config("loky", idle_worker_timeout=10)  # This process cannot end before they do.
    if search.fit(X, y).best_score_ <= np.bincount(y).max() / len(y):
        raise RuntimeError("The search did no better than guessing.")
    return make_repeating_run(lambda: search.fit(X, y))
