"""Row-wise functions applied block by block, so that working memory is bounded."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmlp.model.primitives import Array


def map_row_blocks(function: Callable[[Any], Array], values: Any, block_row_count: int) -> Array:
    """Return `function(values)`, passing `function` at most `block_row_count` rows at a time."""
    row_count = values.shape[0]
    if row_count <= block_row_count:
        return function(values)
    first_block = function(values[:block_row_count])
    result = np.empty((row_count, *first_block.shape[1:]), first_block.dtype)
    result[:block_row_count] = first_block
    for start in range(block_row_count, row_count, block_row_count):
        result[start : start + block_row_count] = function(values[start : start + block_row_count])
    return result
