"""`fastmlp train` on a file too large for memory, and with a checkpoint."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fastmlp import TabularClassifier, load
from fastmlp.evaluation import holdout
from fastmlp.tables import streaming
from fastmlp.tables.reading import raw
from fastmlp.training import checkpoint, trainer


@pytest.fixture
def forced_streaming(monkeypatch):
    monkeypatch.setattr(streaming, "get_usable_memory", lambda: 0)
    monkeypatch.setattr(streaming, "BLOCK_BYTES", 2**13)
    monkeypatch.setattr(streaming, "SAMPLE_ROW_COUNT", 500)


@pytest.fixture
def visits(run_cli):
    """Sorted by the target, with each row twice, and 100 rows that have no target."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500).round(6)
    columns = {"x": x, "person": rng.integers(100, size=1500), "day": rng.permutation(1500)}
    frame = pl.DataFrame(columns | {"y": np.where(x > 0, "yes", "no")})
    frame = pl.concat([frame, frame, frame.head(100).with_columns(y=pl.lit(None, pl.String))])
    frame.sort("y").write_csv("visits.csv")


def test_streamed_model_is_scored_saved_and_used(forced_streaming, visits, run_train, run_cli):
    command_result = run_train("visits.csv --target y --ignore person,day -o m.fastmlp --json")
    result = command_result.json
    assert "will be streamed" in command_result.stderr
    assert (result["rows"], result["rows_without_target"]) == (3000, 100)
    assert 2500 < result["training_rows"] < 3000 - result["held_out"]["rows"]
    predicted, frame = run_cli("predict m.fastmlp visits.csv").frame, pl.read_csv("visits.csv")
    assert (predicted["prediction"] == frame["y"]).mean() > 0.97


@pytest.mark.parametrize(
    ("options", "column"), [("", "x"), ("--group person", "person"), ("--time day", "day")]
)
def test_stream_excludes_held_out_duplicates_groups_and_periods(
    forced_streaming, visits, run_train, monkeypatch, options, column
):
    recorded, fit, split_holdout = {}, TabularClassifier.fit, holdout.split_holdout

    def record_fit(model, table, names, **keywords):
        recorded["training"] = pl.concat(frame for frame, _ in table.read_stream())[column]
        return fit(model, table, names, **keywords)

    def record_split(task, notify):
        split = split_holdout(task, notify)
        recorded["test"] = task.table.frame[split.test_indices][column]
        return split

    monkeypatch.setattr(TabularClassifier, "fit", record_fit)
    monkeypatch.setattr(holdout, "split_holdout", record_split)
    result = run_train(f"visits.csv --target y --json {options}").json
    assert result["training_rows"] == len(recorded["training"]) > 2000
    assert not set(recorded["training"]) & set(recorded["test"])
    if column == "day":
        assert recorded["training"].max() < recorded["test"].min()


def test_streamed_file_is_read_three_times(forced_streaming, visits, run_train, monkeypatch):
    pass_count, read_delimited = 0, raw.READERS["delimited"]

    def count_pass(*arguments):
        nonlocal pass_count
        pass_count += 1
        return read_delimited(*arguments)

    # The last batches spell the labels in another case, and turn `person` into text.
    with open("visits.csv", "a") as file:
        file.writelines(f"{row / 7},p{row % 9},{row},YES\n" for row in range(1, 600))
    monkeypatch.setitem(raw.READERS, "delimited", count_pass)
    result = run_train("visits.csv --target y -o m.fastmlp --report r.html --json").json
    assert (pass_count, result["rows"]) == (3, 3599)
    assert load("m.fastmlp").classes_.tolist() == ["no", "yes"]


def test_streamed_total_row_is_dropped(forced_streaming, run_cli, run_train):
    rows = "".join(f"shop{n % 7},{n},{2 * n}\n" for n in range(3000))
    total = sum(range(3000))
    Path("t.csv").write_text(f"shop,x,y\n{rows}Total,{total},{2 * total}\n")
    result = run_train("t.csv --target y -o m --json").json
    assert (result["rows"], result["rows_without_target"]) == (3000, 0)
    assert load("m").columns_[1].high < 3000


def test_warning_of_a_streamed_batch_points_at_the_caller(forced_streaming, tmp_path):
    lines = [f"{index % 7},{index % 2}" for index in range(3000)]
    lines[1234] = "1O,0"
    (path := tmp_path / "damaged.csv").write_text("\n".join(["x,y", *lines]))
    with pytest.warns(UserWarning, match="1O") as records:
        TabularClassifier(epochs=1, random_state=0).fit(path, "y")
    assert any("line 1236" in str(record.message) for record in records)
    assert {record.filename for record in records} == {__file__}


def test_both_fits_resume_from_one_checkpoint(forced_streaming, visits, run_train, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    command_line = "visits.csv --target y --json -o m.fastmlp --report r.html"
    uninterrupted, frame = (
        run_train(command_line.removesuffix(" --report r.html")).json,
        pl.read_csv("visits.csv"),
    )
    expected = load("m.fastmlp").predict_proba(frame)
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MAX_WRITE_FRACTION", np.inf)
    monkeypatch.setattr(holdout, "write_report", raise_interrupt)
    assert run_train(f"{command_line} --checkpoint c").status != 0
    assert "random_state=0, not 1" in run_train(f"{command_line} --checkpoint c --seed 1").error

    monkeypatch.setattr(
        trainer.Trainer, "_build_steps", raise_interrupt
    )  # No step is left to take.
    resumed = run_train("visits.csv --target y --json -o again.fastmlp --checkpoint c").json
    assert resumed["scores"] == uninterrupted["scores"]
    np.testing.assert_array_equal(load("again.fastmlp").predict_proba(frame), expected)
    assert not Path("c").exists()


def test_invalid_checkpoint_option_is_rejected(customers, run_train):
    assert (
        "overwrite the input"
        in run_train("customers.csv --target churn --checkpoint customers.csv").error
    )
    assert (
        "--time-limit"
        in run_train("customers.csv --target churn --checkpoint c --time-limit 5").error
    )
