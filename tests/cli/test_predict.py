import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fastmlp
from fastmlp.serving import loaded_model
from fastmlp.tables.reading import read_table


def test_predict_matches_python_and_includes_identifiers(classifier_summary, customers, run_cli):
    customers.drop("churn").select(reversed(customers.columns[:4])).write_csv("new.csv")
    command_result, model = run_cli("predict churn.fastmlp new.csv"), fastmlp.load("churn.fastmlp")
    assert command_result.stdout.startswith(
        "id,prediction,probability_left,probability_stayed\n0000,"
    )
    assert command_result.frame["prediction"].to_list() == model.predict(customers).tolist()
    assert_allclose(command_result.frame[:, 2:], model.predict_proba(customers), atol=1e-6)


@pytest.mark.parametrize(("option", "label"), [("", "left"), ("--positive stayed", "stayed")])
def test_threshold_applies_to_the_positive_class(classifier_summary, run_cli, option, label):
    frame = run_cli(f"predict churn.fastmlp customers.csv --threshold 0.1 {option}").frame
    assert (frame["prediction"] == label).equals(frame[f"probability_{label}"] >= 0.1)


def test_intervals_and_kept_columns(regressor_summary, run_cli):
    frame = run_cli("predict spend.fastmlp customers.csv --interval 0.9 --keep spend").frame
    assert frame.columns == ["id", "spend", "prediction", "lower", "upper"]
    assert 0.8 < frame["spend"].is_between(frame["lower"], frame["upper"]).mean() < 0.99


def test_quantiles_match_python(customers, run_train, run_cli):
    run_train("customers.csv --target spend,fee --ignore day,churn -o m")
    frame = run_cli("predict m customers.csv --quantiles 0.9,0.125,0.9 --interval 0.5").frame
    names = ["prediction", "lower", "upper", "quantile_0.125", "quantile_0.9"]
    assert frame.columns[1:] == [f"{name}_{each}" for each in ("spend", "fee") for name in names]
    expected = fastmlp.load("m").predict_quantiles(customers, [0.125, 0.9])
    assert_allclose(frame.select("^quantile.*$"), expected.reshape(300, 4), atol=1e-3)
    for levels, message in {
        "0.5,1": "not 1.",
        "nan": "not nan",
        ",": "at least",
        "a": "numbers",
    }.items():
        assert message in run_cli(f"predict m customers.csv --quantiles {levels}").error


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_output_formats_round_trip(regressor_summary, run_cli, name):
    assert run_cli(f"predict spend.fastmlp customers.csv -o {name} --json").json["rows"] == 300
    records = run_cli("predict spend.fastmlp customers.csv --json").json["predictions"]
    written = read_table(name)
    assert written["id"].to_list() == [record["id"] for record in records]
    assert_allclose(written["prediction"], [record["prediction"] for record in records])


def test_batches_preserve_row_order_and_report_drift_once(
    regressor_summary, customers, run_cli, monkeypatch
):
    customers.with_columns(pl.col("fee") * 2).write_csv("new.csv")
    single_batch = run_cli("predict spend.fastmlp new.csv").frame
    read_small_batches = functools.partial(loaded_model.read_batches, block_bytes=2000)
    monkeypatch.setattr(loaded_model, "read_batches", read_small_batches)
    command_result = run_cli("predict spend.fastmlp new.csv")
    assert command_result.frame["id"].equals(single_batch["id"])
    assert_allclose(command_result.frame["prediction"], single_batch["prediction"], rtol=1e-5)
    assert command_result.stderr.count("Column 'fee'") == 1


def test_numeric_identifiers_are_written_verbatim(customers, run_train, run_cli):
    customers.with_columns(id=pl.int_range(300)).write_csv("t.csv")
    run_train("t.csv --target spend --ignore day,churn -o m")
    Path("new.csv").write_text("id,fee,plan\n007,1,plus\nA-1,2,plus\n")
    assert run_cli("predict m new.csv").frame["id"].to_list() == ["007", "A-1"]
    assert run_cli("predict m t.csv --json").json["predictions"][5]["id"] == 5


def test_kept_input_is_written_as_typed(regressor_summary, run_cli):
    Path("new.csv").write_text("fee,plan\n2.50,plus\n3,basic\n1e0,plus\n")
    lines = run_cli("predict spend.fastmlp new.csv --keep fee").stdout.splitlines()
    assert [command_line.split(",")[0] for command_line in lines] == ["fee", "2.50", "3", "1e0"]
    records = run_cli("predict spend.fastmlp new.csv --keep fee --json").json["predictions"]
    assert [record["fee"] for record in records] == [2.5, 3, 1]


def test_trained_level_is_never_a_total_row(run_train, run_cli):
    rows = (f"{brand},{n},{n}\n" for n in range(30) for brand in ("Shell", "BP", "Total"))
    Path("t.csv").write_text("brand,x,y\n" + "".join(rows))
    run_train("t.csv --target y -o m")
    for label, row_count in {"Total": 4, "Sum": 3}.items():
        Path("new.csv").write_text(f"brand,x\nShell,1\nBP,2\nBP,3\n{label},6\n")
        assert len(run_cli("predict m new.csv").frame) == row_count


