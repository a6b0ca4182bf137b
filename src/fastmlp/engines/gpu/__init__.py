"""The array engine's own code, compiled by JAX for a GPU."""
