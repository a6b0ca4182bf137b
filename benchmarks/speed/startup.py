"""The section that measures the wall time of whole processes."""

import math
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed.report import Table, check_at_most
from benchmarks.speed.shapes import STANDARD_SHAPES, generate_data

FIT = """
import numpy as np
from fastmlp import MLPClassifier
X = np.random.default_rng(0).standard_normal((200, 4), dtype=np.float32)
MLPClassifier(max_iter=5).fit(X, X[:, :3].argmax(axis=1))
"""


def benchmark_startup(runner):
    python, fastmlp = [sys.executable, "-c"], str(Path(sysconfig.get_path("scripts"), "fastmlp"))
    with TemporaryDirectory() as directory:
        environment = os.environ | {
            "NUMBA_CACHE_DIR": str(Path(directory, "cache")),
            "PYTHONPYCACHEPREFIX": str(Path(directory, "bytecode")),
            "PYTHONDONTWRITEBYTECODE": "",
        }

        def time_command(*command):
            start = time.perf_counter()
            process = subprocess.run(
                command, cwd=directory, env=environment, capture_output=True, text=True
            )
            if process.returncode:
                print(f"{' '.join(command)} failed:\n{process.stderr}", file=sys.stderr)
            return math.nan if process.returncode else time.perf_counter() - start, process.stderr

        def time_best_run(*command):
            return float(np.min([time_command(*command)[0] for _ in range(runner.repeats)]))

        def time_cli_commands(row_count, target=None):
            table = np.column_stack(generate_data(replace(STANDARD_SHAPES[0], rows=row_count)))
            header = "a,b,c,d,kind"
            np.savetxt(Path(directory, "rows.csv"), table, "%g", ",", header=header, comments="")
            options = "--target", "kind", "--effort", "fast", "-o", f"{row_count}.fastmlp"
            train_seconds = time_best_run(fastmlp, "train", "rows.csv", *options)
            predict_seconds = time_best_run(fastmlp, "predict", f"{row_count}.fastmlp", "rows.csv")
            prediction_cells = (
                check_at_most("seconds", predict_seconds, target)
                if target
                else _build_seconds_cell(predict_seconds)
            )
            return {
                f"`fastmlp train --effort fast`, {row_count:,} rows": _build_seconds_cell(
                    train_seconds
                ),
                f"`fastmlp predict`, {row_count:,} rows": prediction_cells,
            }

        time_command(*python, FIT)  # Write Python's bytecode, as pip does when it installs.
        shutil.rmtree(environment["NUMBA_CACHE_DIR"])
        cold_seconds, stderr = time_command(*python, FIT)
        warm_seconds, sklearn_import_seconds = (
            time_best_run(*python, FIT),
            time_best_run(*python, "import sklearn.neural_network"),
        )
        notice = "with" if "compiling" in stderr else "WITHOUT"
        rows = {
            f"First ever `fit`, {notice} a line that says why": check_at_most(
                "seconds", cold_seconds, 6
            ),
            "A later process's `fit`": _build_seconds_cell(warm_seconds),
            "Importing scikit-learn's MLP": _build_seconds_cell(sklearn_import_seconds),
            "The difference": check_at_most("seconds", warm_seconds - sklearn_import_seconds, 1),
            "`fastmlp --help`": _build_seconds_cell(time_best_run(fastmlp, "--help")),
            **time_cli_commands(500, target=1),
            **time_cli_commands(2000 if runner.options.quick else 100_000),
        }
    rows = [{"process": name, **cells} for name, cells in rows.items()]
    yield Table(
        "Starting up", "Whole processes, with Python's bytecode and an empty kernel cache.", rows
    )


def _build_seconds_cell(seconds):
    return {"seconds": "failed" if math.isnan(seconds) else seconds}
