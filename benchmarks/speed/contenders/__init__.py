"""One module per benchmarked library.

Each function takes a `Shape`, performs the untimed setup, and returns a `run(count)`. That
trains from the initial weights for `count` epochs and returns their losses, or predicts `count`
times and returns None. An unsupported shape raises `NotImplementedError`.
"""
