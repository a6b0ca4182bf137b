"""Labels keep their type, and targets their precision, in all four estimators."""

import datetime
import enum
import time
import tracemalloc
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor, TabularClassifier, TabularRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CODES = np.arange(120) % 2
X = np.random.RandomState(0).normal(size=(120, 2)) + 8 * CODES[:, None] - 4
parametrize_classifiers = pytest.mark.parametrize(
    "create_model",
    [
        partial(MLPClassifier, 4, solver="lbfgs", random_state=0),
        partial(TabularClassifier, hidden_layer_sizes=[16], epochs=30, random_state=0),
    ],
    ids=["mlp", "tabular"],
)
parametrize_regressors = pytest.mark.parametrize(
    "create_model",
    [
        partial(MLPRegressor, standardize=True, max_iter=60, batch_size=20, random_state=0),
        partial(TabularRegressor, hidden_layer_sizes=[16], epochs=30, random_state=0),
    ],
    ids=["mlp", "tabular"],
)

Color = enum.Enum("Color", "RED GREEN")
Level = enum.IntEnum("Level", "LOW HIGH")
DAYS = pd.date_range("2020-01-01", periods=2)
LABELS = {
    "object integers": (pd.Series([3, 7], dtype=object), np.int64),
    "object booleans": (pd.Series([False, True], dtype=object), np.bool_),
    "nullable booleans": (pd.Series([False, True], dtype="boolean"), np.bool_),
    "nullable integers": (pd.Series([2**60, 2**60 + 1], dtype="Int64"), np.int64),
    "unsigned": (pd.Series([2**63, 2**63 + 1], dtype="uint64"), np.uint64),
    "floats": (pd.Series([1e30, 2.0]), np.float64),
    "categorical integers": (pd.Series([3, 7], dtype="category"), np.int64),
    "strings": (pd.Series(["a", "b"], dtype="string"), str),
    "bytes": (pd.Series([b"a", b"b"]), bytes),
    "mixed": (pd.Series([1, "1"]), (int, str)),
    "dates": (pd.Series(DAYS.date), datetime.date),
    "timestamps": (pd.Series(DAYS), np.datetime64),
    "zoned timestamps": (pd.Series(DAYS.tz_localize("Europe/Paris")), pd.Timestamp),
    "durations": (pd.Series(DAYS - DAYS[0]), np.timedelta64),
    "intervals": (pd.Series(pd.cut([1, 30], [0, 18, 65])), pd.Interval),
    "decimals": (pd.Series([Decimal("0.1"), Decimal("0.2")]), Decimal),
    "enumeration": (pd.Series(list(Color), dtype=object), Color),
    "integer enumeration": (pd.Series(list(Level), dtype=object), Level),
    "polars booleans": (pl.Series([False, True]), np.bool_),
    "polars categories": (pl.Series(["a", "b"], dtype=pl.Categorical), str),
}


@parametrize_classifiers
@pytest.mark.parametrize("name", LABELS)
def test_labels_keep_their_type(create_model, name):
    labels, expected_type = LABELS[name]
    y = labels[CODES]
    model = create_model().fit(X, y)
    predictions = model.predict(X)
    assert all(isinstance(label, expected_type) for label in predictions)
    assert list(predictions) == list(y)
    assert (model.score(X, y), model.score(X, labels[1 - CODES])) == (1, 0)


@pytest.mark.parametrize("name", LABELS)
def test_partial_fit_and_class_weight_take_any_label_type(name):
    labels = LABELS[name][0]
    model = MLPClassifier(class_weight={labels[0]: 0}, learning_rate_init=0.1, random_state=0)
    for _ in range(20):
        model.partial_fit(np.ones((120, 1)), labels[CODES], classes=labels)
    assert model.predict([[1]])[0] == labels[1]


