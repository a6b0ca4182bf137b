import os
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fastmlp
from fastmlp.estimators.tabular import ensemble
from fastmlp.estimators.tabular.base import BaseTabular


@pytest.fixture
def fit_calls(monkeypatch):
    """Record the estimator and the rows of each fit."""
    calls, fit = [], BaseTabular.fit

    def record_fit(self, X, y, **keywords):
        calls.append((self, X.frame))
        return fit(self, X, y, **keywords)

    monkeypatch.setattr(BaseTabular, "fit", record_fit)
    return calls


def test_digits_are_learned_by_the_ensemble(run_cli):
    (score,) = run_cli("train --demo digits --effort fast --json").json["scores"]
    assert score["model"]["accuracy"] > 0.93
    assert score["baseline"]["accuracy"] == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("name", ["iris", "wine", "breast-cancer", "diabetes"])
def test_other_demos_beat_the_baseline(run_train, name):
    (score,) = run_train(f"--demo {name} --json").json["scores"]
    error = "rmse" if name == "diabetes" else "log_loss"
    assert score["model"][error] < score["baseline"][error]


def test_without_output_nothing_is_saved_or_trained_twice(customers, run_train, fit_calls):
    _, stdout, stderr = run_train("customers.csv --target CHURN")
    assert "Score on 60 held-out rows, the latest by 'day'" in stdout
    assert all(word in stdout for word in ("Accuracy", "AUC", "Precision", "Recall", "Baseline"))
    assert "Task: classification of 'churn'" in stderr
    assert "Left out as identifier: 'id'" in stderr
    assert "-o model.fastmlp" in stderr
    assert os.listdir() == ["customers.csv"]
    assert len(fit_calls) == 1


@pytest.mark.filterwarnings("ignore:Column .day.")
def test_score_uses_latest_rows_and_saved_model_uses_all(customers, run_train, fit_calls):
    (score,) = run_train("customers.csv --target spend -o m --json").json["scores"]
    (scored_estimator, training_rows), (_, all_rows) = fit_calls
    later_rows = customers.filter(pl.col("day") > training_rows["day"].max())
    assert (len(training_rows), len(later_rows), len(all_rows)) == (240, 60, 300)
    errors = scored_estimator.predict(later_rows) - later_rows["spend"].to_numpy()
    assert score["model"]["mae"] == pytest.approx(abs(errors).mean())
    assert score["baseline_predicts"] == pytest.approx(
        customers.join(training_rows, on="day")["spend"].mean()
    )
    assert fastmlp.load("m").hidden_layer_sizes == [16]


def test_duplicated_noise_scores_near_chance(run_cli):
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(rng.normal(size=(200, 8))).with_columns(y=rng.integers(2, size=200))
    pl.concat([noise] * 5).with_row_index("id").write_csv("noise.csv")
    (score,) = run_cli("train noise.csv --target y --effort fast --json").json["scores"]
    assert score["model"]["accuracy"] < 0.7


def test_time_limit_is_shared_by_both_fits(customers, run_train, fit_calls):
    assert run_train("customers.csv --target spend --time-limit 1000 -o m").status == 0
    first, second = (estimator.time_limit for estimator, _ in fit_calls)
    assert first < 500 < second < 1000


def test_several_targets_get_a_score_each(customers, run_train, run_cli):
    scores = run_train("customers.csv --target spend --target fee -o m --json").json["scores"]
    assert [score["target"] for score in scores] == ["spend", "fee"]
    columns = run_cli("predict m customers.csv --interval 0.8").frame.columns
    assert columns[1:5] == ["prediction_spend", "lower_spend", "upper_spend", "prediction_fee"]


def test_options_assign_column_roles(customers, run_train):
    customers.with_columns(store=pl.int_range(300) % 20, zone=pl.int_range(300) % 3).write_csv(
        "t.csv"
    )
    command_line = (
        "t.csv --target churn --group store --categorical zone --time none --positive stayed"
    )
    result = run_train(f"{command_line} --json").json
    uses = {column["name"]: column["use"] for column in result["columns"]}
    assert (uses["store"], uses["zone"]) == ("ignored", "category")
    assert result["held_out"]["how"] == "chosen at random, keeping each 'store' whole"
    assert result["scores"][0]["positive"] == "stayed"


def test_missing_targets_and_leakage_are_reported(customers, run_train):
    customers.with_columns(
        refund=pl.when(pl.col("churn") == "left").then("fee"),
        churn=pl.when(pl.int_range(300) >= 7).then("churn"),
    ).write_csv("t.csv")
    command_result = run_train("t.csv --target churn --json")
    assert (command_result.json["rows"], command_result.json["rows_without_target"]) == (293, 7)
    assert "Left out 7 of 300 rows" in command_result.stderr
    assert "from 'refund' alone" in command_result.stderr


