"""The report's charts, as SVG data URLs. They contain no user-supplied text.

Matplotlib is imported on first use, because a run without a report also imports this module.
"""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Concatenate

import numpy as np

from fastmlp.explain.proportions import compute_wilson_interval
from fastmlp.model.primitives import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#2166ac", "#d9730d", "#8a94a0"
SERIES_COLORS = (BLUE, ORANGE, "#1a936f", "#c2418f", "#56b4e9", "#7a4fbf", "#b59a00", "#1b2430")
MAX_EFFECT_BIN_COUNT = 20
OUTLIER_FRACTION = 0.01  # At each end of an effect's horizontal axis.
MAX_POINTS, LARGEST_ERROR_COUNT = 1500, 20
TICK_STEPS = (1, 2, 2.5, 5, 10)
STYLE = {
    "axes.edgecolor": "#c9d0d8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": "#55606d",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#edf0f3",
    "legend.frameon": False,
    "svg.hashsalt": "fastmlp",  # Makes the SVG element ids deterministic.
    "xtick.color": "#55606d",
    "ytick.color": "#55606d",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
NUMBER_FORMATTER, PERCENT_FORMAT = "{:z,.9g}".format, "{x:z.0%}"


def render_as_data_url[**Parameters](
    draw: Callable[Concatenate[Axes, Parameters], None],
) -> Callable[Parameters, str]:
    """Decorate a function that draws on axes, so that it returns the figure as a data URL."""

    @wraps(draw)
    def render(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> str:
        import matplotlib.style
        from matplotlib.figure import Figure

        with matplotlib.style.context(STYLE, after_reset=True):
            figure, image = Figure((4.8, 3.5), layout="constrained"), io.BytesIO()
            draw(figure.add_subplot(), *arguments, **keywords)
            figure.savefig(image, format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

    return render


@render_as_data_url
def draw_learning_curves(ax: Axes, histories: Sequence[Mapping[str, list[float]]]) -> None:
    for name, label, color in [
        ("loss", "Training", BLUE),
        ("validation_loss", "Validation", ORANGE),
    ]:
        for index, history in enumerate(histories):
            ax.plot(
                np.arange(1, len(history[name]) + 1),
                history[name],
                color=color,
                alpha=max(0.5, 1 / len(histories)),
                linewidth=1.2,
                marker="o" if len(history[name]) == 1 else "",
                label=None if index else label,
            )
    ax.set(xlabel="Epoch", ylabel="Loss", ylim=(0, None))
    ax.locator_params("x", nbins=7, steps=TICK_STEPS, integer=True)
    ax.legend()


@render_as_data_url
def draw_calibration_curve(ax: Axes, probabilities: Array, outcomes: Array, weights: Array) -> None:
    """Draw the observed frequency per bin of `probabilities`, with Wilson's 95% interval."""
    bin_count = np.clip(len(probabilities) // 40, 3, 10)
    bin_indices = np.minimum(probabilities * bin_count, bin_count - 1).astype(int)
    groups = [bin_indices == bin_index for bin_index in np.unique(bin_indices[weights > 0])]
    x, y = (
        np.array([np.average(values[rows], weights=weights[rows]) for rows in groups])
        for values in (probabilities, outcomes)
    )
    intervals = [compute_wilson_interval(outcomes[rows], weights[rows]) for rows in groups]
    low, high = np.transpose(intervals)
    ax.vlines(x, low, high, BLUE, alpha=0.35)
    ax.plot(x, y, "o", color=BLUE, markersize=6)
    _draw_diagonal(ax)
    _style_unit_axes(ax, "Stated probability", "How often it came true")


@render_as_data_url
def draw_gains_curve(ax: Axes, fractions: Array, recalls: Array) -> None:
    """Draw recall against the fraction of rows selected in descending order of probability."""
    ax.plot(fractions, recalls, color=BLUE, linewidth=2)
    _draw_diagonal(ax)
    _style_unit_axes(ax, "Rows looked at, likeliest first", "Positive rows found")


@render_as_data_url
def draw_precision_recall_curves(
    ax: Axes, probabilities: Array, is_actual: Array, weights: Array, is_flagged: Array | None
) -> None:
    """Draw a curve per column of (rows, classes) arrays. `is_flagged` marks one class's point."""
    for scores, is_positive, color in zip(
        probabilities.T, is_actual.T, SERIES_COLORS, strict=False
    ):
        if weights @ is_positive:
            precision, recall = compute_precision_recall(scores, is_positive, weights)
            ax.plot([0, *recall], [precision[0], *precision], color=color, linewidth=1.6)
    if is_flagged is not None:
        positive_weights = weights * is_actual[:, 0]
        ax.axhline(positive_weights.sum() / weights.sum(), linestyle="--", color=GREY, linewidth=1)
        if flagged_total := weights @ is_flagged:
            hit_total = positive_weights @ is_flagged
            ax.plot(
                hit_total / positive_weights.sum(), hit_total / flagged_total, "o", color=ORANGE
            )
    _style_unit_axes(ax, "Recall", "Precision")


def compute_precision_recall(scores: Array, is_positive: Array, weights: Array) -> Array:
    """Return (2, thresholds): precision and recall at each distinct score, in descending order."""
    _, ranks = np.unique(-scores, return_inverse=True)
    hits, totals = (np.bincount(ranks, each).cumsum() for each in (weights * is_positive, weights))
    return np.stack([hits[totals > 0] / totals[totals > 0], hits[totals > 0] / hits[-1]])


@render_as_data_url
def draw_tolerance_curve(ax: Axes, errors: Array, baseline_errors: Array) -> None:
    """Draw the cumulative distributions of the absolute errors."""
    levels = np.linspace(0, 1, 201)
    model, baseline = (np.quantile(abs(each), levels) for each in (errors, baseline_errors))
    ax.plot(baseline, levels, "--", color=GREY, linewidth=1)
    ax.plot(model, levels, color=BLUE, linewidth=2)
    limit = max(model[levels <= 0.95][-1], baseline[levels <= 0.9][-1]) or 1
    ax.set(xlabel="Tolerance", ylabel="Rows within it", xlim=(0, limit), ylim=(0, 1.02))
    _style_numeric_axes(ax)
    ax.yaxis.set_major_formatter(PERCENT_FORMAT)


@render_as_data_url
def draw_effect_curve(ax: Axes, values: Array, contributions: Array, is_date: bool) -> None:
    """Draw the mean of (rows, outputs) `contributions` per bin of `values`. One output has dots."""
    low, high = np.quantile(values, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], method="nearest")
    if low < high:  # A long tail would compress the other rows into a corner.
        is_shown = abs(values - values.clip(low, high)) <= (high - low) / 4
        values, contributions = values[is_shown], contributions[is_shown]
    edges = np.unique(values)
    if len(edges) > MAX_EFFECT_BIN_COUNT:  # Bins by quantile, and by width for the sparse ranges.
        levels = np.linspace(0, 1, min(MAX_EFFECT_BIN_COUNT, 2 + len(values) // 20) // 2 + 1)[:-1]
        edges = np.union1d(np.quantile(values, levels), edges[0] + levels * np.ptp(edges))
    _, bin_indices, counts = np.unique(
        edges.searchsorted(values, "right"), return_inverse=True, return_counts=True
    )
    scale = 86_400 if is_date else 1  # Matplotlib's dates are days since 1970.
    x = np.bincount(bin_indices, values) / counts / scale
    ax.axhline(0, color=GREY, linewidth=1)
    if contributions.shape[1] == 1:
        ax.plot(values / scale, contributions, "o", color=BLUE, alpha=0.2, markersize=3, mew=0)
    for series, color in zip(contributions.T, SERIES_COLORS, strict=False):
        ax.plot(x, np.bincount(bin_indices, series) / counts, color=color, linewidth=1.8)
    ax.set(ylabel="Contribution")
    ax.figure.set_size_inches(3.4, 2.7)  # type: ignore[union-attr]
    _style_numeric_axes(ax)
    if is_date:
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        ax.margins(x=0)  # Matplotlib rejects limits beyond the year 9999, a common placeholder.
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        is_integer = bool((values == values.round()).all())
        is_short = abs(values).max() < 10_000
        ax.locator_params("x", nbins=4 if is_short else 3, integer=is_integer)
        if is_short:  # They may be years, which take no separator.
            ax.xaxis.set_major_formatter("{x:z.9g}")


@render_as_data_url
def draw_prediction_scatter(ax: Axes, y_true: Array, y_pred: Array) -> None:
    """Draw `y_true` against `y_pred` for a subsample that includes the largest errors."""
    row_indices = np.union1d(
        np.arange(0, len(y_true), 1 + len(y_true) // MAX_POINTS),
        abs(y_true - y_pred).argsort()[-LARGEST_ERROR_COUNT:],
    )
    limits = [min(y_true.min(), y_pred.min()), max(y_true.max(), y_pred.max())]
    ax.plot(limits, limits, "--", color=GREY, linewidth=1)
    ax.plot(
        y_pred[row_indices], y_true[row_indices], "o", color=BLUE, alpha=0.4, markersize=3.5, mew=0
    )
    ax.set(xlabel="Predicted", ylabel="Actual")
    _style_numeric_axes(ax)


@render_as_data_url
def draw_residual_histogram(ax: Axes, errors: Array) -> None:
    half_width = float(np.quantile(abs(errors), 0.99)) or 1
    bins = 2 * min(20, 1 + int(len(errors) ** 0.5)) + 1
    ax.hist(
        errors.clip(-half_width, half_width),
        bins,
        range=(-half_width, half_width),
        color=BLUE,
        edgecolor="white",
    )
    ax.axvline(0, linestyle="--", color=GREY, linewidth=1)
    ax.set(xlabel="Actual minus predicted", ylabel="Rows")
    _style_numeric_axes(ax)
    ax.locator_params("y", nbins=6, integer=True)


def _draw_diagonal(ax: Axes) -> None:
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, zorder=1)


def _style_unit_axes(ax: Axes, xlabel: str, ylabel: str) -> None:
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PERCENT_FORMAT)


def _style_numeric_axes(ax: Axes) -> None:
    ax.locator_params(nbins=5, steps=TICK_STEPS)
    if max(map(abs, ax.get_xlim())) >= 1e6:  # The labels are wide.
        ax.locator_params("x", nbins=3)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(NUMBER_FORMATTER)
