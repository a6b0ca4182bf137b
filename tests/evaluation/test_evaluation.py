from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_tweedie_deviance

from fastmlp.evaluation import evaluate_holdout, load_task
from fastmlp.evaluation.leakage import warn_leaking_columns
from fastmlp.evaluation.metrics import Truth, score_classification, score_regression
from fastmlp.evaluation.split import SplitError, split_holdout
from fastmlp.serving.decisions import choose_positive_class


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_task(columns, **roles):
    return load_task(pl.DataFrame(columns), "y", **roles)


def repeat_values(*frequencies):
    return np.repeat(np.arange(len(frequencies)), frequencies)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("y", ["a", "b", "c"], "classification"),
        ("y", [True, False], "classification"),
        ("y", [2.5, 4.0], "classification"),
        ("y", [0.0, 1.0, 2.0], "classification"),
        ("y", range(1, 8), "classification"),
        ("Class", [11, 25, 40], "classification"),
        ("Rating", range(1, 6), "regression"),
        ("y", range(3, 10), "regression"),
        ("y", range(0, 101, 10), "regression"),
        ("y", range(30), "regression"),
        ("y", [0.5, 1.0, 1.5], "regression"),
        ("ClaimNb", repeat_values(950, 45, 4, 1, 1), "regression"),
        ("goals", repeat_values(220, 335, 250, 125, 47, 14, 4), "regression"),
        ("y", repeat_values(500, 300, 200), "classification"),
        ("y", repeat_values(500, 480, 10), "classification"),
        ("y", repeat_values(800, 20, 150, 10), "classification"),
        ("label", repeat_values(950, 45, 4, 1), "classification"),
    ],
)
def test_task_kind_is_inferred(name, values, kind):
    frame = pl.DataFrame({name: list(values) * 5}).with_columns(x=pl.int_range(pl.len()))
    assert load_task(frame, name).kind == kind


def test_birth_date_does_not_order_the_rows():
    days = [date(2020, 1, 1) + timedelta(day) for day in range(5)]
    assert build_task({"Birth date": days, "sold": days, "y": range(5)}).time == "sold"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("time", [None, "t"])
def test_no_duplicate_group_or_later_row_is_on_both_sides(seed, time):
    rng = np.random.default_rng(seed)
    group = rng.integers(150, size=400)
    x, t = rng.normal(size=400), group + rng.uniform(0, 10, 400)
    x[:15] = x[15:30]  # Duplicates that link groups.
    columns = {"x": x, "g": group, "t": t, "y": rng.normal(size=400)}
    task = build_task(columns, group="g", time=time, ignore=["t"], seed=seed)
    training, test, *_ = split_holdout(task, print)
    assert 60 <= len(test) <= 100
    for values in (x, group):
        assert not set(values[training]) & set(values[test])
    assert (t[training].max() < t[test].min()) == bool(time)


