"""The base class of `TabularClassifier` and `TabularRegressor`, and the steps of its `fit`."""

import copy
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from fastmlp.data import folds
from fastmlp.data.dataset import Dataset
from fastmlp.data.rows import load_fit_arguments, map_rows
from fastmlp.engines import EngineConfig, load_kernels
from fastmlp.estimators.export_mixin import ExportMixin
from fastmlp.estimators.inputs import create_rng
from fastmlp.estimators.lazy import support_dask
from fastmlp.estimators.parameters import (
    COMMON_CONSTRAINTS,
    COUNT,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
)
from fastmlp.estimators.routing import open_sklearn_callbacks
from fastmlp.estimators.tabular import files, training_data
from fastmlp.estimators.tabular.budget import train_ensemble
from fastmlp.estimators.tabular.ensemble import EnsembleTrainer, predict_out_of_fold
from fastmlp.estimators.tabular.importance import compute_importances
from fastmlp.estimators.tabular.intervals import fit_intervals
from fastmlp.estimators.tabular.monotonic import remove_rounding_errors
from fastmlp.estimators.tabular.objective import calibrate_total
from fastmlp.estimators.tabular.presets import EFFORTS, MAX_TINY_ROW_COUNT
from fastmlp.estimators.targets import decode_outputs
from fastmlp.explain.contributions import compute_contributions, fit_baseline
from fastmlp.model.activations import ELEMENTWISE_ACTIVATIONS
from fastmlp.model.architecture import PRECISIONS
from fastmlp.model.primitives import Array
from fastmlp.network import Network
from fastmlp.predictor import Classes, Numbers, Predictor
from fastmlp.storage.migration import migrate_tabular_parameters
from fastmlp.tables.encoding import TableEncoding
from fastmlp.tables.messages import warn_caller
from fastmlp.tables.schema import UnusedColumnWarning
from fastmlp.training.checkpoint import Checkpoint, open_checkpoint
from fastmlp.training.progress import open_progress_bar
from fastmlp.training.state import Epoch, History

MEMBER_TIME_FRACTION = 0.85  # Of `time_limit`. The remainder is for intervals and importances.
MAX_BASELINE_VALUE_COUNT, MAX_BASELINE_ROW_COUNT = 2**19, 20_000


