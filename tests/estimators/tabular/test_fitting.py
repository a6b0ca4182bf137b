"""The documented behaviour of the tabular estimators, on synthetic tables."""

import pickle
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score, recall_score

from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.estimators.tabular.presets import LARGE
from fastmlp.tables import encoding


def create_regressor(**options):
    return TabularRegressor(**{"effort": "fast", "random_state": 0, **options})


def create_classifier(**options):
    return TabularClassifier(**{"effort": "fast", "random_state": 0, **options})


def generate_mixed_table(row_count, seed):
    rng = np.random.default_rng(seed)
    size, town = rng.lognormal(12, 2, row_count), rng.integers(40, size=row_count)
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(400, size=row_count), "D")
    is_missing, member = rng.random(row_count) < 0.2, rng.random(row_count) < 0.5
    X = pd.DataFrame(
        {
            "id": np.arange(row_count),
            "size": size,
            "age": np.where(is_missing, np.nan, rng.normal(size=row_count)),
            "town": [f"town {number}" for number in town],
            "postcode": [f"{number:05}" for number in rng.integers(3, size=row_count)],
            "member": member,
            "when": when,
            "remark": [f"a remark of its own, {number}" for number in range(row_count)],
            "planet": "Earth",
        }
    )
    return X, np.log(size) + 3 * is_missing + 2 * (town % 2) + member + 2 * (
        when.day_of_week.values > 4
    )


def test_a_raw_frame_is_learned_and_its_columns_are_reported():
    (X, y), (X_test, y_test) = generate_mixed_table(3000, 0), generate_mixed_table(500, 1)
    model = create_regressor().fit(X, y)
    assert model.score(X_test, y_test) > 0.98
    assert [column.use for column in model.columns_] == [
        *("identifier", "number", "number", "category", "category"),
        *("number", "date", "free text", "constant"),
    ]
    importances = dict(zip(X, model.feature_importances_, strict=True))
    assert max(importances, key=importances.get) == "size"
    assert (
        importances["postcode"] < 0.01 < min(importances[name] for name in ("age", "town", "when"))
    )
    expected = model.predict(X_test)
    for frame in (pl.from_pandas(X_test), pa.table(X_test), X_test[X.columns[::-1]]):
        assert_array_equal(model.predict(frame), expected)


def test_results_depend_on_the_seed_but_not_the_thread_count():
    X, y = generate_mixed_table(300, 0)
    serial, parallel = (create_regressor(n_threads=n).fit(X, y).predict_interval(X) for n in (1, 3))
    assert_array_equal(serial, parallel)
    assert not np.allclose(create_regressor(random_state=1).fit(X, y).predict_interval(X), serial)


def test_timestamps_keep_their_precision():
    seconds = np.random.default_rng(0).random(1000) * 20
    X = pd.DataFrame({"at": pd.Timestamp("2026-05-05") + pd.to_timedelta(seconds, "s")})
    assert create_regressor().fit(X, np.sin(seconds)).score(X, np.sin(seconds)) > 0.99


@pytest.mark.filterwarnings("ignore:Column")
def test_extrapolation_is_bounded():
    X = np.random.default_rng(0).uniform(0, 10, (2000, 2))
    model = create_regressor(effort="balanced").fit(X, 3 * X[:, 0] + X[:, 1])
    edge, beyond, extreme = model.predict([[10, 5], [11, 5], [1e300, 5]])
    assert 1.5 < beyond - edge < 4
    assert edge < extreme < 50


def test_missing_unseen_and_out_of_range_values_warn_but_are_predicted():
    X, y = generate_mixed_table(600, 0)
    model = create_regressor().fit(X, y)
    for change in ({"size": np.nan}, {"town": "Atlantis"}, {"size": -1e12}):
        with pytest.warns(UserWarning, match=next(iter(change))):
            predicted = model.predict(X.assign(**change))
        assert np.abs(predicted - np.median(y)).max() < np.ptp(y)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_several_targets_of_any_scale(scale):
    X = np.random.default_rng(0).normal(size=(800, 2))
    y = np.column_stack([scale * X[:, 0], 1e9 + X[:, 1]])
    model = create_regressor().fit(scale * X, y)
    assert (r2_score(y, model.predict(scale * X), multioutput="raw_values") > 0.98).all()
    assert model.predict_interval(scale * X).shape == (800, 2, 2)


