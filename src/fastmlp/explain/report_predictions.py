"""The report's charts and tables that compare predictions with true values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmlp.explain import report_charts
from fastmlp.explain.formatting import format_number
from fastmlp.model.primitives import Array

type Predictions = ClassificationPredictions | RegressionPredictions

MAX_MATRIX_CLASSES = 30  # In the confusion matrix.
MAX_BAND_COUNT, MIN_BAND_ROW_COUNT = 10, 10
LOW_THRESHOLDS = (1e-4, 2e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05)
MIDDLE_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
HIGH_THRESHOLDS = (0.95, 0.99)


class Chart(NamedTuple):
    title: str
    caption: str
    image: str
    legend: Sequence[str] = ()  # A label for each of `report_charts.SERIES_COLORS`.


class Table(NamedTuple):
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    highlighted_index: int | None = None


class ConfusionMatrix(NamedTuple):
    labels: list[str]
    counts: list[list[int]]  # A row for each actual class.
    top_confusions: list[tuple[str, str, int]]  # Actual label, predicted label, count.


class ClassificationPredictions(NamedTuple):
    """A classifier's predictions for the scored rows. Classes are indices into `labels`."""

    labels: Sequence[str]
    y_true: Array
    y_pred: Array
    probabilities: Array
    weights: Array
    positive: int | None = None
    threshold: float | None = None

    @property
    def shown_outputs(self) -> list[int]:
        """The positive class, or else the most frequently predicted ones, in the labels' order."""
        if self.positive is not None:
            return [self.positive]
        classes, counts = np.unique(self.y_pred, return_counts=True)
        order = np.argsort(-counts, kind="stable")[: len(report_charts.SERIES_COLORS)]
        return sorted(classes[order].tolist())

    @property
    def explained_outputs(self) -> Array:
        """The class that each row's reasons refer to."""
        return self.y_pred if self.positive is None else np.full_like(self.y_pred, self.positive)

    @property
    def legend(self) -> list[str]:
        is_binary = self.positive is not None
        return [] if is_binary else [self.labels[index] for index in self.shown_outputs]

    def describe_legend(self) -> str:
        count = len(self.legend)
        return f"Shown for the {count} most often predicted classes." * (count < len(self.labels))

    def describe_contributions(self) -> str:
        if self.positive is None:
            return "Contributions are to a class's log-probability: +0.7 doubles the probability."
        return (
            f"Contributions are to the log-odds of “{self.labels[self.positive]}”: "
            "+0.7 doubles the odds, and -0.7 halves them."
        )

    def compute_losses(self) -> Array:
        """Return each row's weighted log loss."""
        probabilities = self.probabilities[np.arange(len(self.y_true)), self.y_true]
        return -self.weights * np.log(probabilities.clip(np.finfo(np.float64).tiny))

    def format_row(self, index: int) -> tuple[str, str]:
        """Return the actual class, and the predicted one with its probability."""
        predicted = self.y_pred[index]
        return (
            self.labels[self.y_true[index]],
            f"{self.labels[predicted]} ({self.probabilities[index, predicted]:.1%})",
        )

    def format_summary(self, score: Mapping[str, Any]) -> str:
        return (
            f"the model was right {score['model']['accuracy']:.1%} "
            f"of the time. Always answering “{score['baseline_predicts']}” would be right "
            f"{score['baseline']['accuracy']:.1%} of the time."
        )

    def build_panels(self) -> list[Chart | Table]:
        title = "Can its probabilities be trusted?"
        caption = (
            "On the dashed line, what is given 80% comes true 80% of the time. "
            "Bars are 95% intervals. "
        )
        if self.positive is None:
            one_hot = self.y_true[:, None] == np.arange(len(self.labels))
            image = report_charts.draw_calibration_curve(
                self.probabilities.ravel(), one_hot.ravel(), self.weights.repeat(len(self.labels))
            )
            return [
                self.build_class_table(),
                *self._build_precision_recall_chart(),
                self.build_confidence_table(),
                Chart(title, f"{caption}Shown for all classes together.", image),
            ]
        probabilities = self.probabilities[:, self.positive]
        is_positive, label = self.y_true == self.positive, f"“{self.labels[self.positive]}”"
        image = report_charts.draw_calibration_curve(probabilities, is_positive, self.weights)
        panels: list[Chart | Table] = [
            self.build_threshold_table(self.positive),
            *self._build_precision_recall_chart(),
            Chart(title, f"{caption}Shown for {label}.", image),
        ]
        if self.weights @ is_positive:
            order = np.argsort(-probabilities, kind="stable")
            totals = np.pad(
                [self.weights[order], (self.weights * is_positive)[order]], [(0, 0), (1, 0)]
            ).cumsum(axis=1)
            fractions, recalls = totals / totals[:, -1:]
            recall = np.interp(0.2, fractions, recalls)
            caption = (
                f"The fifth of the rows that it rates highest holds {recall:.0%} "
                f"of all {label} rows. The dashed line is picking at random."
            )
            image = report_charts.draw_gains_curve(fractions, recalls)
            panels.append(Chart("How well does it rank?", caption, image))
        return panels

    def build_threshold_table(self, positive: int) -> Table:
        """Tabulate the thresholds that flag any row. A rare class gets lower ones as well."""
        probabilities, is_positive = self.probabilities[:, positive], self.y_true == positive
        current = 0.5 if self.threshold is None else self.threshold
        mean = np.average(probabilities, weights=self.weights)
        candidates = [*(each for each in LOW_THRESHOLDS if each > mean / 4), *MIDDLE_THRESHOLDS]
        candidates += [each for each in HIGH_THRESHOLDS if 1 - each > (1 - mean) / 4]
        thresholds = sorted({current, *(t for t in candidates if t <= probabilities.max())})
        rows = [
            (
                f"{threshold:g}",
                _format_selection(is_flagged := probabilities >= threshold, self.weights),
                self._format_rate(is_positive, is_flagged),
                self._format_rate(is_flagged, is_positive),
            )
            for threshold in thresholds
        ]
        label = f"“{self.labels[positive]}”"
        caption = (
            f"A row is flagged if its probability of {label} is at least the threshold. The scores "
            "above use the marked one. To apply another, give it to predict as --threshold."
        )
        header = ("Threshold", "Rows flagged", "Precision", "Recall")
        return Table("Which threshold?", caption, header, rows, thresholds.index(current))

    def build_confidence_table(self) -> Table:
        """Tabulate the accuracy of the rows whose largest probability reaches each threshold."""
        confidences, is_correct = self.probabilities.max(axis=1), self.y_true == self.y_pred
        rows = [
            (
                f"{threshold:g}",
                _format_selection(is_accepted := confidences >= threshold, self.weights),
                self._format_rate(is_correct, is_accepted),
                self._format_rate(is_accepted, ~is_correct),
            )
            for threshold in (0, *MIDDLE_THRESHOLDS, *HIGH_THRESHOLDS)
            if not threshold or confidences.min() < threshold <= confidences.max()
        ]
        caption = (
            "Accept a prediction if its probability is at least the threshold, and review the "
            "rest. The last column is the fraction of all errors that would still be accepted."
        )
        header = ("Threshold", "Rows accepted", "Accuracy", "Errors accepted")
        return Table("Which threshold?", caption, header, rows)

    def build_class_table(self) -> Table:
        """Tabulate precision and recall by class, for the classes with the most errors."""
        error_counts = np.bincount(self.y_true, self.y_true != self.y_pred, len(self.labels))
        classes = np.union1d(self.y_true, self.y_pred)
        shown = classes[np.argsort(-error_counts[classes], kind="stable")[:MAX_BAND_COUNT]]
        rows = [
            (
                self.labels[index],
                _format_selection(is_actual := self.y_true == index, self.weights),
                self._format_rate(is_actual, self.y_pred == index),
                self._format_rate(self.y_pred == index, is_actual),
            )
            for index in shown
        ]
        caption = (
            "Precision is the fraction of a class's predictions that are right, and recall the "
            "fraction of its rows that are found. The classes with the most errors come first"
            + (f": {len(shown)} of {len(classes):,}." if len(shown) < len(classes) else ".")
        )
        header = ("Class", "Rows", "Precision", "Recall")
        return Table("How does each class do?", caption, header, rows)

    def build_confusion_matrix(self) -> ConfusionMatrix:
        labels, matrix_indices = list(self.labels), np.arange(len(self.labels))
        if len(labels) > MAX_MATRIX_CLASSES:
            class_sizes = np.bincount(self.y_true, minlength=len(labels))
            frequent_classes = np.sort(
                np.argsort(-class_sizes, kind="stable")[: MAX_MATRIX_CLASSES - 1]
            )
            matrix_indices[:] = len(frequent_classes)
            matrix_indices[frequent_classes] = np.arange(len(frequent_classes))
            labels = [*(labels[index] for index in frequent_classes), "(all others)"]
        counts = np.zeros((len(labels), len(labels)), int)
        np.add.at(counts, (matrix_indices[self.y_true], matrix_indices[self.y_pred]), 1)
        error_pairs = np.column_stack([self.y_true, self.y_pred])[self.y_true != self.y_pred]
        pairs, pair_counts = np.unique(error_pairs, axis=0, return_counts=True)
        top_confusions = [
            (self.labels[pairs[index, 0]], self.labels[pairs[index, 1]], int(pair_counts[index]))
            for index in np.argsort(-pair_counts, kind="stable")[:3]
        ]
        return ConfusionMatrix(labels, counts.tolist(), top_confusions)

    def _build_precision_recall_chart(self) -> list[Chart]:
        """Return the chart, or nothing if no shown class has a row."""
        is_actual = self.y_true[:, None] == self.shown_outputs
        if not (self.weights @ is_actual).any():
            return []
        caption = "Each class against the rest, over all thresholds. The upper right is best. "
        if self.positive is None:
            caption += self.describe_legend()
        else:
            caption = (
                f"Precision is the fraction of flagged rows that are “{self.labels[self.positive]}”"
                ", and recall the fraction of those that are flagged. The dot is the marked "
                "threshold, and the dashed line is flagging at random."
            )
        image = report_charts.draw_precision_recall_curves(
            self.probabilities[:, self.shown_outputs],
            is_actual,
            self.weights,
            None if self.positive is None else self.y_pred == self.positive,
        )
        return [Chart("Precision against recall", caption, image, self.legend)]

    def _format_rate(self, is_counted: Array, is_selected: Array) -> str:
        """Return the weighted percentage of the selected rows that are counted, or "-"."""
        total = self.weights @ is_selected
        return f"{self.weights @ (is_counted & is_selected) / total:.1%}" if total else "-"


