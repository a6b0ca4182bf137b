"""A model file holds no value of a column that was left out, and no value of only a few rows."""

import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fastmlp import TabularRegressor, load

RELEASED = Path(__file__).parents[1] / "storage" / "release_0_1_0"


@pytest.fixture
def visits(run_cli):
    rng, rows = np.random.default_rng(0), range(1000)
    x = rng.normal(size=1000)
    frame = pl.DataFrame(
        {
            "patient": [f"secret-patient-{row % 50}" for row in rows],
            "email": [f"secret-{row % 100}@example.com" for row in rows],
            "note": [f"secret note {row % 20}" for row in rows],
            "phone": [5550100 + row % 30 for row in rows],
            "remark": [f"secret remark {row}" if row < 12 else None for row in rows],
            "town": [f"secret-town-{row // 4}" if row < 8 else "Oslo" for row in rows],
            "x": x,
            "y": x + rng.normal(size=1000),
        }
    )
    frame.write_csv("visits.csv")
    return frame


def test_cli_model_stores_no_personal_value(visits, run_train, run_cli):
    assert (
        run_train("visits.csv --target y --ignore note,email,phone --group patient -o m").status
        == 0
    )
    assert run_cli("export m -o m.onnx").status == 0
    for content in (Path("m").read_bytes(), Path("m.onnx").read_bytes(), pickle.dumps(load("m"))):
        assert b"Oslo" in content
        assert b"secret" not in content
        assert b"55501" not in content


def test_python_model_stores_no_rare_value(visits):
    model = TabularRegressor(epochs=2).fit(visits.select("remark", "town", "x"), visits["y"])
    assert [column.categories for column in model.columns_] == [(), ("Oslo",), ()]
    assert b"secret" not in pickle.dumps(model)


@pytest.mark.parametrize("name", ["cli_cost.fastmlp", "cli_cost.pickle"])
def test_migration_drops_values_of_ignored_columns(name, tmp_path):
    path = RELEASED / name
    assert b"person7@example.com" in path.read_bytes()
    model = load(path) if path.suffix == ".fastmlp" else pickle.loads(path.read_bytes())
    model.save(tmp_path / "m")
    for content in ((tmp_path / "m").read_bytes(), pickle.dumps(model)):
        assert b"example.com" not in content
        assert b"patient-" not in content
