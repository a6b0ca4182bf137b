"""Monotonic constraints, on targets that contradict them."""

import numpy as np
import pandas as pd
import pytest

import fastmlp
from fastmlp import TabularClassifier, TabularRegressor

CONSTRAINTS = {"up": 1, "down": -1, "flag": 1}
OPTIONS = [
    {},
    {"preset": "plain"},
    {"activation": "elu", "hidden_layer_sizes": (7, 7, 2)},
    {"activation": "tanh", "solver": "sgd", "hidden_layer_sizes": ()},
    {"precision": "float64", "dropout": 0.2},
]


def generate_table(rng, row_count=600):
    X = pd.DataFrame(
        {
            "up": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
            "down": rng.lognormal(size=row_count),
            "flag": rng.random(row_count) < 0.5,
            "free": rng.normal(size=row_count),
            "town": [f"t{index}" for index in rng.integers(40, size=row_count)],
        }
    )
    up = X["up"].fillna(0)
    return X, np.sin(3 * up) + up * X["free"] + np.cos(X["down"]) - X["flag"] + X["free"] ** 2


def find_largest_violation(predict, X, name, direction):
    """Return the largest move against `direction`, for some rows, along and beyond the range."""
    values = [False, True] if name == "flag" else np.sinh(np.linspace(-6, 6, 201))
    grid = X.loc[X.index[:20].repeat(len(values))].assign(**{name: np.tile(values, 20)})
    predictions = predict(grid).reshape(20, len(values))
    return (-direction * np.diff(predictions)).max() / abs(predictions).max()


@pytest.mark.filterwarnings("ignore::fastmlp.tables.messages.TableWarning")
@pytest.mark.parametrize("seed", range(15))
def test_no_prediction_violates_a_constraint(seed, tmp_path):
    X, y = generate_table(np.random.default_rng(seed))
    options = OPTIONS[seed % 5] | {"effort": "fast", "epochs": 15, "random_state": seed}
    if seed % 3:
        loss, y = ("poisson", np.exp(y.clip(-3, 2))) if seed % 3 == 1 else ("squared_error", y)
        model = TabularRegressor(monotonic_cst=CONSTRAINTS, loss=loss, **options).fit(X, y)
    else:
        model = TabularClassifier(monotonic_cst=[1, -1, 1, 0, 0], **options).fit(X, y > y.median())
    model.save(tmp_path / "model.fastmlp")
    model = fastmlp.load(tmp_path / "model.fastmlp")
    predict = model.predict if seed % 3 else lambda rows: model.predict_proba(rows)[:, 1]
    for name, direction in CONSTRAINTS.items():
        assert find_largest_violation(predict, X, name, direction) < 1e-6


@pytest.mark.filterwarnings("ignore::fastmlp.tables.messages.TableWarning")
def test_unconstrained_model_violates_the_constraints():
    X, y = generate_table(np.random.default_rng(0))
    model = TabularRegressor(effort="fast", random_state=0).fit(X, y)
    for name, direction in CONSTRAINTS.items():
        assert find_largest_violation(model.predict, X, name, direction) > 1e-3


def test_constrained_model_fits_convex_concave_and_free_effects():
    X = np.random.default_rng(0).uniform(-2, 2, (3000, 3))
    y = np.tanh(3 * X[:, 0]) * (2 + X[:, 2]) - np.exp(X[:, 1]) + np.cos(3 * X[:, 2])
    model = TabularRegressor(effort="fast", monotonic_cst={0: 1, 1: -1}, random_state=0)
    assert model.fit(X[:2500], y[:2500]).score(X[2500:], y[2500:]) > 0.97


@pytest.mark.filterwarnings("ignore::fastmlp.tables.messages.TableWarning")
def test_wide_table_projection_keeps_the_constraint():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 800))).add_prefix("x")
    model = TabularRegressor(effort="fast", epochs=3, monotonic_cst={"x0": -1}, random_state=0)
    model.fit(X, X.iloc[:, :30].sum(axis=1))
    assert model._predictor.encoding.projection
    assert find_largest_violation(model.predict, X, "x0", -1) < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotonic_cst": {"upp": 1}}, "No column named 'upp'. Did you mean 'up'"),
        ({"monotonic_cst": {"up": 2}}, "for 'up' must be -1, 0 or 1, got 2"),
        ({"monotonic_cst": {"town": 1}}, "'town', which is used as category"),
        ({"monotonic_cst": {"up": 1, 0: -1}}, "two directions"),
        ({"monotonic_cst": pd.Series({"down": -1})}, "to_dict"),
        ({"monotonic_cst": [1, 0]}, "has 2 values, but X has 5 columns"),
        ({"monotonic_cst": {"up": 1}, "activation": "silu"}, "non-decreasing activation"),
        ({"monotonic_cst": {"up": 1}, "solver": "lbfgs"}, "solver='lbfgs'"),
    ],
)
def test_invalid_constraints_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        TabularRegressor(**options).fit(*generate_table(np.random.default_rng(0)))


def test_three_classes_are_refused():
    X, _ = generate_table(np.random.default_rng(0))
    with pytest.raises(ValueError, match="needs 2 classes, but y has 3"):
        TabularClassifier(monotonic_cst={"up": 1}).fit(X, np.arange(len(X)) % 3)
