"""Each option that scikit-learn lacks changes the result as documented."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, huber
from sklearn import metrics
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import compute_sample_weight

from fastmlp import MLPClassifier, MLPRegressor
from fastmlp.engines import EngineConfig

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.RandomState(0)
X = rng.normal(size=(120, 4))
Y = np.column_stack([X[:, 0] * X[:, 1], X[:, 2]]) + rng.normal(0, 0.3, size=(120, 2))
y = Y[:, 0]
LABELS = np.digitize(Y[:, 1], [0.3, 1])
DEFAULT_OPTIONS = {
    "hidden_layer_sizes": (7, 5),
    "max_iter": 6,
    "random_state": 0,
    "learning_rate_init": 0.02,
}


def create_regressor(**options):
    return MLPRegressor(**DEFAULT_OPTIONS | options)


def create_classifier(**options):
    return MLPClassifier(**DEFAULT_OPTIONS | options)


def flatten_parameters(mlp):
    return np.concatenate([tensor.ravel() for tensor in mlp.coefs_ + mlp.intercepts_])


def softplus(z):
    return np.logaddexp(0, z)


FORMULAS = {
    "logistic": expit,
    "leaky_relu": lambda z: np.maximum(z, z / 100),
    "elu": lambda z: np.where(z > 0, z, np.expm1(z)),
    "selu": lambda z: 1.05070098735548 * np.where(z > 0, z, 1.67326324235438 * np.expm1(z)),
    "gelu": lambda z: z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))),
    "silu": lambda z: z * expit(z),
    "mish": lambda z: z * np.tanh(softplus(z)),
    "softplus": softplus,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_activations_by_layer_and_at_the_output(name):
    mlp = create_regressor(activation=[name, "tanh"], output_activation=name).fit(X, Y)
    (w1, w2, w3), (b1, b2, b3) = mlp.coefs_, mlp.intercepts_
    first = FORMULAS[name](X @ w1 + b1)
    second = np.tanh(first @ w2 + b2)
    assert_allclose(mlp.hidden_activations(X, layer=0), first, atol=1e-10)
    assert_allclose(mlp.hidden_activations(X), second, atol=1e-10)
    assert_allclose(mlp.predict(X), FORMULAS[name](second @ w3 + b3), atol=1e-10)
    assert_allclose(mlp.network_.forward(X), mlp.predict(X), atol=1e-10)


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({"loss": "absolute_error"}, metrics.mean_absolute_error),
        ({"loss": "huber", "huber_delta": 0.4}, lambda t, p: huber(0.4, t - p).mean()),
        (
            {"loss": "quantile", "quantile": 0.8},
            lambda t, p: metrics.mean_pinball_loss(t, p, alpha=0.8),
        ),
    ],
)
def test_added_losses_are_reported_and_drive_early_stopping(options, reference):
    mlp = create_regressor(early_stopping=True, **options).fit(
        X[:80], Y[:80], X_val=X[80:], y_val=Y[80:]
    )
    expected = reference(Y[80:], mlp.predict(X[80:]))
    assert min(mlp.validation_loss_curve_) == pytest.approx(expected)
    assert mlp.best_validation_score_ == pytest.approx(-expected)


def test_quantile_loss_finds_the_quantile():
    mlp = create_regressor(loss="quantile", quantile=0.8, max_iter=150, hidden_layer_sizes=()).fit(
        X, y
    )
    assert np.mean(y < mlp.predict(X)) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.2, 2: 5}])
def test_class_weight_multiplies_sample_weight(class_weight):
    weights = compute_sample_weight(class_weight, LABELS)
    actual = create_classifier(class_weight=class_weight).fit(X, LABELS)
    assert_allclose(
        flatten_parameters(actual), flatten_parameters(create_classifier().fit(X, LABELS, weights))
    )
    assert not np.allclose(
        flatten_parameters(actual), flatten_parameters(create_classifier().fit(X, LABELS))
    )


def test_dropout_is_seeded_and_applies_only_in_training():
    baseline, with_dropout = (
        create_regressor(dropout=rate, max_iter=60).fit(X, y) for rate in (0, 0.5)
    )
    assert with_dropout.loss_ > 1.2 * baseline.loss_
    assert_allclose(with_dropout.predict(X), with_dropout.to_sklearn().predict(X), atol=1e-10)
    assert_array_equal(
        flatten_parameters(with_dropout),
        flatten_parameters(create_regressor(dropout=[0.5, 0.5], max_iter=60).fit(X, y)),
    )
    assert not np.allclose(
        flatten_parameters(with_dropout),
        flatten_parameters(create_regressor(dropout=[0.5, 0], max_iter=60).fit(X, y)),
    )


def test_callbacks_do_not_affect_dropout():
    with_callback = create_regressor(dropout=0.5).fit(X, y, callbacks=[lambda epoch: None])
    assert_array_equal(
        flatten_parameters(with_callback),
        flatten_parameters(create_regressor(dropout=0.5).fit(X, y)),
    )


def test_adamw_decays_weights_with_zero_gradient():
    zeroed_inputs = X * [0, 1, 1, 1]
    undecayed = create_regressor(alpha=0, weight_decay=2).fit(zeroed_inputs, y).coefs_[0][0]
    decayed = (
        create_regressor(alpha=0, weight_decay=2, solver="adamw").fit(zeroed_inputs, y).coefs_[0][0]
    )
    assert_allclose(decayed, undecayed * (1 - 0.02 * 2) ** 6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_cosine_schedule(solver):
    reference = create_regressor(solver=solver)
    for epoch in range(6):
        rate = 0.02 * (1 + np.cos(np.pi * (epoch + 0.5) / 6)) / 2
        reference.set_params(learning_rate_init=rate).partial_fit(X, y)
    assert_allclose(
        flatten_parameters(create_regressor(solver=solver, learning_rate="cosine").fit(X, y)),
        flatten_parameters(reference),
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_standardize_equals_standard_scaler(convert):
    raw, targets = convert(X * [1, 10, 100, 1000] + 7), 300 * Y + 1e5
    inputs = StandardScaler(with_mean=convert is np.asarray).fit_transform(raw)
    scaler = StandardScaler().fit(targets)
    expected = create_regressor().fit(inputs, scaler.transform(targets)).predict(inputs)
    actual = create_regressor(standardize=True).fit(raw, targets).predict(raw)
    assert_allclose(actual, scaler.inverse_transform(expected))


def test_residual_lets_a_deep_network_learn():
    images, digits = load_digits(return_X_y=True)
    options = {"hidden_layer_sizes": (24,) * 40, "max_iter": 12, "learning_rate_init": 0.003}
    baseline, residual = (
        create_classifier(residual=is_residual, **options)
        .fit(images / 16, digits)
        .score(images / 16, digits)
        for is_residual in (False, True)
    )
    assert baseline < 0.6 < 0.9 < residual


@pytest.mark.parametrize("targets", [y, Y])
@pytest.mark.parametrize("options", [{}, {"standardize": True, "residual": True}], ids=str)
def test_jacobian_matches_finite_differences(targets, options):
    raw = X * [1, 2, 3, 4] + 1
    mlp = create_regressor(activation="tanh", **options).fit(raw, 5 * targets)
    derivatives = [(mlp.predict(raw + h) - mlp.predict(raw - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
    expected = np.stack(derivatives, axis=-1).reshape(120, -1, 4)
    assert_allclose(mlp.jacobian(raw), expected, atol=1e-6, strict=True)


@pytest.mark.parametrize("input_dtype", [np.float32, np.float64])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_precision_overrides_the_input_dtype(input_dtype, precision):
    mlp = create_regressor(precision=precision).fit(X.astype(input_dtype), y)
    assert mlp.coefs_[0].dtype == mlp.predict(X.astype(input_dtype)).dtype == precision
    assert_allclose(
        flatten_parameters(mlp), flatten_parameters(create_regressor().fit(X, y)), atol=1e-3
    )


def test_n_threads_is_passed_to_the_engine_and_does_not_affect_results(monkeypatch):
    engines, open_engine = [], EngineConfig.open_engine
    monkeypatch.setattr(
        EngineConfig, "open_engine", lambda *args: engines.append(open_engine(*args)) or engines[-1]
    )
    serial, parallel = (
        create_regressor(n_threads=n, hidden_layer_sizes=(200, 200)).fit(X, y) for n in (1, 2)
    )
    assert [engine.n_threads for engine in engines] == [1, 2]
    assert_array_equal(flatten_parameters(serial), flatten_parameters(parallel))


def test_x_val_is_scored_but_not_trained_on():
    weights = np.arange(40.0)
    validation_set = {"X_val": X[80:], "y_val": LABELS[80:], "sample_weight_val": weights}
    mlp = create_classifier().fit(X[:80], LABELS[:80], **validation_set)
    assert_allclose(
        flatten_parameters(mlp), flatten_parameters(create_classifier().fit(X[:80], LABELS[:80]))
    )
    expected = metrics.log_loss(LABELS[80:], mlp.predict_proba(X[80:]), sample_weight=weights)
    assert len(mlp.validation_loss_curve_) == 6
    assert mlp.validation_loss_curve_[-1] == pytest.approx(expected)
    assert mlp.validation_scores_[-1] == pytest.approx(mlp.score(X[80:], LABELS[80:], weights))


@pytest.mark.parametrize("scoring", ["f1_macro", "loss", lambda mlp, X, y: -mlp.score(X, y)])
def test_scoring_selects_the_restored_epoch(scoring):
    mlp = create_classifier(scoring=scoring, early_stopping=True, max_iter=30)
    mlp.fit(X[:80], LABELS[:80], X_val=X[80:], y_val=LABELS[80:])
    scorer = metrics.get_scorer("neg_log_loss" if scoring == "loss" else scoring)
    assert max(mlp.validation_scores_) == pytest.approx(scorer(mlp, X[80:], LABELS[80:]))


@pytest.mark.filterwarnings("error::UserWarning", "ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_scorer_receives_unscaled_validation_rows():
    frame = pytest.importorskip("pandas").DataFrame(100 * X, columns=list("abcd"))
    named, default = (
        create_regressor(scoring=scoring, early_stopping=True, standardize=True).fit(
            frame, 9 * y, 1 + X[:, 0] ** 2
        )
        for scoring in ("r2", None)
    )
    assert_allclose(named.validation_scores_, default.validation_scores_)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_callback_receives_each_epoch_and_can_stop_training(solver):
    epochs = []
    mlp = create_regressor(solver=solver)
    mlp.fit(X, y, callbacks=[epochs.append, lambda epoch: epoch.number == 3])
    assert [epoch.loss for epoch in epochs] == mlp.loss_curve_
    assert_allclose(
        flatten_parameters(mlp),
        flatten_parameters(create_regressor(solver=solver, max_iter=3).fit(X, y)),
    )


def test_search_over_added_options_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), create_classifier(max_iter=40))
    search = GridSearchCV(pipeline, {"mlpclassifier__dropout": [0.95, 0.0]}, cv=2).fit(X, LABELS)
    assert search.best_params_ == {"mlpclassifier__dropout": 0.0}