@pytest.mark.parametrize("class_name", ["TabularClassifier", "TabularRegressor"])
def test_tabular_models_saved_from_python(customers, run_cli, class_name):
    X, y = customers[:, :4], customers["churn" if class_name == "TabularClassifier" else "spend"]
    model = getattr(fastmlp, class_name)(epochs=5, random_state=0).fit(X, y)
    model.save("m")
    frame = run_cli("predict m customers.csv").frame
    assert frame.columns[:2] == ["id", "prediction"]
    assert frame["prediction"].to_list() == pytest.approx(model.predict(X).tolist(), abs=1e-3)
    assert "--target" in run_cli("evaluate m customers.csv").error
    metrics = run_cli(f"evaluate m customers.csv --target {y.name} --json").json["scores"][0][
        "model"
    ]
    assert metrics.get("accuracy", metrics.get("r2")) == pytest.approx(model.score(X, y))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mlp_columns_match_by_name_or_position(customers, run_cli):
    X, y = (
        customers.select("spend", "fee"),
        (customers["churn"] == "left").cast(pl.Float64).to_numpy(),
    )
    named_model = fastmlp.MLPRegressor(max_iter=3).fit(X, y)
    named_model.save("named")
    assert_allclose(
        run_cli("predict named customers.csv").frame["prediction"], named_model.predict(X)
    )

    positional_model = fastmlp.MLPClassifier(max_iter=3).fit(X.to_numpy(), y)
    positional_model.save("plain")
    X.with_columns(y=y.astype(int)).write_csv("t.csv")
    assert "--keep" in run_cli("predict plain t.csv").error
    frame = run_cli("predict plain t.csv --keep y").frame
    assert_allclose(frame[:, 2:], positional_model.predict_proba(X.to_numpy()), atol=1e-6)
    (score,) = run_cli("evaluate plain t.csv --target y --json").json["scores"]
    assert score["model"]["accuracy"] == positional_model.score(X.to_numpy(), y)

    label_matrix = np.column_stack([y, 1 - y]).astype(int)
    multilabel = fastmlp.MLPClassifier(max_iter=3).fit(X, label_matrix)
    multilabel.save("both")
    X.with_columns(a=label_matrix[:, 0], b=label_matrix[:, 1]).write_csv("t.csv")
    assert_allclose(run_cli("predict both t.csv").frame[:, :2], multilabel.predict(X))
    scores = run_cli("evaluate both t.csv --target a --target b --json").json["scores"]
    accuracies = (multilabel.predict(X) == label_matrix).mean(axis=0)
    assert_allclose([score["model"]["accuracy"] for score in scores], accuracies)


def test_saved_network_predicts_and_is_traced(run_cli):
    network = fastmlp.Network([2, 3, 2], random_state=0)
    network.save("n")
    Path("t.csv").write_text("1,0\n0.5,2\n")
    assert_allclose(run_cli("predict n t.csv").frame, network.forward([[1, 0], [0.5, 2]]))
    Path("t.csv").write_text("a,b\n1,0\n0.5,\n")
    assert "'b' has missing values" in run_cli("predict n t.csv").error
    network.step([[1, 0]], [[0, 1]], learning_rate=0.5)
    cost = run_cli("trace --model n --input 1,0 --expected 0,1 --json").json["final_cost"]
    assert cost == pytest.approx(network.cost([[1, 0]], [[0, 1]]))


def test_commands_skip_slow_imports(classifier_summary):
    def list_imported_modules(*arguments):
        script = "import sys, fastmlp.cli as c; assert c.main() == 0; print(*sys.modules)"
        output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
        return set(output.splitlines()[-1].split())

    slow_imports = {"sklearn", "scipy", "pandas", "numba", "matplotlib"}
    assert not slow_imports & list_imported_modules("predict", "churn.fastmlp", "customers.csv")
    assert not (slow_imports | {"numpy", "polars", "rich"}) & list_imported_modules("--help")
    assert "matplotlib" not in list_imported_modules("train", "--demo", "iris", "--effort", "fast")


def test_broken_pipe_exits_with_status_141(classifier_summary):
    command = [sys.executable, "-m", "fastmlp", "predict", "churn.fastmlp", "-"]
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open("customers.csv") as table, open(write_descriptor) as closed_pipe:
        process = subprocess.run(command, stdin=table, stdout=closed_pipe, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (141, b"")


def test_invalid_arguments_modify_no_file(classifier_summary, customers, run_cli):
    customers.rename({"fee": "fees"}).write_csv("new.csv")
    os.link("customers.csv", "alias.csv")
    Path("out.csv").write_text("original")
    original_contents = {path: path.read_bytes() for path in Path().iterdir()}
    for command_line, message in {
        "churn.fastmlp new.csv -o out.csv": "'fee'. Did you mean 'fees'?",
        "churn.fastmlp customers.csv -o alias.csv": "overwrite the input",
        "churn.fastmlp customers.csv -o churn.fastmlp": "overwrite the input",
        "churn.fastmlp customers.csv -o out.pdf": ".parquet",
        "churn.fastmlp customers.csv --interval 0.9": "regression",
        "churn.fastmlp customers.csv --quantiles 0.9": "regression",
        "churn.fastmlp customers.csv --threshold 2": "--threshold",
        "churn.fastmlp customers.csv --threshold nan": "--threshold",
        "churn.fastmlp .": "directory",
        "customers.csv churn.fastmlp": "not a fastmlp model",
        "nowhere customers.csv": "nowhere: No such file",
    }.items():
        assert message in run_cli(f"predict {command_line}").error
    assert original_contents == {path: path.read_bytes() for path in Path().iterdir()}


def test_control_characters_are_escaped_only_on_a_terminal(
    customers, run_train, run_cli, monkeypatch
):
    customers.with_columns(pl.col("churn").replace("left", "\x1b[2J")).write_csv("t.csv")
    run_train("t.csv --target churn -o m.fastmlp")
    piped = run_cli("predict m.fastmlp t.csv").stdout
    assert "\x1b[2J" in piped
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run_cli("predict m.fastmlp t.csv").stdout == piped.replace("\x1b", "\\x1b")
