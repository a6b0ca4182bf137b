"""Saving, loading and exporting, shared by the four estimators."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastmlp import export, storage
from fastmlp.estimators.routing import RoutedEstimator
from fastmlp.storage import Stored
from fastmlp.training.network_options import validate_frozen_layers
from fastmlp.training.state import History

if TYPE_CHECKING:
    from torch import nn

CLASS_NAMES = ("MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor")
SAVED_ATTRIBUTES = ("n_iter_", "t_", "loss_", "best_loss_", "best_validation_score_")


class ExportMixin(RoutedEstimator):
    """For an estimator with `_get_predictor`, `_get_histories` and `_set_fitted_state`."""

    _loaded: Stored | None = None

    def save(self, path: str | os.PathLike[str], *, table: Mapping[str, Any] | None = None) -> None:
        """Write a model file for `fastmlp.load`. It contains no training rows.

        Parameters
        ----------
        path
            The file to write. It is replaced atomically.
        table
            Plain metadata to store with the model, such as the command line's description of the
            training file. By default a loaded model keeps its metadata until it is refitted.

        Examples
        --------
        >>> from fastmlp import MLPRegressor
        >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [0, 1])
        >>> model.save("model.fastmlp", table={"author": "Ada"})
        """
        predictor, loaded = self._get_predictor(), self._loaded
        self._validate_params()
        if table is None:
            table = loaded.table if loaded and loaded.predictor is predictor else {}
        artifact = Stored(
            kind=next(base.__name__ for base in type(self).__mro__ if base.__name__ in CLASS_NAMES),
            predictor=predictor,
            # The checkpoint path is specific to one run.
            parameters=self.get_params(deep=False) | {"checkpoint": None},
            attributes={key: getattr(self, key) for key in SAVED_ATTRIBUTES if hasattr(self, key)},
            histories=[vars(history) for history in self._get_histories()],
            feature_names=getattr(self, "feature_names_in_", None),
            importances=getattr(self, "feature_importances_", None),
            table=table,
        )
        storage.write(path, artifact)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model with the same inputs as `predict`. Requires the `onnx` extra.

        Parameters
        ----------
        path
            The file to write. It is replaced atomically.

        Examples
        --------
        >>> from fastmlp import MLPRegressor
        >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [0, 1])
        >>> model.to_onnx("model.onnx")
        """
        export.write_onnx(path, self._get_predictor())

    def to_c(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one C99 header, including its scaling or its table encoding.

        Parameters
        ----------
        path
            The header to write. Its stem is the prefix of every C name.

        Raises
        ------
        ValueError
            If the model uses a text column.

        Examples
        --------
        >>> from fastmlp import MLPRegressor
        >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [0, 1])
        >>> model.to_c("model.h")
        """
        export.write_c(path, self._get_predictor())

    def to_torch(self) -> nn.Sequential:
        """Return an MLP's network as a PyTorch module, with its scaling. Not for table models.

        Returns
        -------
        torch.nn.Sequential
            In evaluation mode, with a copy of the parameters. Its output is (rows, outputs):
            predictions or probabilities, and for two classes only the second's.

        Examples
        --------
        >>> from fastmlp import MLPRegressor
        >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [0, 1])
        >>> model.to_torch()[1]
        ReLU()
        """
        from fastmlp.export.pytorch.writer import build_sequential

        predictor = self._get_predictor()
        layer_count = len(predictor.models[0].architecture.layers)
        frozen_layers = validate_frozen_layers(getattr(self, "frozen_layers", None), layer_count)
        return build_sequential(predictor, frozen_layers)

    @classmethod
    def _from_stored(cls, artifact: Stored) -> Self:
        names = artifact.parameters.keys() & cls._get_param_names()
        estimator = cls(**{name: artifact.parameters[name] for name in names})
        estimator._validate_params()
        for name in artifact.attributes.keys() & SAVED_ATTRIBUTES:
            setattr(estimator, name, artifact.attributes[name])
        histories = [History(**history) for history in artifact.histories]
        artifact.predictor.backend = "compiled"
        estimator._set_fitted_state(artifact.predictor, histories)
        estimator._loaded = artifact
        if artifact.feature_names is not None:
            estimator.feature_names_in_ = np.array(artifact.feature_names, object)
        if artifact.importances is not None:
            estimator.feature_importances_ = artifact.importances
        return estimator
