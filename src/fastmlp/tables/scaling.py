"""Standardising the columns of a numeric matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmlp.model.primitives import Array


@dataclass(frozen=True, eq=False)
class Scaling:
    """x becomes (x - mean) / scale. Sparse rows need a mean of 0, so that they stay sparse."""

    mean: Array
    scale: Array

    def encode(self, X: Any) -> Any:
        if isinstance(X, np.ndarray):
            return (X - self.mean) / self.scale
        if self.mean.any():
            raise ValueError("This model was standardised on dense rows, so it needs dense rows.")
        return X.multiply(1 / self.scale).tocsr()

    def decode(self, X: Array) -> Array:
        return X * self.scale + self.mean