def test_a_non_negative_target_has_non_negative_predictions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = np.maximum(X[:, 0], 0) * rng.exponential(size=600)
    model = create_regressor().fit(X, y)
    assert model.predict(X).min() >= model.predict_interval(X).min() == 0
    assert create_regressor().fit(X, y - 0.001).predict(X).min() < 0


@pytest.mark.parametrize("options", [{}, {"preset": "plain", "hidden_layer_sizes": (16,)}])
@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_reach_coverage_and_scale_with_noise(coverage, options):
    rng = np.random.default_rng(0)
    X = rng.random((12_000, 3))
    y = 5 * X[:, 0] + (0.1 + X[:, 1]) * rng.normal(size=len(X))
    low, high = (
        create_regressor(**options).fit(X[:6000], y[:6000]).predict_interval(X[6000:], coverage).T
    )
    is_covered, is_noisy = (low <= y[6000:]) & (y[6000:] <= high), X[6000:, 1] > 0.5
    assert [is_covered[is_noisy].mean(), is_covered[~is_noisy].mean()] == pytest.approx(
        [coverage] * 2, abs=0.06
    )
    assert (high - low)[is_noisy].mean() > 1.8 * (high - low)[~is_noisy].mean()


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    true_probability = 1 / (1 + np.exp(-2 * X[:, 0]))
    model = create_classifier().fit(X, rng.random(6000) < true_probability)
    assert np.abs(model.predict_proba(X)[:, 1] - true_probability).mean() < 0.03


def test_groups_prevent_leakage_in_out_of_fold_predictions():
    rng = np.random.default_rng(0)
    person = np.arange(400).repeat(5)
    X, y = rng.normal(size=(400, 4))[person], rng.normal(size=400)[person]
    X += rng.normal(0, 1e-3, X.shape)  # Exact copies would share a fold in any case.
    ungrouped = create_regressor(effort="balanced").fit(X, y).oof_prediction_
    grouped = create_regressor(effort="balanced").fit(X, y, groups=person).oof_prediction_
    assert r2_score(y, grouped) < 0.05 < 0.5 < r2_score(y, ungrouped)


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_every_row_has_an_out_of_fold_prediction_unless_fast(effort):
    X, y = generate_mixed_table(160, 0)
    is_predicted = ~np.isnan(create_regressor(effort=effort).fit(X, y).oof_prediction_)
    assert is_predicted.mean() == {"fast": 0.25, "balanced": 1}[effort]


def test_best_effort_trains_one_member_on_each_of_16_folds():
    X = np.random.default_rng(0).normal(size=(320, 2))
    y = X[:, 0] - 2 * X[:, 1]
    model = create_regressor(effort="best", epochs=12).fit(X, y)
    assert [network.sizes[2:] for network in model.networks_] == [[128] * 5 + [1]] * 16
    assert [len(history.loss) for history in model.histories_] == [12] * 16
    assert r2_score(y, model.oof_prediction_) > 0.95  # Raises if any row was never held out.


def test_time_column_holds_out_the_latest_periods():
    X, y = generate_mixed_table(400, 0)
    is_predicted = ~np.isnan(create_regressor(time_column="when").fit(X, y).oof_prediction_)
    assert X.when[is_predicted].min() > X.when[~is_predicted].max()


def test_x_val_selects_the_epoch():
    X = np.random.default_rng(0).normal(size=(500, 1))
    consistent = create_regressor().fit(X, X[:, 0], X_val=X, y_val=X[:, 0])
    inverted = create_regressor().fit(X, X[:, 0], X_val=X, y_val=-X[:, 0])
    assert consistent.score(X, X[:, 0]) > max(0.99, inverted.score(X, X[:, 0]) + 0.01)


def test_class_and_sample_weights_affect_the_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y = X[:, 0] + rng.normal(size=2000) > 2
    unweighted, balanced = (
        create_classifier(class_weight=w).fit(X, y).predict(X) for w in (None, "balanced")
    )
    assert recall_score(y, balanced) > recall_score(y, unweighted) + 0.3
    corrupted = np.where(np.arange(2000) % 2, X[:, 0], 1e6)
    assert (
        create_regressor().fit(X, corrupted, sample_weight=np.arange(2000) % 2).score(X, X[:, 0])
        > 0.99
    )


