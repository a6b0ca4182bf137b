"""The basic training kernel, which omits rarely used code so that a first fit compiles sooner.

It serves dense inputs with scikit-learn's activations, losses and solvers. The complete kernel
serves everything else.
"""

from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any

from numba import types
from numba.extending import lower_builtin, type_callable

IS_BASIC = ContextVar("is_basic", default=False)
"""Whether the kernel that is being compiled is the basic one."""

BASIC_FORMULAS = frozenset(
    {"identity", "relu", "sigmoid", "tanh"}
    | {"squared_error", "sigmoid_cross_entropy", "softmax_cross_entropy"}
    | {"descent", "momentum", "nesterov", "adam"}
)


def get_symbol_name(name: str) -> str:
    """Return a name that differs between the two kernels, as the linker merges equal names."""
    return f"{name}_basic" if IS_BASIC.get() else name


def select_formulas[T](formulas: Mapping[str, T]) -> Iterator[T | None]:
    """Yield the values of `formulas`, with None for each that the current kernel omits."""
    for name, formula in formulas.items():
        yield formula if name in BASIC_FORMULAS or not IS_BASIC.get() else None


def omit_from_basic_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a `jit_function` or an `intrinsic`, so that the basic kernel drops the calls to it."""
    wrapper = wraps(function)(lambda *arguments: function(*arguments))
    type_callable(wrapper)(lambda context: wraps(function)(lambda *arguments: types.none))

    @lower_builtin(wrapper, types.VarArg(types.Any))
    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not IS_BASIC.get():
            context.get_function(function, signature)(builder, arguments)
        return context.get_dummy_value()

    return wrapper
