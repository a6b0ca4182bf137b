"""Text, vectors, many levels and wide tables are learned, and never leak their targets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

import fastmlp
from fastmlp import TabularRegressor
from fastmlp.estimators.tabular import training_data
from fastmlp.tables.schema import UnusedColumnWarning

pytestmark = pytest.mark.filterwarnings("ignore:Column")


def generate_text(rng, row_count):
    vocabulary = np.array(["".join(rng.choice(list("abcdefghij"), 6)) for _ in range(200)])
    words = rng.integers(len(vocabulary), size=(row_count, 8))
    X = pd.DataFrame({"review": [" ".join(row) for row in vocabulary[words]]})
    return X, rng.normal(size=len(vocabulary))[words].sum(axis=1)


def generate_short_names(rng, row_count):
    stems = ["".join(rng.choice(list("abcdefghij"), 6)) for _ in range(row_count)]
    suffixes = rng.choice(["son", "ova", "etti"], row_count)
    return pd.DataFrame({"surname": np.char.add(stems, suffixes)}), 1.0 * (suffixes == "ova")


def generate_quantities(rng, row_count):
    torque = rng.integers(50, 500, row_count)
    texts = [f"{value}Nm@ {rng.integers(10, 50)}00rpm" for value in torque]
    return pd.DataFrame({"torque": texts}), 1.0 * torque


def generate_vectors(rng, row_count):
    vectors = rng.normal(size=(row_count, 12))
    return pd.DataFrame({"embedding": list(vectors)}), vectors @ rng.normal(size=12)


def generate_many_levels(rng, row_count, level_count=300):
    levels = rng.integers(level_count, size=row_count)
    X = pd.DataFrame({"shop": [f"s{level}" for level in levels]})
    return X, rng.normal(size=level_count)[levels]


def generate_pairs(rng, row_count):
    first = rng.integers(100, size=row_count)
    second = (first + rng.integers(3, size=row_count)) % 100
    X = pd.DataFrame({"origin": first, "destination": second}).astype("category")
    return X, rng.normal(size=(100, 100))[first, second]


def generate_wide_table(rng, row_count):
    X = rng.normal(size=(row_count, 600))
    return pd.DataFrame(X).add_prefix("x"), 2 * X[:, 0] + 2 * (X[:, 1] > 0) + X[:, 2]


GENERATORS = [
    generate_text,
    generate_short_names,
    generate_quantities,
    generate_vectors,
    generate_many_levels,
    generate_pairs,
    generate_wide_table,
]


@pytest.mark.parametrize("generate_table", GENERATORS)
def test_columns_are_learned_and_survive_saving(generate_table, tmp_path):
    X, y = generate_table(np.random.default_rng(0), 3500)
    model = TabularRegressor(effort="fast", random_state=0).fit(X[:3000], y[:3000])
    assert model.score(X[3000:], y[3000:]) > 0.85
    model.save(tmp_path / "model.fastmlp")
    loaded = fastmlp.load(tmp_path / "model.fastmlp")
    assert_allclose(loaded.predict(X[3000:]), model.predict(X[3000:]), atol=1e-4 * y.std())


@pytest.mark.parametrize(
    "generate_table", [generate_text, generate_many_levels, generate_pairs, generate_wide_table]
)
def test_a_shuffled_target_scores_chance_and_intervals_cover(generate_table):
    rng = np.random.default_rng(0)
    X, y = generate_table(rng, 3000)
    y = rng.permutation(y)
    model = TabularRegressor(n_estimators=4, random_state=0).fit(X[:2000], y[:2000])
    is_held_out = ~np.isnan(model.oof_prediction_)
    assert r2_score(y[:2000][is_held_out], model.oof_prediction_[is_held_out]) < 0.02
    low, high = model.predict_interval(X[2000:], 0.9).T
    assert np.mean((low <= y[2000:]) & (y[2000:] <= high)) == pytest.approx(0.9, abs=0.04)


def test_8000_equally_common_levels_are_all_used():
    X, y = generate_many_levels(np.random.default_rng(0), 84_000, level_count=8000)
    model = TabularRegressor(effort="fast", random_state=0).fit(X[:80_000], y[:80_000])
    assert model.score(X[80_000:], y[80_000:]) > 0.95


def test_the_sample_of_a_large_table_does_not_leak(monkeypatch):
    monkeypatch.setattr(training_data, "SAMPLE_ROW_COUNT", 5000)
    rng = np.random.default_rng(0)
    X, y = generate_many_levels(rng, 12_000, level_count=1500)
    y += rng.normal(size=len(y))
    model = TabularRegressor(effort="fast", random_state=0).fit(X[:6000], y[:6000])
    is_held_out = ~np.isnan(model.oof_prediction_)
    held_out_score = r2_score(y[:6000][is_held_out], model.oof_prediction_[is_held_out])
    assert held_out_score == pytest.approx(model.score(X[6000:], y[6000:]), abs=0.06)


def test_useless_columns_are_named_in_a_warning():
    X, _ = generate_text(rng := np.random.default_rng(0), 300)
    X = X.assign(x=rng.normal(size=300), planet="Earth", secret=rng.normal(size=300))
    with pytest.warns(UnusedColumnWarning) as caught:
        TabularRegressor(effort="fast", ignore=["secret"], random_state=0).fit(X, X["x"])
    assert [str(warning.message) for warning in caught] == [
        "Left out as free text: 'review'.",
        "Left out as constant: 'planet'.",
    ]


def test_rows_that_share_all_inputs_but_not_the_target_are_not_duplicates():
    X, y = generate_many_levels(rng := np.random.default_rng(0), 3500)
    X, noisy = X.assign(region=X["shop"].str[-2:] + "r"), y + 0.3 * rng.normal(size=len(y))
    model = TabularRegressor(effort="fast", random_state=0).fit(X[:3000], noisy[:3000])
    assert model.score(X[3000:], y[3000:]) > 0.9


@pytest.mark.parametrize("column_count", [300, 1200])
def test_the_held_out_score_of_a_wide_table_is_not_flattered(column_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, column_count))
    y = X @ rng.normal(size=column_count) / np.sqrt(column_count) + 0.5 * rng.normal(size=len(X))
    model = TabularRegressor(effort="fast", n_estimators=8, random_state=0).fit(X[:900], y[:900])
    assert r2_score(y[:900], model.oof_prediction_) < model.score(X[900:], y[900:]) + 0.06
