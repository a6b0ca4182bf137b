"""Intrinsics: vector loops that are written in Python and called from Numba kernels.

Numba has no vector type, and its type inference for the formulas would dominate the compile time.
So an intrinsic's body is traced: it runs once, while its caller is compiled, on `Value` and
`Pointer` arguments that emit instructions. Python's `for` and `if` are evaluated at compile time;
`for_range`, `switch` and `if_then` emit control flow for run time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial, wraps
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

from fastmlp.engines.compiled.codegen.basic_kernel import IS_BASIC, get_symbol_name
from fastmlp.engines.compiled.codegen.ir_values import (
    BUILDER,
    INT64,
    IRValue,
    Pointer,
    Value,
    convert_operand,
)
from fastmlp.engines.compiled.codegen.pipeline import IntrinsicLibrary

MAX_INLINED_SIZE = 150  # In LLVM instructions.

type Int64 = Annotated[Value, types.int64]
type Float64 = Annotated[Value, types.float64]


def intrinsic(body: Callable[..., IRValue]) -> Callable[..., IRValue]:
    """Make `body` callable from kernels. Its return annotation is None, `Int64` or `Float64`."""
    annotation = body.__annotations__["return"]
    return_type = types.none if annotation is None else annotation.__value__.__metadata__[0]
    type_callable(body)(lambda context: wraps(body)(lambda *arguments: return_type))

    def declare_function(module: ir.Module, argument_types: Sequence[types.Type]) -> ir.Function:
        context = cpu_target.target_context
        ir_type = ir.VoidType() if annotation is None else context.get_value_type(return_type)
        function_type = ir.FunctionType(ir_type, map(context.get_value_type, argument_types))
        name = context.mangler(
            get_symbol_name(f"{body.__module__}.{body.__name__}"), argument_types
        )
        return cgutils.get_or_insert_function(module, function_type, name)

    @cache
    def trace_body(is_basic: bool, argument_types: Sequence[types.Type]) -> IntrinsicLibrary:
        context = cpu_target.target_context
        library = IntrinsicLibrary(context.codegen(), body.__name__)
        function = declare_function(library.create_ir_module(body.__name__), argument_types)
        with BUILDER.set(ir.IRBuilder(function.append_basic_block())):
            wrap = partial(_wrap_argument, context)
            result = body(*map(wrap, argument_types, function.args, strict=True))
            if result is None:
                BUILDER.get().ret_void()
            else:
                BUILDER.get().ret(convert_operand(result, function.ftype.return_type))
        if sum(len(block.instructions) for block in function.blocks) <= MAX_INLINED_SIZE:
            function.attributes.add("alwaysinline")
        library.add_ir_module(function.module)
        return library

    @lower_builtin(body, types.VarArg(types.Any))
    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        context.add_linking_libs([trace_body(IS_BASIC.get(), signature.args)])
        call = builder.call(declare_function(builder.module, signature.args), arguments)
        return context.get_dummy_value() if annotation is None else call

    return body


def _wrap_argument(context: Any, numba_type: types.Type, argument: ir.Value) -> IRValue:
    """Return `argument` as a `Pointer`, a `Value`, or a named tuple of those."""
    if isinstance(numba_type, types.CPointer):
        return Pointer(argument, context.get_data_type(numba_type.dtype))
    if isinstance(numba_type, types.BaseNamedTuple):
        fields = cgutils.unpack_tuple(BUILDER.get(), argument, len(numba_type))
        return numba_type.instance_class(
            *map(partial(_wrap_argument, context), numba_type, fields, strict=True)
        )
    return Value(argument)


def for_range(start: IRValue, stop: IRValue, step: IRValue = 1) -> Iterator[Value]:
    """Emit a run-time loop over `range(start, stop, step)`. Its body must not `break`."""
    builder = BUILDER.get()
    counter = Variable(Value(convert_operand(start, INT64)))
    body, exit_block = builder.append_basic_block("loop"), builder.append_basic_block("exit")
    builder.cbranch((counter.value < stop).llvm, body, exit_block)
    builder.position_at_end(body)
    yield counter.value
    counter.value += step
    back_edge = builder.cbranch((counter.value < stop).llvm, body, exit_block)
    # These loops are vectorized and unrolled already: LLVM's loop passes only add compile time.
    hint = builder.module.add_metadata(["llvm.loop.disable_nonforced"])
    loop_id = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    loop_id.operands = (loop_id, hint)
    back_edge.set_metadata("llvm.loop", loop_id)
    builder.position_at_end(exit_block)


def switch[T](index: Value, options: Iterable[T | None]) -> Iterator[T]:
    """Emit the loop's body once for each of `options`. At run time, only case `index` executes.

    An option that is None gets no code.
    """
    builder = BUILDER.get()
    exit_block = builder.append_basic_block("exit")
    instruction = builder.switch(index.llvm, exit_block)
    for case_index, option in enumerate(options):
        if option is None:
            continue
        case_block = builder.append_basic_block("case")
        instruction.add_case(index.llvm.type(case_index), case_block)
        builder.position_at_end(case_block)
        yield option
        builder.branch(exit_block)
    builder.position_at_end(exit_block)


def if_then(condition: Value) -> AbstractContextManager[Any]:
    """Emit a block that executes only if `condition` holds at run time."""
    return BUILDER.get().if_then(condition.llvm)


class Variable:
    """A mutable value, carried across loop iterations. LLVM promotes it to a register."""

    def __init__(self, initial_value: Value) -> None:
        with BUILDER.get().goto_entry_block():
            self.stack_slot = BUILDER.get().alloca(initial_value.llvm.type)
        self.value = initial_value

    @property
    def value(self) -> Value:
        return Value(BUILDER.get().load(self.stack_slot))

    @value.setter
    def value(self, new_value: IRValue) -> None:
        operand = convert_operand(new_value, self.stack_slot.allocated_type)
        BUILDER.get().store(operand, self.stack_slot)
