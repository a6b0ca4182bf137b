"""Confidence intervals for a weighted proportion."""

from statistics import NormalDist

import numpy as np

from fastmlp.model.primitives import Array


def compute_wilson_interval(outcomes: Array, weights: Array) -> tuple[float, float]:
    """Return Wilson's 95% interval for the mean of binary `outcomes`, at Kish's effective size."""
    proportion = np.average(outcomes, weights=weights)
    z_squared_over_n = NormalDist().inv_cdf(0.975) ** 2 * np.square(weights / weights.sum()).sum()
    center = proportion + z_squared_over_n / 2
    half_width = np.sqrt(z_squared_over_n * proportion * (1 - proportion) + z_squared_over_n**2 / 4)
    low, high = np.array([center - half_width, center + half_width]) / (1 + z_squared_over_n)
    return max(0.0, float(low)), min(1.0, float(high))
