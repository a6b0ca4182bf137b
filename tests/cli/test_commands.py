"""`evaluate`, `inspect` and `export`, and users' text in all commands."""

import csv
import io
import os
import shlex
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import fastmlp


def test_evaluate_agrees_with_scikit_learn(classifier_summary, customers, run_cli):
    rows = customers[:100]
    rows.rename({"churn": "truth"}).write_csv("t.csv")
    assert "'churn' names no column" in run_cli("evaluate churn.fastmlp t.csv").error
    (score,) = run_cli("evaluate churn.fastmlp t.csv --target truth --threshold 0.3 --json").json[
        "scores"
    ]
    probabilities = fastmlp.load("churn.fastmlp").predict_proba(rows)[:, 0]
    actual, predicted = (rows["churn"] == "left").to_numpy(), probabilities >= 0.3
    assert score["model"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(actual, predicted),
            "auc": metrics.roc_auc_score(actual, probabilities),
            "precision": metrics.precision_score(actual, predicted),
            "recall": metrics.recall_score(actual, predicted),
            "log_loss": metrics.log_loss(actual, probabilities),
        },
        rel=1e-4,
    )
    assert "is optimistic" in run_cli("evaluate churn.fastmlp customers.csv").stderr


def test_undefined_metrics_are_null(classifier_summary, regressor_summary, customers, run_cli):
    customers[:1].write_csv("one.csv")
    assert (
        run_cli("evaluate churn.fastmlp one.csv --json").json["scores"][0]["model"]["auc"] is None
    )
    assert run_cli("evaluate spend.fastmlp one.csv --json").json["scores"][0]["model"]["r2"] is None


def test_inspect_describes_a_table(run_cli):
    Path("t.csv").write_text(
        "n;day;ok;word\n1,5;2024-01-01;true;a\n-200;2024-01-02;false;a\n2;;true;a\n"
    )
    assert run_cli("inspect t.csv --na -200 --json").json == {
        "rows": 3,
        "columns": [
            {"name": "n", "type": "number", "missing": 1, "mean": 1.75, "use": "number"},
            {"name": "day", "type": "date", "missing": 1, "mean": None, "use": "date"},
            {"name": "ok", "type": "boolean", "missing": 0, "mean": 2 / 3, "use": "number"},
            {"name": "word", "type": "text", "missing": 0, "mean": None, "use": "constant"},
        ],
    }
    assert run_cli("inspect t.csv").stdout.startswith("3 rows, 4 columns\n")


def test_inspect_describes_a_model(classifier_summary, run_cli):
    Path("churn.fastmlp").rename("model")
    model = run_cli("inspect model --json").json
    assert (model["targets"], model["classes"], model["rows"]) == (
        ["churn"],
        ["left", "stayed"],
        300,
    )
    assert model["scores"] == classifier_summary["scores"]
    assert "Score on 60 held-out rows" in run_cli("inspect model").stdout
    fastmlp.Network([2, 3, 1]).save("network")
    assert "1 network, 13 parameters" in run_cli("inspect network").stdout


