"""Two-dimensional plots: a model's decision boundary, and its first-layer weights as images."""

import math
import warnings
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from numpy.typing import ArrayLike

from fastmlp.explain.plots.canvas import (
    DIVERGING_COLORMAP,
    LINE_COLOR,
    encode_labels,
    escape_mathtext,
    get_axes,
    get_network,
)
from fastmlp.model.primitives import Array
from fastmlp.model.validation import validate_array, validate_count, validate_examples

GRID_SIZE = 200


def plot_decision_boundary(model: Any, X: Any, Y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the examples over the output of a `Network` or fitted estimator with two inputs.

    A single output is shaded by value, with a contour midway between the lowest and highest target.
    Several outputs are colored by their argmax.

    Parameters
    ----------
    model
        A `Network` or a fitted estimator, with two numeric inputs.
    X
        The examples' inputs.
    Y
        Their targets, as `train` or `fit` takes them.
    ax
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fastmlp import Network
    >>> from fastmlp.explain.plots import plot_decision_boundary
    >>> ax = plot_decision_boundary(Network([2, 1]), [[0, 0], [1, 1]], [0, 1])
    """
    points, targets = _validate_plane_examples(model, X, Y)
    grid = build_plane_grid(points, GRID_SIZE)
    x_grid, y_grid = grid[0, :, 0], grid[:, 0, 1]
    outputs = _predict_grid(model, grid.reshape(-1, 2), X).reshape(GRID_SIZE, GRID_SIZE, -1)

    ax, class_count = get_axes(ax, (4.0, 3.8)), outputs.shape[-1]
    if class_count == 1:
        grid_values, point_values = outputs[..., 0], targets.ravel()
        colormap = colormaps[DIVERGING_COLORMAP]
        norm = (
            Normalize(point_values.min(), point_values.max())
            if np.ptp(point_values)
            else Normalize(0, 1)
        )
        threshold = norm.inverse(0.5)
        if grid_values.min() < threshold < grid_values.max():
            ax.contour(
                x_grid,
                y_grid,
                grid_values,
                [threshold],
                colors=LINE_COLOR,
                linewidths=1,
                linestyles="-",
            )
    else:
        grid_values = outputs.argmax(axis=-1)
        point_values = targets if targets.ndim == 1 else targets.argmax(axis=1)
        colormap = colormaps["tab10" if class_count <= 10 else "turbo"]
        norm = Normalize(-0.5, max(class_count, 10) - 0.5)
    extent = (x_grid[0], x_grid[-1], y_grid[0], y_grid[-1])
    ax.imshow(grid_values, colormap, norm, aspect="auto", alpha=0.35, origin="lower", extent=extent)
    marker_size = np.clip(2500 / len(points), 12, 70)
    point_colors = colormap(norm(point_values))
    ax.scatter(
        points[:, 0], points[:, 1], marker_size, point_colors, edgecolors="white", lw=0.5, zorder=3
    )
    column_names = [escape_mathtext(str(name)) for name in getattr(X, "columns", [])]
    x_label, y_label = column_names or ["$x_1$", "$x_2$"]
    ax.set(xlabel=x_label, ylabel=y_label)
    return ax


def plot_weight_images(
    model: Any,
    shape: tuple[int, int] | None = None,
    *,
    units: int = 32,
    ax: Axes | None = None,
) -> Axes:
    """Plot the first layer's weights as one image per unit, each with its own color scale.

    Parameters
    ----------
    model
        A `Network` or a fitted estimator whose first layer is dense. An ensemble shows its first
        network.
    shape
        Each image's (height, width). By default it is square.
    units
        The maximum number of units to show.
    ax
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fastmlp import Network
    >>> from fastmlp.explain.plots import plot_weight_images
    >>> ax = plot_weight_images(Network([6, 2, 1]), shape=(2, 3))
    """
    weights = get_network(model).weights[0][: validate_count("units", units)]
    if not weights.size:
        raise ValueError("This network starts with an embedding, which has no weights to draw.")
    unit_count, input_count = weights.shape
    height, width = shape or (math.isqrt(input_count),) * 2
    if height * width != input_count:
        raise ValueError(
            f"{input_count} inputs do not fill an image of shape {(height, width)}. "
            "Give shape=(height, width)."
        )
    max_weights = abs(weights).max(axis=1, keepdims=True)
    column_count = min(unit_count, math.ceil(math.sqrt(2 * unit_count)))
    row_count = math.ceil(unit_count / column_count)
    padding = 1 + width // 14
    tiles = np.full((row_count * column_count, height + padding, width + padding), np.nan)
    tiles[:unit_count, padding:, padding:] = (
        weights / np.where(max_weights, max_weights, 1)
    ).reshape(unit_count, height, width)
    mosaic = np.vstack([np.hstack(list(row)) for row in np.split(tiles, row_count)])
    mosaic = np.pad(mosaic, (0, padding), constant_values=np.nan)

    ax = get_axes(ax, (6.0, 6.0 * min(1.0, mosaic.shape[0] / mosaic.shape[1])))
    colormap = colormaps[DIVERGING_COLORMAP].with_extremes(bad="#bbbbbb")
    ax.imshow(mosaic, colormap, vmin=-1, vmax=1, interpolation="nearest")
    ax.autoscale_view()  # imshow fits the view to its own image only.
    ax.set_axis_off()
    return ax


def build_plane_grid(points: Array, size: int) -> Array:
    """Return (size, size, 2) coordinates that cover `points` with a margin. Rows ascend in y."""
    spans = np.ptp(points, axis=0)
    margins = 0.2 * np.where(spans > 0, spans, 1)
    axes = np.linspace(points.min(axis=0) - margins, points.max(axis=0) + margins, size).T
    return np.stack(np.meshgrid(*axes), axis=-1)


def check_input_count(input_count: int) -> None:
    if input_count != 2:
        raise ValueError(f"model must have 2 inputs, but has {input_count}.")


def _validate_plane_examples(model: Any, X: Any, Y: ArrayLike) -> tuple[Array, Array]:
    """Return X as (rows, 2), and Y as numbers or class indices."""
    is_estimator = hasattr(model, "n_features_in_")
    check_input_count(model.n_features_in_ if is_estimator else get_network(model).sizes[0])
    if not is_estimator:
        return validate_examples(model.model, X, Y)
    points, targets = validate_array("X", X, np.float64), np.asarray(Y)
    if points.shape != (len(targets), 2):
        raise ValueError(f"X must have shape ({len(targets)}, 2), but has shape {points.shape}.")
    if hasattr(model, "classes_") and targets.size == len(targets):
        targets = encode_labels(targets, model.classes_)
    return points, validate_array("Y", targets, np.float64)


def _predict_grid(model: Any, grid: Array, X: Any) -> Array:
    """Return the outputs at the `grid` points. Two classes give only the second's probability."""
    if not hasattr(model, "predict"):
        return model.forward(grid)
    rows = type(X)(dict(zip(X.columns, grid.T, strict=True))) if hasattr(X, "columns") else grid
    # The grid deliberately extends beyond the training range, so drift warnings do not apply.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if not hasattr(model, "classes_"):
            return model.predict(rows)
        probabilities = model.predict_proba(rows)
        is_binary = probabilities.shape[1] == 2 and model.predict(rows[:1]).ndim == 1
    return probabilities[:, 1] if is_binary else probabilities
