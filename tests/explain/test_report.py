from datetime import date

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import metrics

from fastmlp.explain import report_charts
from fastmlp.explain.report_explanations import build_effect
from fastmlp.explain.report_predictions import (
    MAX_MATRIX_CLASSES,
    ClassificationPredictions,
    RegressionPredictions,
)
from fastmlp.tables.schema import Schema


def make_predictions(class_count):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(class_count), 500)
    labels, y_true = (
        [f"c{index}" for index in range(class_count)],
        rng.integers(class_count, size=500),
    )
    return ClassificationPredictions(
        labels, y_true, probabilities.argmax(axis=1), probabilities, rng.uniform(size=500)
    )


def test_the_confusion_matrix_matches_scikit_learn():
    predictions = make_predictions(4)
    expected, confusion = (
        metrics.confusion_matrix(predictions.y_true, predictions.y_pred),
        predictions.build_confusion_matrix(),
    )
    assert confusion.counts == expected.tolist()
    np.fill_diagonal(expected, 0)
    y_true, y_pred = np.unravel_index(expected.argmax(), expected.shape)
    assert confusion.top_confusions[0] == (f"c{y_true}", f"c{y_pred}", expected.max())


def test_rare_classes_are_merged_into_one_row():
    confusion = make_predictions(100).build_confusion_matrix()
    assert np.shape(confusion.counts) == (MAX_MATRIX_CLASSES, MAX_MATRIX_CLASSES)
    assert np.sum(confusion.counts) == 500


def test_the_scatter_subsample_includes_the_largest_error():
    y_pred, ax = np.linspace(0, 1, 10_000), Figure().add_subplot()
    y_true = np.where(np.arange(10_000) == 1, 50, y_pred)
    report_charts.draw_prediction_scatter.__wrapped__(ax, y_true, y_pred)
    plotted_values = ax.lines[-1].get_ydata()
    assert len(plotted_values) < 2000
    assert 50 in plotted_values


def test_threshold_table_matches_scikit_learn():
    predictions = make_predictions(2)._replace(positive=0, threshold=0.33)
    table, is_positive = predictions.build_threshold_table(0), predictions.y_true == 0
    assert table.rows[table.highlighted_index][0] == "0.33"
    for threshold, flagged, *rates in table.rows:
        is_flagged = predictions.probabilities[:, 0] >= float(threshold)
        assert flagged.startswith(f"{is_flagged.sum()} (")
        assert rates == [
            f"{metric(is_positive, is_flagged, sample_weight=predictions.weights):.1%}"
            for metric in (metrics.precision_score, metrics.recall_score)
        ]


def test_threshold_table_covers_a_rare_class():
    predictions = make_predictions(2)
    predictions = predictions._replace(probabilities=predictions.probabilities / 40, positive=1)
    rows = predictions.build_threshold_table(1).rows
    assert [row[0] for row in rows] == ["0.005", "0.01", "0.02", "0.5"]
    assert rows[-1][1:] == ("0 (0.0%)", "-", "0.0%")


def test_precision_recall_curve_matches_scikit_learn_with_ties():
    predictions = make_predictions(2)
    scores, weights = predictions.probabilities[:, 1].round(1), predictions.weights
    expected = metrics.precision_recall_curve(predictions.y_true, scores, sample_weight=weights)
    actual = report_charts.compute_precision_recall(scores, predictions.y_true == 1, weights)
    assert_allclose(actual[:, ::-1], np.array(expected[:2])[:, :-1])


def test_multiclass_tables_match_scikit_learn():
    predictions = make_predictions(4)
    y_true, y_pred, weights = predictions.y_true, predictions.y_pred, predictions.weights
    expected = metrics.precision_recall_fscore_support(
        y_true, y_pred, average=None, sample_weight=weights
    )
    assert {row[0]: row[2:] for row in predictions.build_class_table().rows} == {
        label: (f"{precision:.1%}", f"{recall:.1%}")
        for label, precision, recall in zip(predictions.labels, *expected[:2], strict=True)
    }
    for threshold, _, accuracy, _ in predictions.build_confidence_table().rows:
        accepted_weights = weights * (predictions.probabilities.max(axis=1) >= float(threshold))
        assert (
            accuracy
            == f"{metrics.accuracy_score(y_true, y_pred, sample_weight=accepted_weights):.1%}"
        )


def test_band_table_has_weighted_means():
    y_pred, weights = np.repeat([20.0, 10.0], 10), np.tile([3.0, 1.0], 10)
    y_true = y_pred + np.tile([4, -4], 10)
    rows = RegressionPredictions(y_true, y_pred, weights, 0).build_band_table().rows
    assert rows == [("10", "10", "12", "4"), ("20", "20", "22", "4")]


def build_column_effect(cells, contributions):
    series = pl.Series("x", cells)
    (column,) = Schema.infer(series.to_frame()).columns
    return build_effect(column, series, np.array(contributions, float)[:, None])


def test_category_effect_is_the_mean_of_each_level():
    effect = build_column_effect(["a", "b", "a", None] * 10, [1, 5, 3, -2] * 10)
    levels = [(level.label, level.row_count, *level.contributions) for level in effect.levels]
    assert levels == [("b", 10, 5), ("a", 20, 2), ("(missing)", 10, -2)]


@pytest.mark.parametrize(
    "values",
    [
        [1.5, 2.5, 4.0, 8.0],
        [-1e300, 0.5, 1.0, 1e300],
        [date(1, 1, 1), date(2024, 1, 1), date(2024, 5, 1), date(9999, 12, 31)],
    ],
)
def test_numeric_effect_is_a_curve_with_a_level_for_missing_values(values):
    effect = build_column_effect([*values, None] * 10, [1, 2, 3, 4, -7] * 10)
    assert effect.image.startswith("data:image/svg+xml")
    assert [(level.label, *level.contributions) for level in effect.levels] == [("(missing)", -7)]


def test_effect_curve_follows_the_contributions():
    values, ax = np.random.default_rng(0).normal(size=1000), Figure().add_subplot()
    report_charts.draw_effect_curve.__wrapped__(ax, values, np.c_[2 * values, -values], False)
    for line, slope in zip(ax.lines[-2:], (2, -1), strict=True):
        assert_allclose(line.get_ydata(), slope * line.get_xdata())
        assert np.ptp(line.get_xdata()) > 4


def test_calibration_curve_is_weighted():
    ax, outcomes = Figure().add_subplot(), np.tile([True, False], 50)
    draw = report_charts.draw_calibration_curve.__wrapped__
    draw(ax, np.full(100, 0.1), outcomes, np.where(outcomes, 1.0, 9.0))
    assert_allclose(ax.lines[0].get_xydata(), [[0.1, 0.1]])
