"""The hyperparameters of tuned members for each `effort`. docs/tables.md has the measurements."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastmlp.model.architecture import Tensor

RATE_UNIT = 8  # The root of the fan-in whose weights train at `learning_rate` itself.


class Preset(NamedTuple):
    """The hyperparameters of tuned members. Those in `OVERRIDES` have the estimators' names."""

    hidden_layer_sizes: Sequence[int]
    epochs: int  # Up to `LARGE_ROW_COUNT` rows. Above, cost grows about as sqrt(rows).
    learning_rate: float  # For regression, times `REGRESSION_RATE_FACTOR`.
    batch_size: int
    schedule: str
    ema_decay: float  # Of the exponential moving average of the weights.
    n_iter_no_change: float = math.inf
    activation: str = "silu"
    solver: str = "adamw"
    dropout: float = 0.15  # This and `weight_decay` default to 0 for regression.
    weight_decay: float = 0.08
    shift_rate: float = 0.04  # Learning-rate multipliers for the embedding's tensors.
    scale_rate: float = 6.0

    def get_tensor_scales(self, tensor: Tensor) -> tuple[float, float]:
        """Return the multipliers of the learning rate and the weight decay for `tensor`."""
        rate, decay = {
            "weights": (tensor.shape[0] ** -0.5, tensor.shape[0] ** 0.5),
            "base": (0.0, 0.0),
            "shift": (self.shift_rate, 0.1),
            "scale": (self.scale_rate, 2.0),
            "bias": (0.1, 0.0),
        }[tensor.name]
        return rate * RATE_UNIT, decay / RATE_UNIT


class Effort(NamedTuple):
    member_count: int
    knot_count: int
    presets: tuple[Preset, ...]  # The second replaces the first if that underfits.


SMALL = Preset((64,) * 3, 40, 0.006, 128, "constant", 0.5, n_iter_no_change=6)
LARGE = Preset((96,) * 5, 80, 0.0125, 256, "cycles", 0.8)
RESIDUAL = Preset((32, 32), 12, 0.00875, 256, "cycles", 0.8, dropout=0, weight_decay=0)
EFFORTS = {
    "fast": Effort(2, 48, (SMALL._replace(epochs=20, schedule="cosine", n_iter_no_change=3),)),
    "balanced": Effort(8, 160, (SMALL, LARGE)),
    "best": Effort(
        16,
        160,
        (
            SMALL._replace(hidden_layer_sizes=(96,) * 3, n_iter_no_change=12),
            LARGE._replace(hidden_layer_sizes=(128,) * 5, epochs=96),
        ),
    ),
}
OVERRIDES = (
    "hidden_layer_sizes", "activation", "solver", "learning_rate", "weight_decay", "epochs",
    "dropout", "batch_size",
)  # fmt: skip
REGRESSION_RATE_FACTOR = 0.7
LARGE_ROW_COUNT = 20_000
MAX_TINY_ROW_COUNT = 16  # Every row of such a table, as of a truth table, is needed to learn it.
TINY_EPOCH_COUNT = 100


def get_member_count(estimator: Any) -> int:
    default = 1 if estimator.preset == "plain" else EFFORTS[estimator.effort].member_count
    return estimator.n_estimators or default


def adapt_preset(preset: Preset, row_count: int, is_regression: bool) -> Preset:
    """Return `preset` with the epochs, batch size and regularisation for this table."""
    factor = min(1, LARGE_ROW_COUNT / row_count) ** 0.55
    preset = preset._replace(
        epochs=max(2, round(preset.epochs * factor)),
        n_iter_no_change=max(1, preset.n_iter_no_change * factor),
        batch_size=min(max(32, row_count // 14), round(preset.batch_size / max(factor, 0.5))),
    )
    if row_count <= MAX_TINY_ROW_COUNT:  # An epoch is one step. ReLU leaves a plateau sooner.
        preset = preset._replace(
            epochs=TINY_EPOCH_COUNT, n_iter_no_change=math.inf, dropout=0, activation="relu"
        )
    if not is_regression:
        return preset
    rate = REGRESSION_RATE_FACTOR * preset.learning_rate
    return preset._replace(learning_rate=rate, dropout=0, weight_decay=0)
