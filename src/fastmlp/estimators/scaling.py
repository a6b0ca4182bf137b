"""The standard deviation of values of any magnitude."""

import numpy as np

from fastmlp.model.primitives import Array


def compute_scale(shifted_values: Array, value_range: Array | float) -> Array:
    """Return the standard deviation along axis 0, or the positive `value_range` if that is 0."""
    # Divide first: the square of a value such as 1e200 overflows.
    deviation = value_range * (shifted_values / value_range).std(axis=0)
    return np.where(deviation > 0, deviation, value_range)
