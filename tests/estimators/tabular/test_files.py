"""Fitting on a path, in memory or streamed."""

import os

import numpy as np
import polars as pl
import pytest

from fastmlp import TabularClassifier, TabularRegressor, read_table
from fastmlp.data import arrays
from fastmlp.tables import streaming

MANUAL_OPTIONS = {"hidden_layer_sizes": [32], "epochs": 15, "random_state": 0}
# These characters are special in a URI or a glob. Windows allows neither ? nor * in a name.
SPECIAL_NAME = "odd 50%25 #1 é[x].parquet" if os.name == "nt" else "odd 50%25 #1? é[*].parquet"


@pytest.fixture
def force_streaming(monkeypatch):
    """Stream every file, with batches and windows small enough that there are many."""
    monkeypatch.setattr(streaming, "get_usable_memory", lambda: 0)
    monkeypatch.setattr(streaming, "BLOCK_BYTES", 2**14)
    monkeypatch.setattr(streaming, "SAMPLE_ROW_COUNT", 1500)
    monkeypatch.setattr(arrays, "BUFFER_BYTES", 2**16)
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 2**12)


def generate_table(row_count=12_000, seed=0):
    rng = np.random.default_rng(seed)
    a, b, kind = *rng.normal(size=(2, row_count)).round(4), rng.choice(["x", "y"], row_count)
    amount = a * b + (kind == "x") + rng.normal(0, 0.2, row_count)
    grade = np.array(["low", "middle", "high"])[np.digitize(amount, [0, 1])]
    return pl.DataFrame({"a": a, "b": b, "kind": kind, "amount": amount, "grade": grade})


def write_frame(frame, path):
    (frame.write_csv if path.suffix == ".csv" else frame.write_parquet)(path)
    return path


def test_a_small_file_is_read_into_memory(tmp_path):
    path = write_frame(generate_table(300).drop("amount"), tmp_path / "t.csv")
    frame, model = read_table(path), TabularClassifier(**MANUAL_OPTIONS)
    expected = model.fit(frame.drop("grade"), frame["grade"]).predict_proba(frame)
    np.testing.assert_array_equal(model.fit(str(path), "grade").predict_proba(frame), expected)
    with pytest.raises(ValueError, match="Did you mean 'grade'"):
        model.fit(path, "grad")
    with pytest.raises(ValueError, match="column's name"):
        model.fit(path, frame["grade"])


@pytest.mark.parametrize("name", ["t.csv", SPECIAL_NAME])
@pytest.mark.parametrize(
    ("model", "target", "unused_column"),
    [
        (TabularClassifier(**MANUAL_OPTIONS), "grade", "amount"),
        (TabularRegressor(**MANUAL_OPTIONS), "amount", "grade"),
    ],
)
def test_a_sorted_file_trains_as_well_as_rows_in_memory(
    tmp_path, force_streaming, name, model, target, unused_column
):
    frame, test = generate_table().drop(unused_column), generate_table(seed=1)
    expected = model.fit(frame.drop(target), frame[target]).score(test, test[target])
    model.fit(write_frame(frame.sort(target), tmp_path / name), target)
    assert model.oof_prediction_ is None
    assert model.score(test, test[target]) > expected - 0.015 > 0.7


def test_streaming_several_targets_is_independent_of_thread_count(tmp_path, force_streaming):
    frame = generate_table(2000).select("a", "b", up=pl.col("a") + 10, down=pl.col("b").abs())
    frame[1999, "down"] = -0.01
    path = write_frame(frame, tmp_path / "t.parquet")
    serial, parallel = (
        TabularRegressor(effort="fast", random_state=0, n_threads=n).fit(path, ["up", "down"])
        for n in (1, 2)
    )
    np.testing.assert_array_equal(serial.predict(frame), parallel.predict(frame))
    assert serial.score(frame, frame["up", "down"]) > 0.98
    assert serial._predictor.target.floor.tolist() == [0, -np.inf]


def test_inference_uses_all_batches(tmp_path, force_streaming):
    row = pl.int_range(pl.len())
    frame = generate_table().with_columns(
        late=pl.when(row > 8000).then(pl.col("b")),
        code=pl.when(row < 4000).then(pl.lit("7")).otherwise("kind"),
        size=pl.when(row < 8000).then(pl.lit("2")).otherwise(pl.lit("2.75")),
        grade=pl.when(row == 11_990).then(pl.lit("rare")).otherwise("grade"),
    )
    model = TabularClassifier(**MANUAL_OPTIONS).fit(write_frame(frame, tmp_path / "t.csv"), "grade")
    columns = {column.name: column for column in model.columns_}
    assert model.classes_.tolist() == ["high", "low", "middle", "rare"]
    assert columns["late"].use == "number"
    assert columns["late"].missing == pytest.approx(2 / 3, abs=0.04)
    assert set(columns["code"].categories) == {"7", "x", "y"}
    assert (columns["size"].low, columns["size"].high) == (2, 2.75)


def test_classes_are_balanced_by_the_whole_file(tmp_path, force_streaming):
    frame = generate_table().select("a", flag=pl.int_range(pl.len()) >= 11_000)
    path = write_frame(frame, tmp_path / "t.parquet")
    model = TabularClassifier(class_weight="balanced", **MANUAL_OPTIONS).fit(path, "flag")
    assert model.classes_.dtype == bool
    assert model.predict_proba(frame)[:, 1].mean() == pytest.approx(0.5, abs=0.06)


def test_x_val_replaces_the_held_out_rows(tmp_path, force_streaming):
    path, validation_frame = (
        write_frame(generate_table(2000).drop("grade"), tmp_path / "t.csv"),
        generate_table(200, 1),
    )
    model = TabularRegressor(**MANUAL_OPTIONS).fit(
        path, "amount", X_val=validation_frame, y_val=validation_frame["amount"] + 50
    )
    assert min(model.histories_[0].validation_loss) > 100


def test_streaming_rejects_unsupported_options(tmp_path, force_streaming):
    path = write_frame(
        generate_table(100),
        tmp_path / "t.csv",
    )
    with pytest.raises(ValueError, match="not take sample_weight or time_column or solver"):
        TabularRegressor(time_column="a", solver="lbfgs").fit(path, "amount", np.ones(100))


def test_a_column_name_as_y_requires_a_path():
    with pytest.raises(ValueError, match="Pass X without 'y'"):
        TabularRegressor().fit(pl.DataFrame({"x": [1, 2], "y": [3, 4]}), "y")
