"""Measure the CPU time of one row of 20 mixed columns, in the C export and in CatBoost."""

import os
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor

from fastmlp import TabularRegressor

ROW_COUNT, TIMED_ROW_COUNT, ROUND_COUNT = 3000, 200, 15
LEVEL_COUNTS = (3, 5, 12, 40, 200)
MODELS = {"Default": {}, "8 members of 5 x 96": {"hidden_layer_sizes": (96,) * 5, "epochs": 2}}
PROGRAM = """
#include <stdio.h>
#include <time.h>
#include "model.h"
model_row rows[] = {%s};
double output[MODEL_OUTPUTS], jacobian[MODEL_OUTPUTS][MODEL_INPUTS];
int main(void)
{
    const int count = sizeof rows / sizeof *rows;
    double sum = 0;
    const clock_t start = clock();
    for (int i = 0; i < 5 * count; i++, sum += output[0]) %s;
    printf("%%g %%g", (double)(clock() - start) / CLOCKS_PER_SEC / (5 * count), sum);
}
"""
CALLS = (
    "model_predict_row(&rows[i % count], output)",
    "model_compute_row_jacobian(&rows[i % count], output, jacobian), sum += jacobian[0][0]",
)


def generate_table():
    """Return 13 numbers, a boolean, a date in seconds and 5 categories, and a target."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 13))).add_prefix("number")
    frame["flag"] = rng.integers(2, size=ROW_COUNT)
    frame["day"] = rng.integers(1.6e9, 1.7e9, ROW_COUNT)
    y = frame.number0 * frame.number1 + frame.flag + rng.normal(size=ROW_COUNT)
    for count in LEVEL_COUNTS:
        codes = rng.integers(count, size=ROW_COUNT)
        frame[f"category{count}"] = [f"level{code}" for code in codes]
        y += rng.normal(size=count)[codes]
    return frame, y


def compile_program(directory, rows, call, name):
    """Return the executable's path and the compiler's CPU time in seconds."""
    literals = str(rows)[1:-1].translate(str.maketrans("[]'", '{}"'))
    (directory / "main.c").write_text(PROGRAM % (literals, call))
    start = os.times().children_user
    command = ["cc", "-O3", "-march=native", "main.c", "-o", name, "-lm"]
    subprocess.run(command, cwd=directory, check=True)
    return directory / name, os.times().children_user - start


def print_timings(directory):
    frame, y = generate_table()
    rows = frame[:TIMED_ROW_COUNT].to_numpy().tolist()
    catboost = CatBoostRegressor(verbose=0, allow_writing_files=False)
    catboost.fit(frame, y, cat_features=list(frame.filter(like="category")))
    frame["day"] = pd.to_datetime(frame.day, unit="s")
    programs, sizes = {}, {}
    for name, options in MODELS.items():
        TabularRegressor(random_state=0, **options).fit(frame, y).to_c(directory / "model.h")
        sizes[name] = (directory / "model.h").stat().st_size
        for index, call in enumerate(CALLS):
            programs[name, index] = compile_program(directory, rows, call, f"main{len(programs)}")
    seconds = {key: [] for key in ("CatBoost", *programs)}
    for _ in range(ROUND_COUNT):
        duration = timeit.timeit(
            lambda: [catboost.predict(row, thread_count=1) for row in rows],
            timer=time.process_time,
            number=1,
        )
        seconds["CatBoost"].append(duration / len(rows))
        for key, (path, _) in programs.items():
            seconds[key].append(float(subprocess.check_output([path]).split()[0]))
    micros = {key: 1e6 * np.median(values) for key, values in seconds.items()}
    print("| Model | One row | With its Jacobian | Header | Compilation |\n|---|--:|--:|--:|--:|")
    for name in MODELS:
        print(
            f"| {name} | {micros[name, 0]:.0f} µs | {micros[name, 1]:.0f} µs "
            f"| {sizes[name] / 1e6:.1f} MB | {programs[name, 0][1]:.1f} s |"
        )
    print(f"| CatBoost's `predict` on a list | {micros['CatBoost']:.0f} µs | | | |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_timings(Path(temporary_directory))
