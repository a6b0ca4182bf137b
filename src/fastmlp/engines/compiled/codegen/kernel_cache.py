"""Compilation of kernels on first use, and their disk cache."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from numba import config, njit
from numba.core import caching, event
from numba.core.compiler import CompileResult

from fastmlp.engines.compiled.codegen.pipeline import BasicKernelCompiler, KernelCompiler

# Without Numba's runtime (NRT), a kernel can neither allocate nor count references.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@cache
def get_kernel(
    function: Callable[..., Any], dtype: np.dtype[Any], is_basic: bool = False
) -> Callable[..., Any]:
    """Return `function` as a kernel for one `dtype`, compiled on first use and cached on disk."""
    if config.DISABLE_JIT:
        raise RuntimeError(
            f"NUMBA_DISABLE_JIT={config.DISABLE_JIT} is set, but fastmlp's kernels run only when "
            "compiled. Unset that environment variable."
        )
    kernel = njit(
        function, pipeline_class=BasicKernelCompiler if is_basic else KernelCompiler, **_OPTIONS
    )
    kernel._cache = _KernelCache(
        function, f"{function.__name__}_{dtype.name}" + "_basic" * is_basic
    )
    return kernel


class _KernelCache(caching.NullCache):
    """Numba's cache files and directories, with a policy in which any failure is a cache miss.

    Numba's own policy misses edits to other source files, raises on a truncated file or a failed
    write, ignores read-only directories, and lets concurrent processes swap signatures.
    """

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._name, source_path = name, function.__code__.co_filename
        self._locators = []  # The cache directories, up to the first writable one.
        locator_classes = [caching.UserProvidedCacheLocator] if config.CACHE_DIR else []
        for cls in (*locator_classes, caching.InTreeCacheLocator, caching.UserWideCacheLocator):
            self._locators.append(cls(function, source_path))
            if cls.from_function(function, source_path):
                break

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for locator in self._locators:
            with suppress(Exception):  # Unpickling a damaged file can raise any exception.
                if data := self._get_file(locator, signature, context).load(self._name):
                    return CompileResult._rebuild(context, *data)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            file = self._get_file(self._locators[-1], signature, result.target_context)
            file.flush()  # Replace a damaged index.
            file.save(self._name, result._reduce())

    def _get_file(self, locator: Any, signature: Any, context: Any) -> Any:
        """Return a cache file whose name is a hash of all that the machine code depends on."""
        versions = sys.implementation.cache_tag, llvmlite.__version__
        options = int(config.OPT), config.BOUNDSCHECK, config.DEBUGINFO_DEFAULT
        key = compute_source_digest(), versions, options, context.codegen().magic_tuple(), signature
        name = f"{self._name}_{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
        return caching.IndexDataCacheFile(
            locator.get_cache_path(), name, locator.get_source_stamp()
        )


@cache
def compute_source_digest(package_directory: Path = Path(__file__).parents[3]) -> str:
    """Return a hash of the source files that the kernels are compiled from."""
    patterns = "model/**/*.py", "engines/contract.py", "engines/compiled/**/*.py"
    paths = sorted(path for pattern in patterns for path in package_directory.glob(pattern))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


class _CompilationListener(event.Listener):
    """Prints why the first fit is slow. Numba sends no compile event on a cache hit."""

    def on_start(self, compile_event: event.Event) -> None:
        function = compile_event.data["dispatcher"].py_func
        if function.__module__.startswith("fastmlp.") and function.__name__ == "run_steps":
            print("fastmlp: compiling for this CPU; later runs start at once.", file=sys.stderr)

    def on_end(self, compile_event: event.Event) -> None:
        """Ignore the event; `Listener` requires this method."""


event.register("numba:compile", _CompilationListener())
