"""`coefs_` and `intercepts_`: views of the fitted weights, or arrays that the user assigned."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastmlp.estimators.mlp.options import build_mlp_architecture
from fastmlp.model.architecture import PRECISIONS, Model
from fastmlp.model.views import TensorList
from fastmlp.predictor import Classes, Numbers, Predictor

TENSOR_NAMES = {"coefs_": "weights", "intercepts_": "bias"}


class TensorAttribute:
    """The descriptor of `coefs_` and `intercepts_`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, mlp: Any, owner: type | None = None) -> Any:
        if mlp is None:
            return self
        if mlp._predictor is not None:
            return get_tensor_views(mlp._predictor.models[0], self.name)
        if self.name not in vars(mlp):
            raise AttributeError(f"{type(mlp).__name__} has no {self.name} until it is fitted.")
        return vars(mlp)[self.name]

    def __set__(self, mlp: Any, values: Iterable[Any]) -> None:
        if mlp._predictor is None:
            vars(mlp)[self.name] = list(values)
            return
        # Write to a copy, so that views read earlier keep their values and can be assigned back.
        previous = mlp._predictor.models[0]
        model = Model(previous.architecture, previous.parameters.copy())
        get_tensor_views(model, self.name)[:] = values
        mlp._predictor = replace(mlp._predictor, models=[model])


def get_tensor_views(model: Model, attribute_name: str) -> TensorList:
    tensor_name = TENSOR_NAMES[attribute_name]
    views = model.architecture.split(model.export_parameters())
    return TensorList(attribute_name, (layer[tensor_name] for layer in views))


def has_assigned_weights(mlp: Any) -> bool:
    return TENSOR_NAMES.keys() <= vars(mlp).keys()


def copy_assigned_weights(mlp: Any, destination: Model) -> None:
    for name in TENSOR_NAMES:
        get_tensor_views(destination, name)[:] = vars(mlp)[name]


def build_predictor_from_weights(mlp: Any) -> Predictor:
    """Return a predictor for the `coefs_` and `intercepts_` assigned to an untrained `mlp`."""
    check_is_fitted(mlp)
    if mlp.standardize:
        raise ValueError("Assigned weights include no scaling. Set standardize=False, or call fit.")
    shapes = [np.shape(matrix) for matrix in mlp.coefs_]
    if {len(shape) for shape in shapes} != {2}:
        raise ValueError(f"coefs_ needs a matrix for each layer, got shapes {shapes}.")
    sizes = [shapes[0][0], *(unit_count for _, unit_count in shapes)]
    target = _infer_classes(mlp, sizes[-1]) if is_classifier(mlp) else Numbers()
    architecture = build_mlp_architecture(mlp, sizes, target)
    dtype = PRECISIONS.get(mlp.precision, np.result_type(np.asarray(mlp.coefs_[0]), np.float32))
    model = Model(architecture, np.empty(architecture.size, dtype))
    copy_assigned_weights(mlp, model)
    return Predictor(None, [model], target)


def _infer_classes(mlp: Any, output_count: int) -> Classes:
    labels = np.asarray(getattr(mlp, "classes_", range(max(2, output_count))))
    if len(labels) != output_count and (output_count, len(labels)) != (1, 2):
        raise ValueError(f"classes_ has {len(labels)} labels, but coefs_ {output_count} outputs.")
    is_multilabel = output_count > 1 and getattr(mlp, "out_activation_", None) == "logistic"
    return Classes(labels, is_multilabel)
