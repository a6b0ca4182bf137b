"""Time training on a GPU: a step beside PyTorch, eager and as a CUDA graph, and whole fits.

python benchmarks/gpu.py          needs a GPU that both JAX and PyTorch can use
python benchmarks/gpu.py --smoke  runs small on the CPU, only to show that the code works
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leave PyTorch some memory.

import jax
import numpy as np
import torch

from fastmlp import Network
from fastmlp.engines.gpu import engine

SHAPES = [([64, 100, 10], 200), ([784, 256, 128, 10], 128), ([784, 1024, 1024, 10], 1024)]
STEPS, EPOCHS = 256, 8  # Steps in an epoch, and epochs timed after one that compiles.
FIT_HIDDEN_SIZES, FIT_ROW_COUNT = [(100,), (1024, 1024)], 100_000
FIT_SCRIPT = """
import time, numpy as np
from fastmlp import MLPClassifier
X = np.random.default_rng(0).standard_normal(({row_count}, 256), np.float32)
y = X[:, :10].argmax(axis=1)
for _ in range(2):
    start = time.perf_counter()
    MLPClassifier({hidden_sizes}, max_iter=5, random_state=0, device={device!r}).fit(X, y)
    print(time.perf_counter() - start)
"""


def time_fastmlp(sizes, batch, X, y, epochs):
    """Return the time at the end of each epoch."""
    activations, timestamps = ["relu"] * (len(sizes) - 2) + ["softmax"], []
    network = Network(sizes, activations, loss="cross_entropy", precision="float32", device="gpu")
    callbacks = [lambda _: timestamps.append(time.perf_counter())]
    network.train(X, y, epochs, solver="adam", batch_size=batch, callbacks=callbacks)
    return timestamps


def time_pytorch(sizes, batch, X, y, epochs, device, prepare):
    X, y, timestamps = torch.from_numpy(X).to(device), torch.from_numpy(y).to(device), []
    layers = [m for pair in pairwise(sizes) for m in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    network = torch.nn.Sequential(*layers[:-1]).to(device)
    optimizer = torch.optim.Adam(
        network.parameters(), fused=True, capturable=prepare is capture_graph
    )

    def step(rows):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(X[rows]), y[rows]).backward()
        optimizer.step()

    step = prepare(step, torch.arange(batch, device=device))
    for _ in range(epochs):
        for rows in torch.randperm(len(X), device=device).split(batch):
            step(rows)
        network[0].bias[0].item()  # Waits for the device.
        timestamps.append(time.perf_counter())
    return timestamps


def run_eagerly(step, rows):
    return step


def capture_graph(step, rows):
    """Record one step, and replay it with other row indices in the same memory."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # Capture needs the optimizer's state to exist already.
        for _ in range(3):
            step(rows)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        step(rows)

    def replay(row_indices):
        rows.copy_(row_indices)
        graph.replay()

    return replay


MODE_NAMES = {run_eagerly: "eager", capture_graph: "CUDA graph"}


def print_step_times(shapes, step_count, device, modes):
    print(f"Microseconds per float32 Adam step on {engine.open_gpu_device().device_kind},")
    print(f"with JAX {jax.__version__} and PyTorch {torch.__version__}.\n")
    columns = ["Layers", "Batch", "fastmlp", *(f"PyTorch, {MODE_NAMES[mode]}" for mode in modes)]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for sizes, batch in shapes:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((step_count * batch, sizes[0]), np.float32)
        job = sizes, batch, X, X[:, : sizes[-1]].argmax(axis=1), 1 + EPOCHS
        timestamps = [time_fastmlp(*job), *(time_pytorch(*job, device, mode) for mode in modes)]
        fastmlp_time, *others = np.median(np.diff(timestamps), axis=1) / step_count * 1e6
        cells = [
            f"{fastmlp_time:.0f}",
            *(f"{other:.0f} ({other / fastmlp_time:.2f}x)" for other in others),
        ]
        print(f"| {'-'.join(map(str, sizes))} | {batch} | {' | '.join(cells)} |")


def time_fits(hidden_sizes, row_count, device, **variables):
    """Return the seconds of two consecutive fits in a new process."""
    script = FIT_SCRIPT.format(hidden_sizes=hidden_sizes, row_count=row_count, device=device)
    command = [sys.executable, "-W", "ignore", "-c", script]
    return list(map(float, subprocess.check_output(command, env=os.environ | variables).split()))


def print_fit_times(all_hidden_sizes, row_count, device):
    print(f"\nSeconds for 5 epochs of MLPClassifier on {row_count:,} x 256.\n")
    print("| Hidden layers | Empty cache | New process | Second fit | Second fit, CPU |")
    print("|---" * 5 + "|")
    for hidden_sizes in all_hidden_sizes:
        with tempfile.TemporaryDirectory() as cache_home:
            cold, warm = (
                time_fits(hidden_sizes, row_count, device, XDG_CACHE_HOME=cache_home)
                for _ in range(2)
            )
        seconds = cold[0], *warm, time_fits(hidden_sizes, row_count, "cpu")[1]
        print(f"| {hidden_sizes} | {' | '.join(f'{value:.2f}' for value in seconds)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true")
    if parser.parse_args().smoke:
        engine.open_gpu_device = lambda: jax.devices("cpu")[0]
        print_step_times(SHAPES[:1], 8, "cpu", [run_eagerly])
        print_fit_times(FIT_HIDDEN_SIZES[:1], 1000, "cpu")
    else:
        print_step_times(SHAPES, STEPS, "cuda", [run_eagerly, capture_graph])
        print_fit_times(FIT_HIDDEN_SIZES, FIT_ROW_COUNT, "gpu")


if __name__ == "__main__":
    main()
