"""Train a `Network` on Fashion-MNIST, and report its accuracy and the time that took.

apt-get install dataset-fashion-mnist
python examples/fashion_mnist.py
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np

from fastmlp import Network

DATA_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")


def load_split(directory, split):
    """Return the "train" or "t10k" images as rows of 784 float32 pixels in [0, 1], and labels."""

    def read_idx_file(name, header_bytes):
        path = directory / f"{split}-{name}-ubyte.gz"
        if not path.exists():
            raise SystemExit(f"{path} is missing. Install dataset-fashion-mnist, or give --data.")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)

    images = read_idx_file("images-idx3", 16).reshape(-1, 784)
    return images / np.float32(255), read_idx_file("labels-idx1", 8).astype(int)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--data", type=Path, default=DATA_DIRECTORY, help="the directory of .gz files"
    )
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--precision", default="float32", help="or bfloat16")
    parser.add_argument(
        "--validate", action="store_true", help="score on 10,000 held-out training images instead"
    )
    options = parser.parse_args()

    X, y = load_split(options.data, "train")
    if options.validate:
        X, y, X_test, y_test = X[:50_000], y[:50_000], X[50_000:], y[50_000:]
    else:
        X_test, y_test = load_split(options.data, "t10k")
    # The square root increases the contrast of dark pixels.
    X, X_test = np.sqrt(X), np.sqrt(X_test)
    mean = X.mean(axis=0)
    X, X_test = X - mean, X_test - mean

    network = Network(
        [784, 512, 256, 10],
        ["relu", "relu", "softmax"],
        loss="cross_entropy",
        weight_decay=0.2,
        dropout=0.2,
        precision=options.precision,
        random_state=options.seed,
        n_threads=options.threads,
        verbose=True,
    )
    Network([1, 1], precision="float32").step([0], [0])  # Load the engine before timing.
    start = time.perf_counter()
    network.train(X, y, options.epochs, 0.002, "adamw", batch_size=256, schedule="cosine")
    seconds = time.perf_counter() - start
    accuracy = np.mean(network.forward(X_test).argmax(axis=1) == y_test)

    print(
        f"| Network | Epochs | Training | {'Held-out' if options.validate else 'Test'} accuracy |"
    )
    print("|---|---|---|---|")
    sizes = "-".join(map(str, network.sizes))
    print(f"| {sizes} | {options.epochs} | {seconds:.1f} s | {accuracy:.2%} |")


if __name__ == "__main__":
    main()
