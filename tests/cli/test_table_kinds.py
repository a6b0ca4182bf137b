"""Train and then predict with text, vectors, several files, weights and losses."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_tweedie_deviance

import fastmlp
from fastmlp.tables import streaming


@pytest.fixture(params=["in memory", "streamed"])
def is_streamed(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(streaming, "get_usable_memory", lambda: 0)
        monkeypatch.setattr(streaming, "BLOCK_BYTES", 2**12)
    return request.param == "streamed"


@pytest.fixture
def policies(run_cli):
    """Claim rates, in policies.csv. Rows with a short exposure have four times the rate."""
    rng = np.random.default_rng(0)
    risk, exposure = rng.uniform(-1, 1, 1500).round(5), rng.choice([0.25, 4.0], 1500)
    claims = rng.poisson(exposure * np.exp(risk) * np.where(exposure < 1, 4, 1))
    frame = pl.DataFrame({"risk": risk, "exposure": exposure, "rate": claims / exposure})
    frame.write_csv("policies.csv")
    return frame


def test_text_is_the_only_input(run_cli):
    rng = np.random.default_rng(0)
    labels, words = rng.choice(["good", "bad"], 400), [f"word{index}" for index in range(50)]
    reviews = [" ".join([*rng.choice(words, 5), label]) for label in labels]
    frame = pl.DataFrame({"review": reviews, "y": labels}).with_row_index("id")
    frame.write_csv("t.csv")
    result = run_cli("train t.csv --target y --effort fast -o m --report r.html --json")
    assert [column["use"] for column in result.json["columns"]] == ["identifier", "text"]
    assert result.json["scores"][0]["model"]["accuracy"] > 0.9
    assert "Used as text: 'review'" in result.stderr
    assert result.stderr.count("'id'") == 1
    assert "Used as text" in Path("r.html").read_text("utf-8")
    assert (run_cli("predict m t.csv").frame["prediction"] == frame["y"]).mean() > 0.9


def test_table_without_a_usable_column_is_refused(run_cli):
    codes = [f"A{index}" for index in range(50)]
    pl.DataFrame({"code": codes, "unit": "kg", "y": np.arange(50) % 2}).write_csv("t.csv")
    assert run_cli("train t.csv --target y").error == (
        "Error: No column is of use for prediction. Left out as identifier: 'code'. "
        "Left out as constant: 'unit'."
    )


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_list_column_is_a_vector(run_cli, is_streamed, suffix):
    vectors = np.random.default_rng(0).normal(size=(400, 3)).round(3)
    cells = [None, *vectors[1:].tolist()]
    frame = pl.DataFrame({"embedding": cells, "y": vectors[:, 0] - vectors[:, 2]})
    frame.cast({"embedding": pl.Array(pl.Float32, 3)}).write_parquet("t.parquet")
    frame.write_ndjson("t.jsonl")
    frame.with_columns(embedding=pl.Series([cell and str(cell) for cell in cells])).write_csv(
        "t.csv"
    )
    result = run_cli(f"train t.{suffix} --target y --effort fast -o m --report r.html")
    assert "Used as vectors: 'embedding'" in result.stderr
    assert "Used as a vector" in Path("r.html").read_text("utf-8")
    for name in ("t.parquet", "t.jsonl", "t.csv"):
        predicted = run_cli(f"predict m {name} --keep embedding").frame
        assert predicted["embedding"][1] == str(cells[1])
        assert (predicted["prediction"] - frame["y"]).abs().mean() < 0.4
    pl.DataFrame({"embedding": [[1.0, 2.0, 3.0], [1.0]]}).write_parquet("short.parquet")
    assert "list of 3" in run_cli("predict m short.parquet").error
    assert "'embedding' holds lists" in run_cli("train t.parquet --target embedding").error


def test_two_files_train_like_their_concatenation(customers, run_train, run_cli, is_streamed):
    customers.head(120).write_csv("a.csv")
    customers.tail(180).select(reversed(customers.columns)).write_parquet("b.parquet")
    result = run_train("a.csv b.parquet --target churn -o two --json")
    assert (result.json["source"], result.json["rows"]) == ("a.csv, b.parquet", 300)
    assert ("will be streamed" in result.stderr) == is_streamed
    assert run_train("customers.csv --target churn -o one").status == 0
    two, one = (run_cli(f"predict {name} customers.csv").frame for name in ("two", "one"))
    assert (two["prediction"] == one["prediction"]).mean() > 0.95
    assert is_streamed or two.equals(one)
    assert "overwrite the input" in run_train("a.csv b.parquet --target churn -o b.parquet").error
    customers.drop("fee").write_csv("c.csv")
    assert "lacks 'fee'" in run_train("a.csv c.csv --target churn").error


@pytest.mark.parametrize(("value", "message"), [(None, "missing in 1 of"), (-2, "holds -2")])
def test_invalid_weight_is_refused(policies, run_train, value, message):
    policies[7, "exposure"] = value
    policies.write_csv("t.csv")
    assert message in run_train("t.csv --target rate --weight exposure").error


def test_poisson_rate_is_weighted_by_exposure(policies, run_cli, is_streamed):
    options = "--loss poisson --weight exposure --effort fast -o m --report r.html --json"
    result = run_cli(f"train policies.csv --target rate {options}")
    (score,) = result.json["scores"]
    assert score["model"]["deviance"] < score["baseline"]["deviance"]
    assert score["model"]["total_ratio"] == pytest.approx(1, abs=0.15)
    assert result.json["held_out"]["how"].endswith("weighted by 'exposure'")
    assert "Used as weights: 'exposure'" in result.stderr
    assert "Sample weights" in Path("r.html").read_text("utf-8")

    policies.select("risk", "rate").write_csv("new.csv")
    rates = run_cli("predict m new.csv").frame["prediction"]
    ratio = rates.dot(policies["exposure"]) / policies["rate"].dot(policies["exposure"])
    assert rates.min() > 0
    assert ratio == pytest.approx(1, abs=0.1)  # It is 2.1 without the weights.
    (score,) = run_cli("evaluate m policies.csv --json").json["scores"]
    assert score["model"]["total_ratio"] == pytest.approx(ratio, rel=1e-4)
    assert "unweighted" in run_cli("evaluate m new.csv").stderr


@pytest.mark.parametrize(("options", "power"), [("gamma", 2), ("tweedie --power 1.2", 1.2)])
def test_evaluate_reports_the_trained_deviance(policies, run_train, run_cli, options, power):
    policies.with_columns(pl.col("rate") + 1).write_csv("t.csv")
    assert "Deviance" in run_train(f"t.csv --target rate --loss {options} -o m").stdout
    predicted = run_cli("predict m t.csv").frame["prediction"]
    expected = mean_tweedie_deviance(policies["rate"] + 1, predicted, power=power)
    (score,) = run_cli("evaluate m t.csv --json").json["scores"]
    assert score["model"]["deviance"] == pytest.approx(expected, rel=1e-4)


def test_loss_implies_regression(policies, run_train):
    policies.with_columns(rate=(pl.col("rate") > 1).cast(int)).write_csv("t.csv")
    result = run_train("t.csv --target rate --loss absolute_error --json").json
    assert result["task"] == "regression"


def test_weights_shift_class_probabilities(run_train, run_cli, is_streamed):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    pl.DataFrame({"x": rng.random(600).round(5), "w": 1 + 8 * y, "y": y}).write_csv("t.csv")
    (score,) = run_train("t.csv --target y --weight w -o m --json").json["scores"]
    assert score["baseline"]["accuracy"] == pytest.approx(0.9, abs=0.03)
    assert run_cli("predict m t.csv").frame["probability_1"].mean() == pytest.approx(0.9, abs=0.07)


def test_fit_takes_a_list_of_paths(policies):
    policies.head(700).write_csv("a.csv")
    policies.tail(800).write_csv("b.csv")
    two, one = (
        fastmlp.TabularRegressor(preset="plain", epochs=2, random_state=0).fit(source, "rate")
        for source in (["a.csv", Path("b.csv")], "policies.csv")
    )
    np.testing.assert_array_equal(two.predict(policies), one.predict(policies))


def test_rows_of_weight_zero_do_not_count(run_cli, is_streamed):
    rng = np.random.default_rng(0)
    x, weights = rng.random(3000).round(5), (rng.random(3000) < 0.1).astype(int)
    pl.DataFrame({"x": x, "w": weights, "y": np.where(weights, x, -x)}).write_csv("t.csv")
    (score,) = run_cli("train t.csv --target y --weight w --effort fast --json").json["scores"]
    assert score["model"]["r2"] > 0.9
