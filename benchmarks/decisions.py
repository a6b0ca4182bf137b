"""Contributions, monotonic constraints and quantiles, against CatBoost and LightGBM.

    python -m benchmarks.decisions DIRECTORY [contributions] [constraints] [quantiles]

DIRECTORY is as for `benchmarks.tables`, with the tables that are named below. Each table's first
75/25 split is used.
"""

import argparse
import time
import warnings
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.tables import iterate_splits
from fastmlp import TabularClassifier, TabularRegressor

EXPLAINED_TABLES = ("heloc", "miami_housing")
SKEWED_TABLES = ("miami_housing", "used_cars_cardekho", "videogame_sales")
LEVELS = np.array([0.1, 0.5, 0.9])
CONSTRAINTS = {
    "heloc": {  # The positive class is a good outcome.
        "ExternalRiskEstimate": 1,
        "MSinceOldestTradeOpen": 1,
        "AverageMInFile": 1,
        "NumSatisfactoryTrades": 1,
        "PercentTradesNeverDelq": 1,
        "NumTrades60Ever/DerogPubRec": -1,
        "NumTrades90Ever/DerogPubRec": -1,
        "NumInqLast6M": -1,
        "NetFractionRevolvingBurden": -1,
        "NumBank/NatlTradesWHighUtilization": -1,
    },
    "give_me_some_credit": {
        "RevolvingUtilizationOfUnsecuredLines": 1,
        "NumberOfTime30-59DaysPastDueNotWorse": 1,
        "NumberOfTime60-89DaysPastDueNotWorse": 1,
        "NumberOfTimes90DaysLate": 1,
        "DebtRatio": 1,
        "MonthlyIncome": -1,
    },
}
CATBOOST_OPTIONS = {"verbose": 0, "allow_writing_files": False}


def iterate_tables(directory, table_names):
    for name, is_classification, seed, parts in iterate_splits(directory, table_names):
        if seed == 0:
            yield name, is_classification, *parts


def build_pool(X, y=None):
    text_columns = list(X.select_dtypes(exclude="number"))
    return catboost.Pool(X.fillna(dict.fromkeys(text_columns, "")), y, cat_features=text_columns)


def time_call(function, *arguments):
    """Return the result, and the best of three times in seconds."""
    times = []
    for _ in range(3):
        start_time = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start_time)
    return result, min(times)


def measure_contributions(directory):
    for name, is_classification, X, X_test, y, _ in iterate_tables(directory, EXPLAINED_TABLES):
        rows = X_test[:1000]
        model = (TabularClassifier if is_classification else TabularRegressor)(random_state=0)
        contributions, seconds = time_call(model.fit(X, y).predict_contributions, rows)
        if is_classification:
            expected = np.diff(model.predict_log_proba(rows))[:, 0]
        else:
            expected = model.predict(rows)
        error = abs(contributions.sum(axis=1) - expected).max() / expected.std()
        peer = catboost.CatBoostClassifier if is_classification else catboost.CatBoostRegressor
        peer = peer(**CATBOOST_OPTIONS).fit(build_pool(X, y))
        shap, peer_seconds = time_call(peer.get_feature_importance, build_pool(rows), "ShapValues")
        yield {
            "table": name,
            "seconds": seconds,
            "TreeSHAP's seconds": peer_seconds,
            "ratio": seconds / peer_seconds,
            "error of the sum": f"{error:.0e}",
            "correlation": np.corrcoef(contributions[:, :-1].ravel(), shap[:, :-1].ravel())[0, 1],
        }


def measure_constraints(directory):
    for name, _, X, X_test, y, y_test in iterate_tables(directory, CONSTRAINTS):
        directions = [CONSTRAINTS[name].get(column, 0) for column in X]
        models = {
            "unconstrained": TabularClassifier(random_state=0),
            "constrained": TabularClassifier(monotonic_cst=directions, random_state=0),
            "LightGBM, constrained": lightgbm.LGBMClassifier(
                monotone_constraints=directions, verbose=-1
            ),
        }
        yield {"table": name} | {
            label: roc_auc_score(y_test, model.fit(X.values, y).predict_proba(X_test.values)[:, 1])
            for label, model in models.items()
        }


def measure_quantiles(directory):
    for name, _, X, X_test, y, y_test in iterate_tables(directory, SKEWED_TABLES):
        loss = "MultiQuantile:alpha=" + ",".join(map(str, LEVELS))
        peer = catboost.CatBoostRegressor(loss_function=loss, **CATBOOST_OPTIONS)
        errors = y_test[:, None] - np.array(
            [
                TabularRegressor(random_state=0).fit(X, y).predict_quantiles(X_test, LEVELS),
                peer.fit(build_pool(X, y)).predict(build_pool(X_test)),
            ]
        )
        losses = np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(axis=1)
        fractions = (errors <= 0).mean(axis=1)
        for index, level in enumerate(LEVELS):
            yield {
                "table": name,
                "level": level,
                "pinball loss / CatBoost's": losses[0, index] / losses[1, index],
                "rows at or below": fractions[0, index],
                "CatBoost's": fractions[1, index],
            }


SECTIONS = {
    "contributions": measure_contributions,
    "constraints": measure_constraints,
    "quantiles": measure_quantiles,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for section in options.sections or SECTIONS:
        rows = pd.DataFrame(SECTIONS[section](options.directory))
        print(rows.round(4).to_string(index=False), "\n", flush=True)
