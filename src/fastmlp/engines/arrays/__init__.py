"""The reference engine: backpropagation with array operations.

The passes mutate no array, so the same code runs on NumPy and, for a GPU, under JAX.
"""
