"""Symbolic values that record operations, so that evaluating a formula exports it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np


class Writer:
    """The array namespace of its symbols: `writer.exp(x)` is `writer.write("exp", x)`."""

    def write(self, operation: str, *operands: Any) -> Symbol:
        """Record `operation`, an array API name, on symbols or constants, and return its result."""
        raise NotImplementedError

    def __getattr__(self, operation: str) -> Callable[..., Symbol]:
        return partial(self.write, operation)


def _make_operator(operation: str) -> Callable[..., Symbol]:
    return lambda *operands: operands[0].writer.write(operation, *operands)


def _make_reflected_operator(operation: str) -> Callable[..., Symbol]:
    return lambda right, left: right.writer.write(operation, left, right)


@dataclass(frozen=True, eq=False)
class Symbol:
    writer: Writer
    name: str
    dtype: np.dtype[Any]

    __array_ufunc__ = None  # Makes an ndarray on the left defer to the reflected operator.
    __add__, __radd__ = _make_operator("add"), _make_reflected_operator("add")
    __sub__, __rsub__ = _make_operator("subtract"), _make_reflected_operator("subtract")
    __mul__, __rmul__ = _make_operator("multiply"), _make_reflected_operator("multiply")
    __truediv__, __rtruediv__ = _make_operator("divide"), _make_reflected_operator("divide")
    __gt__, __ge__ = _make_operator("greater"), _make_operator("greater_equal")
    __neg__, __abs__ = _make_operator("negative"), _make_operator("abs")

    def __floordiv__(self, divisor: float) -> Symbol:
        return self.writer.floor(self / divisor)

    def __mod__(self, divisor: float) -> Symbol:
        if self.dtype.kind == "i":
            return self.writer.remainder(self, divisor)
        return self - divisor * (self // divisor)

    def __array_namespace__(self) -> Writer:
        return self.writer
