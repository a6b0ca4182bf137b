"""Schedules for the learning rate and the regularization."""

from collections.abc import Callable

import numpy as np

from fastmlp.model.primitives import Array


def half_cosine(fraction: Array) -> Array:
    """Return half a cosine period, from 1 at `fraction=0` to 0 at `fraction=1`."""
    return (1 + np.cos(np.pi * fraction)) / 2


def compute_annealing_factor(fraction: Array) -> Array:
    """Return 1 up to `fraction=0.5`, and then a half cosine down to 0."""
    return half_cosine(np.maximum(2 * fraction - 1, 0))


SCHEDULES: dict[str, Callable[[Array, Array, float], Array | float]] = {
    "constant": lambda fraction, rows_seen, power_t: 1.0,
    "adaptive": lambda fraction, rows_seen, power_t: 1.0,  # See `State.learning_rate_scale`.
    "invscaling": lambda fraction, rows_seen, power_t: (rows_seen + 1.0) ** -power_t,
    "cosine": lambda fraction, rows_seen, power_t: half_cosine(fraction),
    # Four cycles, each twice as long as the last (Holzmüller, Grinsztajn and Steinwart, 2024).
    "cycles": lambda fraction, rows_seen, power_t: 1 - half_cosine(2 * np.log2(1 + 15 * fraction)),
}
"""The factor on each step's learning rate.

`fraction` is the step's position in the planned training, from 0 to 1. `rows_seen` counts the rows
that the model has ever been trained on before the step's epoch.
"""
