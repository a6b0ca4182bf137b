import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastmlp.tables.frames import get_time_values, wrap_frame
from fastmlp.tables.schema import Schema

GRID = np.array([[1.0, 5.0], [2.0, 7.0], [4.0, 6.0]])


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return GRID


@pytest.mark.parametrize(
    "X",
    [
        GRID.tolist(),
        [{"a": a, "b": b} for a, b in GRID],
        GRID.astype(object),
        GRID.astype(str),
        GRID.astype(bytes),
        GRID.astype(np.float32),
        GRID.astype(np.uint8),
        np.broadcast_to(GRID, GRID.shape),  # Read-only.
        ArrayLike(),
        pd.DataFrame(GRID),
        pd.DataFrame(GRID, columns=[("a", 1), ("a", 2)]),
        pd.DataFrame(GRID, columns=pd.MultiIndex.from_product([["a"], [1, 2]])),
        pl.DataFrame(GRID).lazy(),
        pa.table({"a": GRID[:, 0], "b": GRID[:, 1]}),
    ],
)
def test_every_container_gives_the_same_new_matrix(X):
    matrix = Schema.infer(X).transform(X)
    assert_array_equal(matrix, GRID, strict=True)
    assert matrix.flags.writeable
    assert not np.shares_memory(matrix, GRID)


def test_masked_cells_are_missing():
    X = np.ma.masked_equal(GRID, 7)
    assert_array_equal(Schema.infer(X).transform(X)[:, 1], [5, np.nan, 6])


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (GRID[0], ValueError, "Reshape your data"),
        (pd.Series([1, 2]), ValueError, "Reshape your data"),
        ("new.csv", ValueError, "read_table"),
        ({"a": ["x", "y"]}, TypeError, "'a' holds a nested value"),
        ([[1, 2], [3]], ValueError, "rows of one length"),
        (GRID[:0], ValueError, r"0 sample\(s\)"),
        (GRID[:, :0], ValueError, r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is"),
        (GRID + 1j, ValueError, "Complex data not supported"),
        (pd.DataFrame(GRID + 1j), ValueError, "Complex data not supported"),
        (sparse.csr_array(GRID), TypeError, "Sparse input"),
        ([[{"a": 1}], [2.0]], TypeError, "'x0'.*argument must be .* string.* number"),
        (pl.DataFrame({"a": [[1], [2, 3]]}), TypeError, "'a' holds a nested value"),
        (pl.DataFrame({"a": [{"b": 1}, {"b": 2}]}), TypeError, "'a' holds a nested value"),
        (pd.DataFrame(GRID, columns=["a", "a"]), ValueError, "unique"),
        (pd.DataFrame(GRID, columns=[1, "1"]), ValueError, "2 columns named '1'"),
        (GRID * [1, np.inf], ValueError, "'x1' contains infinity"),
    ],
)
def test_bad_input_is_refused(X, error, message):
    with pytest.raises(error, match=message):
        Schema.infer(X)


def test_column_name_takes_precedence_over_position():
    table = wrap_frame(pd.DataFrame(GRID, columns=[1, "Price"]))
    assert [table.find_column(key) for key in (1, 0, "Price")] == [0, 0, 1]
    with pytest.raises(ValueError, match="Did you mean 'Price'"):
        table.find_column("prize")
    with pytest.raises(ValueError, match="position 2"):
        table.find_column(2)
    with pytest.raises(TypeError, match="mask"):
        table.find_column(True)


def test_time_values():
    X = pl.DataFrame({"day": ["1970-01-02", None], "step": [3, 4], "town": ["a", "b"]})
    assert_array_equal(get_time_values(X, "day"), [86_400, np.nan])
    assert_array_equal(get_time_values(X, 1), [3, 4])
    with pytest.raises(ValueError, match="'town' cannot put rows in time order"):
        get_time_values(X, "town")
