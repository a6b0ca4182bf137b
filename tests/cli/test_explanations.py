"""`predict --explain`, monotonic constraints, and the report's explanations and drift."""

import functools
import html
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fastmlp
from fastmlp.explain import reasons
from fastmlp.serving import loaded_model
from fastmlp.tables.reading import read_table
from fastmlp.tables.schema import UnusedColumnWarning

RELEASED = Path(__file__).parents[1] / "storage" / "release_0_1_0"


@pytest.fixture
def small_batches(monkeypatch):
    read_small_batches = functools.partial(loaded_model.read_batches, block_bytes=4000)
    monkeypatch.setattr(loaded_model, "read_batches", read_small_batches)


def assert_reasons_match(frame, contributions, names, count, suffix=""):
    """Compare with the (rows, columns + 1) `contributions` of the Python interface."""
    for row, values in zip(frame.iter_rows(named=True), contributions, strict=True):
        expected = sorted(zip(names, values[:-1], strict=True), key=lambda pair: -abs(pair[1]))
        for rank, (name, value) in enumerate(expected[:count], 1):
            assert row[f"reason_{rank}{suffix}"] == name
            assert row[f"contribution_{rank}{suffix}"] == pytest.approx(value, rel=1e-3, abs=1e-3)


def read_section(heading, path="r.html"):
    """Return the text of each table row in the report's section under `heading`."""
    section = Path(path).read_text("utf-8").split(f"<h2>{heading}</h2>")[1].split("<h2>")[0]
    rows = re.findall(r"<tr.*?</tr>", section, re.S)[1:]
    return [html.unescape(re.sub(r"<.*?>", " ", row)).split() for row in rows]


@pytest.mark.parametrize(("option", "sign"), [("", -1), ("--positive stayed", 1)])
def test_reasons_refer_to_the_positive_class(classifier_summary, customers, run_cli, option, sign):
    frame = run_cli(f"predict churn.fastmlp customers.csv --explain 9 {option}").frame
    assert frame.columns[4:] == ["reason_1", "contribution_1", "reason_2", "contribution_2"]
    assert frame[:, :4].equals(run_cli("predict churn.fastmlp customers.csv").frame)
    model = fastmlp.load("churn.fastmlp")
    contributions = sign * model.predict_contributions(customers)
    assert_reasons_match(frame, contributions, model.feature_names_in_, 2)


