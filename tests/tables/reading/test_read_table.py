import gzip
import io
from datetime import date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from fastmlp.tables.reading import ReadOptions, TableWarning, read_table
from fastmlp.tables.reading.table import load_table

CLEAN = "name,price,day\nZoë,1234.5,2020-03-14\nAnn,-3.75,2020-04-03\nBob,,2021-01-02\n"
EXPECTED = pl.DataFrame(
    {
        "name": ["Zoë", "Ann", "Bob"],
        "price": [1234.5, -3.75, None],
        "day": [date(2020, 3, 14), date(2020, 4, 3), date(2021, 1, 2)],
    }
)


def load_content(content, **options):
    stream = io.BytesIO(content) if isinstance(content, bytes) else io.StringIO(content)
    return load_table(stream, ReadOptions(**options))


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ["utf-8-sig", "utf-16", "cp1252"]),
        gzip.compress(CLEAN.encode(), mtime=0),
        *(CLEAN.replace(",", separator) for separator in [";", "\t", "|", " , "]),
        *(CLEAN.replace("\n", line_end) for line_end in ["\r\n", "\r", ",\n", "\n\n"]),
        "Prices,,\n\n" + CLEAN + "Total,1230.75,\n",
        "name;price;day\nZoë;1.234,50 €;14.03.2020\nAnn;-3,75 €;03.04.2020\nBob;#N/A;2.1.2021\n",
        'name price day\nZoë  $1,234.5 3/14/20\nAnn (3.75)\t"Apr 3rd, 2020"\nBob ? 1/2/21\n',
    ],
)
def test_dialect_variants_equal_the_clean_file(content):
    assert_frame_equal(load_content(content).frame, EXPECTED)


@pytest.mark.parametrize("writer", ["write_parquet", "write_excel", "write_ndjson"])
def test_typed_formats_round_trip(tmp_path, writer):
    path = tmp_path / "table [1].data"
    frame = EXPECTED.with_columns(pl.col("price") / 7e9)
    with path.open("wb") as file:
        getattr(frame, writer)(file)
    assert_frame_equal(read_table(path), frame, rel_tol=1e-14, abs_tol=0)


@pytest.mark.parametrize(
    ("last_cell", "value"),
    [("2.7", 2.7), ("007", "007"), ("1234567890123456789", "1234567890123456789"), ("NA", None)],
)
def test_type_inference_includes_the_last_row(last_cell, value):
    content = "a,b\n" + "".join(f"x,{row}\n" for row in range(5000)) + f"x,{last_cell}\n"
    assert load_content(content).frame["b"][-1] == value


@pytest.mark.parametrize(
    ("cell", "option", "choice", "value"),
    [
        ('"1,234"', "decimal", ",", 1.234),
        ('"1,234"', "decimal", ".", 1234),
        ("03/04/2020", "date_order", "mdy", date(2020, 3, 4)),
        ("03/04/2020 1:05 PM", "date_order", "dmy", datetime(2020, 4, 3, 13, 5)),
    ],
)
def test_ambiguous_cell_raises_without_an_option(cell, option, choice, value):
    content = f'a,b\n"two\nlines",\ny,{cell}\n'
    with pytest.raises(ValueError, match=f"line 4, column 'b'.*{option}="):
        load_content(content)
    assert load_content(content, **{option: choice}).frame["b"][1] == value


@pytest.mark.parametrize("row", ["x,oops,1", "x,1", "x,1,2,3"])
def test_damaged_rows(row):
    content = "a,b,c\n" + "x,1,2\n" * 9 + row + "\nx,1,2\n"
    kept = load_content(content, damaged="keep")
    assert kept.frame.height == 11
    assert "line 11" in kept.notes[0].lower()
    assert load_content(content, damaged="skip").frame.rows() == [("x", 1, 2)] * 10
    with pytest.raises(ValueError, match=r"ine 11.*--damaged"):
        load_content(content, damaged="stop")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a,b\n", "no rows"),
        (b"%PDF-1.7", "PDF"),
        (b"PAR1\0\0", "Parquet"),
        (b"PK\x03\x04", "workbook"),
        (b'{"a": 1}\n{"a": \n', "Line 2"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "gzip"),
        (b'a,b\n1,x\n2,"y\n3,z\n', "quote on line 3"),
        (b"a,b\n1,2\n1,2,3\n1,2\n", "Line 3 has 3 cells"),
    ],
)
def test_errors_name_the_cause(content, message):
    with pytest.raises(ValueError, match=message):
        load_content(content)


def test_missing_value_code_warns_and_is_kept():
    content = "t\n1.5\n-200\n7\n9\n-200.0\n12\n"
    with pytest.warns(TableWarning, match="--na -200"):
        assert read_table(io.StringIO(content))["t"].min() == -200
    assert load_content(content, na="-200").frame["t"].to_list() == [1.5, None, 7, 9, None, 12]


def test_labels_use_the_most_frequent_spelling_without_text_option():
    content = "n,label\n1,YES\n2,yes \n3,yes\n"
    assert load_content(content).frame["label"].to_list() == ["yes"] * 3
    assert load_content(content, text="Label").frame["label"].to_list() == ["YES", "yes ", "yes"]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (",a\n0,1.5\n1,2.5\n", ["column_1", "a"]),
        ("5,1.5\n6,2.5\n", ["column_1", "column_2"]),
        ("a,a\n1,2\n3,4\n", ["a", "a_2"]),
        ("n,2019,2020\nx,1,2\ny,3,4\n", ["n", "2019", "2020"]),
        ("n,3 months,6 months\nx,1,2\ny,3,4\n", ["n", "3 months", "6 months"]),
        ("price\n1,5\n2,5\n", ["price"]),
    ],
)
def test_unusual_headers(content, names):
    frame = load_content(content).frame
    assert (frame.columns, frame.height) == (names, 2)
