"""Train on a Parquet file several times larger than a cap on the process's memory.

    python benchmarks/scale.py [--rows 10000000] [--cap 0.75]

It needs Linux, about 4 GB in the temporary directory, and 8 GB of memory for the uncapped run.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

COLUMNS, EPOCHS, BLOCK_ROW_COUNT = 32, 3, 100_000
GB = 1e9
# The cap counts what allocators reserve and never touch, so in every run they reserve less.
ALLOCATOR_SETTINGS = {"MALLOC_ARENA_MAX": "1", "_RJEM_MALLOC_CONF": "retain:false,narenas:1"}


def generate_rows(seed, rows=BLOCK_ROW_COUNT):
    import numpy as np
    import polars as pl

    X = np.random.default_rng(seed).normal(size=(rows, COLUMNS))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.3 * X[:, -1] > 0
    return pl.DataFrame(X).with_columns(y=y)


def write_table(path, rows):
    """Sorted by the target, which is the worst order to stream."""
    import pyarrow.parquet as pq

    schema = generate_rows(0, 1).to_arrow().schema
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        for label in (False, True):
            for seed in range(1, 1 + rows // BLOCK_ROW_COUNT):
                writer.write_table(generate_rows(seed).filter(y=label).to_arrow())


def measure_fit(path, cap):
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    from fastmlp import TabularClassifier
    from fastmlp.tables import streaming

    if not cap:
        streaming.get_usable_memory = lambda: float("inf")
    # The default recipe takes fewer epochs on more rows, so they are fixed here.
    model, test = TabularClassifier(preset="plain", epochs=EPOCHS, random_state=0), generate_rows(0)
    model.fit(test.drop("y")[:100], test["y"][:100])  # Loads the kernels.
    wall, cpu = time.perf_counter(), time.process_time()
    model.fit(path, "y")
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return model.oof_prediction_ is None, wall, cpu, peak, model.score(test, test["y"])


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000, help="in whole millions")
    parser.add_argument("--cap", type=float, default=0.75, help="in GB, as `ulimit -d` sets it")
    options = parser.parse_args()
    os.environ.update(ALLOCATOR_SETTINGS)
    row_count, cap, seconds = options.rows, int(options.cap * GB), []
    print(
        "| Rows | File, GB | Cap, GB | Streamed | Peak memory, GB | Seconds | CPU seconds ", end=""
    )
    print("| Rows a second | Accuracy |\n" + "|--:" * 9 + "|")
    with tempfile.TemporaryDirectory() as directory:
        for rows, limit in [(row_count // 10, cap), (row_count, cap), (row_count, 0)]:
            if not (path := Path(directory, f"{rows}.parquet")).exists():
                run_in_subprocess(write_table, path, rows)
            streamed, wall, cpu, peak, accuracy = run_in_subprocess(measure_fit, path, limit)
            seconds.append((wall, cpu))
            print(
                f"| {rows:,} | {path.stat().st_size / GB:.2f} | {limit / GB or 'none'} "
                f"| {'yes' if streamed else 'no'} | {peak / GB:.2f} | {wall:.1f} | {cpu:.1f} "
                f"| {EPOCHS * rows / wall:,.0f} | {accuracy:.2%} |",
                flush=True,
            )
    print()
    for clock, (tenth, capped, uncapped) in zip(
        ("Wall", "CPU"), zip(*seconds, strict=True), strict=True
    ):
        print(
            f"- {clock} time: streaming has {uncapped / capped:.0%} of the in-memory speed, and "
            f"ten times the rows take {capped / tenth:.1f} times as long."
        )


if __name__ == "__main__":
    main()
