"""Quantiles against those of known distributions."""

import numpy as np
import pytest
from scipy import stats

from fastmlp import TabularRegressor, load

LEVELS = np.array([0.1, 0.5, 0.9])


def generate_rows(row_count, seed):
    """Return X, and a y whose mean, spread and direction of skew each follow one column."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [rng.normal(size=row_count), rng.uniform(1, 3, row_count), rng.choice([-1, 1], row_count)]
    )
    return X, X[:, 0] + X[:, 1] * X[:, 2] * (rng.exponential(size=row_count) - 1)


@pytest.fixture(scope="module")
def model():
    return TabularRegressor(n_estimators=8, epochs=8, random_state=0).fit(*generate_rows(6000, 0))


@pytest.mark.parametrize("skew", [-1, 1])
@pytest.mark.parametrize("is_wide", [False, True])
def test_quantiles_are_calibrated_for_each_skew_and_spread(model, skew, is_wide):
    """One shape for all rows would put 37% or 63% of a group below its median."""
    X, y = generate_rows(20_000, 1)
    rows = (X[:, 2] == skew) & ((X[:, 1] > 2) == is_wide)
    fractions = (y[rows, None] <= model.predict_quantiles(X[rows], LEVELS)).mean(axis=0)
    np.testing.assert_allclose(fractions, LEVELS, atol=0.04)


@pytest.mark.filterwarnings("ignore:Column .* of .*values are")
def test_quantiles_never_cross(model):
    rng = np.random.default_rng(0)
    X = generate_rows(300, 2)[0] * 10.0 ** rng.integers(-1, 3, (300, 3))
    X[rng.random(X.shape) < 0.1] = np.nan
    levels = stats.norm.cdf(np.linspace(-6, 6, 121))
    quantiles = model.predict_quantiles(X, levels)
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()
    np.testing.assert_array_equal(model.predict_quantiles(X, levels[::-7]), quantiles[:, ::-7])


def test_interval_is_two_quantiles_also_after_loading(model, tmp_path):
    model.save(tmp_path / "model.fastmlp")
    X = generate_rows(50, 3)[0]
    actual = load(tmp_path / "model.fastmlp").predict_quantiles(X, [0.05, 0.95])
    np.testing.assert_allclose(actual, model.predict_interval(X, 0.9), rtol=1e-9)


def test_zeros_get_their_probability_for_each_target():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(4000, 1))
    is_positive = rng.random((4000, 2)) < np.where(X, [0.8, 0.2], [0.2, 0.8])
    y = is_positive * rng.lognormal(size=(4000, 2))
    quantiles = (
        TabularRegressor(epochs=8, random_state=0).fit(X, y).predict_quantiles([[0], [1]], [0.6])
    )
    np.testing.assert_array_equal(quantiles[[0, 1], [0, 1]], 0)
    np.testing.assert_allclose(quantiles[[0, 1], [1, 0]], 1, atol=0.25)


@pytest.mark.parametrize("quantiles", [[], [0, 0.5], [1], [50], [np.nan], 0.5, ["a"]])
def test_invalid_quantiles_are_refused(model, quantiles):
    with pytest.raises(ValueError, match="quantiles"):
        model.predict_quantiles([[0, 1, 1]], quantiles)
