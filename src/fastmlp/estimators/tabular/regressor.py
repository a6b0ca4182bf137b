"""An ensemble regressor for raw tables."""

import os
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, ClassVar

from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from fastmlp.estimators.lazy import RegressorMixin, support_dask
from fastmlp.estimators.parameters import store_parameters
from fastmlp.estimators.tabular.base import BaseTabular
from fastmlp.estimators.tabular.jacobian import compute_table_jacobian
from fastmlp.estimators.tabular.objective import REGRESSION_LOSSES
from fastmlp.model.primitives import Array


class TabularRegressor(RegressorMixin, BaseTabular):
    """An ensemble of networks that predicts one or several numbers from a raw table.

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
        With 1, the prediction never falls when that column rises and the others stay the same. With
        -1 it never rises.
    loss : {"squared_error", "absolute_error", "poisson", "gamma", "tweedie"}
        The first, the default, predicts the mean, and the second the median. The last three predict
        a positive mean: of counts or rates, of amounts above 0, and of amounts that are often 0.
        For a rate, pass the exposure as `sample_weight`.
    power : float, default=1.5
        Of the Tweedie variance function, between 1 and 2.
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
    oof_prediction_ : ndarray shaped like y
        Each training row's prediction from a member that did not train on it, or else NaN. After a
        streamed fit it is None.

    Examples
    --------
    >>> import polars as pl
    >>> from fastmlp import TabularRegressor
    >>> X = pl.DataFrame({"town": ["Oslo", "Bergen"] * 100, "area": range(20, 220)})
    >>> model = TabularRegressor(effort="fast", random_state=0).fit(X, 20 * X["area"])
    >>> [column.use for column in model.columns_]
    ['category', 'number']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseTabular._parameter_constraints,
        "loss": [StrOptions(set(REGRESSION_LOSSES))],
        "power": [Interval(Real, 1, 2, closed="neither")],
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
        loss: str = "squared_error",
        power: float = 1.5,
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
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return bounds that contain the target for about `coverage` of in-distribution rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Anything that `predict` takes.
        coverage : float, default=0.9
            Above 0 and below 1.

        Returns
        -------
        ndarray
            Shaped like `predict`, with a last axis for the lower and the upper bound. These are
            two central quantiles, widened if necessary to contain the prediction.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastmlp import TabularRegressor
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = TabularRegressor(effort="fast", random_state=0).fit(X, y)
        >>> model.predict_interval(X[:5], coverage=0.8).shape
        (5, 2)
        """
        return self._get_predictor().predict_interval(X, coverage, self.n_threads)

    @support_dask
    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9)) -> Array:
        """Return quantiles of each row's target. They never cross.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Anything that `predict` takes.
        quantiles : list of float, default=(0.1, 0.5, 0.9)
            Each above 0 and below 1.

        Returns
        -------
        ndarray
            Shaped like `predict`, with a last axis for `quantiles`.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastmlp import TabularRegressor
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = TabularRegressor(effort="fast", random_state=0).fit(X, y)
        >>> low, median, high = model.predict_quantiles(X, [0.1, 0.5, 0.9]).T
        >>> bool((low < median).all() and (median < high).all())
        True
        """
        return self._get_predictor().predict_quantiles(X, quantiles, self.n_threads)

    def jacobian(self, X: Any) -> Array:
        """Compute the derivative of each prediction by each column, in their own units.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A frame or an array with the training columns, a dict for one row, or a list of dicts.

        Returns
        -------
        ndarray
            Of shape (n_samples, n_targets, n_features). It is NaN for categories, dates, text and
            vectors, and 0 for a missing value or an unused column.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastmlp import TabularRegressor
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = TabularRegressor(effort="fast", random_state=0).fit(X, y)
        >>> model.jacobian(X[:5]).shape
        (5, 1, 10)
        """
        return compute_table_jacobian(self._get_predictor(), X, self.n_threads)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
