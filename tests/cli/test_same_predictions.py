"""A row gets one prediction, wherever the model was trained and however the row is given."""

from datetime import datetime, time, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

from fastmlp import TabularClassifier, TabularRegressor, load, read_table
from fastmlp.tables.reading import TableError, TableWarning

ROW_COUNT = 400
SMALL = {
    "preset": "plain",
    "hidden_layer_sizes": [16],
    "epochs": 40,
    "learning_rate": 0.02,
    "random_state": 0,
}
pytestmark = pytest.mark.filterwarnings("ignore::fastmlp.tables.drift.DriftWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def predict_file(run_cli):
    return lambda name: run_cli(f"predict m {name}").frame["prediction"].to_numpy()


def fit_and_save(X, y, **parameters):
    model = TabularRegressor(**(parameters or SMALL)).fit(X, y)
    model.save("m")
    return model


def predict_onnx(model, **columns):
    onnxruntime = pytest.importorskip("onnxruntime")
    model.to_onnx("m.onnx")
    return onnxruntime.InferenceSession("m.onnx").run(["prediction"], columns)[0]


def test_file_timestamps_keep_their_time_of_day(predict_file):
    X = pd.DataFrame({"moment": pd.date_range("2024-01-01", periods=ROW_COUNT, freq="h")})
    expected = fit_and_save(X, X.moment.dt.hour).predict(X)
    assert r2_score(X.moment.dt.hour, expected) > 0.99
    X.to_csv("t.csv", index=False)
    X.to_parquet("t.parquet")
    for name in ("t.csv", "t.parquet"):
        assert_allclose(predict_file(name), expected, atol=1e-4)


@pytest.mark.parametrize(
    "levels",
    [
        ["NA", "EU", "US"],
        [" Private", " State", " ?"],
        ["null", "None", "N/A"],
        ["AA", "Aa", "aa"],
        ["1.1", "1.10", "v2"],
        [str(10**17 + index) for index in range(3)],
    ],
)
def test_trained_levels_override_reader_rules(levels, predict_file, rng):
    y = rng.integers(3, size=ROW_COUNT)
    X = pl.DataFrame({"level": np.array(levels)[y], "noise": rng.normal(size=ROW_COUNT)})
    fit_and_save(X, y)
    X.write_csv("t.csv")
    assert_allclose(predict_file("t.csv"), y, atol=0.15)


@pytest.mark.parametrize(
    ("spell_value", "options"),
    [
        (lambda day: f"{day % 12 + 1:02}/{day // 12 + 1:02}/2001", ""),
        (lambda day: f"{day // 12 + 1:02}.{day % 12 + 1:02}.01", ""),
        (lambda number: -200 if number % 10 == 0 else number, "--na -200"),
        (lambda number: "unknown" if number % 10 == 0 else number, "--na unknown"),
        (lambda number: f"{1000 * number:,}.50 €".translate({44: ".", 46: ","}), ""),
        (lambda number: f"{number}%", ""),
        (lambda number: f">{number}" if number > 280 else number, ""),
        (lambda number: "oops" if number == 7 else number, ""),
    ],
)
def test_cli_model_parses_a_pandas_frame_like_its_file(
    spell_value, options, run_train, predict_file
):
    numbers = range(1, 300)
    pd.DataFrame({"x": map(spell_value, numbers), "y": numbers}).to_csv("t.csv", index=False)
    (column,) = run_train(f"t.csv --target y --time none -o m --json {options}").json["columns"]
    assert column["use"] in ("number", "date")
    frame, model, expected = pd.read_csv("t.csv"), load("m"), predict_file("t.csv")
    assert r2_score(numbers, expected) > 0.8
    assert_allclose(model.predict(frame), expected, rtol=1e-5, atol=1e-3)
    one_by_one = [model.predict(row)[0] for row in frame.head(12).to_dict("records")]
    assert_allclose(one_by_one, expected[:12], rtol=1e-5, atol=1e-3)


def test_percentage_stored_as_a_fraction_is_refused(run_train, run_cli, predict_file):
    Path("t.csv").write_text("rate,y\n" + "".join(f"{n}%,{10 * n}\n" for n in range(100)))
    run_train("t.csv --target y -o m")
    workbook = openpyxl.Workbook()
    workbook.active.append(["rate"])
    workbook.active.append([0.85])
    workbook.active["A2"].number_format = "0%"
    workbook.save("new.xlsx")
    assert "unit '%'" in run_cli("predict m new.xlsx").error
    with pytest.raises(TableError, match="unit '%'"):
        load("m").predict(pd.read_excel("new.xlsx"))
    Path("new.csv").write_text("rate\n0.85%\n")
    assert predict_file("new.csv") == pytest.approx([8.5], abs=40)
    with pytest.warns(TableWarning, match="without '%'"):
        frame = read_table("t.csv")
    assert load("m").predict(frame[85:86]) == pytest.approx([850], abs=20)


@pytest.mark.parametrize(("trained", "requested"), [("{} kg", "{} lb"), ("0.{:02}", "{}%")])
def test_another_unit_is_refused(trained, requested, run_train, run_cli):
    Path("t.csv").write_text("x,y\n" + "".join(f"{trained.format(n)},{n}\n" for n in range(100)))
    run_train("t.csv --target y -o m")
    Path("new.csv").write_text(f"x\n{requested.format(85)}\n")
    assert "has the unit" in run_cli("predict m new.csv").error
    with pytest.raises(TableError, match=r"not a number in 'kg'|has the unit '%'"):
        load("m").predict({"x": requested.format(85)})


def test_intervals_match_whether_or_not_a_value_is_missing(rng):
    ages, edges = rng.integers(1, 90, ROW_COUNT), [0, 18, 40, 65, 90]
    X = pd.DataFrame({"band": pd.cut(ages, edges)})
    model = TabularRegressor(**SMALL).fit(X, X.band.cat.codes)
    with_missing = pd.DataFrame({"band": pd.cut([10, 30, 50, 80, np.nan], edges)})
    for rows in (with_missing, with_missing.astype(object), with_missing.astype("string")):
        assert_allclose(model.predict(rows)[:4], range(4), atol=0.05)


@pytest.mark.usefixtures("run_cli")
def test_calendar_parts_and_naive_times_use_the_training_zone(predict_file):
    def build_hours(start, day_count):
        moments = pd.date_range(start, periods=24 * day_count, freq="h", tz="Europe/Paris")
        return pd.DataFrame({"moment": moments}), (moments.hour == 8).astype(float)

    model = fit_and_save(*build_hours("2024-01-01", 56), effort="fast", random_state=0)
    april, y = build_hours("2024-04-08", 7)
    expected = model.predict(april)
    assert r2_score(y, expected) > 0.95
    naive = april.assign(moment=april.moment.dt.tz_localize(None))
    utc = april.assign(moment=april.moment.dt.tz_convert("UTC"))
    for rows in (naive, utc, pl.from_pandas(naive), naive.astype(str), april.astype(object)):
        assert_allclose(model.predict(rows), expected, atol=1e-5)
    for rows in (april, naive):
        rows.to_csv("t.csv", index=False)
        assert_allclose(predict_file("t.csv"), expected, atol=1e-5)
    seconds = np.array([moment.timestamp() for moment in april.moment])
    assert_allclose(predict_onnx(model, moment=seconds), expected, atol=1e-4)


def test_time_whose_zone_cannot_be_known_is_refused(run_train, run_cli):
    moments = pd.date_range("2024-01-01", periods=100, freq="h", tz="Europe/Paris")
    zoned = pd.DataFrame({"moment": moments, "y": moments.hour})
    naive = zoned.assign(moment=moments.tz_localize(None))
    for training, other, message in ((zoned, naive, "had UTC offsets"), (naive, zoned, "had none")):
        training.to_csv("t.csv", index=False)
        other.to_csv("new.csv", index=False)
        run_train("t.csv --target y -o m")
        assert_allclose(load("m").predict(read_table("t.csv")), load("m").predict(training))
        assert message in run_cli("predict m new.csv").error
        with pytest.raises(TableError, match=message):
            load("m").predict(other)


def test_python_reads_dates_in_a_frame_as_the_command_line_does():
    days = pd.date_range("2020-01-21", periods=ROW_COUNT)
    X, y = pd.DataFrame({"day": days.strftime("%m/%d/%Y")}), np.arange(ROW_COUNT)
    model = TabularRegressor(**SMALL).fit(X, y)
    assert (model.columns_[0].use, model.columns_[0].convention) == ("date", "mdy")
    assert model.score(X, y) > 0.99
    assert model.predict({"day": "02/03/2020"}) == model.predict({"day": datetime(2020, 2, 3)})


def test_ambiguous_dates_in_a_frame_warn():
    X = pd.DataFrame({"day": ["01/02/2020", "01/03/2020"] * 10})
    with pytest.warns(TableWarning, match="date_order='dmy'"):
        assert TabularRegressor(**SMALL).fit(X, range(20)).columns_[0].use == "category"


def test_onnx_matches_a_level_in_every_spelling(run_cli, rng):
    levels = rng.choice(np.array(["2", "7.5", "Zürich", "true", None], object), ROW_COUNT)
    model = fit_and_save(pd.DataFrame({"x": levels}), pd.factorize(levels)[0])
    spellings = ["02", "2.00", "+2", "2e0", " 2 ", "7,5", "7.50", "ZÜRICH", " zürich ", "TRUE", "1"]
    spellings = np.array([*spellings, "", " ", "\t", "NA", "?", "3", "Bern"], object)
    expected = model.predict(pd.DataFrame({"x": spellings}))
    exact = ["2"] * 5 + ["7.5"] * 2 + ["Zürich"] * 2 + ["true"] * 2 + [None] * 5 + ["other"] * 2
    assert_allclose(expected, model.predict(pd.DataFrame({"x": exact})))
    assert_allclose(predict_onnx(model, x=spellings), expected, atol=1e-4)
    assert_allclose(predict_onnx(model, x=spellings[11:12]), expected[11:12], atol=1e-4)


def test_onnx_applies_the_missing_codes(run_train):
    Path("t.csv").write_text("x,y\n" + "".join(f"{n if n % 9 else -200},{n}\n" for n in range(99)))
    run_train("t.csv --target y --na -200 -o m")
    code, missing = predict_onnx(load("m"), x=np.array([-200, np.nan]))
    assert code == missing


def test_cli_and_python_drop_rows_without_a_target(run_train, rng):
    rows = "".join(
        f"{x:.4f},{'' if index == 5 else round(2 * x, 4)}\n"
        for index, x in enumerate(rng.normal(size=99))
    )
    Path("t.csv").write_text("x,y\n" + rows)
    run_train("t.csv --target y -o m")
    with pytest.warns(TableWarning, match="Left out 1 of 99 rows"):
        model = TabularRegressor(**SMALL).fit("t.csv", "y", sample_weight=np.ones(99))
    assert model.predict({"x": 0.5}) == pytest.approx(load("m").predict({"x": 0.5}), rel=1e-3)


def test_text_option_gives_a_category_in_cli_and_python(run_train, rng):
    pl.DataFrame({"zip": rng.choice([10115, 20095, 80331], 99), "y": range(99)}).write_csv("t.csv")
    (column,) = run_train("t.csv --target y --text zip --json").json["columns"]
    frame = read_table("t.csv", text="zip")
    model = TabularRegressor(**SMALL).fit(frame.drop("y"), frame["y"])
    assert column["use"] == model.columns_[0].use == "category"


@pytest.mark.parametrize(
    "convert", [lambda n: time(n // 10, n % 10), lambda n: timedelta(hours=n, minutes=7)]
)
def test_times_and_durations_agree_in_every_container(convert, run_train, predict_file):
    workbook, y = openpyxl.Workbook(), range(200)
    for row in [("x", "y"), *((convert(n), n) for n in y)]:
        workbook.active.append(row)
    workbook.save("t.xlsx")
    frame = pd.DataFrame({"x": map(convert, y)})
    frame.to_csv("t.csv", index=False)
    pl.DataFrame({"x": list(map(convert, y))}).write_parquet("t.parquet")
    run_train("t.xlsx --target y -o m")
    for model in (load("m"), TabularRegressor(**SMALL).fit(frame, y)):
        model.save("m")
        expected = model.predict(frame)
        assert r2_score(y, expected) > 0.95
        for name in ("t.xlsx", "t.csv", "t.parquet"):
            assert_allclose(predict_file(name), expected, atol=1e-3)


def test_target_label_na_is_a_class_in_every_interface(run_train, run_cli):
    labels = ["NA", "EU", "APAC"]
    pl.DataFrame({"x": range(90), "y": np.repeat(labels, 30)}).write_csv("t.csv")
    assert run_train("t.csv --target y -o m --json").json["rows"] == 90
    Path("new.csv").write_text("x,y\n1,NA\n2,NA\n3,\n")
    result = run_cli("evaluate m new.csv --json").json
    assert (result["rows"], result["scores"][0]["model"]["accuracy"]) == (2, 1)
    with pytest.warns(TableWarning, match="'NA' was read as a code"):
        model = TabularClassifier(**SMALL).fit("t.csv", "y")
    assert model.classes_.tolist() == sorted(labels)


@pytest.mark.parametrize("marker", ["NA", "null"])
def test_target_label_read_as_missing_is_reported(marker, run_train):
    pl.DataFrame({"x": range(90), "y": [marker, "Europe", "Asia"] * 30}).write_csv("t.csv")
    assert f"{marker!r} was read as missing" in run_train("t.csv --target y").stderr
    assert run_train("t.csv --target y --text y --json").json["rows"] == 90


def test_missing_code_of_the_target_applies_in_evaluate(run_train, run_cli):
    Path("t.csv").write_text("x,y\n" + "".join(f"{n},{n if n % 9 else -200}\n" for n in range(99)))
    assert run_train("t.csv --target y --na -200 -o m --json").json["rows"] == 88
    result = run_cli("evaluate m t.csv --json").json
    assert result["rows"] == 88
    assert result["scores"][0]["model"]["r2"] > 0.95
    with pytest.warns(TableWarning, match="-200 looks like a code for missing"):
        TabularRegressor(**SMALL).fit("t.csv", "y")


def generate_table(rng):
    """Return a table with every column type, as its values and as the text of its file."""
    row_count = 150
    zone = str(rng.choice(["Europe/Paris", "America/St_Johns", "Asia/Tokyo"]))
    moments = pd.Timestamp("2023-01-01") + pd.to_timedelta(
        rng.integers(10**6, size=row_count), "min"
    )
    values = pd.DataFrame(
        {
            "id": [f"row-{index}" for index in range(row_count)],
            "real": rng.lognormal(3, 2, row_count).round(4),
            "integer": pd.array(rng.integers(-50, 50, row_count), "Int64"),
            "flag": pd.array(rng.random(row_count) < 0.5, "boolean"),
            "label": rng.choice(["red", "Dark green", "blau-weiß", 'a "b", c'], row_count),
            "code": rng.choice(["007", "010", "123456789012345678"], row_count),
            "shop": pd.array(rng.choice([3, 11, 250], row_count), "Int64"),
            "day": moments.date,
            "moment": moments,
            "zoned": moments.tz_localize("UTC").tz_convert(zone),
            "opening": moments.time,
            "price": rng.uniform(1, 9999, row_count).round(2),
            "rate": rng.integers(5, 99, row_count),
        }
    )
    for name in rng.choice(values.columns[1:-2], 6, replace=False):
        values[name] = values[name].mask(rng.random(row_count) < 0.1)
    day_format = str(rng.choice(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%b %d, %Y", "%Y-%m-%d"]))
    text = values.assign(
        day=pd.to_datetime(values.day).dt.strftime(day_format),
        price=[f"${price:,.2f}" for price in values.price],
        rate=[f"{rate}%" for rate in values.rate],
    )
    y = rng.normal(size=row_count) + values.rate / 30 + (values.label == "red") + moments.hour / 9
    return values, text, y.round(3)


@pytest.mark.filterwarnings("ignore::fastmlp.tables.reading.TableWarning")
@pytest.mark.parametrize("seed", range(4))
def test_every_interface_and_container_gives_the_same_predictions(seed, run_cli):
    values, text, y = generate_table(np.random.default_rng(seed))
    is_classification = seed % 2
    y = np.where(y > y.median(), "high", "low") if is_classification else y
    text.assign(y=y).to_csv("t.csv", index=False)
    text.to_parquet("text.parquet")
    values.to_parquet("values.parquet")
    workbook = values.assign(zoned=values.zoned.astype("string"), rate=text.rate)
    workbook.to_excel("t.xlsx", index=False)

    def predict(model, rows):
        return model.predict_proba(rows)[:, 1] if is_classification else model.predict(rows)

    assert (
        run_cli("train t.csv --target y --categorical shop --time none --effort fast -o m").status
        == 0
    )
    estimator_class = TabularClassifier if is_classification else TabularRegressor
    parameters = {"effort": "fast", "categorical": ["shop"], "random_state": 0}
    models = [
        load("m"),
        estimator_class(**parameters).fit("t.csv", "y"),
        estimator_class(**parameters).fit(text, y),
        estimator_class(**parameters).fit(values, y),
    ]
    assert_allclose(predict(models[0], text), predict(models[1], text), rtol=1e-6)
    for model in models:
        assert [column.use for column in model.columns_] == [c.use for c in models[0].columns_]
        assert sum(column.used for column in model.columns_) == values.shape[1] - 1
        expected = predict(model, values)
        assert expected.std() > 0.02
        frames = [pl.from_pandas(values), values.astype(object), read_table("t.csv")]
        if model is not models[-1]:  # That one has seen no unit, and no order of dates.
            frames += [
                text,
                pd.read_csv("t.csv", dtype={"code": str}),
                pl.read_csv("t.csv", infer_schema=False),
            ]
        for rows in frames:
            assert_allclose(predict(model, rows), expected, atol=1e-5)
            records = (
                rows.to_dicts() if isinstance(rows, pl.DataFrame) else rows.to_dict("records")
            )[:6]
            assert_allclose([predict(model, row)[0] for row in records], expected[:6], atol=1e-5)
        model.save("m")
        for name in ("t.csv", "text.parquet", "values.parquet", "t.xlsx"):
            output = run_cli(f"predict m {name}").frame
            assert_allclose(output[:, -1], expected, atol=1e-5, err_msg=name)


def test_missing_code_note_names_the_other_columns_that_have_the_value(run_cli):
    lines = (f"{n if n % 9 else -200},{n - 250}\n" for n in range(99))
    Path("t.csv").write_text("age,balance\n" + "".join(lines))
    assert "also applies to -200 in 'balance'" in run_cli("inspect t.csv --json").stderr