@parametrize_classifiers
def test_score_rejects_labels_of_another_type(create_model):
    model = create_model().fit(X, CODES)
    with pytest.raises(ValueError, match="classes are like"):
        model.score(X, CODES.astype(str))
    with pytest.raises(ValueError, match="continuous"):
        model.score(X, X[:, 0])


MISSING_TARGETS = {
    "duration": pd.Series(pd.to_timedelta([None, *range(119)], "s")),
    "date": np.array(["NaT", *["2020-01-01"] * 119], "M8[D]"),
    "polars duration": pl.Series([None, *range(119)]).cast(pl.Duration("ms")),
    "nullable": pd.Series([None, *CODES[1:]], dtype="Int64"),
    "list": [None, *CODES[1:]],
    "masked": np.ma.masked_array(CODES, np.arange(120) == 0),
}


@pytest.mark.parametrize("name", MISSING_TARGETS)
@pytest.mark.parametrize(
    "estimator_class", [MLPClassifier, MLPRegressor, TabularClassifier, TabularRegressor]
)
def test_a_missing_target_is_refused(estimator_class, name):
    with pytest.raises(ValueError, match="missing value in 1 of its rows"):
        estimator_class().fit(X, MISSING_TARGETS[name])


@parametrize_regressors
def test_durations_are_learned_and_scored_in_their_unit(create_model):
    y = (1000 * X[:, 0]).astype("m8[s]")
    assert create_model().fit(X, y).score(X, y) > 0.95


@parametrize_regressors
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (1e-200, 0), (1e200, 0), (1e5, -3e7)])
def test_rescaling_the_target_rescales_the_prediction(create_model, scale, shift):
    inputs, y = X.astype(np.float32), X[:, 0] - X[:, 1] / 2
    reference, model = create_model().fit(inputs, y), create_model().fit(inputs, scale * y + shift)
    assert_allclose((model.predict(inputs) - shift) / scale, reference.predict(inputs), atol=0.02)
    score = model.score(inputs, scale * y + shift)
    assert score == pytest.approx(reference.score(inputs, y), abs=1e-3)


def test_float32_predictions_are_scored_in_float64():
    model = MLPRegressor(hidden_layer_sizes=())
    model.coefs_, model.intercepts_ = [np.zeros((2, 1), np.float32)], [[1e9]]
    assert model.score(X, 1e9 + X[:, 0] - X[:, 0].mean()) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("estimator_class", [MLPClassifier, TabularClassifier])
@pytest.mark.parametrize("dtype", [int, float, str, object])
def test_a_million_labels_are_refused_at_once(estimator_class, dtype):
    y, inputs = np.arange(10**6), np.zeros((10**6, 1))
    y = y.astype(str).astype(object) if dtype is object else y.astype(dtype)
    estimator_class(random_state=0).fit(X, CODES)  # Load the kernels.
    start_time = time.process_time()
    with pytest.raises(ValueError, match="classes; the limit is"):
        estimator_class().fit(inputs, y)
    assert time.process_time() - start_time < 3


@pytest.mark.parametrize("convert", [list, pd.Series, pl.Series])
@pytest.mark.parametrize(
    "model",
    [
        MLPClassifier(4, max_iter=1, class_weight="balanced"),
        TabularClassifier(hidden_layer_sizes=[4], epochs=1, class_weight="balanced"),
    ],
    ids=["mlp", "tabular"],
)
def test_a_long_label_is_not_repeated_for_each_row(model, convert, tmp_path):
    inputs, y = np.resize(X, (20_000, 2)), convert(["x" * 2000, *["a", "b"] * 10_000][:-1])
    model.fit(X, CODES).predict(X)  # Load the kernels.
    tracemalloc.start()
    try:
        model.fit(inputs, y).score(inputs, y)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20e6  # The padded labels would take 160 MB.
    model.save(tmp_path / "model.fastmlp")
    assert_array_equal(fastmlp.load(tmp_path / "model.fastmlp").classes_, model.classes_)
