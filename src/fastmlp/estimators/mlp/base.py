"""The base class of `MLPClassifier` and `MLPRegressor`."""

import operator
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags, check_random_state

from fastmlp.data.cluster import compute_together
from fastmlp.data.rows import load_fit_arguments
from fastmlp.engines.arrays.passes import forward
from fastmlp.engines.contract import Engine
from fastmlp.estimators.export_mixin import ExportMixin
from fastmlp.estimators.inputs import (
    check_positive_weight,
    validate_training_data,
)
from fastmlp.estimators.mlp import fitting, options, sklearn_conversion, weights
from fastmlp.estimators.mlp.convergence import warn_if_unconverged
from fastmlp.estimators.mlp.prediction import map_encoded_blocks
from fastmlp.estimators.mlp.standardization import Scalers
from fastmlp.estimators.mlp.validation import build_validation, hold_out_rows
from fastmlp.estimators.routing import open_sklearn_callbacks
from fastmlp.model.primitives import Array
from fastmlp.network import Network
from fastmlp.predictor import Predictor
from fastmlp.training.checkpoint import open_checkpoint
from fastmlp.training.network_options import FULL_BATCH_SOLVERS, clear_frozen_moments
from fastmlp.training.settings import Settings
from fastmlp.training.state import History, State


class PartialFitSession(NamedTuple):
    """The open engine that `partial_fit` calls share while `parameters` are unchanged."""

    parameters: tuple[Any, ...]
    settings: Settings
    engine: Engine


