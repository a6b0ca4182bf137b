"""Time the predictions of table models against default CatBoost's, and print Markdown.

It needs catboost, pandas, polars and a C compiler. Members have the sizes of both default presets,
and train for few epochs, on which the time of a prediction does not depend.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from catboost import CatBoostClassifier, CatBoostRegressor

import fastmlp
from fastmlp.estimators.tabular.presets import EFFORTS

TRAINING_ROW_COUNT, BATCH_ROW_COUNT = 5000, 100_000
CALL_COUNT, ROUND_COUNT = 100, 5  # In each round, each contender gets `CALL_COUNT` new rows.
LEVEL_COUNTS = {"plan": 3, "region": 8, "channel": 5, "job": 20, "town": 300, "product": 2000}
C_PROGRAM = """
#include <stdio.h>
#include <time.h>
#include "model.h"

static const model_row rows[] = {%s};

int main(void)
{
    const int row_count = sizeof rows / sizeof *rows;
    double output[MODEL_OUTPUTS], total = 0, best = INFINITY;
    for (int round = 0; round < 10; round++) {
        const clock_t start = clock();
        for (int i = 0; i < row_count; i++) {
            model_predict_row(&rows[i], output);
            total += round ? 0 : output[MODEL_OUTPUTS - 1];
        }
        best = fmin(best, (double)(clock() - start) / CLOCKS_PER_SEC / row_count);
    }
    printf("%%g %%.17g\\n", best, total / row_count);
}
"""


def generate_table(row_count, seed):
    """Return a frame of 20 mixed columns, and a score from which the targets are derived."""
    rng, effect_rng = np.random.default_rng(seed), np.random.default_rng(0)
    columns = {f"amount_{index}": rng.lognormal(0, 0.5, row_count) for index in range(7)}
    columns |= {f"count_{index}": rng.poisson(3 + 10 * index, row_count) for index in range(3)}
    columns |= {f"flag_{index}": rng.random(row_count) < 0.3 for index in range(3)}
    score = sum(effect_rng.normal() * values / values.std() for values in columns.values()) / 3
    score += np.sin(3 * columns["amount_0"]) * columns["amount_1"]
    for name, level_count in LEVEL_COUNTS.items():
        codes = (level_count * rng.random(row_count) ** 2).astype(int)
        score += effect_rng.normal(0, 0.5, level_count)[codes]
        columns[name] = np.array([f"{name} {code}" for code in range(level_count)], object)[codes]
    days = rng.integers(0, 1500, row_count)
    columns["opened"] = np.datetime64("2020-01-01", "us") + days.astype("timedelta64[D]")
    score += 0.5 * np.sin(2 * np.pi * days / 365) + rng.normal(0, 0.5, row_count)
    frame = pd.DataFrame(columns)
    for name in ("amount_2", "amount_3", "amount_4", "job"):
        frame[name] = frame[name].mask(rng.random(row_count) < 0.1)
    return frame, score


def convert_for_catboost(frame):
    """Return `frame` with dates as seconds, and with no missing value among the labels."""
    dates = frame.select_dtypes("datetime")
    seconds = {name: (dates[name] - pd.Timestamp(0)).dt.total_seconds() for name in dates}
    labels = frame.select_dtypes(exclude=["number", "bool", "datetime"]).fillna("")
    return frame.assign(**seconds, **labels), list(labels)


def measure_seconds(contenders, round_count):
    """Return the median time of each (function, arguments). They take turns in each round."""
    times = {name: [] for name in contenders}
    for round_index in range(round_count):
        for name, (function, arguments) in contenders.items():
            for argument in arguments[round_index::round_count]:
                start_time = time.perf_counter()
                function(argument)
                times[name].append(time.perf_counter() - start_time)
    return {name: np.median(values) for name, values in times.items()}


def measure_c_seconds(model, frame):
    """Return the time of one row in a C loop, after comparing the outputs with Python's."""

    def format_cell(cell):
        if isinstance(cell, str):
            return '"' + "".join(f"\\{byte:03o}" for byte in cell.encode()) + '"'
        return "NAN" if np.isnan(cell) else repr(float(cell))

    columns = convert_for_catboost(frame)[0][[each.name for each in model.columns_ if each.used]]
    rows = ("{" + ", ".join(map(format_cell, row)) + "}" for row in columns.to_numpy(object))
    with tempfile.TemporaryDirectory() as directory:
        model.to_c(Path(directory, "model.h"))
        Path(directory, "main.c").write_text(C_PROGRAM % ",\n".join(rows))
        subprocess.run(["cc", "-O3", "-march=native", "main.c", "-lm"], cwd=directory, check=True)
        seconds, mean = map(float, subprocess.check_output([Path(directory, "a.out")]).split())
    outputs = getattr(model, "predict_proba", model.predict)(frame).reshape(len(frame), -1)[:, -1]
    np.testing.assert_allclose(mean, outputs.mean(), atol=1e-4 * outputs.std())
    return seconds


