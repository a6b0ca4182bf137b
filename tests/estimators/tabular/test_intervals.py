"""Prediction intervals for rows and coverages that the calibration rows do not represent."""

import numpy as np
import pandas as pd
import pytest

from fastmlp import TabularRegressor, load
from fastmlp.estimators.tabular import intervals

pytestmark = pytest.mark.filterwarnings("ignore:Column .* of values are")


def generate_houses(row_count, seed, area=None, town=None):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": rng.uniform(20, 100, row_count) if area is None else float(area),
            "town": rng.choice(list("abcd"), row_count) if town is None else town,
            "noise": rng.normal(size=row_count),
        }
    )
    premiums = X.town.map({"a": 0, "b": 10, "c": 20, "d": 30, "unseen": 35})
    return X, 1000 * (X.area + premiums + rng.normal(0, 2, row_count)).to_numpy()


def measure_intervals(model, X, y, coverage=0.9):
    """Return the fraction of `y` that is covered, and the mean width."""
    low, high = model.predict_interval(X, coverage).T
    return ((low <= y) & (y <= high)).mean(), (high - low).mean()


@pytest.fixture(scope="module")
def model():
    return TabularRegressor(effort="fast", random_state=0).fit(*generate_houses(1500, 0))


def test_ordinary_rows_have_the_requested_coverage(model):
    assert measure_intervals(model, *generate_houses(2000, 1))[0] == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("name", ["area", "town"])
def test_an_input_that_was_never_missing_widens_the_interval(model, name):
    X, y = generate_houses(500, 1)
    assert measure_intervals(model, X.assign(**{name: None}), y)[0] >= 0.9


def test_an_unseen_level_widens_the_interval(model):
    assert measure_intervals(model, *generate_houses(500, 1, town="unseen"))[0] >= 0.9


def test_a_missing_input_without_an_effect_hardly_widens_the_interval(model):
    X, y = generate_houses(500, 1)
    width = measure_intervals(model, X.assign(noise=np.nan), y)[1]
    assert width < 1.2 * measure_intervals(model, X, y)[1]


def test_the_interval_widens_with_the_distance_from_the_training_range(model):
    coverages, widths = np.transpose(
        [measure_intervals(model, *generate_houses(200, 1, area)) for area in (120, 300, 3000)]
    )
    assert (coverages >= 0.9).all()
    assert (widths[1:] > 2 * widths[:-1]).all()


def test_a_few_distant_rows_are_named(model):
    X, _ = generate_houses(100, 1)
    X.loc[10:18, "area"] = 300
    with pytest.warns(UserWarning, match="'area': 9 of 100 values are far.*row index 10, 11"):
        model.predict_interval(X)


def test_a_loaded_model_widens_the_same(model, tmp_path):
    model.save(tmp_path / "model.fastmlp")
    X, _ = generate_houses(5, 1, area=1e300, town="unseen")
    for coverage in (0.9, 0.9999):
        expected = model.predict_interval(X, coverage)
        assert np.isfinite(expected).all()
        actual = load(tmp_path / "model.fastmlp").predict_interval(X, coverage)
        np.testing.assert_array_equal(actual, expected)


def measure_small_table_coverage(row_count, coverage):
    """Return the mean coverage of several models, each fitted on `row_count` noisy rows."""
    rng, coverages = np.random.default_rng(0), []
    for seed in range(10):
        X = rng.normal(size=(row_count + 300, 2))
        y = X[:, 0] + rng.normal(size=len(X))
        model = TabularRegressor(effort="fast", random_state=seed).fit(X[:-300], y[:-300])
        coverages.append(measure_intervals(model, X[-300:], y[-300:], coverage)[0])
    return np.mean(coverages)


def test_a_coverage_beyond_the_calibration_rows_is_reached():
    assert measure_small_table_coverage(30, 0.99) >= 0.985


def test_intervals_cover_without_held_out_rows(monkeypatch):
    def fit_without_predictions(factory, validation, predictions, *arguments):
        return intervals.fit_intervals(factory, validation, predictions * np.nan, *arguments)

    monkeypatch.setattr("fastmlp.estimators.tabular.base.fit_intervals", fit_without_predictions)
    assert measure_small_table_coverage(6, 0.9) >= 0.9