class BaseTabular(CallbackSupportMixin, ExportMixin):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **COMMON_CONSTRAINTS,
        "effort": [StrOptions(set(EFFORTS))],
        "preset": [StrOptions({"tuned", "plain"})],
        "time_limit": [POSITIVE, None],
        "monotonic_cst": ["array-like", dict, None],
        "hidden_layer_sizes": ["array-like", None],
        "activation": [StrOptions(set(ELEMENTWISE_ACTIVATIONS)), None],
        "solver": [StrOptions({"sgd", "adam", "adamw", "lbfgs"}), None],
        "learning_rate": [POSITIVE, None],
        "weight_decay": [NON_NEGATIVE, None],
        "epochs": [COUNT, None],
        "n_estimators": [COUNT, None],
        "dropout": [FRACTION, None],
        "batch_size": [COUNT, None],
        "precision": [StrOptions(set(PRECISIONS))],
        "checkpoint": [str, os.PathLike, Checkpoint, None],
    }

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        groups: Any = None,
        callbacks: Sequence[Callable[[Epoch], object]] | None = None,
    ) -> Self:
        """Train the ensemble. After an error, the estimator is unchanged.

        Parameters
        ----------
        X : pandas, Polars or Arrow frame, or array-like, of shape (n_samples, n_features)
            Raw numbers, strings, booleans and dates, with missing values. Or the path of a file
            that `read_table` reads, or a list of paths, streamed if too large for memory. A Dask
            frame or array trains on the cluster of the current `distributed.Client`.
        y : array-like of shape (n_samples,), or for a regressor (n_samples, n_targets)
            With a path, the name of the target column, or a list of names.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss.
        X_val : table, default=None
            Validation rows that select each member's best epoch. Members then train on all of X.
        y_val : array-like, default=None
            The targets of `X_val`.
        groups : array-like of shape (n_samples,), default=None
            Rows with equal values, such as one customer's, are held out together.
        callbacks : list of callables, default=None
            Each is called after each epoch of each member, in that member's thread, with the
            epoch's `number`, `loss`, `validation_loss` and `validation_score` as one named tuple.
            Returning True stops that member.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from fastmlp import TabularClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> model = TabularClassifier(effort="fast", random_state=0).fit(X, y)
        >>> len(model.networks_)
        2
        """
        self._validate_params()
        if (X_val is None) != (y_val is None):
            raise ValueError("A validation set needs both X_val and y_val.")
        if self.time_limit and self.checkpoint is not None:
            raise ValueError(
                "time_limit and checkpoint cannot be combined: a time limit makes the weights "
                "depend on the clock, so they cannot be resumed exactly. Set one of them to None."
            )
        load_kernels(PRECISIONS[self.precision])
        start_time, parameters = time.monotonic(), self.get_params(deep=False)
        X, y, sample_weight, groups, X_val, y_val = load_fit_arguments(
            X, y, sample_weight, groups, X_val, y_val
        )
        with open_checkpoint(self.checkpoint, parameters) as checkpoint, ExitStack() as stack:
            rng = create_rng(self.random_state, checkpoint)

            table = files.open_training_table(self, X, y, rng)
            if table is not None and table.stream is not None:
                files.check_streaming_options(self, sample_weight, groups)
                data = files.encode_stream(self, table, rng, stack)
            else:
                if table is not None:
                    X, y, sample_weight, groups = files.unpack_table(
                        self, table, sample_weight, groups
                    )
                X = map_rows(X, training_data.normalize_table)
                data = training_data.encode_table(self, X, y, sample_weight, groups, rng)
            if table is not None:
                data = files.add_file_schema(data, table)

            if X_val is not None:
                validation = training_data.encode_validation_set(self, data, X_val, y_val, rng)
                splits = [(data.dataset, validation)]
            elif data.fold_indices is None:
                splits = folds.split_leading_rows(data.dataset, data.factory.member_count)
            else:
                splits = folds.split_by_fold(
                    data.dataset, data.fold_indices, data.factory.member_count
                )
            for note in data.encoding.schema.describe_unused_columns():
                warn_caller(note, UnusedColumnWarning)

            metadata = {"sample_weight": sample_weight, "X_val": X_val, "y_val": y_val}
            with open_sklearn_callbacks(self, "ensemble", 1, X, y, **metadata) as end_task:
                config = EngineConfig(self.n_threads, self.precision, self.device)
                trainer = EnsembleTrainer(config, checkpoint, callbacks or ())
                fitted = fit_ensemble(self, data, splits, trainer, rng, start_time)
                self.__dict__ = fitted.__dict__  # One assignment: Ctrl-C leaves no partial fit.
                if end_task:
                    end_task(dict)
        return self

    @property
    def networks_(self) -> list[Network]:
        """The ensemble's members. Their inputs are the encoded features, not the raw table."""
        return [Network.from_model(model, self.n_threads) for model in self._get_predictor().models]

    @support_dask
    def predict(self, X: Any) -> Array:
        """Predict each row's label or target values.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A frame or an array with the training columns, a dict for one row, or a list of dicts.

        Returns
        -------
        ndarray
            Of shape (n_samples,), or (n_samples, n_targets) for several targets.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from fastmlp import TabularClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> model = TabularClassifier(effort="fast", random_state=0).fit(X, y)
        >>> model.predict(X[[0, 120]])
        array([0, 2])
        """
        return self._get_predictor().predict(X, self.n_threads)

    @support_dask
    def predict_contributions(self, X: Any) -> Array:
        """Return each column's share of each row's prediction, by integrated gradients.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Anything that `predict` takes.

        Returns
        -------
        ndarray of shape (n_samples, n_features + 1) or (n_samples, n_outputs, n_features + 1)
            In the order of `columns_`. The last entry is the baseline: the mean prediction for the
            training rows. A row sums to the prediction, in the target's units, the log-odds of
            `classes_[1]` for two classes, or each class's log-probability for more.

        Examples
        --------
        >>> import numpy as np
        >>> from sklearn.datasets import load_diabetes
        >>> from fastmlp import TabularRegressor
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = TabularRegressor(effort="fast", random_state=0).fit(X, y)
        >>> contributions = model.predict_contributions(X[:5])
        >>> contributions.shape
        (5, 11)
        >>> np.allclose(contributions.sum(axis=1), model.predict(X[:5]))
        True
        """
        return compute_contributions(self._get_predictor(), X, self.n_threads)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate_tabular_parameters(state, self._parameter_constraints))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags

    def _get_predictor(self) -> Predictor:
        if "_predictor" not in self.__dict__:  # The check would cost a tenth of a prediction.
            check_is_fitted(self)
        return self._predictor

    def _get_histories(self) -> list[History]:
        return self.histories_

    def _set_fitted_state(self, predictor: Predictor, histories: list[History]) -> None:
        assert isinstance(predictor.encoding, TableEncoding)
        schema = predictor.encoding.schema
        self._predictor, self.histories_ = predictor, histories
        self.columns_, self.n_features_in_ = schema.columns, len(schema.columns)
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array([column.name for column in schema.columns], object)
        if isinstance(predictor.target, Classes):
            self.classes_ = predictor.target.labels


