"""A faster `sklearn.neural_network.MLPClassifier`, with more options."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastmlp.estimators.lazy import ClassifierMixin, support_dask
from fastmlp.estimators.mlp.base import BaseMLP, check_stochastic_solver
from fastmlp.estimators.mlp.options import CONSTRAINTS
from fastmlp.estimators.mlp.prediction import predict_in_blocks
from fastmlp.estimators.parameters import CLASS_WEIGHT_CONSTRAINT, store_parameters
from fastmlp.estimators.targets import convert_target, describe_classes
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes


class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multilayer perceptron that minimises cross-entropy, for single-label or multilabel y.

    It has every parameter, method and fitted attribute of scikit-learn's class of this name, with
    the same meaning. The parameters from `class_weight` on are additions.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
        The units in each hidden layer.
    activation : str or list of str, default="relu"
        "identity", "logistic", "tanh", "relu", "leaky_relu", "elu", "selu", "gelu", "silu", "mish"
        or "softplus". A list has one for each hidden layer.
    solver : {"adam", "adamw", "sgd", "lbfgs"}, default="adam"
        The optimiser.
    alpha : float, default=0.0001
        The L2 penalty, which is divided by the number of rows in a batch.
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
    class_weight : dict, "balanced" or None, default=None
        A factor on the weight of each class's rows.
    dropout : float or list of float, default=0.0
        The fraction of each hidden layer's units that a training step drops.
    weight_decay : float, default=0.01
        With "adamw", each step shrinks the weights by this times the learning rate.
    residual : bool, default=False
        Add a skip connection to each hidden layer after the first, for deep networks.
    frozen_layers : list of int or None, default=None
        Indices into `coefs_` of the layers whose weights and biases are not updated, for
        fine-tuning with `warm_start` or `partial_fit`. Any scaling is then frozen too.
    standardize : bool, default=False
        Scale each input to mean 0 and variance 1. Sparse input is scaled but not centred.
    scoring : str, callable or None, default=None
        How validation rows are scored: a scikit-learn scorer, "loss", or by default accuracy.
    precision : {"float64", "float32", "bfloat16"} or None, default=None
        By default, that of X.
    n_threads : int or None, default=None
        The maximum thread count. The model does not depend on it.
    device : {"cpu", "gpu"}, default="cpu"
        Where to train. "gpu" needs the `gpu` extra. The fitted model needs no GPU.
    checkpoint : path or None, default=None
        A file that `fit` updates periodically and deletes on completion. If the process is killed,
        the same call resumes from it and gives the same weights. Not for "lbfgs".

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
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of `predict_proba`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastmlp import MLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MLPClassifier((8,), solver="lbfgs", standardize=True, random_state=0).fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    loss = "log_loss"
    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "class_weight": CLASS_WEIGHT_CONSTRAINT,
    }

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str | Sequence[str] = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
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
        class_weight: dict[Any, float] | str | None = None,
        dropout: float | Sequence[float] = 0.0,
        weight_decay: float = 0.01,
        residual: bool = False,
        frozen_layers: Sequence[int] | None = None,
        standardize: bool = False,
        scoring: Any = None,
        precision: str | None = None,
        n_threads: int | None = None,
        device: str = "cpu",
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        store_parameters(self, locals())

    @available_if(check_stochastic_solver)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows. Only for the stochastic solvers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the loss.
        classes : array-like of shape (n_classes,), default=None
            All classes. Required in the first call.

        Returns
        -------
        Self
            The fitted estimator.

        Examples
        --------
        >>> from fastmlp import MLPClassifier
        >>> MLPClassifier().partial_fit([[0], [1]], [0, 1], classes=[0, 1, 2]).classes_
        array([0, 1, 2])
        """
        if self.class_weight == "balanced":
            raise ValueError(
                "partial_fit does not support class_weight='balanced'. Pass a dict, such as the "
                "result of sklearn.utils.compute_class_weight on a sample."
            )
        labels = _resolve_labels(classes, getattr(self, "classes_", None))
        return self._partial_fit(X, y, sample_weight, labels)

    @support_dask
    def predict(self, X: Any) -> Array:
        """Predict each row's label.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray
            Of shape (n_samples,), or for a multilabel target (n_samples, n_labels) of 0 and 1.

        Examples
        --------
        >>> from fastmlp import MLPClassifier
        >>> model = MLPClassifier(solver="lbfgs", random_state=0).fit([[0], [1]], ["no", "yes"])
        >>> model.predict([[1], [0]]).tolist()
        ['yes', 'no']
        """
        return predict_in_blocks(self, X, Classes.decode)

    @support_dask
    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each of `classes_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray
            Of shape (n_samples, n_classes).

        Examples
        --------
        >>> from fastmlp import MLPClassifier
        >>> model = MLPClassifier(solver="lbfgs", random_state=0).fit([[0], [1]], ["no", "yes"])
        >>> model.predict_proba([[1]]).round(2)
        array([[0., 1.]])
        """
        return predict_in_blocks(self, X, Classes.compute_probabilities)

    @support_dask
    def predict_log_proba(self, X: Any) -> Array:
        """Return the natural logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray
            Of shape (n_samples, n_classes).

        Examples
        --------
        >>> from fastmlp import MLPClassifier
        >>> model = MLPClassifier(solver="lbfgs", random_state=0).fit([[0], [1]], ["no", "yes"])
        >>> model.predict_log_proba([[1]]).shape
        (1, 2)
        """
        probabilities = self.predict_proba(X)
        return np.log(probabilities, out=probabilities)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _resolve_labels(classes: Any, fitted_labels: Any) -> Array:
    """Return the labels for `partial_fit`. `classes` must agree with any `fitted_labels`."""
    if classes is None:
        if fitted_labels is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return np.asarray(fitted_labels)
    values = convert_target(classes if hasattr(classes, "__array__") else list(classes)).ravel()
    if fitted_labels is None:
        return describe_classes(values, len(values)).labels
    labels = np.asarray(fitted_labels)
    if set(values) != set(labels):
        raise ValueError(
            f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {labels!r}"
        )
    return labels