class BaseMLP(CallbackSupportMixin, ExportMixin):
    coefs_ = weights.TensorAttribute()
    intercepts_ = weights.TensorAttribute()
    frozen_layers: Sequence[int] | None = None  # Pickles of release 0.1.0 lack the parameter.
    _predictor: Predictor | None = None
    _partial_fit_session: PartialFitSession | None = None
    _scalers = Scalers()
    _splitter: np.random.RandomState | None = None  # The generator before the validation split.

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callbacks: fitting.EpochCallbacks | None = None,
    ) -> Self:
        """Train the network. After an error, the estimator is unchanged.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            A Dask array or frame trains on the cluster of the current `distributed.Client`.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss.
        X_val : array-like or sparse matrix, default=None
            Validation rows, scored after each epoch. With `early_stopping=True` they replace
            `validation_fraction`.
        y_val : array-like, default=None
            The targets of `X_val`.
        sample_weight_val : array-like, default=None
            The weights of `X_val`.
        callbacks : list of callables, default=None
            Each is called after each epoch with its `number`, `loss`, `validation_loss` and
            `validation_score`, as one named tuple. Returning True stops training.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from fastmlp import MLPRegressor
        >>> model = MLPRegressor(random_state=0)
        >>> model.fit([[0], [1]], [0, 1], callbacks=[lambda epoch: epoch.number == 3]).n_iter_
        3
        """
        options.validate_parameters(self)
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")
        X, y, sample_weight, X_val, y_val, sample_weight_val = load_fit_arguments(
            X, y, sample_weight, X_val, y_val, sample_weight_val
        )
        fingerprint = fitting.get_fingerprint(self) if self.checkpoint else {}
        metadata = {"sample_weight": sample_weight, "X_val": X_val, "y_val": y_val}
        with (
            open_sklearn_callbacks(self, "epoch", self.max_iter, X, y, **metadata) as end_task,
            fitting.roll_back_on_error(self),
            open_checkpoint(self.checkpoint, fingerprint) as checkpoint,
        ):
            self._partial_fit_session = None
            if not self.warm_start:
                for name in ("_predictor", "_scalers", "_splitter", *weights.TENSOR_NAMES):
                    self.__dict__.pop(name, None)
            initial_alpha = getattr(self, "alpha_", 0.0)  # A warm start resumes from it.
            data = validate_training_data(self, X, y, sample_weight)
            check_positive_weight(data.weights)

            if self._predictor is None:
                fitting.initialize_network(self, data, checkpoint=checkpoint)
            else:
                fitting.reconfigure_network(self, self._state.reset_optimizer())
                fitting.check_warm_start_classes(self._predictor.target, data.y)
                if checkpoint:
                    checkpoint.restore_rng_state(self._state.rng)
                fitting.update_scalings(self, data)
            model = self._get_predictor().models[0]
            settings = options.build_settings(
                self, model.architecture, self.max_iter, initial_alpha
            )

            dataset, validation = fitting.encode_dataset(self, data, data), None
            if not dataset.row_count:
                raise ValueError("class_weight gives every training row a weight of zero.")
            if X_val is not None:
                validation_data = validate_training_data(self, X_val, y_val, sample_weight_val)
                validation = build_validation(
                    self,
                    fitting.encode_dataset(self, validation_data, data),
                    lambda: (X_val, validation_data.y, validation_data.weights),
                )
            elif self.early_stopping and self.solver != "lbfgs":
                dataset, validation = hold_out_rows(self, dataset, X, data)

            datasets = [dataset, validation.dataset] if validation else [dataset]
            callbacks = [*(callbacks or ()), *fitting.adapt_task_callback(self, end_task)]
            with closing(fitting.open_engine(self, datasets)) as engine:
                result = fitting.train_network(
                    self, engine, dataset, settings, validation, callbacks, checkpoint
                )
        warn_if_unconverged(self, data, result)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, labels: Array | None) -> Self:
        parameters, session = options.get_parameter_values(self), self._partial_fit_session
        if not (
            session
            and all(map(operator.is_, parameters, session.parameters, strict=True))
            and session.engine.models[0] is self._get_predictor().models[0]
        ):
            session = None
            options.validate_partial_fit_parameters(self)
        is_first_call = self._predictor is None
        with (
            open_sklearn_callbacks(self, "epoch", 1, X, y, sample_weight=sample_weight) as end_task,
            fitting.roll_back_on_error(self),
        ):
            data = validate_training_data(self, *compute_together(X, y, sample_weight))
            if data.weights is not None and not data.weights.any():
                if labels is not None:  # Later calls may omit `classes`.
                    self.classes_ = labels
                return self
            if is_first_call:
                fitting.initialize_network(self, data, labels if data.y.ndim == 1 else None)
            elif session is None:
                used_early_stopping = getattr(self, "best_validation_score_", None) is not None
                state = self._state.reset_optimizer() if used_early_stopping else self._state
                fitting.reconfigure_network(self, state)
            if session is None:
                engine = fitting.open_engine(self)
                settings = options.build_settings(self, engine.models[0].architecture, 1)
                clear_frozen_moments(self._state, settings, engine.models[0].architecture)
                session = PartialFitSession(parameters, settings, engine)
                self._partial_fit_session = session
            if not is_first_call:
                fitting.update_scalings(self, data)
            if (dataset := fitting.encode_dataset(self, data, data)).row_count:
                callbacks = fitting.adapt_task_callback(self, end_task)
                fitting.train_network(
                    self, session.engine, dataset, session.settings, None, callbacks
                )
        if is_first_call:
            warn_if_unconverged(self, data, None)
        return self

    @property
    def network_(self) -> Network:
        """The fitted `Network`, which shares its weights and scaling with this estimator."""
        return Network.from_predictor(self._get_predictor(), self.n_threads)

    def hidden_activations(self, X: Any, layer: int = -1) -> Array:
        """Compute the output of a hidden layer.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        layer : int, default=-1
            An index into the hidden layers. The default is the last.

        Returns
        -------
        ndarray
            Of shape (n_samples, n_units).

        Examples
        --------
        >>> from fastmlp import MLPRegressor
        >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [0, 1])
        >>> model.hidden_activations([[0.5]]).shape
        (1, 100)
        """
        model = self._get_predictor().models[0]
        hidden_count = len(model.architecture.layers) - 1
        if not -hidden_count <= layer < hidden_count:
            raise ValueError(f"layer={layer} is out of range for {hidden_count} hidden layers.")
        return map_encoded_blocks(
            self, X, lambda inputs: forward(model, inputs).layers[layer % hidden_count].output
        )

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """Return a copy of a fitted scikit-learn MLP. The solver's state is not copied.

        Parameters
        ----------
        fitted
            The `sklearn.neural_network` estimator of the same name as this class.

        Returns
        -------
        Self
            A fitted estimator with the same parameters and weights.

        Examples
        --------
        >>> from sklearn import neural_network
        >>> from fastmlp import MLPRegressor
        >>> fitted = neural_network.MLPRegressor(solver="lbfgs").fit([[0], [1]], [0, 1])
        >>> MLPRegressor.from_sklearn(fitted).n_layers_
        3
        """
        return sklearn_conversion.convert_from_sklearn(fitted, cls)

    def to_sklearn(self) -> Any:
        """Return an equivalent scikit-learn MLP. Any scaling is folded into its weights.

        Returns
        -------
        estimator
            The `sklearn.neural_network` estimator of the same name, with a copy of the weights.

        Raises
        ------
        ValueError
            For residual layers, mixed activations, or an activation that scikit-learn lacks.

        Examples
        --------
        >>> from fastmlp import MLPRegressor
        >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [0, 1])
        >>> model.to_sklearn().n_layers_
        3
        """
        return sklearn_conversion.convert_to_sklearn(self)

    def __sklearn_is_fitted__(self) -> bool:
        return self._predictor is not None or weights.has_assigned_weights(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        attributes = super().__getstate__()
        return {name: value for name, value in attributes.items() if name != "_partial_fit_session"}

    def _get_predictor(self) -> Predictor:
        return self._predictor or weights.build_predictor_from_weights(self)

    def _get_histories(self) -> list[History]:
        return [] if self._predictor is None else [self._state.history]

    def _set_fitted_state(self, predictor: Predictor, histories: list[History]) -> None:
        """Restore a model that was trained elsewhere, with a new solver state."""
        fitting.set_predictor(self, predictor, State(check_random_state(self.random_state)))
        self._state.rows_seen = getattr(self, "t_", None) or 0
        if histories:
            self._state.history = histories[0]
            fitting.set_learning_curves(self, histories[0])


def check_stochastic_solver(mlp: BaseMLP) -> bool:
    if mlp.solver in FULL_BATCH_SOLVERS:
        raise AttributeError("partial_fit needs a stochastic solver: 'sgd', 'adam' or 'adamw'.")
    return True