def fit_ensemble[T: BaseTabular](
    estimator: T,
    data: training_data.TrainingData,
    splits: list[folds.Split],
    trainer: EnsembleTrainer,
    rng: np.random.RandomState,
    start_time: float,
) -> T:
    """Return a copy of `estimator` fitted on encoded `data`. Neither of the two is modified.

    Member i trains on `splits[i % len(splits)]`. `estimator.time_limit` counts from `start_time`,
    a value of `time.monotonic()`.
    """
    target, head, factory, encoding, dataset, fold_indices = data
    is_cross_validated = splits[0][1].inputs is dataset.inputs
    time_limit = estimator.time_limit
    deadline = time_limit and start_time + MEMBER_TIME_FRACTION * time_limit
    with open_progress_bar(estimator.verbose) as report_progress:
        members = train_ensemble(factory, head, splits, trainer, deadline, report_progress, rng)
    refitted = []  # On all rows. The validated members still supply every held-out estimate.
    if is_cross_validated and dataset.row_count <= MAX_TINY_ROW_COUNT:
        refitted = train_ensemble(factory, head, [(dataset, dataset)], trainer, deadline, None, rng)
    final_members = refitted or members
    engine = EngineConfig(estimator.n_threads).open_engine((), [members[0].training])
    for member in members + refitted:
        factory.finalize_model(member.model)
        remove_rounding_errors(member.model)
        if head.loss == "poisson" or (head.loss == "tweedie" and estimator.loss == "tweedie"):
            calibrate_total(member.model, member.training, engine)

    predictor = Predictor(encoding, [member.model for member in final_members], target)
    predictor.baseline = fit_baseline(predictor, _sample_inputs(dataset), estimator.n_threads)
    trainer.callbacks = ()
    outputs = predict_out_of_fold(members, estimator.n_threads)
    importances = compute_importances(members, encoding, estimator.n_threads)
    if isinstance(target, Numbers):
        deadline = time_limit and start_time + (1 + MEMBER_TIME_FRACTION) / 2 * time_limit
        predictor.intervals = fit_intervals(
            factory, members[0].validation, outputs, importances, trainer, deadline, rng, members
        )

    fitted = copy.copy(estimator)
    fitted._set_fitted_state(predictor, [member.history for member in final_members])
    fitted.feature_importances_ = importances
    if is_cross_validated:
        fitted.oof_prediction_ = decode_outputs(target, outputs)
    elif fold_indices is None:  # A streamed file has too many rows.
        fitted.oof_prediction_ = None
    else:  # With X_val, no row of X was held out.
        outputs = np.full((dataset.inputs.shape[0], head.unit_count), np.nan)
        fitted.oof_prediction_ = decode_outputs(target, outputs)
    return fitted


def _sample_inputs(dataset: Dataset) -> Array:
    """Return the inputs of the leading rows, which are random, repeated in proportion to weight."""
    count = min(MAX_BASELINE_ROW_COUNT, 1 + MAX_BASELINE_VALUE_COUNT // dataset.inputs.shape[1])
    rows = np.asarray(dataset.row_indices[:count])
    inputs = dataset.inputs[rows]
    if dataset.weights is None:
        return inputs
    totals = np.cumsum(dataset.weights[rows], dtype=np.float64)
    levels = (np.random.default_rng(0).permutation(len(rows)) + 0.5) / len(rows)
    return inputs[totals.searchsorted(levels * totals[-1])]
