"""The CPU that Numba compiles for: the width and count of its vector registers."""

from llvmlite.binding import get_process_triple
from numba import config
from numba.core.codegen import get_host_cpu_features

FEATURES = frozenset(
    (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
)
# The process's architecture, which under emulation is not that of `platform.machine()`.
IS_X86 = get_process_triple().startswith("x86_64")
IS_ARM = get_process_triple().startswith(("aarch64", "arm64"))

VECTOR_BYTES = 64 if "+avx512f" in FEATURES else 32 if "+avx" in FEATURES else 16
REGISTER_COUNT = 32 if IS_ARM or "+avx512f" in FEATURES else 16
# Only AMD's CPUs have SSE4a. On Intel's, the bfloat16 instruction is slower than float32's.
HAS_FAST_BFLOAT16 = {"+avx512f", "+avx512bf16", "+sse4a"} <= FEATURES
CACHE_LINE_BYTES = 64
USES_SPARSE_GEMM = VECTOR_BYTES == 32  # The only width at which it has been benchmarked.

PANEL_VECTORS = REGISTER_COUNT // 8
"""The width of a panel. Six rows of accumulators and one of operands fit in the registers."""