def test_categorical_marks_codes():
    X = np.random.default_rng(0).integers(5, size=(200, 1))
    assert create_regressor(categorical=[0]).fit(X, X[:, 0]).columns_[0].use == "category"


@pytest.mark.parametrize("options", [{}, {"preset": "plain", "activation": "tanh"}])
def test_jacobian_matches_finite_differences_in_original_units(options):
    X, y = generate_mixed_table(500, 0)
    model = create_regressor(precision="float64", **options).fit(X, 1000 * y)
    rows = X[:40].assign(size=X["size"][:40] * 1.001)
    step = rows["size"].to_numpy() * 1e-7
    difference = model.predict(rows.assign(size=rows["size"] + step)) - model.predict(rows)
    jacobian = model.jacobian(rows)
    assert_allclose(jacobian[:, 0, 1], difference / step, rtol=1e-3)
    assert np.isnan(jacobian[:, 0, 3]).all()
    assert not jacobian[:, 0, 0].any()


def test_time_limit_shortens_the_schedule(monkeypatch):
    timestamps = iter(np.arange(0, 1e4, 0.05))
    monkeypatch.setattr(time, "monotonic", lambda: next(timestamps))
    X, y = generate_mixed_table(2000, 0)
    model = create_regressor(effort="balanced", time_limit=20, n_threads=1).fit(X, y)
    assert time.monotonic() < 22
    assert 1 <= len(model.histories_[0].loss) < LARGE.epochs
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize(
    "labels", [["b", "a", "c"], [10, -3, 7], [True, False, True], [1.0, 0.0, 0.0]]
)
def test_labels_round_trip(labels):
    X = np.arange(90)[:, None] % 3
    y = pd.Series(labels)[X[:, 0]]
    assert create_classifier().fit(X, y).predict(X).tolist() == y.tolist()


def test_tiny_tables_singleton_classes_and_constant_targets():
    assert create_classifier().fit([[0], [1]], ["a", "b"]).predict_proba(
        [[0]]
    ).sum() == pytest.approx(1)
    X = np.arange(40.0)[:, None]
    assert create_classifier().fit(X, [0] * 20 + [1] * 19 + [2]).classes_.tolist() == [0, 1, 2]
    assert_allclose(create_regressor().fit(X, np.full(40, 7.0)).predict_interval(X), 7, atol=1e-6)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1], [np.inf]], [0, 1], "infinity"),
        ([[1], [2]], [0, np.nan], "NaN"),
        ([[1], [2]], pd.array(["a", None], "string"), "missing value"),
        ([[1], [2]], [0, 1, 1], "2 rows, but y has 3"),
        ([[1], [1]], [0, 1], "No column is of use"),
        ([[1], [2]], [1, 1], "1 class"),
        (np.empty((0, 1)), [], "0 sample"),
    ],
)
def test_invalid_input_raises_and_preserves_state(X, y, message):
    valid_X = np.arange(20.0).reshape(10, 2)
    model = create_classifier().fit(valid_X, np.arange(10) > 4)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame, pa.table])
def test_block_size_does_not_affect_results_or_warnings(frame_class, monkeypatch):
    x = np.linspace(0, 1, 200)
    model = create_regressor().fit(frame_class({"x": x, "kind": ["a", "b"] * 100}), x)
    shifted_frame = frame_class({"x": np.where(x < 0.75, x, 9), "kind": ["a", "b"] * 100})
    with pytest.warns(UserWarning, match="25% of values are outside"):
        expected = model.predict_interval(shifted_frame)
    monkeypatch.setattr(encoding, "FEATURE_BLOCK_SIZE", 60)
    monkeypatch.setattr(encoding, "INPUT_BLOCK_SIZE", 25)
    with pytest.warns(UserWarning, match="25% of values are outside") as caught:
        assert_allclose(model.predict_interval(shifted_frame), expected, atol=1e-5)
    assert len(caught) == 1


@pytest.mark.parametrize("scalar_type", [np.int64, np.float64, np.bool_])
def test_numpy_scalars_in_object_arrays_are_valid_labels(scalar_type):
    X = np.arange(20.0)[:, None]
    y = np.array([scalar_type(x > 9) for x in range(20)], object)
    assert create_classifier().fit(X, y).classes_.tolist() == [0, 1]
