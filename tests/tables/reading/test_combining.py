"""Several files as one table, and list columns."""

from datetime import date

import polars as pl
import pytest

from fastmlp.tables.reading import TableError, TableWarning, read_table
from fastmlp.tables.reading.table import load_table


@pytest.fixture
def write_files(tmp_path):
    """Write each text as a CSV file, and each dict of columns as a Parquet file."""

    def write_files(*contents):
        paths = []
        for name, content in zip("abc", contents, strict=False):
            if isinstance(content, str):
                paths.append(tmp_path / f"{name}.csv")
                paths[-1].write_text(content)
            else:
                paths.append(tmp_path / f"{name}.parquet")
                pl.DataFrame(content).write_parquet(paths[-1])
        return paths

    return write_files


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (["x,y\n1,a\n", "Y;X\nb;2\n"], [(1, "a"), (2, "b")]),
        (["x,y,\n1,a,\n2,a,\n", "x,y\n2.5,b\n"], [(1, "a"), (2, "a"), (2.5, "b")]),
        (["x,y\n10,1\n", "x,y\n007,2\n"], [("10", 1), ("007", 2)]),
        (["x;y\n1,234;1\n", "x;y\n2,5;2\n"], [(1.234, 1), (2.5, 2)]),
        (
            ["x,y\n03/04/2024,1\n", "x,y\n25/04/2024,2\n", {"y": [3], "x": [date(2024, 5, 6)]}],
            [(date(2024, 4, 3), 1), (date(2024, 4, 25), 2), (date(2024, 5, 6), 3)],
        ),
        (["x,y\n,1\n", {"x": [[1.5, 2.0]], "y": [2]}], [(None, 1), ([1.5, 2], 2)]),
        (['x,y\n"[3, 4]",1\n', {"x": [[1, 2]], "y": [2]}], [("[3, 4]", 1), ("[1, 2]", 2)]),
    ],
)
def test_formats_are_inferred_over_all_files(write_files, contents, expected):
    frame = load_table(write_files(*contents)).frame
    assert (frame.columns, frame.rows()) == (["x", "y"], expected)


def test_differing_columns_are_refused_by_name(write_files):
    with pytest.raises(TableError, match=r"^b.csv: .* of a.csv: it lacks 'y' and adds 'z'\."):
        load_table(write_files("x,y\n1,2\n", "x,z\n1,2\n"))


def test_notes_name_the_file_and_its_line(write_files):
    rows = "".join(f"{index},{index}\n" for index in range(20))
    notes = load_table(write_files(f"x,y\n{rows}", f"# Export\nx,y\n1,2\n3,4x!\n{rows}")).notes
    assert notes[0].startswith("b.csv: Skipped")
    assert "line 4 of b.csv" in notes[1]


def test_only_numeric_lists_of_one_length_are_read(write_files):
    (path,) = write_files(
        {
            "list": [[1.0, 2.0], None],
            "array": pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int8, 2)),
            "ragged": [[1], [2, 3]],
            "empty": pl.Series([[], None], dtype=pl.List(pl.Int8)),
            "tags": [["a"], ["b"]],
        }
    )
    with pytest.warns(TableWarning, match="Left out column '(ragged|empty|tags)'") as caught:
        assert read_table(path).rows() == [([1, 2], [1, 2]), (None, [3, 4])]
    assert len(caught) == 3
