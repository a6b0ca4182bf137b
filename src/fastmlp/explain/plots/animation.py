"""An animation of a network's output and learning curve during training."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from fastmlp.explain.plots.canvas import LINE_COLOR, POSITIVE_COLOR
from fastmlp.explain.plots.curves import plot_learning_curve
from fastmlp.explain.plots.diagram import plot_network
from fastmlp.explain.plots.maps import plot_decision_boundary
from fastmlp.model.primitives import Array
from fastmlp.model.validation import validate_count, validate_examples

FRAME_MILLISECONDS = 200


class TrainingAnimation(FuncAnimation):
    """A Matplotlib animation that a notebook displays as a player."""

    def _repr_html_(self) -> str:
        from matplotlib import pyplot

        pyplot.close(vars(self)["_fig"])  # An open figure would also be displayed as an image.
        return self.to_jshtml()


class Snapshot(NamedTuple):
    epoch: int
    parameters: Array


def animate_training(
    network: Any,
    X: ArrayLike,
    Y: ArrayLike,
    epochs: int = 1000,
    learning_rate: float | None = None,
    *,
    frames: int = 20,
    **train_options: Any,
) -> TrainingAnimation:
    """Train `network` in place, and return an animation of its output beside the learning curve.

    Two inputs show the decision boundary, one input the fitted curve, and more the diagram.

    Parameters
    ----------
    network : Network
        The network to train.
    X
        The training inputs, (rows, inputs).
    Y
        The targets, (rows, outputs).
    epochs
        The number of epochs to train.
    learning_rate
        None takes the solver's default.
    frames
        The maximum frame count, including the initial and the final weights.
    **train_options
        Further arguments of `Network.train`.

    Returns
    -------
    matplotlib.animation.FuncAnimation
        Display it in a notebook, or call `save("training.gif", writer="pillow")`.

    Examples
    --------
    >>> from fastmlp import Network
    >>> from fastmlp.explain.plots import animate_training
    >>> animation = animate_training(Network([1, 1]), [[0], [1]], [0, 1], epochs=10, frames=2)
    >>> "<script" in animation.to_jshtml()
    True
    """
    from matplotlib import pyplot  # Imported late, because it initializes a GUI backend.

    if not hasattr(network, "gradients"):
        raise ValueError(f"network must be a Network, got {type(network).__name__}.")
    if validate_count("frames", frames) < 2:
        raise ValueError(f"frames must be at least 2, not {frames}.")
    inputs, targets = validate_examples(network.model, X, Y)
    train_options |= {"epochs": epochs, "learning_rate": learning_rate}
    history, snapshots = _train_with_snapshots(network, inputs, targets, frames, train_options)

    figure, (output_axes, curve_axes) = pyplot.subplots(1, 2, figsize=(8, 3.6))
    figure.subplots_adjust(0.1, 0.14, 0.98, 0.91, wspace=0.35)  # Fixed, so no frame shifts.
    plot_learning_curve(history, ax=curve_axes)
    curve_axes.legend(loc="lower left", frameon=False, fontsize="small")  # "best" would move.
    cursor = curve_axes.axvline(history.first_epoch, color=LINE_COLOR, lw=1)
    frame_network = copy.copy(network)

    def draw_frame(snapshot: Snapshot) -> list[Any]:
        frame_network.model = replace(network.model, parameters=snapshot.parameters)
        output_axes.clear()
        _draw_output(output_axes, frame_network, inputs, targets)
        epoch = history.first_epoch - 1 + snapshot.epoch
        output_axes.set_title(f"Epoch {epoch:,}: J = {frame_network.cost(inputs, targets):.3g}")
        cursor.set_xdata([epoch, epoch])
        return []

    return TrainingAnimation(figure, draw_frame, snapshots, interval=FRAME_MILLISECONDS)


def _train_with_snapshots(
    network: Any, inputs: Array, targets: Array, frame_count: int, train_options: dict[str, Any]
) -> tuple[Any, list[Snapshot]]:
    """Return the history, and evenly spaced snapshots of however many epochs the solver takes."""
    snapshots, stride = [Snapshot(0, network.model.parameters.copy())], 1

    def record_epoch(epoch: Any) -> None:
        nonlocal stride
        if epoch.number % stride == 0:
            snapshots.append(Snapshot(epoch.number, network.model.parameters.copy()))
        if len(snapshots) > 8 * frame_count:  # Thinning bounds the memory.
            del snapshots[1::2]
            stride *= 2

    callbacks = [*train_options.get("callbacks", ()), record_epoch]
    history = network.train(inputs, targets, **train_options | {"callbacks": callbacks})
    if snapshots[-1].epoch < len(history.loss):
        snapshots.append(Snapshot(len(history.loss), network.model.parameters.copy()))
    indices = np.linspace(0, len(snapshots) - 1, min(frame_count, len(snapshots))).round()
    return history, [snapshots[int(index)] for index in indices]


def _draw_output(ax: Axes, network: Any, inputs: Array, targets: Array) -> None:
    if network.sizes[0] == 2:
        plot_decision_boundary(network, inputs, targets, ax=ax)
    elif network.sizes[0] == network.sizes[-1] == 1:
        ax.scatter(inputs, targets, 12, LINE_COLOR)
        ax.margins(0.05, 0.2)
        grid = np.linspace(*ax.get_xlim(), 300)
        ax.set(xlabel="x", ylabel="h(x)", xlim=ax.get_xlim(), ylim=ax.get_ylim())
        ax.plot(grid, network.forward(grid[:, None]), color=POSITIVE_COLOR)
    else:
        plot_network(network, ax=ax)