def test_groups_that_span_all_time_are_held_out_at_random(rng):
    columns = {"g": np.arange(200) % 10, "t": np.arange(200) // 10, "x": rng.normal(size=200)}
    task, notes = build_task(columns | {"y": rng.normal(size=200)}, group="g", time="t"), []
    assert len(split_holdout(task, notes.append).test_indices) == 40
    assert "nothing about later rows" in notes[0]


def test_split_is_stratified_and_keeps_singletons_in_training(rng):
    y = np.array(["a"] * 90 + ["b"] * 10 + ["c"])
    split = split_holdout(build_task({"x": rng.normal(size=101), "y": y}), print)
    assert sorted(y[split.test_indices]) == ["a"] * 18 + ["b"] * 2


def test_truth_table_is_split_by_row(rng):
    a, b = rng.integers(2, size=(2, 100))
    notes = []
    assert len(split_holdout(build_task({"a": a, "b": b, "y": a ^ b}), notes.append)[1]) == 20
    assert "only 4 combinations" in notes[0]


def test_one_group_cannot_be_split(rng):
    task = build_task({"g": [1] * 20, "x": range(20), "y": rng.normal(size=20)}, group="g")
    with pytest.raises(SplitError, match="each 'g' whole"):
        split_holdout(task, print)


def get_leakage_notes(columns):
    notes = []
    warn_leaking_columns(build_task(columns), notes.append)
    return " ".join(notes)


def test_leaking_columns_are_named(rng):
    a, b, noise = rng.normal(size=(3, 500))
    assert "from 'log' alone" in get_leakage_notes({"a": a, "log": b, "y": np.exp(3 * b)})
    assert "'a', 'b' in a weighted" in get_leakage_notes({"a": a, "b": b, "c": noise, "y": a + b})
    assert "'w' alone" in get_leakage_notes({"a": a, "w": np.where(b > 1, "u", "v"), "y": b > 1})
    assert not get_leakage_notes({"a": a, "b": b, "y": a + noise / 3})
    assert not get_leakage_notes({"a": a, "b": b, "y": a + noise / 3 > 0})
    assert not get_leakage_notes({"a": a, "b": b, "y": np.arange(500) < 3})


def test_multiclass_scores_equal_scikit_learns(rng):
    labels, probabilities = np.array(["a", "b", "c"]), rng.dirichlet(np.ones(3), 200)
    y_true, y_train = rng.choice(labels, 200, p=[0.6, 0.3, 0.1]), np.array(["a", "b", "b", "c"])
    score, _ = score_classification(
        "y", labels, probabilities, Truth(y_true), Truth(y_train), None, None, print
    )
    predicted = labels[probabilities.argmax(axis=1)]
    assert score["model"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y_true, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(y_true, predicted),
            "log_loss": metrics.log_loss(y_true, probabilities),
        }
    )
    assert score["baseline"]["accuracy"] == (y_true == "b").mean()


def test_any_estimator_is_scored_on_the_held_out_rows(rng):
    x, noise = rng.normal(size=(2, 2000))
    result = evaluate_holdout(LinearRegression(), build_task({"x": x, "y": 3 * x + noise / 2}))
    assert result.summary["scores"][0]["model"]["rmse"] == pytest.approx(0.5, abs=0.05)
    assert (result.summary["training_rows"], result.summary["held_out"]["rows"]) == (1600, 400)


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        ("Yes", "No", "Yes"),
        ("fire", "not fire", "fire"),
        ("Smoker", "Non-smoker", "Smoker"),
        ("no_churn", "churn", "churn"),
        ("stayed", "left", "left"),
        ("normal", "notable", "notable"),
    ],
)
def test_default_positive_class_is_chosen(common, rare, positive):
    labels, counts = np.unique([common, common, rare], return_counts=True)
    assert labels[choose_positive_class(labels, counts)] == positive


@pytest.mark.parametrize(("class_count", "positive_index"), [(2, 1), (3, None)])
def test_weighted_class_metrics_equal_those_of_repeated_rows(class_count, positive_index):
    rng = np.random.default_rng(0)
    y, counts = rng.integers(class_count, size=60), rng.integers(4, size=60)
    probabilities, rows = rng.dirichlet([1] * class_count, 60), np.arange(60).repeat(counts)
    weighted, repeated = (
        score_classification(
            "y", np.arange(class_count), each, truth, truth, positive_index, None, print
        )[0]
        for each, truth in [
            (probabilities, Truth(y, counts)),
            (probabilities[rows], Truth(y[rows])),
        ]
    )
    for key in ("model", "baseline"):
        assert weighted[key] == pytest.approx(repeated[key])
    assert np.ptp(weighted["accuracy_interval"]) > np.ptp(repeated["accuracy_interval"])


@pytest.mark.parametrize("power", [None, 1, 1.5, 2])
def test_weighted_regression_metrics_equal_those_of_repeated_rows(power):
    rng = np.random.default_rng(0)
    (y, predicted), counts = rng.gamma(2, 50, (2, 60, 1)), rng.integers(4, size=60)
    rows = np.arange(60).repeat(counts)
    weighted, repeated = (
        score_regression(["y"], each, truth, truth, power)[0][0]
        for each, truth in [(predicted, Truth(y, counts)), (predicted[rows], Truth(y[rows]))]
    )
    for key in ("model", "baseline"):
        assert weighted[key] == pytest.approx(repeated[key])
    if power:
        expected = mean_tweedie_deviance(y[rows], predicted[rows], power=power)
        assert weighted["model"]["deviance"] == pytest.approx(expected)
        assert weighted["model"]["total_ratio"] == pytest.approx(
            predicted[rows].sum() / y[rows].sum()
        )
