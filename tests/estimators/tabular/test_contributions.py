"""Contributions against the predictions, and against the true terms of additive targets."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fastmlp
from fastmlp import TabularClassifier, TabularRegressor

WORDS = [f"{first}{second}x" for first in "bcdfg" for second in "aeiou"]


def generate_additive_table(row_count, seed):
    """Return a table with every kind of column, and each column's true term."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "linear": rng.normal(size=row_count),
            "square": rng.normal(size=row_count),
            "gaps": np.where(rng.random(row_count) < 0.2, np.nan, rng.uniform(-3, 3, row_count)),
            "colour": rng.choice(["red", "green", "blue"], row_count),
            "town": [f"t{index}" for index in rng.integers(50, size=row_count)],
            "day": pd.Timestamp("2023-01-01")
            + pd.to_timedelta(rng.integers(700, size=row_count), "D"),
            "note": [" ".join(rng.choice(WORDS, 5)) for _ in range(row_count)],
            "noise": rng.normal(size=row_count),
            "constant": 1,
        }
    )
    terms = [
        X["linear"],
        X["square"] ** 2,
        np.sin(X["gaps"]).fillna(2),
        X["colour"].map({"red": -1, "green": 0, "blue": 2}),
        X["town"].str[1:].astype(int) % 4,
        2 * (X["day"].dt.weekday > 4),
        2 * X["note"].str.count("bax"),
    ]
    return X, np.array(terms, float).T


@pytest.fixture(scope="module")
def additive():
    X, terms = generate_additive_table(5000, 0)
    y = 50 + terms.sum(axis=1) + np.random.default_rng(1).normal(0, 0.2, len(X))
    return TabularRegressor(effort="fast", random_state=0).fit(X, y), y


def test_contributions_recover_additive_terms(additive):
    model, y = additive
    X, terms = generate_additive_table(500, 2)
    contributions = model.predict_contributions(X)
    np.testing.assert_allclose(contributions.sum(axis=1), model.predict(X), atol=1e-5 * y.std())
    for index, term in enumerate(terms.T):
        assert np.corrcoef(contributions[:, index], term)[0, 1] > 0.95, X.columns[index]
    totals = abs(contributions[:, :-1]).sum(axis=0)
    assert totals[-2] < 0.02 * totals.sum()
    assert totals[-1] == 0
    np.testing.assert_allclose(contributions[:, -1], y.mean(), atol=0.1 * y.std())
    np.testing.assert_allclose(contributions[:, :-1].mean(axis=0), 0, atol=0.25)


def test_contributions_depend_on_neither_container_nor_storage(additive, tmp_path):
    model, X = additive[0], generate_additive_table(40, 3)[0]
    expected = model.predict_contributions(X)
    actual = model.predict_contributions(X.iloc[7].to_dict())
    np.testing.assert_allclose(actual, expected[7:8], atol=1e-4)
    model.save(tmp_path / "model.fastmlp")
    for copy in (fastmlp.load(tmp_path / "model.fastmlp"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_contributions(X), expected)


@pytest.mark.parametrize("preset", ["tuned", "plain"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_class_contributions_sum_to_log_odds_or_log_probabilities(preset, class_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = np.digitize(X[:, 0] + rng.normal(0, 0.5, 600), [-0.4, 0.6][: class_count - 1])
    model = TabularClassifier(effort="fast", preset=preset, epochs=10, random_state=0).fit(X, y)
    contributions, expected = model.predict_contributions(X), model.predict_log_proba(X)
    expected = expected[:, 1] - expected[:, 0] if class_count == 2 else expected
    assert contributions.shape == (*expected.shape, 4)
    np.testing.assert_allclose(contributions.sum(axis=-1), expected, atol=1e-4)
    first_column = contributions[:, 0] if class_count == 2 else -contributions[:, 0, 0]
    assert np.corrcoef(first_column, X[:, 0])[0, 1] > 0.8


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_each_target_has_its_own_contributions(loss):
    X = np.random.default_rng(0).normal(size=(800, 2))
    y = np.maximum(X, 0) * [1, 100]  # Predictions are floored at 0.
    model = TabularRegressor(effort="fast", loss=loss, random_state=0).fit(X, y)
    contributions = model.predict_contributions(X)
    np.testing.assert_allclose(contributions.sum(axis=2), model.predict(X), atol=1e-4)
    magnitudes = abs(contributions[..., :2]).mean(axis=0)
    assert (magnitudes.diagonal() > 0.85 * magnitudes.sum(axis=1)).all()


def test_projection_is_assigned_to_its_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 800))
    model = TabularRegressor(effort="fast", epochs=4, random_state=0).fit(X, X[:, :30].sum(axis=1))
    assert model._predictor.encoding.projection
    contributions = model.predict_contributions(X[:50])
    np.testing.assert_allclose(contributions.sum(axis=1), model.predict(X[:50]), atol=1e-6)
    assert abs(contributions[:, :30]).mean() > 3 * abs(contributions[:, 30:-1]).mean()


def test_model_without_baseline_is_explained(additive):
    model, X = pickle.loads(pickle.dumps(additive[0])), generate_additive_table(100, 4)[0]
    model._predictor.baseline = None  # As in release 0.1.0.
    contributions = model.predict_contributions(X)
    np.testing.assert_allclose(contributions.sum(axis=1), model.predict(X), atol=1e-6)
    assert np.corrcoef(contributions[:, 0], X["linear"])[0, 1] > 0.95


def test_baseline_is_the_weighted_mean_prediction_of_skewed_targets():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    y, weights = np.outer(np.exp(X[:, 0]), np.arange(1, 9)), np.where(X[:, 0] > 0, 20.0, 1.0)
    model = TabularRegressor(effort="fast", epochs=5, random_state=0).fit(X, y, weights)
    contributions = model.predict_contributions(X[:1])
    expected = np.average(model.predict(X), axis=0, weights=weights)
    np.testing.assert_allclose(contributions[0, :, -1], expected, rtol=0.03)
