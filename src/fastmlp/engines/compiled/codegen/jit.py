"""Functions that kernels can call, and pointer arithmetic.

A kernel is a compiled function that Python calls (see `kernel_cache`).
"""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from numba import types
from numba.core.compiler import Flags, compile_extra
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, type_callable

from fastmlp.engines.compiled.codegen.basic_kernel import IS_BASIC
from fastmlp.engines.compiled.codegen.pipeline import KernelCompiler

type Buffer = Any
"""A NumPy array or a typed pointer, inside a kernel."""


def jit_function[F: Callable[..., Any]](function: F, force_inline: bool = False) -> F:
    """Make `function` callable from kernels. It is compiled once per signature and `IS_BASIC`."""

    @cache
    def compile_function(is_basic: bool, *argument_types: types.Type) -> Any:
        flags = Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model, flags.forceinline = "numpy", force_inline
        typing, target = cpu_target.typing_context, cpu_target.target_context
        return compile_extra(
            typing, target, function, argument_types, None, flags, {}, None, KernelCompiler
        )

    type_callable(function)(
        lambda _: wraps(function)(
            lambda *arguments: compile_function(IS_BASIC.get(), *arguments).signature
        )
    )

    @lower_builtin(function, types.VarArg(types.Any))
    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compile_function(IS_BASIC.get(), *signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    return function


inline_function = partial(jit_function, force_inline=True)


def _get_pointer(typing_context: Any, base: Any, offset: Any) -> Any:
    """Return a pointer `offset` elements past `base`, which is an array or a pointer."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = arguments[0]
        if isinstance(base, types.Array):
            address = context.make_array(base)(context, builder, address).data
        return builder.gep(address, [arguments[1]])

    return types.CPointer(base.dtype)(base, types.int64), emit_ir


def _cast_pointer(typing_context: Any, address: Any, target: Any) -> Any:
    """Cast an integer or pointer `address`. `target` is a scalar type, or a pointer to one."""
    result = target if isinstance(target, types.CPointer) else types.CPointer(target.instance_type)

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cast = builder.bitcast if isinstance(address, types.CPointer) else builder.inttoptr
        return cast(arguments[0], context.get_value_type(result))

    return result(address, target), emit_ir


get_pointer, cast_pointer = intrinsic(_get_pointer), intrinsic(_cast_pointer)