def benchmark_task(task, training, y, batch):
    """Yield a row of the table for each size of the members."""
    ours, theirs = {
        "classification": (fastmlp.TabularClassifier, CatBoostClassifier),
        "regression": (fastmlp.TabularRegressor, CatBoostRegressor),
    }[task]
    their_training, label_names = convert_for_catboost(training)
    their_batch, sample = convert_for_catboost(batch)[0], batch[: CALL_COUNT * ROUND_COUNT]
    catboost = theirs(cat_features=label_names, verbose=0, allow_writing_files=False)
    catboost.fit(their_training, y)
    frames = [sample[index : index + 1] for index in range(CALL_COUNT)]
    records = pl.from_pandas(sample).to_dicts()
    for preset in EFFORTS["balanced"].presets:
        sizes = preset.hidden_layer_sizes
        model = ours(hidden_layer_sizes=sizes, epochs=3, random_state=0).fit(training, y)
        np.testing.assert_array_equal(model.predict(records[0]), model.predict(sample)[:1])
        row = measure_seconds(
            {
                "list": (catboost.predict, their_batch[: len(sample)].to_numpy(object).tolist()),
                "dict": (model.predict, records),
                "pandas": (model.predict, frames),
                "Polars": (model.predict, list(map(pl.from_pandas, frames))),
            },
            ROUND_COUNT,
        )
        row["C"] = measure_c_seconds(model, sample)
        bulk = measure_seconds(
            {"theirs": (catboost.predict, [their_batch] * 3), "ours": (model.predict, [batch] * 3)},
            3,
        )
        format_ratio = "{:.0f} ({:.2f})".format
        yield (
            f"{task}, {len(sizes)}×{sizes[0]}",
            f"{1e6 * row['list']:.0f}",
            *(format_ratio(1e6 * row[name], row[name] / row["list"]) for name in ("dict", "C")),
            *(f"{1e6 * row[name]:.0f}" for name in ("pandas", "Polars")),
            f"{1e3 * bulk['theirs']:.0f}",
            format_ratio(1e3 * bulk["ours"], bulk["ours"] / bulk["theirs"]),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", help="a table to use instead of the generated one")
    parser.add_argument(
        "--target", help="its numeric target; classes are above or below the median"
    )
    options = parser.parse_args()
    if bool(options.file) != bool(options.target):
        parser.error("--file and --target must be given together.")
    if options.file:
        training = fastmlp.read_table(options.file).to_pandas()
        score = training.pop(options.target).to_numpy()
        batch = training.sample(BATCH_ROW_COUNT, replace=True, random_state=0, ignore_index=True)
    else:
        training, score = generate_table(TRAINING_ROW_COUNT, 1)
        batch = generate_table(BATCH_ROW_COUNT, 2)[0]
    warnings.simplefilter("ignore", UserWarning)
    print(
        "One row in µs, and 100,000 rows of pandas in ms. In parentheses: the ratio to CatBoost, "
        "whose target is at most 1 for a dict, 0.5 for C and 2 for 100,000 rows.\n\n"
        "| Task, members | CatBoost, list | dict | C | pandas row | Polars row "
        "| CatBoost, 100,000 | 100,000 |\n|---|" + "--:|" * 7
    )
    for task, y in (("classification", score > np.median(score)), ("regression", score)):
        for cells in benchmark_task(task, training, y, batch):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
