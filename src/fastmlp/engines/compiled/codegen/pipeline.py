"""A reduced Numba pipeline, which shortens the compile time of the kernels.

Kernels hold only integer control flow and calls, so most of Numba's passes have no effect on them,
and LLVM needs to optimize each kernel only once, after all its functions are linked.
"""

import gc
from functools import cache
from typing import Any

from llvmlite.binding import (
    create_new_module_pass_manager,
    create_pass_builder,
    create_pipeline_tuning_options,
)
from numba.core import config, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

from fastmlp.engines.compiled.codegen.basic_kernel import IS_BASIC, get_symbol_name

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)
_BASIC_LLVM_PASSES = """
    sroa simplify_cfg always_inliner global_dead_code_eliminate
    sroa instruction_combine simplify_cfg jump_threading loop_rotate
    sroa instruction_combine simplify_cfg aggressive_dce
"""


class _KernelLibrary(JITCodeLibrary):
    """The LLVM IR of a kernel and its callees, which is optimized as one module."""

    def add_linking_library(self, library: Any) -> None:
        super().add_linking_library(library)
        for callee in getattr(library, "callees", ()):
            super().add_linking_library(callee)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        if not any(isinstance(library, IntrinsicLibrary) for library in self._linking_libraries):
            super()._optimize_final_module()  # A scalar kernel is small, and needs vectorization.
            return
        options = create_pipeline_tuning_options(speed_level=min(1, int(config.OPT)))
        # The intrinsics are vectorized and unrolled already, and the other loops are short.
        options.loop_unrolling = options.loop_vectorization = options.loop_interleaving = False
        builder = create_pass_builder(self._codegen._tm, options)
        manager = _build_basic_pass_manager() if IS_BASIC.get() else builder.getModulePassManager()
        manager.run(self._final_module, builder)


def _build_basic_pass_manager() -> Any:
    """Return the passes that matter to the training kernel: they take half the time of level 1."""
    manager = create_new_module_pass_manager()
    for name in _BASIC_LLVM_PASSES.split():
        getattr(manager, f"add_{name}_pass")()
    return manager


class _FunctionLibrary(_KernelLibrary):
    """The LLVM IR of one function, which becomes machine code only as part of a kernel."""

    def finalize(self) -> None:
        self.callees, self._finalized = dict.fromkeys(self._linking_libraries), True


class IntrinsicLibrary(_FunctionLibrary):
    """The LLVM IR of one intrinsic."""


class _CachingTypingContext:
    """Numba's typing context, which would try every overload of `+` for each addition."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        return _resolve_call(function, tuple(arguments), tuple(dict(keywords).items()))


@cache
def _resolve_call(function: Any, arguments: Any, keywords: Any) -> Any:
    return cpu_target.typing_context.resolve_function_type(function, arguments, dict(keywords))


class KernelCompiler(CompilerBase):
    def compile_extra(self, function: Any) -> Any:
        """Pause the garbage collector, which would scan the growing IR again and again."""
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()

    def define_pipelines(self) -> list[PassManager]:
        state, manager = self.state, PassManager("fastmlp")
        state.func_id.func_qualname = get_symbol_name(state.func_id.func_qualname)
        library_class = _FunctionLibrary if state.flags.no_compile else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = _CachingTypingContext()
        for compiler_pass in _PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


class BasicKernelCompiler(KernelCompiler):
    def compile_extra(self, function: Any) -> Any:
        with IS_BASIC.set(True):
            return super().compile_extra(function)
