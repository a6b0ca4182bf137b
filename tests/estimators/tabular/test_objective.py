"""Losses, weights and duplicated rows, against known answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor

from fastmlp import TabularClassifier, TabularRegressor


def create_regressor(**options):
    return TabularRegressor(**{"effort": "fast", "random_state": 0, **options})


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_rates_are_positive_and_their_weighted_total_is_right(loss):
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(20_000, 3)), rng.uniform(0.05, 1, 20_000)
    rate = 0.2 * np.exp(0.8 * X[:, 0])
    counts = rng.poisson(rate * exposure)
    predicted = create_regressor(loss=loss).fit(X, counts / exposure, exposure).predict(X)
    assert predicted.min() > 0
    assert predicted @ exposure == pytest.approx(counts.sum(), rel=0.02)
    assert np.median(abs(predicted / rate - 1)) < 0.12


@pytest.mark.parametrize(("loss", "factor"), [("gamma", 1), ("absolute_error", np.log(2))])
def test_exponential_amounts_give_their_mean_or_median(loss, factor):
    rng = np.random.default_rng(0)
    X = rng.random((8000, 2))
    mean = 1000 * np.exp(X[:, 0])
    predicted = create_regressor(loss=loss).fit(X, rng.exponential(mean)).predict(X)
    assert np.mean(predicted / mean) == pytest.approx(factor, rel=0.06)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", [1, -1, 2], "0 or more, but 1 values"),
        ("gamma", [1, 0, 2], "above 0, but 1 values"),
        ("tweedie", [0, 0, 0], "all are 0"),
    ],
)
def test_a_target_outside_the_domain_of_the_loss_is_refused(loss, y, message):
    with pytest.raises(ValueError, match=message):
        create_regressor(loss=loss).fit([[0], [1], [2]], y)


def test_a_heavy_tailed_target_has_a_small_relative_error():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    mean = np.exp(10 + 2 * X[:, 0])
    y = mean * rng.lognormal(0, 0.2, 4000)
    ours, trees = (
        model.fit(X[:3000], y[:3000]).predict(X[3000:]) / mean[3000:]
        for model in (
            create_regressor(n_estimators=2, effort="balanced"),
            HistGradientBoostingRegressor(),
        )
    )
    assert ours.min() > 0
    assert np.median(abs(ours - 1)) < min(0.1, np.median(abs(trees - 1)))


@pytest.mark.parametrize("seed", range(3))
def test_a_few_heavy_rows_give_the_weighted_mean(seed):
    rng = np.random.default_rng(seed)
    X, is_heavy = rng.integers(2, size=(600, 1)), np.arange(600) < 6
    X[:6, 0] = [0, 1] * 3
    y, weights = 10.0 * is_heavy, np.where(is_heavy, 1000, 1)
    model = create_regressor(effort="balanced", random_state=seed).fit(X, y, weights)
    assert model.predict(X).mean() == pytest.approx(9.1, abs=0.5)


@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e6, 0), (1, -1e6)])
def test_predictions_follow_an_affine_change_of_the_target(factor, shift):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = X[:, 0] + rng.normal(size=300)
    changed = create_regressor().fit(X, factor * y + shift).predict(X)
    assert_allclose((changed - shift) / factor, create_regressor().fit(X, y).predict(X), atol=1e-2)


@pytest.mark.parametrize("copy_count", [2, 5])
def test_duplicated_rows_do_not_flatter_held_out_estimates(copy_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 5))
    y, rows = X[:, 0] + rng.normal(size=2500), np.tile(np.arange(500), copy_count)
    low, high = (
        create_regressor(effort="balanced").fit(X[rows], y[rows]).predict_interval(X[500:]).T
    )
    assert np.mean((low <= y[500:]) & (y[500:] <= high)) == pytest.approx(0.9, abs=0.05)
    labels = y > 0
    model = TabularClassifier(random_state=0).fit(X[rows], labels[rows])
    accuracy = np.mean(model.oof_prediction_.argmax(axis=1) == labels[rows])
    assert accuracy == pytest.approx(model.score(X[500:], labels[500:]), abs=0.06)
