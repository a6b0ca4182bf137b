"""Train on the first 80% of a file that is in time order, and score the rest beside LightGBM.

python -m benchmarks.later FILE TARGET
"""

import argparse
import warnings

import numpy as np
import polars as pl
import polars.selectors as cs
from lightgbm import LGBMRegressor

from fastmlp import TabularRegressor, read_table


def convert_dates_for_lightgbm(frame, parts):
    """Replace each date, which LightGBM rejects, by its epoch day and the calendar `parts`."""
    dates = cs.expand_selector(frame, cs.date() | cs.datetime())
    frame = frame.with_columns(
        cs.string().cast(pl.Categorical),
        *(pl.col(name).dt.epoch("d") for name in dates),
        *(getattr(pl.col(name).dt, part)().alias(name + part) for name in dates for part in parts),
    )
    return frame.to_pandas().set_axis(range(frame.width), axis=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("target")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    X = read_table(options.file)
    y, split_index = X.drop_in_place(options.target).to_numpy(), int(0.8 * len(X))
    calendar = ["weekday", "day", "month", "ordinal_day"]
    models = {
        **{f"fastmlp, seed {n}": (TabularRegressor(random_state=n), X) for n in range(3)},
        "LightGBM, day number": (LGBMRegressor(verbose=-1), convert_dates_for_lightgbm(X, [])),
        "LightGBM, calendar parts too": (
            LGBMRegressor(verbose=-1),
            convert_dates_for_lightgbm(X, calendar),
        ),
    }
    for name, (model, frame) in models.items():
        errors = (
            model.fit(frame[:split_index], y[:split_index]).predict(frame[split_index:])
            - y[split_index:]
        )
        error = np.sqrt(np.mean(errors**2)) / y[split_index:].std()
        print(f"{name}: RMSE over the target's deviation {error:.3f}")
