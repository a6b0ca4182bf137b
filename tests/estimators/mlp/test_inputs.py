"""Invalid input raises a specific error and preserves state. Large input is not copied."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastmlp import MLPClassifier, MLPRegressor
from fastmlp.estimators.mlp import prediction

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.RandomState(2).normal(size=(60, 3))
y = X.argmax(axis=1)
parametrize_estimators = pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])


def fit_mlp(estimator_class, **options):
    return estimator_class(hidden_layer_sizes=6, max_iter=3, random_state=0, **options).fit(X, y)


def replace_last_row(values, value):
    values = values.astype(float)
    values[-1] = value
    return values


INVALID_ROWS = {
    "NaN": replace_last_row(X, np.nan),
    "infinity": replace_last_row(X, np.inf),
    "contains NaN": sparse.csr_array(replace_last_row(X, np.nan)),
    "X contains NaN": replace_last_row(np.tile(X, (40, 1)), np.nan),
    "0 sample": X[:0],
    "2D array": X[:, 0],
    "2 features": X[:, :2],
    "could not convert": np.full(X.shape, "a"),
}
INVALID_DATA = {
    message: (rows, np.resize(y, rows.shape[0])) for message, rows in INVALID_ROWS.items()
} | {
    "y contains NaN": (X, replace_last_row(y, np.nan)),
    "inconsistent numbers": (X, y[1:]),
    "sample_weight contains NaN": (X, y, replace_last_row(y, np.nan)),
    "negative": (X, y, replace_last_row(y, -1)),
    "X has 60 rows": (X, y, y[1:]),
}


def assert_state_equal(mlp, snapshot):
    assert (mlp.loss_curve_, mlp.t_, mlp.n_iter_) == (
        snapshot.loss_curve_,
        snapshot.t_,
        snapshot.n_iter_,
    )
    assert_array_equal(mlp.coefs_[0], snapshot.coefs_[0])
    mlp.set_params(**snapshot.get_params())
    assert_array_equal(mlp.partial_fit(X, y).coefs_[0], snapshot.partial_fit(X, y).coefs_[0])


@parametrize_estimators
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("message", INVALID_DATA)
def test_invalid_data_raises_and_preserves_state(estimator_class, method, message):
    mlp = fit_mlp(estimator_class, warm_start=message == "2 features")
    snapshot = copy.deepcopy(mlp)
    with pytest.raises(ValueError, match=message):
        getattr(mlp, method)(*INVALID_DATA[message])
    assert_state_equal(mlp, snapshot)


@parametrize_estimators
def test_fit_needs_a_positive_weight(estimator_class):
    mlp = fit_mlp(estimator_class)
    snapshot = copy.deepcopy(mlp)
    with pytest.raises(ValueError, match="weight is zero"):
        mlp.fit(X, y, 0 * y)
    assert_state_equal(mlp, snapshot)


@parametrize_estimators
@pytest.mark.parametrize("message", INVALID_ROWS)
def test_predict_rejects_invalid_rows(estimator_class, message):
    with pytest.raises(ValueError, match=message):
        fit_mlp(estimator_class).predict(INVALID_ROWS[message])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("estimator_class", "options", "message"),
    [
        (MLPClassifier, {"solver": "newton"}, "'solver' parameter"),
        (MLPClassifier, {"activation": ["rleu"]}, "activation 'rleu'"),
        (MLPClassifier, {"activation": ["relu", "relu"]}, "one entry per hidden layer: 1, not 2"),
        (MLPClassifier, {"dropout": [1.0]}, "dropout must be.*below 1"),
        (MLPClassifier, {"hidden_layer_sizes": (0,)}, "must be > 0"),
        (MLPClassifier, {"hidden_layer_sizes": 7, "warm_start": True}, "cannot change"),
        (MLPClassifier, {"standardize": True, "warm_start": True}, "cannot change"),
        (MLPClassifier, {"class_weight": {0: -1}}, "not negative"),
        (MLPClassifier, {"class_weight": dict.fromkeys(range(3), 0)}, "weight of zero"),
        (MLPRegressor, {"precision": "float16"}, "'precision' parameter"),
        (MLPRegressor, {"loss": "poisson", "output_activation": "relu"}, "needs the output"),
    ],
)
def test_invalid_parameters_raise_and_preserve_state(method, estimator_class, options, message):
    mlp = fit_mlp(estimator_class).partial_fit(X, y)
    snapshot = copy.deepcopy(mlp)
    with pytest.raises(ValueError, match=message):
        getattr(mlp.set_params(**options), method)(X, y)
    assert_state_equal(mlp, snapshot)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_mlp(MLPRegressor, solver="lbfgs", dropout=0.1), "exact gradient"),
        (lambda: fit_mlp(MLPRegressor, early_stopping=True, scoring="r3"), "'scoring' parameter"),
        (lambda: fit_mlp(MLPRegressor).fit(X, y, X_val=X), "both X_val and y_val"),
        (lambda: fit_mlp(MLPRegressor).fit(X, y, X_val=X[:, :2], y_val=y), "2 features"),
        (lambda: fit_mlp(MLPRegressor).partial_fit(X, X), "3 targets, but the network has 1"),
        (lambda: fit_mlp(MLPRegressor).fit(X, np.full(60, "a")), "must be numeric"),
        (lambda: fit_mlp(MLPRegressor).hidden_activations(X, layer=1), "layer=1 is out of range"),
        (lambda: MLPRegressor(loss="poisson").fit(X, -y), "needs y >= 0"),
        (lambda: MLPRegressor(learning_rate="cosine").partial_fit(X, y), "learning_rate='cosine'"),
        (lambda: MLPClassifier().partial_fit(X, y), "classes must be passed"),
        (lambda: MLPClassifier().fit(X, X[:, 0]), "Unknown label type"),
        (lambda: MLPClassifier().fit(X, np.sign(X)), "only 0 and 1"),
        (lambda: MLPClassifier(class_weight="balanced").fit(X, X > 0), "multilabel y"),
        (lambda: fit_mlp(MLPClassifier, class_weight="balanced").partial_fit(X, y), "balance"),
        (lambda: fit_mlp(MLPClassifier).partial_fit(X, y + 1), r"classes not in.*\[3\]"),
        (lambda: fit_mlp(MLPClassifier).partial_fit(X, y.astype(str)), "classes not in"),
        (lambda: fit_mlp(MLPClassifier).partial_fit(X, X > 0), "a label per row"),
        (lambda: fit_mlp(MLPClassifier).fit(X, y, X_val=X, y_val=y - 1), "classes not in"),
    ],
)
def test_unsupported_calls_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("method", "warm_start"), [("fit", False), ("fit", True), ("partial_fit", False)]
)
def test_divergence_preserves_state(method, warm_start):
    mlp = fit_mlp(MLPRegressor, shuffle=False, warm_start=warm_start)
    snapshot = copy.deepcopy(mlp)
    with pytest.raises(ValueError, match="diverged"):
        getattr(mlp, method)(1e300 * X, y)
    assert_state_equal(mlp, snapshot)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@parametrize_estimators
def test_finite_rows_that_overflow_raise(estimator_class):
    with pytest.raises(ValueError, match="overflowed float32"):
        fit_mlp(estimator_class, precision="float32").predict(1e300 * X)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["predict", "jacobian", "hidden_activations"])
def test_block_size_does_not_affect_results(monkeypatch, convert, method):
    function = getattr(fit_mlp(MLPRegressor), method)
    expected = function(X)
    monkeypatch.setattr(prediction, "BLOCK_VALUE_COUNT", 50)
    assert_allclose(function(convert(X)), expected, atol=1e-12, strict=True)


def test_large_inputs_are_not_copied_or_one_hot_encoded(tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float64, (100_000, 100), True)
    labels = np.arange(len(rows)) % 100
    mlp = MLPClassifier(4, max_iter=1, precision="float32").fit(rows[:200], labels[:200])
    tracemalloc.start()
    mlp.fit(rows, labels).predict(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < rows.nbytes / 4
