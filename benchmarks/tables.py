"""Accuracy, intervals and time of the tabular estimators, on a directory of tables.

    python -m benchmarks.tables accuracy DIRECTORY [--effort best]
    python -m benchmarks.tables time DIRECTORY --only phoneme abalone    (needs pytabkit)

DIRECTORY holds NAME.csv.gz files, an index.json that lists each one's name, target and task, and
a reference.json with other models' errors on the same splits.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import compose, impute, neural_network, pipeline, preprocessing
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.estimators.tabular.presets import EFFORTS


def iterate_splits(directory, table_names):
    """Yield each table's name, whether it is a classification, a seed and its 75/25 split."""
    for table in json.loads((directory / "index.json").read_text()):
        if not table_names or table["name"] in table_names:
            X = pd.read_csv(directory / f"{table['name']}.csv.gz")
            y, is_classification = (
                X.pop(table["target"]).to_numpy(),
                table["task"] == "classification",
            )
            y = np.unique(y, return_inverse=True)[1] if is_classification else y.astype(float)
            for seed in range(3 if len(X) < 10_000 else 1):
                strata = y if is_classification else None
                parts = train_test_split(X, y, test_size=0.25, random_state=seed, stratify=strata)
                yield table["name"], is_classification, seed, parts


def create_fastmlp_model(is_classification, seed, effort):
    return (TabularClassifier if is_classification else TabularRegressor)(
        effort=effort, random_state=seed
    )


def evaluate_tables(runs, effort):
    """Return a row for each table, averaged over its splits."""
    rows = []
    for name, is_classification, seed, (X, X_test, y, y_test) in runs:
        start_time = time.process_time()
        model = create_fastmlp_model(is_classification, seed, effort).fit(X, y)
        row = {"table": name, "CPU seconds": time.process_time() - start_time}
        predicted = model.predict(X_test)
        if is_classification:
            row["error"] = np.mean(predicted != y_test)
            row["log_loss"] = log_loss(y_test, model.predict_proba(X_test))
        else:
            row["error"] = np.sqrt(np.mean((predicted - y_test) ** 2)) / y_test.std()
            low, high = model.predict_interval(X_test).T
            is_covered = (low <= y_test) & (y_test <= high)
            row["covered"] = is_covered.mean()
            row["top fifth"] = is_covered[predicted >= np.quantile(predicted, 0.8)].mean()
        rows.append(row)
    return pd.DataFrame(rows).groupby("table", sort=False).mean()


def compute_mean_ratio(first, second):
    """Return the geometric mean ratio, offset so that errors near 0 do not dominate it."""
    return np.exp(np.log((first + 0.01) / (second + 0.01)).mean())


def report_accuracy(options):
    results = evaluate_tables(iterate_splits(options.directory, options.only), options.effort)
    print(results.round(4).to_string(), "\n\nMeans:", results.mean().round(3).to_dict())
    for peer, recorded in json.loads((options.directory / "reference.json").read_text()).items():
        peer_results = pd.DataFrame(recorded).T.reindex(index=results.index)
        figures = [
            f"{key} {compute_mean_ratio(results[key], peer_results[key]):.3f}"
            for key in results.columns.intersection(["error", "log_loss"])
        ]
        print(
            f"Against {peer}:", *figures, f"ahead on {(results.error < peer_results.error).sum()}"
        )


def create_sklearn_pipeline(is_classification, X):
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    text = X.select_dtypes(exclude="number").columns
    network = neural_network.MLPClassifier(random_state=0)
    if not is_classification:
        regressor, scaler = (
            neural_network.MLPRegressor(random_state=0),
            preprocessing.StandardScaler(),
        )
        network = compose.TransformedTargetRegressor(regressor, transformer=scaler)
    encoder = compose.make_column_transformer((one_hot, text), remainder=numbers)
    return pipeline.make_pipeline(encoder, network)


def report_timing(options):
    """Print the wall time of one fit. RealMLP uses the faster of one thread and all threads."""
    import pytabkit

    rows = {}
    for name, is_classification, _, (X, _, y, _) in iterate_splits(
        options.directory, options.only, [0]
    ):
        text = X.select_dtypes(exclude="number").columns
        filled = X.fillna(X.mean(numeric_only=True)).astype(dict.fromkeys(text, object))
        realmlp = (
            pytabkit.RealMLP_TD_Classifier if is_classification else pytabkit.RealMLP_TD_Regressor
        )
        models = {
            effort: (create_fastmlp_model(is_classification, 0, effort), X) for effort in EFFORTS
        }
        models["scikit-learn"] = create_sklearn_pipeline(is_classification, X), X
        models["RealMLP, 1"] = realmlp(n_threads=1, device="cpu"), filled
        models["RealMLP, all"] = realmlp(device="cpu"), filled
        if not rows:  # Imports and compilation.
            create_fastmlp_model(is_classification, 0, "fast").fit(X, y)
            realmlp(n_epochs=1, device="cpu").fit(filled, y)
        rows[name] = {}
        for model_name, (model, frame) in models.items():
            start_time = time.perf_counter()
            model.fit(frame, y)
            rows[name][model_name] = time.perf_counter() - start_time
    seconds = pd.DataFrame(rows).T
    print(seconds.round(2).to_string())
    peers = {
        "RealMLP": seconds.filter(like="RealMLP").min(axis=1),
        "scikit-learn": seconds["scikit-learn"],
    }
    for peer, peer_results in peers.items():
        print(
            f"Times faster than {peer}:",
            {e: f"{compute_mean_ratio(peer_results, seconds[e]):.2f}" for e in EFFORTS},
        )


if __name__ == "__main__":
    reports = {"accuracy": report_accuracy, "time": report_timing}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=reports)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--effort", choices=EFFORTS, default="balanced")
    parser.add_argument("--only", nargs="+", metavar="TABLE")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    reports[options.study](options)
