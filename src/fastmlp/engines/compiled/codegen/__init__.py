"""Code generation: SIMD intrinsics written in Python, and their compilation with Numba."""
