"""A faster `sklearn.neural_network.MLPRegressor`, with more options."""

import os
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if

from fastmlp.engines.jacobian import compute_jacobian
from fastmlp.estimators.lazy import RegressorMixin, support_dask
from fastmlp.estimators.mlp.base import BaseMLP, check_stochastic_solver
from fastmlp.estimators.mlp.options import ACTIVATION, CONSTRAINTS, DEFAULT_ALPHA
from fastmlp.estimators.mlp.prediction import map_encoded_blocks, predict_in_blocks
from fastmlp.estimators.parameters import NON_NEGATIVE, POSITIVE, store_parameters
from fastmlp.model.losses import LOSS_NAMES
from fastmlp.model.primitives import Array
from fastmlp.predictor import Numbers
from fastmlp.tables.scaling import Scaling
from fastmlp.training.settings import SOLVERS


class MLPRegressor(RegressorMixin, BaseMLP):
    """A multilayer perceptron that predicts one or several numeric targets.

    It has every parameter, method and fitted attribute of scikit-learn's class of this name, with
    the same meaning. The parameters from `huber_delta` on are additions.

    Parameters
    ----------
    loss : str, default="squared_error"
        "squared_error", "poisson", "absolute_error", "huber" or "quantile".
    hidden_layer_sizes : int or sequence of int, default=(100,)
        The units in each hidden layer.
    activation : str or list of str, default="relu"
        "identity", "logistic", "tanh", "relu", "leaky_relu", "elu", "selu", "gelu", "silu", "mish"
        or "softplus". A list has one for each hidden layer.
    solver : {"adam", "adamw", "sgd", "lbfgs", "lm"}, default="adam"
        "lm" is Levenberg-Marquardt, for a precise fit of a smooth function with squared error and
        up to 5,000 parameters. Its `tol` is relative to the loss, and its default `precision` is
        "float64".
    alpha : float or "auto", default=0.0001
        The L2 penalty. With "lm", "auto" chooses it by maximising the evidence, and the default
        value means "auto", because a penalty of 0.0001 would limit the precision.
    batch_size : int or "auto", default="auto"
        Rows in each step of a stochastic solver. "auto" is min(200, n_samples).
    learning_rate : {"constant", "invscaling", "adaptive", "cosine"}, default="constant"
        The schedule. "invscaling" and "adaptive" apply to "sgd". "cosine" decays to 0 over
        `max_iter` epochs with any stochastic solver, and only `early_stopping=True` ends it sooner.
    learning_rate_init : float, default=0.001
        The initial learning rate.
    power_t : float, default=0.5
        The exponent of "invscaling".
    max_iter : int, default=200
        The maximum number of epochs, or of iterations for a full-batch solver.
    shuffle : bool, default=True
        Whether each epoch has a new row order.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the row order, dropout and the validation split.
    tol : float, default=1e-4
        The smallest change of the loss or score that counts as an improvement.
    verbose : bool, default=False
        Whether to print progress.
    warm_start : bool, default=False
        Whether `fit` starts from the previous fit's weights.
    momentum : float, default=0.9
        The momentum of "sgd".
    nesterovs_momentum : bool, default=True
        Whether that momentum is Nesterov's.
    early_stopping : bool, default=False
        Whether to stop by the validation score, and restore the best epoch.
    validation_fraction : float, default=0.1
        The fraction of rows that `early_stopping` holds out.
    beta_1 : float, default=0.9
        The decay rate of Adam's first moment.
    beta_2 : float, default=0.999
        The decay rate of Adam's second moment.
    epsilon : float, default=1e-8
        The term added to Adam's denominator.
    n_iter_no_change : int, default=10
        Training stops after more than this many epochs without an improvement.
    max_fun : int, default=15000
        The maximum number of loss evaluations of "lbfgs".
    huber_delta : float, default=1.0
        The absolute error at which the Huber loss changes from quadratic to linear. With
        `standardize=True` its unit is the standard deviation of the target.
    quantile : float, default=0.5
        The quantile that the "quantile" loss predicts.
    output_activation : str or None, default=None
        Any of the hidden layers' activations, or "exp". By default "identity", or for the Poisson
        loss "exp".
    dropout : float or list of float, default=0.0
        The fraction of each hidden layer's units that a training step drops.
    weight_decay : float, default=0.01
        With "adamw", each step shrinks the weights by this times the learning rate.
    residual : bool, default=False
        Add a skip connection to each hidden layer after the first, for deep networks.
    frozen_layers : list of int or None, default=None
        Indices into `coefs_` of the layers whose weights and biases are not updated, for
        fine-tuning with `warm_start` or `partial_fit`. Any scaling is then frozen too.
    standardize : bool or None, default=None
        Scale the inputs and the targets. Targets are centred only for an identity output, and not
        scaled for a bounded one. Predictions stay in the targets' own units. None is True for "lm"
        and False for the other solvers, and keeps the choice of an already trained network.
    scoring : str, callable or None, default=None
        How validation rows are scored: a scikit-learn scorer or "loss". By default R², or "loss"
        for the absolute, Huber and quantile losses.
    precision : {"float64", "float32", "bfloat16"} or None, default=None
        By default, that of X.
    n_threads : int or None, default=None
        The maximum thread count. The model does not depend on it.
    device : {"cpu", "gpu"}, default="cpu"
        Where to train. "gpu" needs the `gpu` extra. The fitted model needs no GPU.
    checkpoint : path or None, default=None
        A file that `fit` updates periodically and deletes on completion. If the process is killed,
        the same call resumes from it and gives the same weights. Not for "lbfgs" or "lm".

    Attributes
    ----------
    coefs_ : list of ndarray
        Each layer's weights, (units in, units out). They are writable.
    intercepts_ : list of ndarray
        Each layer's biases. They are writable.
    loss_, best_loss_ : float
        The last and the lowest training loss.
    loss_curve_ : list of float
        The training loss by epoch.
    validation_scores_, validation_loss_curve_ : list of float or None
        The validation score and loss by epoch.
    best_validation_score_ : float or None
        The score of the epoch that early stopping kept.
    n_iter_, t_ : int
        The number of epochs, and of rows trained on.
    n_features_in_, n_layers_, n_outputs_ : int
        The counts of inputs, of layers including the input, and of outputs.
    feature_names_in_ : ndarray of str
        Only if X had column names.
    out_activation_ : str
        The output layer's activation.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmlp import MLPRegressor
    >>> X = np.linspace(0, 3, 50)[:, None]
    >>> model = MLPRegressor(hidden_layer_sizes=5, activation="tanh", solver="lm", random_state=0)
    >>> model.fit(X, X[:, 0] ** 2).predict([[1.5]]).round(2)
    array([2.25])
    """

    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "loss": [StrOptions(set(LOSS_NAMES) - {"cross_entropy", "gamma", "tweedie"})],
        "solver": [StrOptions(set(SOLVERS))],
        "alpha": [NON_NEGATIVE, StrOptions({"auto"})],
        "standardize": ["boolean", None],
        "huber_delta": [POSITIVE],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
        "output_activation": [ACTIVATION, None],
    }

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str | Sequence[str] = "relu",
        *,
        solver: str = "adam",
        alpha: float | str = DEFAULT_ALPHA,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        huber_delta: float = 1.0,
        quantile: float = 0.5,
        output_activation: str | None = None,
        dropout: float | Sequence[float] = 0.0,
        weight_decay: float = 0.01,
        residual: bool = False,
        frozen_layers: Sequence[int] | None = None,
        standardize: bool | None = None,
        scoring: Any = None,
        precision: str | None = None,
        n_threads: int | None = None,
        device: str = "cpu",
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        store_parameters(self, locals())

    @available_if(check_stochastic_solver)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. Only for the stochastic solvers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from fastmlp import MLPRegressor
        >>> MLPRegressor().partial_fit([[0], [1]], [0, 1]).partial_fit([[2]], [2]).t_
        3
        """
        return self._partial_fit(X, y, sample_weight, labels=None)

    @property
    def alpha_(self) -> float:
        """After a fit with solver="lm": the penalty that it chose, or was given."""
        if self._predictor is None or self._predictor.posterior is None:
            raise AttributeError("alpha_ is set by a fit with solver='lm'.")
        return self._predictor.posterior.alpha

    def predict(self, X: Any, *, return_std: bool = False) -> Any:
        """Predict the targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        return_std : bool, default=False
            Also return the standard deviation of a new measurement, which includes the noise and
            grows away from the training rows. It needs a fit with solver="lm".

        Returns
        -------
        y : ndarray
            Of shape (n_samples,) for one target, or (n_samples, n_targets).
        std : ndarray
            Of the same shape. Only with `return_std`.

        Examples
        --------
        >>> import numpy as np
        >>> from fastmlp import MLPRegressor
        >>> X = np.linspace(0, 3, 50)[:, None]
        >>> model = MLPRegressor(hidden_layer_sizes=5, activation="tanh", solver="lm")
        >>> model = model.set_params(random_state=0).fit(X, np.sin(X[:, 0]))
        >>> y, std = model.predict([[1.5], [6.0]], return_std=True)
        >>> print(y[0].round(3), std[0] < 0.001, std[1] > 0.5)
        0.997 True True
        """
        mean = self._predict_mean(X)
        return (mean, self._predict_std(X)) if return_std else mean

    def jacobian(self, X: Any) -> Array:
        """Compute the derivative of each prediction by each input, in the units of X and y.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray
            Of shape (n_samples, n_targets, n_features).

        Examples
        --------
        >>> from fastmlp import MLPRegressor
        >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [0, 1])
        >>> model.jacobian([[0.2], [0.7]]).shape
        (2, 1, 1)
        """
        predictor = self._get_predictor()
        jacobian = map_encoded_blocks(self, X, partial(compute_jacobian, predictor.models[0]))
        if isinstance(predictor.encoding, Scaling):
            jacobian /= predictor.encoding.scale
        if isinstance(predictor.target, Numbers) and predictor.target.scaling:
            jacobian *= predictor.target.scaling.scale[:, None]
        return jacobian

    @support_dask
    def _predict_mean(self, X: Any) -> Array:
        return predict_in_blocks(self, X, Numbers.decode)

    @support_dask
    def _predict_std(self, X: Any) -> Array:
        predictor = self._get_predictor()
        model, posterior = predictor.models[0], predictor.posterior
        if posterior is None or not posterior.describes_model(model):
            raise ValueError(
                "return_std=True needs the weights of a fit with solver='lm', unchanged since. "
                "Fit with solver='lm'; warm_start=True continues from the current weights."
            )
        std = map_encoded_blocks(self, X, partial(posterior.compute_std, model))
        if isinstance(predictor.target, Numbers) and predictor.target.scaling:
            std *= predictor.target.scaling.scale
        return Numbers().decode(std)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags
