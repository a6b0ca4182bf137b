"""How the files beside this script were made. Every release must open them, so never remake them.

For a new format version, copy this script into a new folder and run it there.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from fastmlp import MLPClassifier, MLPRegressor, Network, TabularClassifier, TabularRegressor
from fastmlp.estimators.tabular import recipe

HERE = Path(__file__).parent


def shrink_the_ensembles():
    tiny = recipe.Effort(members=2, hidden=(3, 3), epochs=20)
    recipe.EFFORTS["fast"] = tiny
    recipe.Effort = lambda *_: tiny  # For the networks behind the intervals.


def fitted_models():
    random = np.random.RandomState(0)
    X = random.normal([0, 5], [1, 3], (120, 2))
    frame = pd.DataFrame(
        {
            "size": random.choice([1, 2, 4, np.nan], 120),
            "town": random.choice(["Oslo", "Zürich"], 120),
            "day": random.choice([f"2024-01-{day:02}" for day in (1, 4, 7, 10, 13, 16)], 120),
            "note": "none",
        }
    )
    price = frame["size"].fillna(3) + (frame.town == "Oslo") + random.rand(120)
    network = Network(
        [2, 3, 3, 2],
        ["tanh", "gelu", "softmax"],
        bias=[True, False, True],
        loss="cross_entropy",
        residual=True,
        connections=[[[1, 0], [1, 1], [0, 1]], None, None],
    )
    network.train(X, X[:, 0] > 0, epochs=3)
    small = {"hidden_layer_sizes": (3,), "max_iter": 3, "standardize": True, "random_state": 0}
    grades = np.array(["low", "mid", "high"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    rows = {"size": [1, None, 9], "town": ["Oslo", "Rome", None], "day": ["2024-01-05", None, None]}
    tabular = {"effort": "fast", "random_state": 0}
    return [
        (network, X[:3].tolist()),
        (MLPClassifier(class_weight={"low": 2}, **small).fit(X, grades), X[:3].tolist()),
        (MLPRegressor(n_iter_no_change=np.inf, **small).fit(X, X**2), X[:3].tolist()),
        (TabularClassifier(**tabular).fit(frame, price > 3), rows),
        (TabularRegressor(**tabular).fit(frame[["size", "town"]], price), rows),
    ]


if __name__ == "__main__":
    shrink_the_ensembles()
    for model, rows in fitted_models():
        kind, X = type(model).__name__, pd.DataFrame(rows) if isinstance(rows, dict) else rows
        methods = ("forward", "predict", "predict_proba", "predict_interval")
        answers = {
            name: getattr(model, name)(X).tolist() for name in methods if hasattr(model, name)
        }
        model.save(HERE / f"{kind}.fastmlp")
        (HERE / f"{kind}.json").write_text(json.dumps({"rows": rows, "answers": answers}) + "\n")
