"""Matrix multiplication (GEMM) and other matrix operations, independent of any network."""
