"""Few rows are converted cell by cell, and many by column. Both give the same result."""

import copy
import pickle
import warnings
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fastmlp.tables import frames
from fastmlp.tables.columns import Column
from fastmlp.tables.dates import compute_calendar_part
from fastmlp.tables.encoding import Curve, TableEncoding
from fastmlp.tables.frames import wrap_frame
from fastmlp.tables.hashing import combine_keys, hash_levels, hash_ngrams
from fastmlp.tables.lookups import Lookup
from fastmlp.tables.schema import Schema

PARTS = ("hour of day", "day of week", "day of month", "day of year")
LEVELS = ("Bath", "7", "0.1", "True", "2024-03-31")
COLUMNS = {
    "number": Column("x", "number", "number", low=0, high=1),
    "code": Column("x", "number", "number", low=0, high=9, na=("7", "0.1"), missing=0.1),
    "tolerant": Column("x", "number", "number", high=9, allows_unreadable=True),
    "percentage": Column("x", "number", "number", high=90, unit="%"),
    "boolean": Column("x", "boolean", "number", high=1),
    "naive date": Column("x", "date", "date", high=2e9, parts=PARTS, zone=None),
    "zoned date": Column("x", "date", "date", high=2e9, parts=PARTS, zone="Europe/London"),
    "category": Column("x", "text", "category", categories=LEVELS, na=("-",), has_number=True),
    "text": Column("x", "text", "text", has_number=True),
    "vector": Column("x", "text", "vector", length=2),
}
CELLS = [
    *(0.1, 7, -3.5e9, True, np.nan, np.inf, 2**60 + 1, None, Decimal("0.1"), np.float32(0.1), 1j),
    *("Bath", " bath ", "New York 10", "", "NA", "-", "7.0", "85%", "yes", b"Bath", [1.0, 2.0]),
    *("2024-03-31", date(2024, 2, 29), datetime(2024, 7, 1, 23, 30), np.datetime64("1960-01-01")),
    *(datetime(2024, 7, 1, 23, 30, tzinfo=UTC), pd.NaT, pd.NA, pd.Timedelta(seconds=90)),
    pd.Timestamp("2024-01-05 08:00", tz="Europe/London"),
    pd.Timestamp("2024-10-27 01:30:00.123456789"),
    np.datetime64("20000-01-01", "us"),
]


def build_encoding(column):
    """Return an encoding of `column` and a category, with a lookup of each kind for labels."""
    schema = Schema((column, Column("town", "text", "category", categories=LEVELS)), True, 5000)
    values = wrap_frame(pd.DataFrame({"x": ["Bath", "New York 10", "7", "yes"]})).get_values(0)
    level_keys, rng = hash_levels(column, values), np.random.default_rng(0)
    keys = {
        ((0,), "words"): hash_ngrams(values, "words").keys,
        ((0,), "characters"): hash_ngrams(values, "characters").keys,
        ((0,), None): level_keys,
        ((0, 1), None): combine_keys(level_keys, hash_levels(schema.columns[1], values)[0]),
    }
    lookups = tuple(
        Lookup(*source, unique := np.unique(each), rng.normal(size=(len(unique), 2)).astype("f4"))
        for source, each in keys.items()
        if column.use in ("category", "text")
    )
    return TableEncoding(schema, (Curve(0, np.zeros(1), np.zeros(1), 0.0),), lookups)


def record_outcome(encoding, X):
    """Return the features and the warnings, or the error."""
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        try:
            features = encoding.map_features(X, lambda features: features)
        except (TypeError, ValueError) as error:
            return repr(error)
    return features, [str(record.message) for record in records]


def list_containers(cells):
    rows = [{"x": cell, "town": "Bath"} for cell in cells]
    frame = pd.DataFrame(rows)
    yield from (rows, frame)
    if isinstance(cells[0], str | float):
        yield frame.astype({"x": "category"})
        yield frame.convert_dtypes()
    if frame.x.dtype != object and frame.x.dtype.kind != "c":
        yield pl.from_pandas(frame)


@pytest.mark.parametrize("name", COLUMNS)
def test_cells_give_the_features_warnings_and_errors_of_columns(name, monkeypatch):
    encoding = build_encoding(COLUMNS[name])
    samples = [[cell] for cell in CELLS] + [["Bath", None, "New York 10"], [0.1, np.nan, 7.0]]
    samples += [["85%", "0.5"], [datetime(2024, 7, 1, 23), None, datetime(1999, 12, 31)]]
    for X in (X for cells in samples for X in list_containers(cells)):
        monkeypatch.setattr(frames, "MAX_CELLWISE_ROW_COUNT", 16)
        actual = record_outcome(encoding, X)
        monkeypatch.setattr(frames, "MAX_CELLWISE_ROW_COUNT", 0)
        np.testing.assert_equal(actual, record_outcome(encoding, X), repr(X))


@pytest.mark.parametrize("convert", [lambda rows: rows[0], list, pd.DataFrame, pl.DataFrame])
def test_ordinary_cells_need_no_column_array(convert, monkeypatch):
    cells = {"number": 0.5, "boolean": True, "naive date": datetime(2024, 1, 1), "category": "a"}
    for name, cell in cells.items():
        encoding = build_encoding(COLUMNS[name])
        with monkeypatch.context() as patch:
            patch.delattr(frames.FrameAdapter, "get_values")
            table = wrap_frame(convert([{"x": cell, "town": None}]))
            assert len(encoding.compute_features(table)) == 1


@pytest.mark.parametrize("convert", [pd.Series, pl.from_pandas])
@pytest.mark.parametrize("dtype", ["str", "string[python]", "category"])
@pytest.mark.parametrize("choices", [["b", "a", " ", None, "NA"], ["a"]])
def test_factorized_text_equals_python_strings(convert, dtype, choices):
    cells = np.random.default_rng(0).choice(choices, 2000)
    actual = frames.convert_series(convert(pd.Series(cells, dtype=dtype)), "x")
    expected = frames.convert_series(pd.Series(cells, dtype=object), "x")
    assert actual.factorization
    np.testing.assert_equal(actual.distinct, expected.distinct)


@pytest.mark.parametrize(
    "series", [pd.Series([None] * 2000, dtype="str"), pl.Series([None] * 2000, dtype=pl.String)]
)
def test_factorized_text_may_be_all_missing(series):
    np.testing.assert_equal(frames.convert_series(series, "x").distinct, ([None], np.zeros(2000)))


def test_column_order_may_change_between_calls():
    encoding = build_encoding(COLUMNS["number"])
    for row in ({"x": 0.5, "town": "7"}, {"town": "7", "x": 0.5}, {"x": 0.5, "town": "7"}):
        assert encoding.schema.transform(row).tolist() == [[0.5, 3]]
    with pytest.raises(ValueError, match="lacks columns"):
        encoding.schema.transform({"x": 0.5})


def test_a_pickle_holds_no_cache():
    encoding = build_encoding(COLUMNS["category"])
    expected = pickle.dumps(encoding)
    encoding.map_features({"x": "Bath", "town": "Bath"}, copy.copy)
    assert pickle.dumps(encoding) == expected


def test_calendar_parts_of_a_400_year_cycle():
    days = np.arange("1900-01-01", "2301-01-01", dtype="datetime64[D]")
    for part, unit in (("day of month", "M"), ("day of year", "Y")):
        expected = (days - days.astype(f"datetime64[{unit}]")).astype(int)
        np.testing.assert_equal(compute_calendar_part(86_400.0 * days.astype(int), part), expected)
