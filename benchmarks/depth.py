"""Plain and residual networks of 3 to 152 hidden layers on Fashion-MNIST, as a Markdown table.

python -m benchmarks.depth
"""

import argparse
import time
from pathlib import Path

import numpy as np

from examples.fashion_mnist import DATA_DIRECTORY, load_split
from fastmlp import Network


def measure_network(depth, residual, options, training, test):
    net = Network(
        [784, *[options.width] * depth, 10],
        ["relu"] * depth + ["softmax"],
        loss="cross_entropy",
        residual=residual,
        precision="float32",
        random_state=options.seed,
        n_threads=options.threads,
    )
    start = time.perf_counter()
    net.train(*training, options.epochs, solver="adam", batch_size=128, schedule="cosine")
    seconds = time.perf_counter() - start
    errors = [np.mean(net.forward(X).argmax(axis=1) != y) for X, y in (training, test)]
    return [
        *(f"{error:.1%}" for error in errors),
        f"{net.summary().parameters:,}",
        f"{seconds:.1f} s",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--data", type=Path, default=DATA_DIRECTORY, help="the directory of .gz files"
    )
    parser.add_argument("--depths", type=int, nargs="+", default=[3, 8, 20, 56, 152])
    parser.add_argument("--width", type=int, default=48)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()

    (X, y), (X_test, y_test) = load_split(options.data, "train"), load_split(options.data, "t10k")
    mean = X.mean(axis=0)
    training, test = (X - mean, y), (X_test - mean, y_test)
    Network([1, 1], precision="float32").step([0], [0])  # Load the engine before any timing.

    print("| Hidden layers | Form | Training error | Test error | Parameters | Time |")
    print("|--:|---|--:|--:|--:|--:|")
    for variant in ("plain", "residual"):
        for depth in options.depths:
            cells = measure_network(depth, variant == "residual", options, training, test)
            print(f"| {depth} | {variant} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
