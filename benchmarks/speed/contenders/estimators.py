"""Benchmarks shared by fastmlp and scikit-learn. `library` is the module with the MLP classes."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.speed.shapes import (
    check_probabilities,
    generate_data,
    generate_weights,
    make_repeating_run,
)

warnings.simplefilter("ignore", ConvergenceWarning)


def build_estimator(library, shape, epochs):
    """Return an MLP for `shape`. Options that scikit-learn lacks are passed only if needed."""
    additions = {name: value for name in ("dropout", "residual") if (value := getattr(shape, name))}
    if shape.precision != shape.dtype:
        additions["precision"] = shape.precision
    return (library.MLPRegressor if shape.regression else library.MLPClassifier)(
        hidden_layer_sizes=shape.layers[1:-1],
        activation="logistic" if shape.activation == "sigmoid" else shape.activation,
        solver=shape.solver,
        alpha=0.0,
        batch_size=shape.batch,
        learning_rate_init=shape.rate,
        momentum=shape.momentum,
        nesterovs_momentum=False,
        max_iter=epochs,
        tol=0.0,
        n_iter_no_change=epochs + 1,
        random_state=0,
        **additions,
    )


def fit(library, shape):
    X, y = generate_data(shape)

    def run(epochs):
        return build_estimator(library, shape, epochs).fit(X, y).loss_curve_

    if shape.solver != "lbfgs":
        return run
    first = build_estimator(library, shape, 1).fit(X, y).loss_

    def run_lbfgs(iterations):  # scikit-learn keeps only its last loss.
        fitted = build_estimator(library, shape, iterations).fit(X, y)
        return [first] * (fitted.n_iter_ - 1) + [fitted.loss_]

    return run_lbfgs


def partial_fit(library, shape):
    X, y = generate_data(shape)
    batches = list(zip(np.split(X, shape.steps), np.split(y, shape.steps), strict=True))

    def run(epochs):
        model = build_estimator(library, shape, 1).partial_fit(
            *batches[0], classes=range(y.max() + 1)
        )
        return [sum(model.partial_fit(*batch).loss_ for batch in batches) for _ in range(epochs)]

    return run


def predict(library, shape):
    model, X = _build_fitted_model(library, shape)
    return make_repeating_run(lambda: model.predict(X))


def predict_proba(library, shape):
    model, X = _build_fitted_model(library, shape)
    return make_repeating_run(lambda: model.predict_proba(X))


def _build_fitted_model(library, shape):
    """Return a model with the shared weights, and a batch of inputs."""
    X, y = generate_data(shape)
    model = build_estimator(library, replace(shape, batch=32), 1).fit(X[:32], y[:32])
    model.coefs_, model.intercepts_ = map(list, zip(*generate_weights(shape), strict=True))
    X = X[: shape.batch]
    check_probabilities(shape, X, model.predict_proba(X))
    return model, X
