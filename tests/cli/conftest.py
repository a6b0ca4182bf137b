import io
import json
import shlex
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from fastmlp.cli import main


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout, parse_constant=pytest.fail)

    @property
    def frame(self):
        assert self.status == 0, self.stderr
        return pl.read_csv(io.StringIO(self.stdout))

    @property
    def error(self):
        """The error message, which must be a single line."""
        assert self.status != 0
        assert not self.stdout
        *previous_lines, line = self.stderr.splitlines()
        assert line.startswith("Error: ")
        assert not any(
            previous_line.startswith(("Error", "Traceback")) for previous_line in previous_lines
        )
        assert "Unexpected" not in line
        return line


@pytest.fixture
def run_cli(capfd, tmp_path, monkeypatch):
    """Run a command line in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_cli(line):
        capfd.readouterr()
        return CommandResult(main(shlex.split(line)), *capfd.readouterr())

    return run_cli


@pytest.fixture
def run_train(run_cli):
    """Train a small network quickly."""
    return lambda line: run_cli(
        f"train --preset plain --hidden 16 --epochs 40 --learning-rate 0.02 {line}"
    )


@pytest.fixture
def customers(run_cli):
    """A table in which `churn` and `spend` follow from `fee` and `plan`. It is in customers.csv."""
    rng = np.random.default_rng(0)
    fee, plan = rng.uniform(0, 10, 300).round(3), rng.choice(["basic", "plus"], 300)
    signal = fee + 3 * (plan == "plus")
    frame = pl.DataFrame(
        {
            "id": [f"{number:04}" for number in range(300)],
            "day": [date(2024, 1, 1) + timedelta(int(days)) for days in rng.permutation(300)],
            "fee": fee,
            "plan": plan,
            "churn": np.where(signal + rng.normal(0, 1, 300) > 8, "left", "stayed"),
            "spend": (10 * signal + rng.normal(0, 5, 300)).round(2),
        }
    )
    frame.write_csv("customers.csv")
    return frame


@pytest.fixture
def classifier_summary(customers, run_train):
    return run_train("customers.csv --target churn --ignore spend,day -o churn.fastmlp --json").json


@pytest.fixture
def regressor_summary(customers, run_train):
    return run_train("customers.csv --target spend --ignore churn,day -o spend.fastmlp --json").json
