"""How the files beside this script were generated, with fastmlp 0.1.0 (commit d7cd2ab).

Every release must load them and predict the same values, so never regenerate them.
"""

import contextlib
import json
import os
import pickle
from datetime import date, timedelta
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import fastmlp
from fastmlp.cli import main
from fastmlp.estimators.tabular import recipe

ROW_COUNT = 120
METHODS = ("forward", "predict", "predict_proba", "predict_interval")


def build_visits(rng):
    """A table as a European spreadsheet saves it, with personal columns that are left out."""
    dose, ward = rng.choice([1.5, 2.25, 4.0, -200], ROW_COUNT), rng.choice(3, ROW_COUNT)
    days = [date(2024, 1, 1) + timedelta(3 * int(day)) for day in rng.choice(8, ROW_COUNT)]
    cost = np.abs(dose).clip(0, 5) + ward + rng.rand(ROW_COUNT)
    return pd.DataFrame(
        {
            "visit_id": range(ROW_COUNT),
            "patient": [f"patient-{index % 30}" for index in range(ROW_COUNT)],
            "email": [f"person{index % 40}@example.com" for index in range(ROW_COUNT)],
            "day": [day.strftime("%d/%m/%Y") for day in days],
            "dose": [f"{value:g}".replace(".", ",") for value in dose],
            "cover": rng.choice(["20%", "50%", "85%"], ROW_COUNT),
            "ward": np.array(["North", "South", "East"])[ward],
            "zip": rng.choice(["10115", "20095"], ROW_COUNT),
            "insured": rng.choice(["true", "false"], ROW_COUNT),
            "cost": [f"{value:.2f}".replace(".", ",") for value in cost],
            "outcome": np.where(cost > 4.5, "admitted", "discharged"),
        }
    )


def generate_command_line_models(rng):
    visits = build_visits(rng)
    visits.to_csv("visits.csv", sep=";", index=False)
    new_visits = visits.head(6).assign(ward=["north", "South ", "West", "", "NA", "East"])
    new_visits.assign(day="04/01/2024").to_csv("new_visits.csv", sep=";", index=False)
    options = "--effort fast --na -200 --text zip --group patient --time none --ignore email"
    for target, other, extra in (("cost", "outcome", "--interval 0.8"), ("outcome", "cost", "")):
        model = f"cli_{target}.fastmlp"
        main(f"train visits.csv --target {target} {options},{other} -o {model}".split())
        main(f"predict {model} new_visits.csv {extra} -o cli_{target}.csv".split())
        with open(f"cli_{target}.json", "w") as output, contextlib.redirect_stdout(output):
            main(f"evaluate {model} visits.csv --json".split())
    Path("cli_cost.pickle").write_bytes(pickle.dumps(fastmlp.load("cli_cost.fastmlp")))


def generate_python_models(rng):
    X = rng.normal([0, 5], [1, 3], (ROW_COUNT, 2))
    grades = np.array(["low", "mid", "high"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    moments = pd.date_range("2024-01-01", periods=24, freq="5h", tz="Europe/Paris")
    frame = pd.DataFrame(
        {
            "size": rng.choice([1, 2, 4, np.nan], ROW_COUNT),
            "town": rng.choice(["Oslo", "NA", " Bath"], ROW_COUNT),
            "moment": moments[rng.choice(24, ROW_COUNT)],
            "band": pd.cut(rng.uniform(1, 60, ROW_COUNT), [0, 18, 40, 65]),
        }
    )
    frame.head(6).astype({"band": str}).to_parquet("rows.parquet")
    np.save("rows.npy", X[:6])
    price = frame["size"].fillna(3) + (frame.town == "Oslo") + rng.rand(ROW_COUNT)
    network = fastmlp.Network([2, 3, 3, 1], "tanh", residual=True, dropout=0.1)
    network.train(X, X[:, 0] > 0, epochs=3, solver="adam")
    network.step(X, X[:, 0] > 0)
    small = {"hidden_layer_sizes": (3,), "max_iter": 4, "standardize": True, "random_state": 0}
    adaptive = {"solver": "sgd", "learning_rate": "adaptive", "tol": 9, "n_iter_no_change": 1}
    fast = {"effort": "fast", "random_state": 0}
    models = {
        "network": network,
        "mlp_classifier": fastmlp.MLPClassifier(early_stopping=True, **small).fit(X, grades),
        "mlp_regressor": fastmlp.MLPRegressor(**adaptive, **small).fit(X, X**2),
        "tabular_classifier": fastmlp.TabularClassifier(**fast).fit(frame, price > 3),
        "tabular_regressor": fastmlp.TabularRegressor(**fast).fit(frame, price),
        "tabular_plain": fastmlp.TabularRegressor(hidden_layer_sizes=[3], epochs=3, **fast),
    }
    models["tabular_plain"].fit(frame, price)
    expected = {}
    for name, model in models.items():
        rows = pd.read_parquet("rows.parquet") if name.startswith("tabular") else X[:6]
        methods = [method for method in METHODS if hasattr(model, method)]
        expected[name] = {method: getattr(model, method)(rows).tolist() for method in methods}
        model.save(f"{name}.fastmlp")
        Path(f"{name}.pickle").write_bytes(pickle.dumps(model))
    joblib.dump(models["tabular_classifier"], "tabular_classifier.joblib")
    # A pickle also holds the solver state, so training continues from it exactly.
    network.train(X[:6], X[:6, 0] > 0, epochs=2, solver="adam")
    expected["network_continued"] = network.forward(X[:6]).tolist()
    regressor = models["mlp_regressor"].partial_fit(X[:6], X[:6] ** 2)
    expected["mlp_regressor_continued"] = regressor.predict(X[:6]).tolist()
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    small_effort = recipe.Effort(members=2, hidden=(3, 3), epochs=20, knots=8)
    recipe.EFFORTS["fast"] = small_effort
    recipe.Effort = lambda *_: small_effort  # For the interval networks.
    generate_command_line_models(np.random.RandomState(0))
    generate_python_models(np.random.RandomState(0))
