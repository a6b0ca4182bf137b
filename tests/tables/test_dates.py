import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmlp.tables.schema import Schema

HOUR, WEEK, MONTH, YEAR = "hour of day", "day of week", "day of month", "day of year"


def test_parts_agree_with_pandas():
    seconds = np.random.default_rng(0).integers(-2e9, 4e9, 500).astype(float)
    seconds[0] = np.nan
    timestamps = pd.to_datetime(pd.Series(seconds), unit="s")
    X = timestamps.to_frame("when")
    schema = Schema.infer(X)
    hour = timestamps.dt.hour + timestamps.dt.minute / 60 + timestamps.dt.second / 3600
    expected = np.c_[
        seconds,
        hour,
        timestamps.dt.day_of_week,
        timestamps.dt.day - 1,
        timestamps.dt.day_of_year - 1,
    ]
    assert_allclose(schema.transform(X), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("timestamps", "parts"),
    [
        (pd.date_range("2020-01-01", periods=30, freq="h"), ()),
        (pd.date_range("2020-01-01", "2020-01-10", freq="h"), (HOUR,)),
        (pd.date_range("2020-01-01", "2020-10-31", freq="h"), (HOUR, WEEK, MONTH)),
        (pd.date_range("2020-01-01", "2020-10-31").insert(0, "1900-01-01"), (WEEK, MONTH)),
        (pd.date_range("2011-01-01", "2012-12-31"), (WEEK, MONTH, YEAR)),
        (pd.date_range("2011-01-01", "2014-12-31", freq="W"), (MONTH, YEAR)),
    ],
)
def test_calendar_part_requires_variation_and_two_cycles(timestamps, parts):
    assert Schema.infer(pd.DataFrame({"when": timestamps})).columns[0].parts == parts


def test_instant_is_the_same_in_every_form():
    timestamps = pd.Series(
        pd.date_range("2024-03-01 00:00:00.001", periods=90, freq="13h", tz="UTC")
    )
    timestamps[3] = pd.NaT
    X = timestamps.to_frame("when")
    schema = Schema.infer(X)
    expected = schema.transform(X)
    assert expected[0, 0] == pytest.approx(timestamps[0].timestamp(), rel=0, abs=1e-6)
    paris = timestamps.dt.tz_convert("Europe/Paris").to_frame("when")
    forms = [
        paris,
        paris.astype(object),
        paris.astype("string"),
        paris.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(paris),
        pa.table(paris),
        timestamps.dt.tz_localize(None).to_numpy()[:, None],
    ]
    for form in forms:
        assert_array_equal(schema.transform(form), expected)


@pytest.mark.parametrize("value", ["03/04/2020", "soon", 7])
def test_date_column_refuses_what_is_not_a_date(value):
    schema = Schema.infer(pl.DataFrame({"day": ["2020-01-01", "2020-01-02"]}))
    with pytest.raises(ValueError, match=f"'day' holds '{value}', which is not a date"):
        schema.transform(pl.DataFrame({"day": [value]}))
