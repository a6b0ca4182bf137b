"""Time one large job on a local Dask cluster of one-thread workers, and count its traffic.

Run it on an idle machine: python benchmarks/cluster.py [--workers 1 2]
"""

import argparse
import time
import warnings

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from fastmlp import MLPClassifier

ROWS, HELD_OUT, FEATURES, CLASSES = 128_000, 20_000, 100, 10
JOBS = {
    "Adam, batches of 512": {"solver": "adam", "batch_size": 512, "max_iter": 3},
    "L-BFGS": {"solver": "lbfgs", "max_iter": 3},
}


def generate_data():
    """Return training rows sorted by class, and held-out rows."""
    X, y = make_classification(
        ROWS + HELD_OUT, FEATURES, n_informative=20, n_classes=CLASSES, random_state=0
    )
    X, order = X.astype(np.float32), y[:ROWS].argsort()
    return X[order], y[order], X[ROWS:], y[ROWS:]


def read_counters():
    """Return seconds, CPU seconds of the client and scheduler, and megabytes on loopback."""
    counters = psutil.net_io_counters(pernic=True)
    sent = sum(counter.bytes_sent for name, counter in counters.items() if name.startswith("lo"))
    return time.perf_counter(), time.process_time(), sent / 1e6


def measure_epoch(X, y, options):
    """Return the model, and the median counter differences of the epochs after the first."""
    readings = []
    model = MLPClassifier((512, 512, 512), random_state=0, n_threads=1, **options)
    model.fit(X, y, callbacks=[lambda _: readings.append(read_counters())])
    return model, *np.median(np.diff(readings, axis=0), axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    counts = parser.parse_args().workers
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "Sending large graph")
    X, y, X_test, y_test = generate_data()
    print(
        f"| Job | Workers | s per epoch | Speed-up on {counts[0]} | Client CPU s | MB | Accuracy |"
    )
    print("|---|---|---|---|---|---|---|")
    model, seconds, *_ = measure_epoch(X, y, JOBS[name := next(iter(JOBS))])
    print(f"| {name} | No cluster | {seconds:.2f} | | | | {model.score(X_test, y_test):.2%} |")
    baseline_seconds, remote = {}, da.from_array(X, (20_000, -1))
    for workers in counts:
        cluster_options = {"n_workers": workers, "threads_per_worker": 1}
        cluster = LocalCluster(**cluster_options, host="127.0.0.1", dashboard_address=None)
        with cluster, Client(cluster):
            for name, options in JOBS.items():
                model, seconds, serial, traffic = measure_epoch(remote, y, options)
                speed_up = baseline_seconds.setdefault(name, seconds) / seconds
                print(
                    f"| {name} | {workers} | {seconds:.2f} | {speed_up:.2f} | {serial:.2f} "
                    f"| {traffic:.0f} | {model.score(X_test, y_test):.2%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
