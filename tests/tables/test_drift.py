import numpy as np
import pandas as pd
import pytest

from fastmlp.tables.drift import DriftCounter
from fastmlp.tables.schema import Schema


def detect_drift(schema, features):
    counter = DriftCounter(schema, len(features))
    counter.add_block(features)
    return list(map(str, counter.build_warnings()))


def build_sample(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": rng.lognormal(size=row_count),
            "age": np.where(rng.random(row_count) < 0.4, np.nan, rng.normal(size=row_count)),
            "colour": rng.choice(["red", "green"], row_count),
            "town": [f"t{n}" for n in rng.zipf(1.2, row_count)],
            "day": np.datetime64("2020-01-01") + rng.integers(0, 300, row_count),
        }
    )


@pytest.mark.parametrize("training_row_count", [30, 300, 3000])
@pytest.mark.parametrize("row_count", [1, 10, 1000])
def test_in_distribution_rows_do_not_warn(training_row_count, row_count):
    for seed in range(5):
        schema = Schema.infer(build_sample(training_row_count, seed))
        assert detect_drift(schema, schema.transform(build_sample(row_count, seed + 100))) == []


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("income", 1e6, "100% of values are outside the training range"),
        ("income", None, "100% of values are missing (0% in training)"),
        ("age", None, "100% of values are missing"),
        ("colour", "blue", "unseen in training"),
        ("town", "Atlantis", "unseen in training"),
        ("day", "2022-01-01", "(2020-01-01 to 2020-10-26)"),
    ],
)
def test_drifted_column_warns_once(name, value, message):
    schema = Schema.infer(build_sample(3000, 0))
    [warning] = detect_drift(schema, schema.transform(build_sample(50, 1).assign(**{name: value})))
    assert warning.startswith(f"Column {name!r}")
    assert message in warning


def test_single_row_warns_only_if_extreme():
    schema = Schema.infer(np.linspace(0, 1, 3000)[:, None])
    assert not detect_drift(schema, np.array([[1.5]]))
    assert detect_drift(schema, np.array([[100.0]]))
    assert detect_drift(schema, np.full((50, 1), 1.5))
