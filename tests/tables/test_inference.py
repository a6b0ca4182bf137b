from datetime import date, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fastmlp.tables.inference import MAX_LEVEL_COUNT
from fastmlp.tables.schema import Schema

ROWS = range(10)


@pytest.mark.parametrize(
    ("name", "values", "column_type", "use"),
    [
        ("x", ROWS, "number", "number"),
        ("paid", ROWS, "number", "number"),
        ("price_index", ROWS, "number", "number"),
        ("store_id", [1, 2] * 5, "number", "number"),
        ("id", np.linspace(0, 1, 10), "number", "number"),
        ("PassengerId", ROWS, "number", "identifier"),
        ("Unnamed: 0", ROWS, "number", "identifier"),
        ("order_id", [n * n for n in ROWS], "number", "identifier"),
        ("x", [f"K-{n}" for n in ROWS], "text", "identifier"),
        ("x", [UUID(int=n) for n in ROWS], "text", "identifier"),
        ("x", [f"we waited for {n} hours" for n in ROWS], "text", "free text"),
        ("x", [f"K-{n}" for n in ROWS] + [None] * 30, "text", "category"),
        ("x", ["a", "b", "c"], "text", "category"),
        ("x", ["NA", "FR"] * 5, "text", "category"),
        ("x", ["1_2", "12"] * 5, "text", "category"),
        ("x", pd.Categorical([1, 2] * 5), "number", "category"),
        ("x", [3, 3], "number", "constant"),
        ("x", ["a", "a"], "text", "constant"),
        ("x", [3, None], "number", "number"),
        ("x", ["a", None], "text", "category"),
        ("x", [None, None], "number", "empty"),
        ("x", [True, False, None], "boolean", "number"),
        ("x", ["TRUE", "false"], "boolean", "number"),
        ("x", ["1.5", " 2", " ", "?"], "number", "number"),
        ("x", [Decimal("1.5"), Decimal(2)], "number", "number"),
        ("x", [timedelta(1), timedelta(2)], "number", "number"),
        ("x", [time(1), time(2)], "number", "number"),
        ("x", [date(2020, 1, 1), date(2020, 1, 2)], "date", "date"),
        ("x", pd.period_range("2020-01", periods=3, freq="M"), "date", "date"),
        ("x", ["2020-01-01", "2020-01-02T10:00Z", None], "date", "date"),
    ],
)
def test_type_and_use(name, values, column_type, use):
    [column] = Schema.infer(pd.DataFrame({name: values})).columns
    assert (column.type, column.use) == (column_type, use)


def test_options_override_inference():
    X = pl.DataFrame({"id": [1, 2, 3, 4], "zip": ["01", "02"] * 2, "tags": [[1], [2], [], []]})
    schema = Schema.infer(X, categorical=[0, "zip"], ignore="tags")
    assert [column.use for column in schema.columns] == ["category", "category", "ignored"]
    assert schema.columns[1].categories == ("01", "02")


@pytest.mark.parametrize(
    ("counts", "levels"), [((500, 5, 4, 1), "ab"), ((30, 2, 1), "ab"), ((1, 1, 1), "")]
)
def test_rare_value_is_not_a_level(counts, levels):
    X = pl.DataFrame({"x": np.repeat(list("abcd")[: len(counts)], counts)})
    assert Schema.infer(X).columns[0].categories == tuple(levels)


def test_only_the_most_frequent_levels_are_kept():
    codes = np.r_[np.arange(MAX_LEVEL_COUNT + 50).repeat(5), [-1] * 6]
    categories = Schema.infer(codes[:, None], categorical=[0]).columns[0].categories
    assert (len(categories), categories[0]) == (MAX_LEVEL_COUNT, "-1")
