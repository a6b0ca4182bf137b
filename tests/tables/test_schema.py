import json
import subprocess
import sys
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from fastmlp.tables.frames import wrap_frame
from fastmlp.tables.schema import Schema

TABLE = pa.table(
    {
        "id": ["secret-1", "secret-2", "secret-3", "secret-4"],
        "count": [1, None, 3, 4],
        "price": [Decimal("1.5"), None, Decimal("2.5"), Decimal("0.5")],
        "member": [True, None, False, True],
        "town": ["Rome", None, "Oslo", "Rome"],
        "size": pa.array(["S", None, "L", "L"]).dictionary_encode(),
        "day": [date(1970, 1, 2), None, date(1970, 1, 3), date(1970, 1, 1)],
        "wait": [timedelta(minutes=1), None, timedelta(0), timedelta(seconds=0.5)],
        "opens": [time(1), None, time(0, 1), time(0, 0, 1)],
    }
)
MATRIX = [
    [1, 1.5, 1, 2, 3, 86_400, 60, 3600],
    [nan, nan, nan, 1, 1, nan, nan, nan],
    [3, 2.5, 0, 3, 2, 172_800, 0, 60],
    [4, 0.5, 1, 2, 2, 0, 0.5, 1],
]
FORMS = {
    "arrow": TABLE,
    "polars": pl.from_arrow(TABLE),
    "pandas": TABLE.to_pandas(),
    "nullable": TABLE.to_pandas().convert_dtypes(),
    "pandas on arrow": TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "objects": TABLE.to_pandas().astype(object),
}
TRAINING_ROWS = [0, 1, 2, 3] * 2  # A level must repeat.
SCHEMA = Schema.infer(TABLE.take(TRAINING_ROWS), ignore="id")


@pytest.mark.parametrize("form", FORMS)
def test_every_library_gives_the_same_schema_and_matrix(form):
    assert Schema.infer(wrap_frame(FORMS[form])[np.array(TRAINING_ROWS)], ignore="id") == SCHEMA
    assert_array_equal(SCHEMA.transform(FORMS[form]), MATRIX)


def test_features_reference_their_columns():
    assert [feature.column for feature in SCHEMA.features] == list(range(1, 9))
    assert [feature.levels for feature in SCHEMA.features] == [0, 0, 0, 4, 4, 0, 0, 0]


def test_columns_match_by_name_and_arrays_by_position():
    X = FORMS["pandas"]
    assert_array_equal(SCHEMA.transform(X.iloc[:, :0:-1].assign(extra=np.inf)), MATRIX)
    assert_array_equal(SCHEMA.transform(X.to_numpy()), MATRIX)
    assert_array_equal(Schema.infer(X.to_numpy()[TRAINING_ROWS], ignore=[0]).transform(X), MATRIX)
    with pytest.raises(ValueError, match=r"trained on: 'town'\. Did you mean 'Town'"):
        SCHEMA.transform(X.rename(columns={"town": "Town"}))
    with pytest.raises(ValueError, match="X has 1 features, but fastmlp is expecting 9 features"):
        SCHEMA.transform(np.ones((2, 1)))


def test_every_type_parses_from_text():
    text = FORMS["polars"].with_columns(pl.col("wait").dt.total_milliseconds() / 1000)
    assert_array_equal(SCHEMA.transform(text.cast(pl.String)), MATRIX)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_of_none(frame):
    X = frame({name: [None] for name in TABLE.column_names})
    assert_array_equal(SCHEMA.transform(X), [MATRIX[1]])


@pytest.mark.parametrize(
    ("value", "message"), [("many", "'x1' holds 'many'"), (np.inf, "'x1' contains infinity")]
)
def test_invalid_number_error_names_the_cell(value, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer(np.eye(2)).transform(np.array([[1, value]]))


@pytest.mark.parametrize(
    ("training", "new", "codes"),
    [
        ([7, 7, 1], [1.0, 7.0, 2.0, nan], [3, 2, 0, 0]),
        ([7.0, 7.0, 1.0, nan], ["1", "7.0", "x", None], [3, 2, 0, 1]),
        ([1, 1.0, "1", "a", "a"], [1, "a"], [2, 3]),
        ([True, True, False], ["True", "false"], [2, 3]),
        (["true", "true", "maybe"], [True, False], [2, 0]),
        (["007", "007", "010"], [10, 7], [3, 2]),
        (["1.1", "1.1", "1.10"], ["1.10", "1.1"], [3, 2]),
        (["a", "a", "b"], pd.Categorical(["a", "b"], ["b", "a"]), [2, 3]),
        ([2**60, 2**60, 2**60 + 1], pd.array([2**60 + 1, None], "Int64"), [3, 0]),
        (pd.to_datetime(["2020-01-01", "2020-01-02"]), ["2020-01-02", date(2020, 1, 1)], [3, 2]),
    ],
)
def test_categories_match_by_value(training, new, codes):
    schema = Schema.infer(pd.concat([pd.DataFrame({"x": training})] * 5), categorical="x")
    assert_array_equal(schema.transform(pd.DataFrame({"x": new}))[:, 0], codes)


def test_no_usable_column_gives_no_features():
    X = np.ones((3, 2))
    schema = Schema.infer(X)
    assert schema.transform(X).shape == schema.transform(X.tolist()).shape == (3, 0)


def test_json_round_trip_holds_no_identifiers():
    text = json.dumps(SCHEMA.to_dict(), allow_nan=False)
    assert Schema.from_dict(json.loads(text)) == SCHEMA
    assert "secret" not in text


@pytest.mark.parametrize(
    "change",
    [
        {"name": 3},
        {"name": "id"},
        {"type": "blob"},
        {"use": "magic"},
        {"low": nan},
        {"high": "1"},
        {"missing": 2},
        {"categories": "ab"},
        {"categories": ["a", "a"]},
        {"parts": ["hour of day"]},
        {"surprise": 1},
        {"zone": "../secret"},
        {"convention": "dmy"},
        {"na": [1]},
    ],
)
def test_malformed_description_is_rejected(change):
    description = json.loads(json.dumps(SCHEMA.to_dict()))
    description["columns"][1] |= change
    with pytest.raises(ValueError, match="Not a valid schema"):
        Schema.from_dict(description)


def test_schema_skips_slow_imports():
    script = (
        "import sys; from fastmlp.tables.schema import Schema;"
        "X = [[1, 'a'], [2, 'b']]; Schema.infer(X).transform(X);"
        "assert not {'sklearn', 'scipy', 'pandas', 'numba'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
