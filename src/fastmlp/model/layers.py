"""The layer types, as records. Each engine implements a forward and a backward pass for each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastmlp.model.activations import Activation
from fastmlp.model.primitives import Array

CHANNEL_COUNT = 4
"""The number of values that an embedding outputs per input."""


@dataclass(frozen=True, eq=False)
class Dense:
    """a = f(x W + b), for rows x, with W of shape (inputs, units).

    The options apply to hidden layers, in this order:

    dropout   In training, this fraction of a is set to 0 and the rest scaled by 1 / (1 - dropout).
    residual  If not 0, the output is x + residual · a, with x truncated or zero-padded to fit.
    """

    inputs: int
    units: int
    activation: str
    bias: bool = True
    mask: Array | None = None  # Boolean, shaped like W. Weights are 0 where it is False.
    dropout: float = 0.0
    residual: float = 0.0
    custom_activation: Activation | None = None  # If set, `activation` is `CUSTOM_ACTIVATION`.

    @property
    def activation_name(self) -> str:
        """The name to display. Unlike `activation`, it does not identify the function."""
        return self.custom_activation.name if self.custom_activation else self.activation

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {"weights": (self.inputs, self.units)}
        if self.bias:
            shapes["bias"] = (self.units,)
        return shapes


@dataclass(frozen=True, eq=False)
class Embedding:
    """A first layer that treats each input as a position in its own learned lookup table.

    Input j's table has `knots[j]` rows of `CHANNEL_COUNT` values. An integer position selects a
    row, as for a category. A fractional one interpolates linearly between two rows, as for a
    number between quantiles. The tables are concatenated along axis 0, and each is

        scale[j] · (base + shift)

    with `base` frozen. For an `ordered` input, `shift` is replaced by its cumulative sum minus
    half its total, so that updating one increment moves all subsequent rows.
    """

    knots: tuple[int, ...]
    ordered: tuple[bool, ...]

    @property
    def inputs(self) -> int:
        return len(self.knots)

    @property
    def units(self) -> int:
        return CHANNEL_COUNT * len(self.knots)

    @cached_property
    def starts(self) -> Array:
        """The offset of each input's table, followed by the total row count."""
        return np.concatenate([[0], np.cumsum(self.knots)])

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        table_shape = (sum(self.knots), CHANNEL_COUNT)
        return {"base": table_shape, "shift": table_shape, "scale": (self.inputs, CHANNEL_COUNT)}


Layer = Dense | Embedding
