"""Flushing slow subnormal floats to zero. The Adam moments of dead units decay to them."""

from llvmlite import ir

from fastmlp.engines.compiled.codegen.host import IS_ARM, IS_X86
from fastmlp.engines.compiled.codegen.intrinsics import Int64, Variable, intrinsic
from fastmlp.engines.compiled.codegen.ir_values import INT32, INT64, IRValue, Value, emit_call

FLUSH_TO_ZERO = 0x8040 if IS_X86 else 1 << 24
"""The bits of a thread's floating-point mode that flush subnormal operands and results."""


@intrinsic
def get_float_mode() -> Int64:
    if not IS_X86:
        return emit_call("llvm.aarch64.get.fpcr", INT64) if IS_ARM else Value(INT64(0))
    mode = Variable(Value(INT32(0)))
    emit_call("llvm.x86.sse.stmxcsr", ir.VoidType(), mode.stack_slot)
    return mode.value


@intrinsic
def set_float_mode(mode: IRValue) -> None:
    if IS_X86:
        variable = Variable(Value(INT32(0)).broadcast(mode))
        emit_call("llvm.x86.sse.ldmxcsr", ir.VoidType(), variable.stack_slot)
    elif IS_ARM:
        emit_call("llvm.aarch64.set.fpcr", ir.VoidType(), mode.llvm)
