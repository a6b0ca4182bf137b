"""An ensemble classifier for raw tables."""

import os
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import numpy as np

from fastmlp.estimators.lazy import ClassifierMixin, support_dask
from fastmlp.estimators.parameters import CLASS_WEIGHT_CONSTRAINT, store_parameters
from fastmlp.estimators.tabular.base import BaseTabular
from fastmlp.estimators.targets import decode_outputs
from fastmlp.model.primitives import Array


class TabularClassifier(ClassifierMixin, BaseTabular):
    """An ensemble of networks that predicts a label from a raw table.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default="balanced"
        How much time to spend on accuracy.
    preset : {"tuned", "plain"}, default="tuned"
        "plain" is one textbook network on standardised numbers and one-hot categories: (128, 128),
        "relu", "adam" at a rate of 0.002 (0.01 for "sgd"), 100 epochs. It ignores `effort`.
    time_limit : float, default=None
        Seconds for the whole fit. The schedule is shortened to end in time. Not with `checkpoint`.
    categorical : list of names or indices, default=None
        Columns whose numbers are codes.
    ignore : list of names or indices, default=None
        Columns to exclude.
    time_column : name or index, default=None
        The column that orders the rows in time. Members then hold out whole periods.
    monotonic_cst : dict of name or index to {-1, 0, 1}, or one value per column, default=None
        With 1, the probability of `classes_[1]` never falls when that column rises and the others
        stay the same. With -1 it never rises. Only for two classes.
    class_weight : dict, "balanced" or None, default=None
        A factor on the weight of each class's rows. It biases the probabilities accordingly.
    hidden_layer_sizes : sequence of int, default=None
        The units in each hidden layer. From here to `n_estimators`, None keeps the preset's value.
    activation : str, default=None
        The activation of the hidden layers.
    solver : str, default=None
        "sgd", "adam", "adamw" or "lbfgs".
    learning_rate : float, default=None
        The learning rate, before the schedule.
    weight_decay : float, default=None
        The strength of the weight decay.
    dropout : float, default=None
        The fraction of hidden units that a training step drops.
    batch_size : int, default=None
        Rows in each step.
    epochs : int, default=None
        The maximum for each member, which keeps its best epoch.
    n_estimators : int, default=None
        The number of members, in place of the preset's.
    precision : {"float64", "float32", "bfloat16"}, default="float32"
        The floating-point type of training.
    n_threads : int or None, default=None
        The maximum thread count. The model does not depend on it.
    device : {"cpu", "gpu"}, default="cpu"
        Where to train. "gpu" needs the `gpu` extra. The fitted model needs no GPU.
    random_state : int, RandomState or None, default=None
        Seeds the folds, the weights, the row order and dropout.
    verbose : bool, default=False
        Whether to show a progress bar.
    checkpoint : path or None, default=None
        A file that `fit` updates periodically and deletes on completion. If the process is killed,
        the same call resumes from it and gives the same weights. Not for "lbfgs".

    Attributes
    ----------
    columns_ : tuple of Column
        Each column's `name`, `type` and `use`, which says how it was treated or why it was not.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's fraction of the increase in validation error when it is shuffled.
    histories_ : list of History
        Each member's `loss` and `validation_loss` by epoch.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str
        Only if X had column names.
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of `predict_proba`.
    oof_prediction_ : ndarray of shape (n_samples, n_classes)
        Each training row's probabilities from a member that did not train on it, or else NaN. After
        a streamed fit it is None.

    Examples
    --------
    >>> import polars as pl
    >>> from fastmlp import TabularClassifier
    >>> X = pl.DataFrame({"plan": ["free", "paid"] * 50, "age": range(100)})
    >>> model = TabularClassifier(effort="fast", random_state=0).fit(X, ["left", "stayed"] * 50)
    >>> model.predict({"plan": "paid", "age": None}).tolist()
    ['stayed']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseTabular._parameter_constraints,
        "class_weight": CLASS_WEIGHT_CONSTRAINT,
    }

    def __init__(
        self,
        *,
        effort: str = "balanced",
        preset: str = "tuned",
        time_limit: float | None = None,
        categorical: Sequence[Hashable] | None = None,
        ignore: Sequence[Hashable] | None = None,
        time_column: Hashable | None = None,
        monotonic_cst: dict[Hashable, int] | Sequence[int] | None = None,
        class_weight: Any = None,
        hidden_layer_sizes: Sequence[int] | None = None,
        activation: str | None = None,
        solver: str | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        epochs: int | None = None,
        n_estimators: int | None = None,
        dropout: float | None = None,
        batch_size: int | None = None,
        precision: str = "float32",
        n_threads: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        store_parameters(self, locals())

    @support_dask
    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each of `classes_`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A frame or an array with the training columns, a dict for one row, or a list of dicts.

        Returns
        -------
        ndarray
            Of shape (n_samples, n_classes): the mean over the members.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from fastmlp import TabularClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> model = TabularClassifier(effort="fast", random_state=0).fit(X, y)
        >>> model.predict_proba(X[:1]).round()
        array([[1., 0., 0.]])
        """
        predictor = self._get_predictor()
        return decode_outputs(predictor.target, predictor.compute_outputs(X, self.n_threads))

    def predict_log_proba(self, X: Any) -> Array:
        """Return the natural logarithm of `predict_proba`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A frame or an array with the training columns, a dict for one row, or a list of dicts.

        Returns
        -------
        ndarray
            Of shape (n_samples, n_classes).

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from fastmlp import TabularClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> model = TabularClassifier(effort="fast", random_state=0).fit(X, y)
        >>> model.predict_log_proba(X[:1]).shape
        (1, 3)
        """
        return np.log(self.predict_proba(X))
