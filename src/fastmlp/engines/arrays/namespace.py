"""The operations that differ between NumPy and JAX arrays."""

from typing import Any

import numpy as np

from fastmlp.model.primitives import Array


def get_namespace(values: Any) -> Any:
    """Return `numpy` or `jax.numpy`. SciPy sparse matrices have no namespace and use NumPy."""
    return values.__array_namespace__() if hasattr(values, "__array_namespace__") else np


def scatter_add_rows(row_count: int, row_indices: Array, values: Any) -> Array:
    """Return a matrix whose row i sums the rows of `values` at which `row_indices` is i."""
    sums = get_namespace(values).zeros((row_count, values.shape[-1]), values.dtype)
    if not isinstance(sums, np.ndarray):
        return sums.at[row_indices].add(values)
    np.add.at(sums, row_indices, values)
    return sums
