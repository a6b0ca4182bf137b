"""The network diagram: individual units for a small network, and blocks for a large one."""

import math
from itertools import count
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from fastmlp.explain.plots.canvas import (
    LINE_COLOR,
    NEGATIVE_COLOR,
    POSITIVE_COLOR,
    escape_mathtext,
    extend_limits,
    get_axes,
    get_network,
)
from fastmlp.explain.summary import LayerGroup, Summary
from fastmlp.explain.trace import Trace
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array

MAX_UNITS, MAX_LAYERS, MAX_BLOCKS = 10, 7, 7
FILL_COLOR, SHORTCUT_COLOR = "#f2f2f2", "#1b7837"
CELL_INCHES, LABELED_CELL_INCHES = (1.8, 0.75), (2.8, 1.1)  # For each layer, and for each unit.
LABEL_SIZE = (0.19, 0.22)  # The width and height of a weight's label, in data coordinates.
SHORTCUT_STYLE: dict[str, Any] = {
    "color": SHORTCUT_COLOR,
    "ls": "--",
    "lw": 1.5,
    "arrowstyle": "-|>",
    "mutation_scale": 12,
}
ARC_STYLE: dict[str, Any] = {
    "connectionstyle": "arc3,rad=-0.3",
    "shrinkA": 16,
    "shrinkB": 16,
    "zorder": 2.5,
}


class Edge(NamedTuple):
    start: tuple[int, Any]
    end: tuple[int, Any]
    weight: float
    is_bias: bool

    @property
    def color(self) -> str:
        return POSITIVE_COLOR if self.weight > 0 else NEGATIVE_COLOR if self.weight < 0 else "grey"