class RegressionPredictions(NamedTuple):
    """A regressor's predictions of one target for the scored rows."""

    y_true: Array
    y_pred: Array
    weights: Array
    baseline: float  # The constant prediction to compare with.
    target_index: int = 0

    @property
    def shown_outputs(self) -> list[int]:
        return [self.target_index]

    @property
    def explained_outputs(self) -> Array:
        return np.full(len(self.y_true), self.target_index)

    @property
    def legend(self) -> list[str]:
        return []

    def describe_contributions(self) -> str:
        return "Contributions are in the target's units, and are added to the mean prediction."

    def compute_losses(self) -> Array:
        """Return each row's weighted absolute error."""
        return self.weights * abs(self.y_true - self.y_pred)

    def format_row(self, index: int) -> tuple[str, str]:
        """Return the actual value and the predicted one."""
        return format_number(self.y_true[index]), format_number(self.y_pred[index])

    def format_summary(self, score: Mapping[str, Any]) -> str:
        return (
            f"the model was off by {format_number(score['model']['mae'])} on average. Always "
            f"answering the mean would be off by {format_number(score['baseline']['mae'])}."
        )

    def build_panels(self) -> list[Chart | Table]:
        errors = self.y_true - self.y_pred
        median_error, p90_error = map(format_number, np.quantile(abs(errors), [0.5, 0.9]))
        return [
            Chart(
                "Predicted against actual",
                "Each dot is a row. A perfect model would put all on the dashed line. "
                "Of many rows, a sample is drawn, with the worst misses.",
                report_charts.draw_prediction_scatter(self.y_true, self.y_pred),
            ),
            Chart(
                "How large are the errors?",
                f"Half are within {median_error}, and nine in ten within {p90_error}. "
                "The outer bars include all that lies beyond them.",
                report_charts.draw_residual_histogram(errors),
            ),
            self.build_band_table(),
            Chart(
                "How often is it close enough?",
                "The fraction of rows whose error is within each tolerance. "
                "The dashed line is always answering the mean.",
                report_charts.draw_tolerance_curve(errors, self.y_true - self.baseline),
            ),
        ]

    def build_band_table(self) -> Table:
        """Tabulate weighted means in equally large bands of rows, in order of prediction."""
        order = np.argsort(self.y_pred, kind="stable")
        order = order[self.weights[order] > 0]
        band_count = min(max(1, len(order) // MIN_BAND_ROW_COUNT), MAX_BAND_COUNT)
        values = np.stack([self.y_pred, self.y_true, abs(self.y_true - self.y_pred)])
        rows = [
            (
                format_number(self.y_pred[band[-1]]),
                *map(format_number, np.average(values[:, band], 1, self.weights[band])),
            )
            for band in np.array_split(order, band_count)
        ]
        caption = (
            f"The rows in order of prediction, about {len(order) // band_count:,} to a band. "
            "Where the two means differ much, the model is biased."
        )
        header = ("Up to", "Mean predicted", "Mean actual", "MAE")
        return Table("Does it hold at every level?", caption, header, rows)


def _format_selection(is_selected: Array, weights: Array) -> str:
    return f"{is_selected.sum():,} ({weights @ is_selected / weights.sum():.1%})"
