"""The fields of a file's description: arrays are stored as tensors, and reads are type-checked."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmlp.model.primitives import Array
from fastmlp.storage.container import Tensors

FLOAT_DTYPES = ("float32", "float64")


def extract_tensors(tree: Any, tensors: Tensors, path: str = "") -> Any:
    """Return `tree` with each array replaced by its dotted path, under which `tensors` gets it."""
    if isinstance(tree, np.ndarray):
        tensors[path[1:]] = np.ascontiguousarray(tree)
        return path[1:]
    if isinstance(tree, dict):
        return {key: extract_tensors(item, tensors, f"{path}.{key}") for key, item in tree.items()}
    if isinstance(tree, list):
        return [extract_tensors(item, tensors, f"{path}.{i}") for i, item in enumerate(tree)]
    return tree


@dataclass(frozen=True)
class FieldReader:
    """Validating accessors for one untrusted JSON object. Each raises ValueError on a bad field."""

    values: dict[str, Any]
    tensors: Tensors
    path: str = ""  # The object's dotted path in the description, with a trailing dot.

    def has_value(self, name: str) -> bool:
        return self.values.get(name) is not None

    def get_value[T](self, name: str, expected_type: type[T]) -> T:
        value: Any = self.values.get(name)
        self.check_field(
            name,
            type(value) is expected_type,
            f"must be of type {expected_type.__name__}, got {type(value).__name__}",
        )
        return value

    def get_choice[T: str](self, name: str, *choices: T) -> T:
        value = self.get_value(name, str)
        self.check_field(name, value in choices, f"must be one of {choices}, got {value[:40]!r}")
        return choices[choices.index(value)]

    def get_finite_float(self, name: str) -> float:
        value = self.get_value(name, float)
        self.check_field(name, math.isfinite(value), f"must be finite, got {value}")
        return value

    def get_list[T](self, name: str, item_type: type[T]) -> list[T]:
        items = self.get_value(name, list)
        is_valid = all(type(item) is item_type for item in items)
        self.check_field(name, is_valid, f"must be a list of {item_type.__name__}")
        return items

    def get_object(self, name: str) -> FieldReader:
        return FieldReader(self.get_value(name, dict), self.tensors, f"{self.path}{name}.")

    def get_objects(self, name: str) -> list[FieldReader]:
        return [
            FieldReader(item, self.tensors, f"{self.path}{name}.{index}.")
            for index, item in enumerate(self.get_list(name, dict))
        ]

    def get_tensor(self, name: str, ndim: int = 1, dtypes: tuple[str, ...] = FLOAT_DTYPES) -> Array:
        # A field may refer only to its own path, so a small file cannot expand to a large model.
        key = self.path + name
        self.check_field(
            name, self.get_value(name, str) == key and key in self.tensors, "has no tensor"
        )
        tensor = self.tensors[key]
        self.check_field(
            name,
            tensor.ndim == ndim and tensor.dtype.name in dtypes,
            f"must be {ndim}-dimensional {' or '.join(dtypes)}, "
            f"got {tensor.dtype} of shape {tensor.shape}",
        )
        return tensor

    def get_finite_tensor(self, name: str, ndim: int = 1) -> Array:
        tensor = self.get_tensor(name, ndim)
        self.check_field(name, np.isfinite(tensor).all(), "contains NaN or infinity")
        return tensor

    def check_field(self, name: str, condition: Any, message: str) -> None:
        """Raise ValueError with the field's path and `message` if `condition` is false."""
        if not condition:
            raise ValueError(f"{self.path}{name} {message}.")
