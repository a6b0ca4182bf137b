"""scikit-learn's MLPs."""

from functools import partial

from sklearn import neural_network

from benchmarks.speed.contenders import estimators
from benchmarks.speed.shapes import SKLEARN_ACTIVATIONS

partial_fit = partial(estimators.partial_fit, neural_network)
predict = partial(estimators.predict, neural_network)
predict_proba = partial(estimators.predict_proba, neural_network)


def fit(shape):
    additions = shape.dropout or shape.residual or shape.masked or shape.solver == "adamw"
    if additions or shape.activation not in SKLEARN_ACTIVATIONS:
        raise NotImplementedError
    return estimators.fit(neural_network, shape)
