"""The output of each hidden unit over the plane of two inputs."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from numpy.typing import ArrayLike

from fastmlp.explain.plots.canvas import escape_mathtext, get_axes, get_single_network
from fastmlp.explain.plots.maps import build_plane_grid, check_input_count
from fastmlp.model.primitives import Array
from fastmlp.model.validation import validate_array, validate_count

GRID_SIZE = 100
MAX_LAYERS = 5
PANEL_INCHES, LABEL_INCHES = 1.5, 0.8


def plot_hidden_units(model: Any, X: ArrayLike, *, units: int = 8, ax: Axes | None = None) -> Axes:
    """Plot what each hidden unit computes over the input plane: a row of panels for each layer.

    A layer's panels share a color scale. A deep network shows five evenly spaced hidden layers.

    Parameters
    ----------
    model
        A `Network` or a fitted MLP, with two inputs.
    X
        The (rows, 2) examples, which set the range of the plane and are drawn as points.
    units
        The maximum number of units to show for each layer.
    ax
        The axes to fill. None creates a figure.

    Returns
    -------
    Axes
        `ax`, whose `child_axes` are each layer's panels followed by its color bar.

    Examples
    --------
    >>> from fastmlp import Network
    >>> from fastmlp.explain.plots import plot_hidden_units
    >>> plot_hidden_units(Network([2, 3, 1]), [[0, 0], [1, 1]]).child_axes[2].get_title()
    '$a^{(2)}_{3}$'
    """
    network = get_single_network(model)
    check_input_count(network.sizes[0])
    if not (hidden_count := len(network.sizes) - 2):
        raise ValueError("model has no hidden layer. Use plot_decision_boundary.")
    points = np.atleast_2d(validate_array("X", X, np.float64))
    if points.shape[1:] != (2,) or not points.size:
        raise ValueError(f"X must have shape (rows, 2), but has shape {points.shape}.")
    column_count = min(validate_count("units", units), max(network.sizes[1:-1]))
    indices = np.linspace(0, hidden_count - 1, min(hidden_count, MAX_LAYERS)).round().astype(int)
    grid = build_plane_grid(points, GRID_SIZE)
    activations = _compute_activations(network, grid, indices, column_count)

    width = PANEL_INCHES * column_count + 2 * LABEL_INCHES
    ax = get_axes(ax, (width, 1.2 * PANEL_INCHES * len(indices)))
    ax.set_axis_off()
    cell_width, cell_height = PANEL_INCHES / width, 1 / len(indices)
    extent = tuple(grid[[0, -1], [0, -1]].T.ravel())
    for row, (index, values) in enumerate(zip(indices, activations, strict=True)):
        bottom, height = 1 - (row + 1) * cell_height, 0.78 * cell_height
        norm = Normalize(values.min(), values.max())
        for unit in range(values.shape[-1]):
            left = LABEL_INCHES / width + unit * cell_width
            panel = ax.inset_axes((left, bottom, 0.92 * cell_width, height), xticks=[], yticks=[])
            image = panel.imshow(
                values[..., unit], norm=norm, aspect="auto", origin="lower", extent=extent
            )
            size = np.clip(300 / len(points), 3, 25)
            panel.scatter(points[:, 0], points[:, 1], size, "white", edgecolors="black", lw=0.4)
            panel.set_title(f"$a^{{({index + 2})}}_{{{unit + 1}}}$", size=10, pad=5)
            if unit == 0:
                name = escape_mathtext(network.model.architecture.layers[index].activation_name)
                panel.set_ylabel(f"Layer {index + 2}\n{name}", size=9)
        color_bar_axes = ax.inset_axes((left + cell_width, bottom, 0.07 * cell_width, height))
        ax.figure.colorbar(image, color_bar_axes).ax.tick_params(labelsize=8)
    return ax


def _compute_activations(network: Any, grid: Array, indices: Array, unit_count: int) -> list[Array]:
    """Return (grid rows, grid columns, units) for each weight layer in `indices`."""
    traces = map(network.trace, grid)  # One grid row at a time bounds a deep network's memory.
    rows = [[trace.layers[index].a[:, :unit_count] for index in indices] for trace in traces]
    return [np.stack(layer_rows) for layer_rows in zip(*rows, strict=True)]
