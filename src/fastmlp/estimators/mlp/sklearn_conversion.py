"""Conversion of fitted models from and to the MLP classes of scikit-learn."""

import copy
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.validation import check_is_fitted

from fastmlp.estimators.mlp.options import DEFAULT_ALPHA
from fastmlp.estimators.mlp.weights import TENSOR_NAMES, get_tensor_views
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes, Numbers, Predictor
from fastmlp.tables.scaling import Scaling
from fastmlp.training.state import History

SKLEARN_ACTIVATIONS = ("identity", "logistic", "tanh", "relu")
PARAMETER_SUBSTITUTES: dict[str, dict[str, Any]] = {
    "solver": {"adamw": "adam", "lm": "lbfgs"},
    "alpha": {"auto": DEFAULT_ALPHA},
    "learning_rate": {"cosine": "constant"},
    "loss": dict.fromkeys(("absolute_error", "huber", "quantile"), "squared_error"),
}
"""Replacements for the parameter values that scikit-learn lacks. None affects a prediction."""


def convert_from_sklearn(source: Any, mlp_class: Any) -> Any:
    sklearn_class = _get_sklearn_class(mlp_class())
    if not isinstance(source, sklearn_class):
        raise TypeError(f"Expected scikit-learn's {sklearn_class.__name__}, got {type(source)}.")
    check_is_fitted(source)
    mlp = mlp_class(**_copy_sklearn_parameters(source))
    _copy_fitted_attributes(source, mlp)
    scores = getattr(mlp, "validation_scores_", None) or []
    history = History(loss=getattr(mlp, "loss_curve_", []), validation_score=scores)
    mlp._set_fitted_state(mlp._get_predictor(), [history])
    return mlp


def convert_to_sklearn(mlp: Any) -> Any:
    predictor, result = mlp._get_predictor(), _get_sklearn_class(mlp)()
    result.set_params(**_copy_sklearn_parameters(mlp))
    result.activation, output_activation = _validate_sklearn_activations(predictor)
    for name, substitutes in PARAMETER_SUBSTITUTES.items():
        setattr(result, name, substitutes.get(getattr(result, name), getattr(result, name)))

    result.t_, result.loss_curve_, result.best_loss_ = 0, [], np.inf
    _copy_fitted_attributes(mlp, result)
    result.coefs_, result.intercepts_ = _fold_scaling_into_weights(predictor)
    result.n_features_in_, result.n_outputs_ = len(result.coefs_[0]), len(result.intercepts_[-1])
    result.n_layers_, result.out_activation_ = len(result.coefs_) + 1, output_activation
    # scikit-learn needs these private attributes to predict and to continue training.
    result._no_improvement_count = 0
    result._best_coefs, result._best_intercepts = _fold_scaling_into_weights(predictor)
    if isinstance(target := predictor.target, Classes):
        labels = np.eye(len(target.labels)) if target.multilabel else target.labels
        result._label_binarizer = LabelBinarizer().fit(labels)
        result.classes_ = result._label_binarizer.classes_
    return result


def get_sklearn_activation(activation: str) -> str:
    return "logistic" if activation == "sigmoid" else activation


def _get_sklearn_class(mlp: Any) -> Any:
    return neural_network.MLPClassifier if is_classifier(mlp) else neural_network.MLPRegressor


def _copy_sklearn_parameters(mlp: Any) -> dict[str, Any]:
    names = _get_sklearn_class(mlp)().get_params()
    return copy.deepcopy({name: getattr(mlp, name) for name in names})


def _copy_fitted_attributes(source: Any, destination: Any) -> None:
    for name, value in vars(source).items():
        if name.endswith("_") and not name.startswith("_"):
            setattr(destination, name, copy.deepcopy(value))


def _validate_sklearn_activations(predictor: Predictor) -> tuple[str, str]:
    """Return the hidden and output activations, or raise if scikit-learn cannot run the network."""
    layers: Any = predictor.models[0].architecture.layers  # All are `Dense`.
    *hidden, output = (get_sklearn_activation(layer.activation) for layer in layers)
    if any(layer.residual for layer in layers):
        raise ValueError("scikit-learn has no residual layers. Fit with residual=False.")
    activation = hidden[0] if hidden else "relu"
    if (
        len(set(hidden)) > 1
        or activation not in SKLEARN_ACTIVATIONS
        or output not in (*SKLEARN_ACTIVATIONS, "exp", "softmax")
    ):
        raise ValueError(
            f"scikit-learn takes one of {', '.join(SKLEARN_ACTIVATIONS)} for all hidden layers, "
            f"and those or exp for the output, but this network has {[*hidden, output]}."
        )
    return activation, output


def _fold_scaling_into_weights(predictor: Predictor) -> tuple[list[Array], list[Array]]:
    """Return copies of the weights and biases that apply to unscaled inputs and targets."""
    weights, biases = (
        [tensor.copy() for tensor in get_tensor_views(predictor.models[0], name)]
        for name in TENSOR_NAMES
    )
    if isinstance(input_scaling := predictor.encoding, Scaling):
        weights[0] /= input_scaling.scale[:, None]
        biases[0] -= input_scaling.mean @ weights[0]
    if isinstance(predictor.target, Numbers) and (target_scaling := predictor.target.scaling):
        # The targets are scaled in float64. An exp or relu output has a scaling without a mean.
        weights, biases = ([x.astype(np.float64) for x in tensors] for tensors in (weights, biases))
        if predictor.models[0].architecture.output.activation == "exp":
            biases[-1] += np.log(target_scaling.scale)
        else:
            weights[-1] *= target_scaling.scale
            biases[-1] = target_scaling.decode(biases[-1])
    return weights, biases