def test_reasons_refer_to_the_predicted_class(customers, run_train, run_cli, monkeypatch):
    customers.with_columns(tier=(pl.col("spend") // 45).clip(0, 2).cast(int)).write_csv("t.csv")
    run_train("t.csv --target tier --ignore spend,day,churn -o m")
    monkeypatch.setattr(reasons, "MAX_VALUE_COUNT", 2000)
    frame, model = run_cli("predict m t.csv --explain 1").frame, fastmlp.load("m")
    predicted = model.predict_proba(customers).argmax(axis=1)
    contributions = model.predict_contributions(customers)[np.arange(300), predicted]
    assert_reasons_match(frame, contributions, model.feature_names_in_, 1)


@pytest.mark.parametrize("name", ["out.csv.gz", "out.parquet", "out.xlsx"])
def test_each_target_has_reasons_in_every_format(
    customers, run_train, run_cli, small_batches, name
):
    customers = customers.rename({"plan": "=1+1"}).with_columns(loss=-pl.col("spend") / 10)
    customers.write_csv("t.csv")
    run_train("t.csv --target spend,loss --ignore day,churn -o m")
    assert run_cli(f"predict m t.csv --explain 2 -o {name}").status == 0
    frame, model = read_table(name, text="id"), fastmlp.load("m")
    prefix = "'" if name == "out.csv.gz" else ""
    names = [each.replace("=", prefix + "=") for each in model.feature_names_in_]
    for index, suffix in enumerate(["_spend", "_loss"]):
        assert_reasons_match(
            frame, model.predict_contributions(customers)[:, index], names, 2, suffix
        )


def test_positional_model_is_explained_and_reported(customers, run_cli):
    X = customers.select(constant=1.0, fee="fee", is_plus=(pl.col("plan") == "plus").cast(float))
    with pytest.warns(UnusedColumnWarning, match="constant"):
        model = fastmlp.TabularRegressor(effort="fast").fit(X.to_numpy(), customers["spend"])
    model.save("m")
    X.insert_column(0, customers["spend"]).write_csv("t.csv")
    frame = run_cli("predict m t.csv --keep spend --explain 2").frame
    contributions = model.predict_contributions(X.drop("spend").to_numpy())
    assert_reasons_match(frame, contributions, ["constant", "fee", "is_plus"], 2)
    assert run_cli("evaluate m t.csv --target spend --report r.html").status == 0
    assert {row[0] for row in read_section("Has the data drifted?")} == {"x1", "x2"}


def test_plain_network_has_a_report_but_no_reasons(run_cli):
    fastmlp.Network([2, 3, 1], random_state=0).save("m")
    Path("t.csv").write_text("a,b,y\n1,0,0\n0,1,9\n")
    assert "needs a table model" in run_cli("predict m t.csv --keep y --explain 1").error
    assert "--explain" in run_cli("predict m t.csv --explain 0").error
    assert run_cli("evaluate m t.csv --target y --report r.html").status == 0
    assert [row[:2] for row in read_section("The worst rows")] == [["2", "9"], ["1", "0"]]


def test_model_of_release_0_1_0_is_explained(run_cli):
    arguments = f"'{RELEASED}/cli_outcome.fastmlp' '{RELEASED}/visits.csv'"
    assert run_cli(f"predict {arguments} --explain 1").frame["contribution_1"].abs().min() > 0
    assert run_cli(f"evaluate {arguments} --report r.html").status == 0
    assert read_section("Has the data drifted?")
    assert "<th>PSI</th>" not in Path("r.html").read_text("utf-8")


def test_evaluation_report_finds_the_worst_row_and_the_drift(
    regressor_summary, customers, run_cli, small_batches
):
    new = customers.with_columns(pl.col("fee") / 2, pl.col("spend") - 5 * pl.col("fee"))
    new[3, "spend"], new[250, "spend"] = None, 5000
    new.write_csv("new.csv")
    result = run_cli("evaluate spend.fastmlp new.csv --report r.html --json").json
    assert result["report"] == "r.html"
    assert result["scores"] == run_cli("evaluate spend.fastmlp new.csv --json").json["scores"]
    worst_row, model = read_section("The worst rows")[0], fastmlp.load("spend.fastmlp")
    assert worst_row[:3] == ["251", "0250", "5,000"]
    fee_index = worst_row.index("fee")
    assert float(worst_row[fee_index + 2]) == new[250, "fee"]
    contribution = model.predict_contributions(new[250])[
        0, list(model.feature_names_in_).index("fee")
    ]
    assert float(worst_row[fee_index - 1]) == pytest.approx(contribution, abs=0.06)
    page = Path("r.html").read_text("utf-8")
    assert "Shifted since training: 'fee'." in html.unescape(page)
    assert f"At training {regressor_summary['scores'][0]['model']['r2']:.3f}" in page


def test_evaluation_report_uses_the_threshold(classifier_summary, customers, run_cli):
    customers[:1].write_csv("one.csv")
    for source in ("one.csv", "customers.csv"):
        command_line = f"evaluate churn.fastmlp {source} --threshold 0.25 --report r.html --json"
        (score,) = run_cli(command_line).json["scores"]
    page = Path("r.html").read_text("utf-8")
    cells = re.findall(r"<td>(.*?)</td>", re.search(r'<tr class="marked">.*', page)[0])
    assert cells[0] == "0.25"
    assert cells[2:] == [f"{score['model'][name]:.1%}" for name in ("precision", "recall")]
    assert "At training" not in page
    assert "No column shows a clear shift" in page


@pytest.mark.parametrize(
    ("path", "message"),
    [("customers.csv", "overwrite"), ("churn.fastmlp", "overwrite"), ("new.csv", "a table's name")],
)
def test_evaluation_report_path_is_checked(classifier_summary, run_cli, path, message):
    assert message in run_cli(f"evaluate churn.fastmlp customers.csv --report {path}").error


def test_training_report_numbers_rows_as_read_and_omits_ignored_values(customers, run_train):
    latest_index = customers["day"].arg_max()  # This row is held out.
    customers[0, "spend"], customers[latest_index, "spend"] = None, 5000
    customers.with_columns(id="secret" + pl.col("id")).write_csv("t.csv")
    run_train("t.csv --target spend --ignore id,day,churn --report r.html")
    assert read_section("The worst rows")[0][:2] == [str(latest_index + 1), "5,000"]
    assert "secret" not in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "column", "subject"),
    [
        ("--target spend --ignore churn", "prediction", "prediction"),
        ("--target churn --ignore spend", "probability_left", "probability of 'left'"),
        ("--target churn --ignore spend --positive stayed", "probability_stayed", "of 'stayed'"),
    ],
)
def test_constraints_hold_for_the_positive_class(
    customers, run_train, run_cli, options, column, subject
):
    frame = customers.drop("day").with_columns(debt=pl.col("spend").sin())
    frame.write_csv("t.csv")
    assert run_train(f"t.csv {options} --increasing FEE --decreasing 6 -o m").status == 0
    for name, sign in {"fee": 1, "debt": -1}.items():
        frame[[0] * 50].with_columns(pl.Series(name, np.linspace(-5, 15, 50))).write_csv("new.csv")
        assert (sign * run_cli("predict m new.csv").frame[column].diff()).min() >= -1e-6
    constraints = run_cli("inspect m --json").json["constraints"]
    assert constraints == {"fee": "increasing", "debt": "decreasing"}
    assert f"{subject} is increasing in: 'fee'" in run_cli("inspect m").stdout


@pytest.mark.parametrize("constraints", [{"0": -1, "a": 0}, {1: -1}, np.array([0, -1])])
def test_inspect_shows_constraints_given_in_python(customers, run_cli, constraints):
    model = fastmlp.TabularRegressor(preset="plain", epochs=1, monotonic_cst=constraints)
    model.fit(
        customers.select(pl.col("fee").alias("a"), pl.col("spend").alias("0")), customers["fee"]
    ).save("m")
    assert run_cli("inspect m --json").json["constraints"] == {"0": "decreasing"}
