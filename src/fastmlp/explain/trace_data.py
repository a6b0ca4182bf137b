"""The values of one gradient descent step. Field names are keys of the JSON form."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from fastmlp.model.primitives import Array

EXAMPLE_FIELDS = ("z", "a", "slope", "pull", "delta")
"""The fields of `LayerTrace` that have a row for each example of a batch."""


@dataclass(frozen=True, eq=False)
class LayerTrace:
    """W(l) and b(l), and the units of layer l+1. Matrices are (units out, units in).

    For a batch, `z`, `a`, `slope`, `pull` and `delta` have a row for each example. In a trace of
    the forward pass, the fields from `pull` on are None.

    Attributes
    ----------
    activation
        The name of f.
    residual
        The scale of f(z) in a residual layer, or 0 in any other.
    weights, biases
        The parameters before the step. `biases` is empty if the layer has none.
    z, a
        The weighted sums and the activations.
    slope
        f'(z). None for softmax, whose derivative is a matrix.
    pull
        ∂J/∂a. None for the output layer.
    delta
        δ, the derivative of the loss by z.
    weight_gradient, bias_gradient
        The means of δ aᵀ and of δ, without the penalty term λ W.
    new_weights, new_biases
        The parameters after the step.

    Examples
    --------
    >>> from fastmlp import Network
    >>> network = Network([1, 1], "identity", initializer="zeros")
    >>> network.trace([3], [2]).layers[0].delta
    array([-2.])
    """

    activation: str
    residual: float  # The scale of f(z) in a residual layer, or 0 in any other.
    weights: Array
    biases: Array  # Empty if the layer has no bias.
    z: Array
    a: Array
    slope: Array | None  # f'(z). None for softmax, whose derivative is a matrix.

    # These are None in a trace of the forward pass.
    pull: Array | None = None  # ∂J/∂a. None for the output layer.
    delta: Array | Any = None
    weight_gradient: Array | Any = None  # The mean of δ aᵀ, without the penalty term λ W.
    bias_gradient: Array | Any = None
    new_weights: Array | Any = None
    new_biases: Array | Any = None

    def select_example(self, index: int) -> LayerTrace:
        """Return this layer of a batch with only the row at `index` of `EXAMPLE_FIELDS`."""
        names = (name for name in EXAMPLE_FIELDS if getattr(self, name) is not None)
        return replace(self, **{name: getattr(self, name)[index] for name in names})


@dataclass(frozen=True, eq=False, repr=False)
class TraceData:
    """`layers[0]` corresponds to `weights[0]`: it holds W(1), z(2), a(2) and δ(2)."""

    x: Array
    y: Array | Any  # None in a trace of the forward pass, as are the losses and the cost.
    layers: tuple[LayerTrace, ...]
    loss_name: str
    losses: Array | Any  # One for each example.
    loss: float | Any  # Their mean.
    penalty: float
    cost: float | Any
    learning_rate: float
    weight_decay: float
    train_biases: bool | tuple[bool, ...]  # One per layer only if they differ.
    frozen_layers: tuple[int, ...]

    @property
    def is_batch(self) -> bool:
        """Whether `x` has a row for each of several examples."""
        return self.x.ndim == 2

    @property
    def output(self) -> Array:
        """The network's output h(x)."""
        return self.layers[-1].a

    @property
    def activations(self) -> list[Array]:
        """The activations from a(1) = x to a(L)."""
        return [self.x, *(layer.a for layer in self.layers)]

    def to_dict(self) -> dict[str, Any]:
        """Convert the trace to JSON-serializable lists and numbers.

        Returns
        -------
        dict
            The fields by name, as `fastmlp trace --json` prints them for each step.

        Examples
        --------
        >>> from fastmlp import Network
        >>> Network([1, 1], initializer="zeros").trace([3]).to_dict()["layers"][0]["a"]
        [0.5]
        """
        return asdict(
            self,
            dict_factory=lambda items: {
                name: value.tolist() if isinstance(value, np.ndarray) else value
                for name, value in items
            },
        )


def select_example[T: TraceData](trace: T, index: int) -> T:
    """Return a batch's `trace` with the units of one example. The gradients stay the batch's."""
    return replace(
        trace,
        x=trace.x[index],
        y=None if trace.y is None else trace.y[index],
        layers=tuple(layer.select_example(index) for layer in trace.layers),
    )
