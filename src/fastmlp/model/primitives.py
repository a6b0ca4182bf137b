"""The elementwise functions that formulas may use in addition to arithmetic operators.

Each dispatches on its first argument's array API namespace, so one formula runs on NumPy and JAX
arrays, on the compiled engine's SIMD vectors and on the exporters' symbols.
"""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

type Values = Any
"""An array, SIMD vector or symbol to which a formula is applied elementwise."""

type Array = NDArray[Any]


def _make_dispatcher(name: str) -> Callable[..., Values]:
    return lambda x, *operands: getattr(x.__array_namespace__(), name)(x, *operands)


exp = _make_dispatcher("exp")
expm1 = _make_dispatcher("expm1")
log = _make_dispatcher("log")
log1p = _make_dispatcher("log1p")
sqrt = _make_dispatcher("sqrt")
tanh = _make_dispatcher("tanh")
ones_like = _make_dispatcher("ones_like")

# Both propagate a NaN in their first argument, so that divergence is detected.
maximum = _make_dispatcher("maximum")
minimum = _make_dispatcher("minimum")

# where(condition, x, y): at most one of x and y is a Python scalar; the other sets the dtype.
where = _make_dispatcher("where")