def test_tiny_table_trains_without_a_score(run_train, run_cli):
    Path("xor.csv").write_text("a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    assert "only 4" in run_train("xor.csv --target y").error
    assert run_train("xor.csv --target y -o m --json").json["scores"] == []
    assert len(run_cli("predict m xor.csv").frame) == 4


def test_class_absent_from_training_counts_as_an_error(customers, run_train):
    later_rows = pl.col("day").rank() > 280
    customers.with_columns(
        churn=pl.when(later_rows).then(pl.lit("new")).otherwise("churn")
    ).write_csv("t.csv")
    command_result = run_train("t.csv --target churn --report r.html --json")
    assert command_result.json["scores"][0]["model"]["accuracy"] <= 40 / 60
    assert "never saw 1 of the labels" in command_result.stderr


def test_sigint_saves_no_model(customers, run_cli, monkeypatch):
    wait = ensemble.wait

    def interrupt_wait(futures, **keywords):
        signal.raise_signal(signal.SIGINT)
        return wait(futures, **keywords)

    monkeypatch.setattr(ensemble, "wait", interrupt_wait)
    status, stdout, stderr = run_cli(
        "train customers.csv --target churn --preset plain --epochs 2000 -o m"
    )
    assert (status, stdout, stderr.splitlines()[-1]) == (130, "", "Interrupted.")
    assert os.listdir() == ["customers.csv"]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("", "Give one table"),
        ("customers.csv --demo iris", "Give one table"),
        ("customers.csv", "--target"),
        ("nowhere.csv --target churn", "nowhere.csv"),
        ("customers.csv --target chrun", "Did you mean 'churn'?"),
        ("customers.csv --target 0", "from 1: the first is 'id'"),
        ("customers.csv --target id", "hardly repeats"),
        ("customers.csv --target day", "holds dates"),
        ("customers.csv --target churn --ignore churn", "is a target"),
        ("customers.csv --target churn --ignore day,fee,plan,spend", "No column is of use"),
        ("customers.csv --target churn --task regression", "holds text"),
        ("customers.csv --target churn --target fee", "holds text"),
        ("customers.csv --target churn --positive gone", "neither 'left' nor 'stayed'"),
        ("customers.csv --target spend --positive 1", "two classes"),
        ("customers.csv --target churn --time plan", "time order"),
        ("customers.csv --target spend --weight spend", "is a target"),
        ("customers.csv --target spend --weight plan", "--weight 'plan' needs a number"),
        ("customers.csv --target spend --loss gamma --task classification", "for a regression"),
        ("customers.csv --target spend --power 1.5", "needs --loss tweedie"),
        ("customers.csv --target spend --loss tweedie --power 2", "below 2"),
        ("customers.csv --target churn --hidden 4,x", "whole numbers"),
        ("customers.csv --target churn --hidden 0", "1 unit or more"),
        ("customers.csv --target churn --activation tan", "tanh"),
        ("customers.csv --target spend --solver lm", "'sgd', 'adam', 'adamw', 'lbfgs'."),
        ("customers.csv --target spend --increasing fe", "Did you mean 'fee'?"),
        ("customers.csv --target spend --increasing spend", "is a target"),
        ("customers.csv --target spend --increasing fee --decreasing Fee", "is both"),
        ("customers.csv --target spend --decreasing plan", "not as 'category'"),
        ("customers.csv --target spend --increasing fee --ignore fee", "not as 'ignored'"),
        ("customers.csv --target spend --increasing fee --activation silu", "--activation silu"),
        ("--demo iris --increasing 1", "has 3 classes"),
        ("customers.csv --target churn --time-limit nan", "above 0"),
        ("customers.csv --target churn --effort hard", "balanced"),
        ("customers.csv --target churn --epoch 3", "--epochs"),
        ("customers.csv --target churn -o missing/m", "no directory"),
        ("customers.csv --target churn -o .", "directory"),
        ("customers.csv --target churn -o ./customers.csv", "overwrite the input"),
        ("customers.csv --target churn -o other.csv", "a table's name"),
        ("customers.csv --target churn -o m --report m", "overwrite the file for -o"),
    ],
)
def test_invalid_arguments_are_rejected_before_training(
    customers, run_train, fit_calls, command_line, message
):
    assert message in run_train(command_line).error
    assert not fit_calls


def test_wildcards_are_expanded_without_a_shell(customers, run_train):
    os.mkdir("sales [1]")
    for name in ("jan.csv", "feb.csv", "~$jan.csv", "jan.txt"):
        customers.write_csv(f"sales [1]/{name}")
    assert "Read 600 rows" in run_train("'sales [1]/*.csv' --target churn").stderr
    assert "*.tsv: Cannot open it" in run_train("'sales [1]/*.tsv' --target churn").error