def plot_network(
    model: Any,
    trace: Trace | None = None,
    *,
    weight_labels: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the units, with edges whose color is the weight's sign and whose width its magnitude.

    Shortcuts are dashed arcs. A network that is too large for that is drawn as blocks.

    Parameters
    ----------
    model
        A `Network` or a fitted estimator. An ensemble shows its first network.
    trace
        One example's trace, to show its weights, and each unit's a and δ.
    weight_labels
        "values", or "names" for w1, w2, ... by layer and then by source unit, and b1, b2, ... for
        the biases.
    ax
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fastmlp import Network
    >>> from fastmlp.explain.plots import plot_network
    >>> plot_network(Network([2, 1]), weight_labels="names").texts[1].get_text()
    '$w_{2}$'
    """
    if weight_labels not in (None, "names", "values"):
        raise ValueError(f"weight_labels must be 'names', 'values' or None, not {weight_labels!r}.")
    network = get_network(model)
    summary, layers = network.summary(), network.model.architecture.layers
    sizes = network.sizes
    dense_layers = [layer for layer in layers if isinstance(layer, Dense)]
    if trace and trace.is_batch:
        raise ValueError(f"trace must be of one example, but has {len(trace.x)}.")
    if trace and (trace_sizes := [len(a) for a in trace.activations]) != sizes:
        raise ValueError(f"trace has layer sizes {trace_sizes}, but model has {sizes}.")
    if max(sizes) <= MAX_UNITS and len(dense_layers) == len(layers) < MAX_LAYERS:
        width, height = LABELED_CELL_INCHES if weight_labels else CELL_INCHES
        ax = get_axes(ax, (width * (len(sizes) - 0.3) + 0.5, height * max(sizes) + 1.9))
        tensors = zip(network.weights, network.biases, strict=True)
        edges = _list_edges(
            dense_layers,
            [(layer.weights, layer.biases) for layer in trace.layers] if trace else list(tensors),
        )
        _draw_edges(ax, dense_layers, edges)
        if weight_labels:
            _label_edges(ax, edges, weight_labels)
        _draw_units(ax, sizes, dense_layers, trace)
    elif trace or weight_labels:
        limit = f"can be drawn for up to {MAX_LAYERS} dense layers of {MAX_UNITS} units"
        raise ValueError(
            f"A trace {limit}. Print it instead." if trace else f"weight_labels {limit}. Omit it."
        )
    else:
        ax = get_axes(ax, (1.3 * min(len(summary.group_layers()), MAX_BLOCKS) + 0.6, 3.0))
        _draw_blocks(ax, summary)
    ax.set_axis_off()
    return ax


def _get_unit_heights(unit_count: int) -> Array:
    """Return y coordinates, descending and centered on 0, plus a last one for the bias unit."""
    return (unit_count - 1) / 2 - np.arange(unit_count + 1)


def _list_edges(layers: list[Dense], tensors: list[tuple[Array, Array]]) -> list[Edge]:
    """Return the unmasked edges, by layer and then by source unit, with the bias unit last."""
    edges = []
    for column, (layer, (weights, biases)) in enumerate(zip(layers, tensors, strict=True)):
        sources, targets = _get_unit_heights(layer.inputs), _get_unit_heights(layer.units)
        matrix = np.vstack([weights.T, biases]) if biases.size else weights.T
        edges += [
            Edge((column, sources[j]), (column + 1, targets[i]), weight, j == layer.inputs)
            for (j, i), weight in np.ndenumerate(matrix)
            if layer.mask is None or j == layer.inputs or layer.mask[j, i]
        ]
    return edges


def _draw_edges(ax: Axes, layers: list[Dense], edges: list[Edge]) -> None:
    """Draw a line per weight, an arc per unit with a shortcut, and their legend."""
    max_weight = max((abs(edge.weight) for edge in edges), default=0) or 1.0
    for edge in edges:
        width = 0.4 + 3 * abs(edge.weight) / max_weight
        ax.plot(*zip(edge.start, edge.end, strict=True), c=edge.color, lw=width, alpha=0.75)
    for column, layer in enumerate(layers):
        sources, targets = _get_unit_heights(layer.inputs), _get_unit_heights(layer.units)
        for i in range(min(layer.inputs, layer.units) if layer.residual else 0):
            start, end = (column, sources[i]), (column + 1, targets[i])
            ax.add_artist(FancyArrowPatch(start, end, **SHORTCUT_STYLE, **ARC_STYLE))
    handles = [
        Line2D([], [], color=NEGATIVE_COLOR, label="negative weight"),
        Line2D([], [], color=POSITIVE_COLOR, label="positive weight"),
    ]
    if any(layer.residual for layer in layers):
        handles.append(Line2D([], [], color=SHORTCUT_COLOR, ls="--", label="shortcut"))
    ax.legend(handles=handles, loc="lower center", ncols=3, frameon=False, fontsize="small")


def _label_edges(ax: Axes, edges: list[Edge], weight_labels: str) -> None:
    """Label each edge at the point that is farthest from the other labels and edges."""
    fractions = np.linspace(0.2, 0.8, 25)[:, None]
    candidates = np.array([(1 - fractions) * edge.start + fractions * edge.end for edge in edges])
    positions, counters = np.full((1, 2), np.inf), {False: count(1), True: count(1)}
    for index, (edge, points) in enumerate(zip(edges, candidates, strict=True)):
        others = [
            i for i, other in enumerate(edges) if other.start[0] == edge.start[0] and i != index
        ]
        # Distances are in label sizes. Edges of a layer have their candidates at the same x.
        edge_gaps = (
            abs(candidates[others, :, 1] - points[:, 1]).min(axis=0, initial=1) / LABEL_SIZE[1]
        )
        label_gaps = (abs(positions[:, None] - points) / LABEL_SIZE).max(axis=2).min(axis=0)
        scores = 10 * label_gaps.clip(max=1) + edge_gaps.clip(max=1) - 0.1 * fractions[:, 0]
        x, y = points[scores.argmax()]
        positions = np.vstack([positions, (x, y)])
        name = f"${'b' if edge.is_bias else 'w'}_{{{next(counters[edge.is_bias])}}}$"
        text, size = (name, 10) if weight_labels == "names" else (f"{edge.weight:z.3g}", 8)
        box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": edge.color, "lw": 0.5}
        ax.text(x, y, text, ha="center", va="center", size=size, bbox=box)


def _draw_units(ax: Axes, sizes: list[int], layers: list[Dense], trace: Trace | None) -> None:
    def draw_unit(column: int, height: float, text: str, color: str) -> None:
        ax.scatter(column, height, s=950, c=color, edgecolors=LINE_COLOR, zorder=3)
        ax.text(column, height, text, ha="center", va="center", size=7 if trace else 10, zorder=4)

    top = _get_unit_heights(max(sizes))[0]
    names = ["input"] + ["residual " * bool(x.residual) + x.activation_name for x in layers]
    for column, (size, name) in enumerate(zip(sizes, names, strict=True)):
        ax.text(
            column, top + 0.55, f"Layer {column + 1}\n{escape_mathtext(name)}", ha="center", size=9
        )
        *heights, bias_height = _get_unit_heights(size)
        symbol = "x" if column == 0 else "h" if column == len(layers) else "a"
        for i, height in enumerate(heights):
            text = f"{trace.activations[column][i]:.3g}" if trace else f"${symbol}_{{{i + 1}}}$"
            draw_unit(column, height, text, "white")
            if trace and column and trace.y is not None:
                ax.annotate(
                    f"δ {trace.layers[column - 1].delta[i] + 0.0:.3g}",
                    (column, height),
                    (0, -18),
                    textcoords="offset points",
                    ha="center",
                    va="top",
                    size=7,
                    bbox={"color": "white", "alpha": 0.85, "pad": 0.5},
                )
        if column < len(layers) and layers[column].bias:
            draw_unit(column, bias_height, "+1", FILL_COLOR)
    bottom = min(-top, *(_get_unit_heights(layer.inputs)[-1] for layer in layers if layer.bias), 0)
    extend_limits(ax, (-0.35, len(layers) + 0.35), (bottom - 1, top + 1.1))


def _draw_blocks(ax: Axes, summary: Summary) -> None:
    groups: list[LayerGroup | None] = [*summary.group_layers()]
    if len(groups) > MAX_BLOCKS:
        groups[MAX_BLOCKS // 2 : -(MAX_BLOCKS // 2)] = [None]
    max_unit_count = max(group.layer.units for group in groups if group)
    for column, group in enumerate(groups):
        if column:
            arrow = {"arrowstyle": "->", "color": LINE_COLOR}
            ax.annotate("", (column - 0.28, 0), (column - 0.72, 0), arrowprops=arrow)
        if group is None:
            ax.text(column, 0, "…", ha="center", va="center")
            continue
        height = 0.2 + 0.8 * math.sqrt(group.layer.units / max_unit_count)
        ax.bar(column, height, 0.55, -height / 2, color=FILL_COLOR, edgecolor=LINE_COLOR)
        units = f"{group.layer.units:,}" + (
            f"\n× {group.layer_count}" if group.layer_count > 1 else ""
        )
        ax.text(column, 0, units, ha="center", va="center")
        name = f"Layer{'s' * (group.layer_count > 1)} {group.label}"
        if group.layer.kind.startswith("residual "):
            left, right, top = column - 0.5, column + 0.42, height / 2 + 0.08
            corners = Path([(left, 0), (left, top), (right, top), (right, 0)])
            ax.add_artist(FancyArrowPatch(path=corners, **SHORTCUT_STYLE))
        ax.text(column, 0.64, name, ha="center", size=9)
        ax.text(
            column,
            -0.56,
            escape_mathtext(fill(group.layer.kind, 12)),
            ha="center",
            va="top",
            size=9,
        )
    ax.set_title(
        f"{summary.parameters:,} parameters, {summary.multiply_adds:,} multiply-adds", size=10
    )
    extend_limits(ax, (-0.5, len(groups) - 0.5), (-0.85, 0.8))
