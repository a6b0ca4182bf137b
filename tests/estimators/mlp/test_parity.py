"""The same seed and data give the model that scikit-learn gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network

from fastmlp import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.RandomState(0)
X = rng.normal(size=(130, 6)) * (rng.uniform(size=(130, 6)) < 0.7)
SIGNAL = X @ rng.normal(size=(6, 3)) / 2
WEIGHTS = rng.uniform(0.1, 3, size=130)
TASKS = {
    "binary": (MLPClassifier, np.where(SIGNAL[:, 0] > 0.3, "yes", "no").astype(object), {}),
    "multiclass": (MLPClassifier, 5 * SIGNAL.argmax(axis=1), {}),
    "multilabel": (MLPClassifier, (SIGNAL > 0).astype(int), {}),
    "one target": (MLPRegressor, SIGNAL[:, 0], {}),
    "three targets": (MLPRegressor, SIGNAL, {}),
    "poisson": (MLPRegressor, rng.poisson(np.exp(SIGNAL[:, :2] / 2)), {"loss": "poisson"}),
}
# At this rate the accuracy soon exceeds chance. Below that, the loss decides, unlike scikit-learn.
EARLY_STOPPING = {
    "early_stopping": True,
    "validation_fraction": 0.3,
    "learning_rate_init": 0.05,
    "max_iter": 20,
}
OPTIONS = [
    {},
    {"activation": "logistic", "alpha": 0.5, "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3},
    {"activation": "tanh", "shuffle": False, "learning_rate": "invscaling"},
    {"activation": "identity", "hidden_layer_sizes": (), "batch_size": "auto"},
    {"solver": "sgd"},
    {"solver": "sgd", "momentum": 0},
    {"solver": "sgd", "nesterovs_momentum": False},
    {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.3},
    {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 1, "max_iter": 40},
    {"tol": 0.05, "n_iter_no_change": 2, "max_iter": 40},
    EARLY_STOPPING | {"n_iter_no_change": 3},
]
parametrize_tasks = pytest.mark.parametrize("task", TASKS)


def create_model_pair(task, **options):
    estimator_class, y, task_options = TASKS[task]
    defaults = {"hidden_layer_sizes": (9, 5), "max_iter": 5, "batch_size": 32, "random_state": 3}
    options = defaults | {"learning_rate_init": 0.01} | task_options | options
    return (
        estimator_class(**options),
        getattr(neural_network, estimator_class.__name__)(**options),
        y,
    )


def assert_same_predictions(model, reference):
    method = "predict_proba" if hasattr(reference, "predict_proba") else "predict"
    assert_allclose(getattr(model, method)(X), getattr(reference, method)(X), atol=1e-8)
    if method != "predict":
        assert_array_equal(model.predict(X), reference.predict(X), strict=True)


def assert_same_model(model, reference):
    for name, expected in vars(reference).items():
        if name.startswith("_") or not name.endswith("_"):
            continue
        actual = getattr(model, name)
        if name in ("coefs_", "intercepts_"):
            for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
                assert_allclose(actual_tensor, expected_tensor, atol=1e-8, strict=True)
        elif expected is None or name in ("classes_", "out_activation_"):
            assert_array_equal(actual, expected, err_msg=name)
        else:
            assert_allclose(actual, expected, atol=1e-8, err_msg=name)
    assert_same_predictions(model, reference)


@parametrize_tasks
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_fit(task, options):
    model, reference, y = create_model_pair(task, **options)
    assert_same_model(model.fit(X, y), reference.fit(X, y))


@parametrize_tasks
@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("convert", [np.asfortranarray, sparse.csr_array, sparse.csc_matrix])
def test_weighted_fit(task, early_stopping, convert):
    """With one batch per epoch, the batch's mean weight is the data's."""
    options = EARLY_STOPPING | {
        "early_stopping": early_stopping,
        "alpha": 0.1,
        "batch_size": "auto",
    }
    model, reference, y = create_model_pair(task, **options)
    assert_same_model(model.fit(convert(X), y, WEIGHTS), reference.fit(convert(X), y, WEIGHTS))


@parametrize_tasks
def test_mini_batches_with_a_constant_weight(task):
    model, reference, y = create_model_pair(task, alpha=0.1)
    weights = np.full(len(X), 2.5)
    assert_same_model(model.fit(X, y, weights), reference.fit(X, y, weights))


@parametrize_tasks
@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "learning_rate": "invscaling"}], ids=str)
def test_partial_fit(task, options):
    model, reference, y = create_model_pair(task, shuffle=False, **options)
    classes = np.unique(y) if y.ndim == 1 else range(3)
    kwargs = {"classes": list(classes)} if isinstance(model, MLPClassifier) else {}
    for estimator in (model, reference):
        for rows in np.array_split(np.arange(130), 3):
            estimator.partial_fit(X[rows], y[rows], **kwargs)
    assert_same_model(model, reference)


@pytest.mark.parametrize("task", [task for task in TASKS if task != "three targets"])
def test_first_lbfgs_iterations(task):
    model, reference, y = create_model_pair(task, solver="lbfgs", activation="tanh", alpha=0.1)
    assert_same_model(model.fit(X, y, WEIGHTS), reference.fit(X, y, WEIGHTS))


def test_verbose_prints_the_same_lines(capsys):
    model, reference, y = create_model_pair(
        "binary", verbose=True, early_stopping=True, n_iter_no_change=1, tol=1
    )
    reference.fit(X, y)
    expected = capsys.readouterr().out
    model.fit(X, y)
    assert capsys.readouterr().out == expected


@parametrize_tasks
def test_from_sklearn_predicts_and_continues_training(task):
    model, reference, y = create_model_pair(task, solver="sgd", momentum=0, shuffle=False)
    model = type(model).from_sklearn(reference.fit(X, y))
    assert_same_model(model, reference)
    assert_same_model(model.partial_fit(X, y), reference.partial_fit(X, y))


@parametrize_tasks
def test_to_sklearn_predicts_and_continues_training(task):
    model, _, y = create_model_pair(task, solver="sgd", momentum=0, shuffle=False)
    reference = model.fit(X, y).to_sklearn()
    assert type(reference).__module__.startswith("sklearn")
    assert_same_predictions(model, reference)
    assert_same_predictions(model.partial_fit(X, y), reference.partial_fit(X, y))


def test_to_sklearn_folds_in_the_scaling():
    options = {"loss": "huber", "solver": "adamw", "learning_rate": "cosine", "dropout": 0.1}
    model = MLPRegressor(standardize=True, max_iter=3, **options).fit(3 * X + 1, 9 * SIGNAL + 50)
    reference = model.to_sklearn()
    assert_same_predictions(model, reference)
    reference.partial_fit(X, SIGNAL)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"residual": True}, "residual"),
        ({"activation": "gelu"}, "gelu"),
        ({"activation": ["relu", "tanh"]}, "all hidden layers"),
        ({"output_activation": "softplus"}, "softplus"),
    ],
)
def test_to_sklearn_rejects_unsupported_architectures(options, message):
    model = MLPRegressor(hidden_layer_sizes=(3, 3), max_iter=1, **options).fit(X, SIGNAL)
    with pytest.raises(ValueError, match=message):
        model.to_sklearn()


def test_from_sklearn_rejects_wrong_class_and_unfitted_models():
    with pytest.raises(TypeError, match="MLPClassifier"):
        MLPClassifier.from_sklearn(neural_network.MLPRegressor())
    with pytest.raises(ValueError, match="not fitted"):
        MLPRegressor.from_sklearn(neural_network.MLPRegressor())