def test_export_matches_the_python_api(run_train, run_cli, monkeypatch):
    run_train("--demo iris -o m")
    for name, write in {"m.onnx": "to_onnx", "m.h": "to_c"}.items():
        assert run_cli(f"export m -o {name}").status == 0
        exported = Path(name).read_bytes()
        getattr(fastmlp.load("m"), write)(name)
        assert exported == Path(name).read_bytes()
    assert ".onnx or .h" in run_cli("export m -o m.txt").error
    monkeypatch.setitem(sys.modules, "fastmlp.export.onnx.model", None)
    assert "fastmlp[onnx]" in run_cli("export m -o m.onnx").error


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.urls, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert not any(name.startswith("on") for name, _ in attributes)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_user_text_is_escaped_in_every_output(customers, run_train, run_cli):
    name, target = "[/bold]\x1b[2J$\\bad{$", "<script>alert(1)</script>"
    labels = {"left": "=1+1", "stayed": '"><img src=x onerror=alert(1)>{{ 7*7 }}'}
    level = "<script>alert(2)</script>"
    frame = customers.with_columns(
        pl.col("churn").replace(labels), pl.col("plan").replace("plus", level)
    )
    frame.rename({"fee": name, "churn": target}).write_csv("t.csv")
    train_result = run_train(f"t.csv --target {shlex.quote(target)} -o m --report r.html")
    results = [
        train_result,
        run_cli("inspect t.csv"),
        run_cli("inspect m"),
        run_cli("evaluate m t.csv --report e.html"),
    ]
    assert all(
        command_result.status == 0 and "\x1b" not in command_result.stdout + command_result.stderr
        for command_result in results
    )
    assert "[/bold]" in results[1].stdout

    for page in map(ReportParser, ["r.html", "e.html"]):
        assert "script" not in page.tags
        assert "\x1b" not in page.text
        assert all(url.startswith("data:image/svg+xml") for url in page.urls)
        assert all(text in page.text for text in (target, level, "$\\bad{$", *labels.values()))
    cells = {
        cell for row in csv.reader(io.StringIO(run_cli("predict m t.csv").stdout)) for cell in row
    }
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize(
    ("demo", "heading"),
    [("iris", "Where is it right and wrong?"), ("diabetes", "How large are the errors?")],
)
def test_report_contains_scores_and_columns(run_train, demo, heading):
    result, page = run_train(f"--demo {demo} --report r.html --json").json, ReportParser("r.html")
    (score,) = result["scores"]
    for metric_values in (score["model"], score["baseline"]):
        assert f"{metric_values.get('log_loss', metric_values.get('r2')):z.3f}" in page.text
    assert all(text in page.text for text in [heading, *(c["name"] for c in result["columns"])])
    assert len(page.urls) >= 2


def test_class_labels_are_escaped_in_the_legend(customers, run_train):
    labels = ["<script>a</script>", '"><img src=x onerror=alert(1)>', "\x1b[2J"]
    customers.with_columns(
        spend=np.take(labels, customers["fee"].to_numpy().astype(int) // 4)
    ).write_csv("t.csv")
    assert run_train("t.csv --target spend --report r.html").status == 0
    page = ReportParser("r.html")
    assert "script" not in page.tags
    assert "\x1b" not in page.text
    assert 'class="legend"' in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(("encoding", "expected"), [("", "δ".encode()), ("cp1252", rb"\u03b4")])
def test_redirected_output_is_utf_8_unless_an_encoding_is_set(encoding, expected):
    command = [sys.executable, "-X", "utf8=0", "-m", "fastmlp", "trace", "--layers", "1,1"]
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    if os.name != "nt":  # Windows defaults to a legacy code page. The C locale selects ASCII.
        environment["LC_ALL"] = "C"
    output = subprocess.check_output([*command, "--input", "1", "--expected", "1"], env=environment)
    assert expected in output


def test_non_ascii_paths_and_names_work_in_every_command(customers, run_train, run_cli):
    directory = Path("Données 東京 [1] #50%")
    directory.mkdir()
    frame = customers.rename({"churn": "ответ", "fee": "größe"})
    frame.write_excel(directory / "顧客.xlsx")
    frame.write_parquet(directory / "顧客.parquet")
    model = f"'{directory}/модель.fastmlp'"
    assert run_train(f"'{directory}/顧客.xlsx' --target ответ -o {model}").status == 0
    assert run_cli(f"evaluate {model} '{directory}/顧客.parquet'").stdout.count("ответ") == 1
    assert run_cli(f"export {model} -o '{directory}/модель.onnx'").status == 0
    assert run_cli(f"predict {model} '{directory}/顧客.xlsx' -o '{directory}/予測.csv'").status == 0
    predictions = pl.read_csv((directory / "予測.csv").read_bytes())["prediction"]
    assert (predictions == frame["ответ"]).mean() > 0.8
