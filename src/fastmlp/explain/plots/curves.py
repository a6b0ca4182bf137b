"""Line charts: an activation, the loss by epoch and the gradient norm by layer."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from fastmlp.explain.plots.canvas import (
    encode_labels,
    escape_mathtext,
    get_axes,
    get_network,
    get_single_network,
)
from fastmlp.model.activations import ACTIVATIONS, ELEMENTWISE_ACTIVATIONS, Activation
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes, Predictor


def plot_activation(
    name: str | Activation, *, z_limit: float = 4.0, ax: Axes | None = None
) -> Axes:
    """Plot f(z), and the derivative that backpropagation uses.

    Parameters
    ----------
    name
        The name of a built-in activation, or an `Activation`.
    z_limit
        The largest |z| to show.
    ax
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fastmlp.explain.plots import plot_activation
    >>> plot_activation("tanh").figure.savefig("tanh.png")
    """
    if isinstance(name, Activation):
        formulas, label = name.formulas, escape_mathtext(name.name)
    elif name in ELEMENTWISE_ACTIVATIONS:
        formulas, label = ACTIVATIONS[name], name
    else:
        raise ValueError(
            f"Cannot plot name={name!r}. Choose from {', '.join(ELEMENTWISE_ACTIVATIONS)}."
        )
    ax, z = get_axes(ax), np.linspace(-z_limit, z_limit, 801)
    a = formulas.value(z)
    (line,) = ax.plot(z, a, label=label, gid="activation")
    derivatives = [(formulas, "--", f"{label}′")]
    if name == "step":
        hidden_formulas = ACTIVATIONS["hidden_step"]
        derivatives = [(formulas, "--", "step′, output"), (hidden_formulas, ":", "step′, hidden")]
    for formulas, style, label in derivatives:
        ax.plot(z, formulas.derivative(z, a), style, color=line.get_color(), label=label)
    ax.update_datalim([(0, max(a.max(), 1) + 0.45 * np.ptp(a))])  # Space for the legend.
    names = [line.get_label() for line in ax.lines if line.get_gid() == "activation"]
    ax.set(title=", ".join(map(str, names)), xlabel="z")
    return _style_axes(ax)


def plot_learning_curve(history: Any, *, label: str = "", ax: Axes | None = None) -> Axes:
    """Plot the cost by epoch or, with validation, both losses without the penalty term.

    Parameters
    ----------
    history
        A `History`, a `Network` or a fitted estimator. An ensemble gives one curve per member.
    label
        Distinguishes runs on the same `ax`.
    ax
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fastmlp import Network
    >>> from fastmlp.explain.plots import plot_learning_curve
    >>> ax = plot_learning_curve(Network([1, 1]).train([[0], [1]], [0, 1], epochs=10))
    """
    ax, color, histories = get_axes(ax), None, _get_histories(history)
    has_validation = any(len(run.validation_loss) for run in histories)
    for index, run in enumerate(histories):
        training_values = np.subtract(run.loss, run.penalty) if has_validation else run.loss
        for name, epochs, values, style in [
            ("training", run.first_epoch + np.arange(len(run.loss)), training_values, "-"),
            ("validation", run.validation_epochs, run.validation_loss, "--"),
        ]:
            if len(values):
                (line,) = ax.plot(epochs, values, style, color=color)
                if index == 0:
                    line.set_label(f"{escape_mathtext(label)}, {name}" if label else name)
                color = line.get_color()
    is_positive = all(np.all(np.greater(line.get_ydata(), 0)) for line in ax.lines)
    ax.set(
        xlabel="epoch",
        ylabel="loss" if has_validation else "cost",
        yscale="log" if is_positive else "linear",
    )
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    return _style_axes(ax)


def plot_gradient_sizes(
    model: Any, X: ArrayLike, Y: ArrayLike, *, label: str = "", ax: Axes | None = None
) -> Axes:
    """Plot the norm of ∂loss/∂W(l) by layer, which reveals vanishing or exploding gradients.

    The penalty's term λ W is excluded, because it would hide a vanishing gradient.

    Parameters
    ----------
    model
        A `Network` or a fitted MLP.
    X
        The examples' inputs.
    Y
        Their targets, as `train` or `fit` takes them.
    label
        Distinguishes models on the same `ax`.
    ax
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fastmlp import Network
    >>> from fastmlp.explain.plots import plot_gradient_sizes
    >>> ax = plot_gradient_sizes(Network([2, 4, 4, 4, 1]), [[1, 0]], [1])
    """
    network = get_single_network(model)
    if network is not model:
        X, Y = _encode_examples(model._get_predictor(), X, Y)
    gradients, _ = network.from_model(network.model).gradients(X, Y)  # It has weight_decay=0.
    # Unlike a sum of squares, hypot does not underflow on a tiny gradient.
    norms = {
        layer_number: np.hypot.reduce(gradient.ravel())
        for layer_number, gradient in enumerate(gradients, start=1)
        if gradient.size
    }
    ax = get_axes(ax)
    ax.plot(list(norms), list(norms.values()), ".-", markersize=4, label=escape_mathtext(label))
    is_nonzero = any(np.any(line.get_ydata()) for line in ax.lines)
    ax.set(xlabel="layer l", ylabel="‖∂loss/∂W(l)‖", yscale="log" if is_nonzero else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    return _style_axes(ax)


def _get_histories(source: Any) -> list[Any]:
    """Return the `History` of each network of `source`, which may itself be a `History`."""
    if hasattr(source, "validation_loss"):
        return [source]
    network = get_network(source)
    return [network.history] if network is source else source._get_histories()


def _encode_examples(predictor: Predictor, X: Any, y: Any) -> tuple[Array, Array]:
    """Return an MLP's inputs and targets in the units that its network was trained on."""
    X, y = np.asarray(X.toarray() if hasattr(X, "toarray") else X, float), np.asarray(y)
    target = predictor.target
    if not isinstance(target, Classes):
        y = target.scaling.encode(y.reshape(len(y), -1).astype(float)) if target.scaling else y
    elif not target.multilabel:
        y = encode_labels(y, target.labels)
    return predictor.encoding.encode(X) if predictor.encoding else X, y


def _style_axes(ax: Axes) -> Axes:
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")
    return ax
