"""The fast engine: Numba kernels on explicit SIMD vectors."""
