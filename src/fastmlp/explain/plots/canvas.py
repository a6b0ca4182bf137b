"""The colors, axes and access to models that all plots share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from fastmlp.model.primitives import Array

NEGATIVE_COLOR, POSITIVE_COLOR, LINE_COLOR = "#2166ac", "#b2182b", "#333333"
DIVERGING_COLORMAP = "RdBu_r"  # From NEGATIVE_COLOR through white to POSITIVE_COLOR.


def get_network(model: Any) -> Any:
    """Return `model` if it is a `Network`, or a fitted estimator's first `Network`."""
    network = getattr(model, "networks_", [getattr(model, "network_", model)])[0]
    if not hasattr(network, "gradients"):
        raise ValueError(
            f"model must be a Network or a fitted fastmlp estimator, got {type(model).__name__}."
        )
    return network


def get_single_network(model: Any) -> Any:
    """Return the network of `model`, which must take the model's inputs with at most a scaling."""
    if hasattr(model, "networks_"):
        raise ValueError(
            f"model must be a Network or an MLP, got {type(model).__name__}. "
            "Pass one of its networks_, with encoded inputs and targets."
        )
    return get_network(model)


def encode_labels(labels: ArrayLike, classes: Array) -> Array:
    """Return the index in `classes` of each of `labels`."""
    is_match = np.asarray(labels).reshape(-1, 1) == classes
    if not is_match.any(axis=1).all():
        raise ValueError(f"Y has labels that are not in classes_={classes}.")
    return is_match.argmax(axis=1)


def get_axes(ax: Axes | None, figsize: tuple[float, float] = (5.0, 3.5)) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Imported late, because it initializes a GUI backend.

    return pyplot.subplots(figsize=figsize, layout="constrained")[1]


def extend_limits(ax: Axes, x_limits: tuple[float, float], y_limits: tuple[float, float]) -> None:
    """Fit the view, without margins, to this rectangle and to everything already drawn."""
    ax.update_datalim(list(zip(x_limits, y_limits, strict=True)))
    ax.margins(0)
    ax.autoscale_view()  # Constrained layout would measure the texts in the previous view.


def escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")
