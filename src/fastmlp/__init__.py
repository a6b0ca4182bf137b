"""Fast multilayer perceptrons: a scikit-learn drop-in, a table learner and the textbook network."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastmlp.estimators.mlp.classifier import MLPClassifier
    from fastmlp.estimators.mlp.regressor import MLPRegressor
    from fastmlp.estimators.tabular.classifier import TabularClassifier
    from fastmlp.estimators.tabular.regressor import TabularRegressor
    from fastmlp.loading import load
    from fastmlp.model.activations import Activation
    from fastmlp.network import Network
    from fastmlp.tables.reading import read_table

__version__ = "0.2.0"
__all__ = [
    "Activation",
    "MLPClassifier",
    "MLPRegressor",
    "Network",
    "TabularClassifier",
    "TabularRegressor",
    "load",
    "read_table",
]

# Imported on first use, because scikit-learn, Numba and Polars take seconds to load.
_MODULE_NAMES = {
    "Activation": "model.activations",
    "MLPClassifier": "estimators.mlp.classifier",
    "MLPRegressor": "estimators.mlp.regressor",
    "Network": "network",
    "TabularClassifier": "estimators.tabular.classifier",
    "TabularRegressor": "estimators.tabular.regressor",
    "load": "loading",
    "read_table": "tables.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module 'fastmlp' has no attribute {name!r}")
    return getattr(import_module(f"fastmlp.{_MODULE_NAMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
