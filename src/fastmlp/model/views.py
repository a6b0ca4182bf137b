"""Lists of a model's tensors, through which users read and assign parameters."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastmlp.model.primitives import Array


class TensorList(list[Array]):
    """Views of a parameter vector. Item assignment writes through to that vector."""

    def __init__(self, name: str, views: Iterable[Array]) -> None:
        super().__init__(views)
        self.name = name

    def __setitem__(self, index: Any, value: Any) -> None:
        selection = range(len(self))[index]
        indices, values = (
            (selection, list(value)) if isinstance(selection, range) else ([selection], [value])
        )
        if len(values) != len(indices):
            raise ValueError(f"{self.name} needs {len(indices)} arrays, but got {len(values)}.")
        validated_arrays = [
            self._validate_item(position, array)
            for position, array in zip(indices, values, strict=True)
        ]
        for position, array in zip(indices, validated_arrays, strict=True):
            self[position][...] = array

    def copy(self) -> list[Array]:
        """Return a snapshot: copies of the arrays, which later training does not change."""
        return [view.copy() for view in self]

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # Unpickled arrays are not views, so return a plain list.

    def _validate_item(self, position: int, value: Any) -> Array:
        view = self[position]
        array = np.array(value, dtype=view.dtype)
        if array.shape != view.shape:
            raise ValueError(
                f"{self.name}[{position}] has shape {view.shape}, but got shape {array.shape}."
            )
        if not np.isfinite(array).all():
            raise ValueError(f"The values for {self.name}[{position}] contain NaN or infinity.")
        return array
