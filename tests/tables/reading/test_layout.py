"""Which lines of a delimited file are data rows, at training and at prediction."""

import io
from types import SimpleNamespace

import pytest

from fastmlp.tables.formats import ColumnFormat
from fastmlp.tables.reading import ReadOptions, TableError
from fastmlp.tables.reading.cells import ReaderContext
from fastmlp.tables.reading.raw import read_raw_batches
from fastmlp.tables.schema import FileSchema

HEADER = "brand,price,stock\n"
BODY = "Shell,1.5,10\nBP,2.5,25\nEsso,4.5,7\nAral,3.5,12\n"
NAMES = ["brand", "price", "stock"]
ROWS = [line.split(",") for line in BODY.splitlines()]
TRAINED_TYPES = {"brand": "text", "price": "number", "stock": "number"}

at_training_and_prediction = pytest.mark.parametrize("trained_types", [{}, TRAINED_TYPES])


def read_rows(content, trained_types=None, block_bytes=None, **options):
    """Return the names, the rows as strings, and the joined notes."""
    columns = {name: ColumnFormat(name, type_) for name, type_ in (trained_types or {}).items()}
    training = FileSchema(columns)
    context = ReaderContext(ReadOptions(**options), training)
    stream = io.BytesIO(content if isinstance(content, bytes) else content.encode())
    frames = [batch.frame for batch in read_raw_batches(stream, context, block_bytes)]
    rows = [
        ["" if cell is None else str(cell) for cell in row]
        for frame in frames
        for row in frame.rows()
    ]
    return SimpleNamespace(names=frames[0].columns, rows=rows, notes=" ".join(context.notes))


def assert_is_clean_table(table, reported_line_number):
    assert (table.names, table.rows) == (NAMES, ROWS)
    assert f"line {reported_line_number}" in table.notes.lower()


@at_training_and_prediction
@pytest.mark.parametrize(
    "preamble",
    [
        "# Station readings, v2, provisional\n",
        "#Station readings,v2,provisional\n",
        "# one, two, three, four, five\n",
        "// Station readings, v2, provisional\n",
        "% Station readings,v2,provisional\n",
        "Station readings, v2, provisional\n",
        "# Exported, 2024, 3\n# by, the, office\n",
        "Fuel prices,,\n,,\n",
        "Exported:,2024-01-31,\n",
        "Product,Figures,Figures\n",
        "/* a,b,c */\n",
        "Title,Fuel\nYear,2024\nVersion,3\n\n",
    ],
)
def test_lines_above_the_header_are_skipped(preamble, trained_types):
    assert_is_clean_table(read_rows(preamble + HEADER + BODY, trained_types), 1)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("# x,y\n1.5,2\n3.5,4\n", ["# x", "y"]),
        ("#id,weight\n-,kg\n1,2\n3,4\n", ["#id", "weight"]),
        ("#,name,age\n1,Ann,30\n2,Bob,40\n", ["#", "name", "age"]),
        ("name, score\nAnn,3\nBob,4\n", ["name", "score"]),
        ("# Staff, v2\nname,city\nAnn,Oslo\nBob,Oslo\n", ["name", "city"]),
        ("# a, b, c\n,x,y\n0,1.5,2\n1,2.5,3\n", ["column_1", "x", "y"]),
        ("# a, b, c\nname,2019,2020\nAnn,1,2\nBob,3,4\n", ["name", "2019", "2020"]),
        ("Exported:,2024-01-31\nx,y\n1.5,2\n3.5,4\n", ["x", "y"]),
        ('"x","y"\n"r1",1,2\n"r2",3,4\n', ["column_1", "x", "y"]),
        ("a,a,a_2,\n1,2,3,4\n5,6,7,8\n", ["a", "a_3", "a_2", "column_4"]),
    ],
)
def test_header_is_identified(content, names):
    table = read_rows(content)
    assert (table.names, len(table.rows)) == (names, 2)


@at_training_and_prediction
@pytest.mark.parametrize(
    "units",
    [",-,-", "-,-,-", ",$,-", ",EUR,barrels", "text,[EUR],[t]", "---,---:,---", ",kg,\n,net,"],
)
def test_units_rows_are_skipped(units, trained_types):
    assert_is_clean_table(read_rows(f"{HEADER}{units}\n{BODY}", trained_types), 2)


@at_training_and_prediction
@pytest.mark.parametrize("row", ["Avia,-,-", "Avia,absent,absent", "NA,NA,NA", "Avia,,", ",>174,"])
def test_first_row_without_numbers_is_data(row, trained_types):
    assert read_rows(f"{HEADER}{row}\n{BODY}", trained_types).rows == [row.split(","), *ROWS]


@at_training_and_prediction
@pytest.mark.parametrize(
    "footer",
    [
        "Source: the statistics office,,",
        "Source: the statistics office",
        "Source: the office, table 3, revised, 2020",
        "Notes:,,\n* provisional,,",
        "© 2024 Fuel Ltd,,",
        "All prices include value added tax,,",
        "# end of file",
        ",Note: estimated,",
        "Source - the office,,",
        "Source,the office,",
        "(4 rows)",
        "END",
        "Total,12.0,54",
        "Total (4 brands),12.0,54",
        "All,12.0,54",
        ",12.0,54",
        "Mean,3.0,",
        "Total,12.0,54\nAverage,3.0,\nMax,4.5,25",
        "Total,12.0,54\nSource: the office,,",
        HEADER,
    ],
)
def test_lines_below_the_data_are_skipped(footer, trained_types):
    assert_is_clean_table(read_rows(f"{HEADER}{BODY}{footer}\n", trained_types), 6)


@at_training_and_prediction
def test_text_after_an_empty_row_is_a_footnote(trained_types):
    assert_is_clean_table(read_rows(f"{HEADER}{BODY},,\nTax included,,\n", trained_types), 7)


@at_training_and_prediction
@pytest.mark.parametrize("line", ["# checked", "# checked, by, Ann", "", "Region B,,\n" + HEADER])
def test_lines_between_data_rows_are_skipped(line, trained_types):
    content = HEADER + BODY.replace("Esso", f"{line}\nEsso")
    assert_is_clean_table(read_rows(content, trained_types), 4)


@at_training_and_prediction
@pytest.mark.parametrize("row", ["Avia,,", "Star Wars: IV,,", "# 5,1.5,3", "Note: new,1.5,3"])
def test_last_row_that_resembles_a_footnote_is_data(row, trained_types):
    assert read_rows(f"{HEADER}{BODY}{row}\n", trained_types).rows == [*ROWS, row.split(",")]


@pytest.mark.parametrize(
    "body",
    [
        "Shell,1.5,10\nBP,2.5,20\nTotal,4.0,30\n",
        BODY + "Total,3.5,\n",
        BODY + "Total,3.5,54\n",
        BODY + "Mean,,\n",
        BODY + "Total,0.0,54\n",
        BODY + "Total Energies,3.5,54\n",
        BODY + "Max,4.5,25\n",
        BODY + ",,54\n",
        "Shell,1.5,10\n,,\n,,\nBP,2.5,20\n",
        ",,\n" + BODY,
        "Shell,,\n* special,,\nNote: none,,\n",
    ],
)
def test_prediction_keeps_every_row_that_can_be_data(body):
    expected = [line.split(",") for line in body.splitlines()]
    assert read_rows(HEADER + body, TRAINED_TYPES).rows == expected


@at_training_and_prediction
def test_first_line_without_a_header_is_a_title_only_if_it_cannot_be_data(trained_types):
    assert read_rows("Prices\n" + BODY, trained_types).rows == ROWS
    assert read_rows("Fuel prices,,\n" + BODY, trained_types).rows == ROWS
    assert read_rows("Avia,,\n" + BODY, trained_types).rows == [["Avia", "", ""], *ROWS]


def test_prediction_keeps_a_missing_value_in_a_single_column():
    assert read_rows("price\n1.5\n\n2.5\n", {"price": "number"}).rows == [["1.5"], [""], ["2.5"]]


def test_prediction_reports_trailing_empty_rows():
    assert_is_clean_table(read_rows(HEADER + BODY + ",,\n", TRAINED_TYPES), 6)


@at_training_and_prediction
@pytest.mark.parametrize("block_bytes", [1, 60, 300])
def test_total_row_is_checked_against_all_batches(block_bytes, trained_types):
    content = HEADER + BODY * 10
    assert read_rows(content + "Total,120,540\n", trained_types, block_bytes).rows == ROWS * 10
    assert len(read_rows(content + "Total,12,54\n", trained_types, block_bytes).rows) == 41


def test_end_of_a_batch_is_not_the_end_of_the_file():
    body = BODY + "Total,12.0,54\n" + BODY
    block_bytes = len(BODY) + 1
    assert len(read_rows(HEADER + body, TRAINED_TYPES, block_bytes).rows) == 9


@pytest.mark.parametrize(
    ("content", "message", "options", "row_count"),
    [
        ("a,b,,c,d\n1,2,,3,4\n5,6,,7,8\n", "side by side.*--header", {"header": 1}, 2),
        ("a,b,a,b\n1,2,3,4\n5,6,7,8\n", "side by side.*--header", {"header": 1}, 2),
        ("a,b\n1,2\n3,4\n\nc,d\n5,6\n7,8\n", "second table.*line 5.*--dam", {"damaged": "keep"}, 5),
    ],
)
def test_two_tables_are_refused_without_an_option(content, message, options, row_count):
    with pytest.raises(TableError, match=message):
        read_rows(content)
    assert len(read_rows(content, **options).rows) == row_count


def build_lines(replacements):
    rows = (replacements.get(index, f"{index},item,2.5") for index in range(1, 1001))
    return "\n".join(["id,name,size", *rows, ""])


@pytest.mark.parametrize("block_bytes", [None, 500])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "replacements",
    [
        {100: '100,"big one,2.5', 700: '700,pipe 5",2.5'},
        {100: '100,"big one,2.5', 101: '101,pipe 5",2.5'},
        {100: '100,"big one,2.5', 700: '700,pipe,5"'},
        {100: '100,"big one,2.5', 400: '400,"quoted",2.5', 700: '700,pipe 5",2.5'},
        {100: '100,"big one,2.5'},
    ],
)
def test_quote_that_joins_rows_is_refused(replacements, encoding, block_bytes):
    with pytest.raises(TableError, match="quote on line 101"):
        read_rows(build_lines(replacements).encode(encoding), block_bytes=block_bytes)


@pytest.mark.parametrize("block_bytes", [None, 500])
@pytest.mark.parametrize(
    "replacements",
    [
        {100: '100,pipe 5",2.5', 700: '700,pipe 6",2.5'},
        {100: '100,"12 Main St, Flat 2\nParis, France",2.5'},
    ],
)
def test_inch_marks_and_multiline_cells_keep_every_row(replacements, block_bytes):
    table = read_rows(build_lines(replacements), block_bytes=block_bytes)
    assert ([row[0] for row in table.rows], table.notes) == (list(map(str, range(1, 1001))), "")


def test_joined_rows_are_reported_when_kept():
    table = read_rows(build_lines({5: '5,"big,2.5', 7: '7,pipe 5",2.5'}), damaged="keep")
    assert len(table.rows) == 998
    assert "line 6 joins 3 lines" in table.notes


def test_long_cell_and_wide_header():
    assert read_rows(f"a,b\n{'x' * 150_000},1\ny,2\n").rows[0] == ["x" * 150_000, "1"]
    names = [f"ENSG{index:015}" for index in range(8000)]
    table = read_rows("\n".join([",".join(names), *[",".join("7" * 8000)] * 2]))
    assert (table.names, table.rows) == (names, [["7"] * 8000] * 2)


@pytest.mark.parametrize("first_cell", ["1", "1.5"])
@pytest.mark.parametrize("row_count", [1, 500])
@pytest.mark.parametrize("digits", ["9007199254740993", "-9007199254740993", "1" * 25])
def test_long_integers_keep_their_digits(first_cell, row_count, digits):
    content = "a,b\n" + f"x,{first_cell}\n" * row_count + f"y,{digits}\n"
    assert read_rows(content).rows[-1] == ["y", digits]


@pytest.mark.parametrize(
    ("content", "names", "row"),
    [
        ("len, cm;w, kg\n1,5;2,5\n", ["len, cm", "w, kg"], ["1,5", "2,5"]),
        ("len, cm\tw, kg\n1,5\t2,5\n", ["len, cm", "w, kg"], ["1,5", "2,5"]),
        ("last, first;town\nLee, Ann;Oslo\n", ["last, first", "town"], ["Lee, Ann", "Oslo"]),
        ("id,size,a;b\n1,2.5,x;y\n", ["id", "size", "a;b"], ["1", "2.5", "x;y"]),
        ("id,list\n" + "1,3;4;5\n" * 20, ["id", "list"], ["1", "3;4;5"]),
    ],
)
def test_separator_is_detected(content, names, row):
    table = read_rows(content)
    assert (table.names, table.rows[0]) == (names, row)


@pytest.mark.parametrize(("option", "separator"), [(":", ":"), ("tab", "\t"), ("whitespace", "  ")])
def test_separator_option(option, separator):
    table = read_rows("a,b|c\nx,y|z\n".replace("|", separator), separator=option)
    assert (table.names, table.rows) == (["a,b", "c"], [["x,y", "z"]])


@pytest.mark.parametrize("row_count", [0, 90_000])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "cp1252"]
)
def test_encoding_is_detected(encoding, row_count):
    content = "sign,n\n" + f"{'x' * 100},1\n" * row_count + "±,2\n"
    table = read_rows(content.encode(encoding))
    assert (table.names, table.rows[-1]) == (["sign", "n"], ["±", "2"])
    assert ("Windows-1252" in table.notes) == (encoding == "cp1252")


def test_encoding_option():
    content = "город,n\nМосква,1\n".encode("cp1251")
    assert read_rows(content, encoding="cp1251").rows == [["Москва", "1"]]
    with pytest.raises(TableError, match=r"not text in utf8.*--encoding"):
        read_rows(content, encoding="utf8")


def test_header_option():
    content = "a,b\n\n10,20\n1,2\n"
    table = read_rows(content, header=3)
    assert (table.names, table.rows) == (["10", "20"], [["1", "2"]])
    assert read_rows(content, header="none").rows == [["a", "b"], ["10", "20"], ["1", "2"]]
    with pytest.raises(TableError, match=r"--header 2.*empty line"):
        read_rows(content, header=2)


@pytest.mark.parametrize(
    ("row", "kept_row"), [("Avia,1.5", ["Avia", "1.5", ""]), ("Avia,1,5,3", ["Avia", "1", "5"])]
)
def test_damaged_option(row, kept_row):
    content = f"{HEADER}{BODY}{row}\n"
    assert read_rows(content, damaged="keep").rows == [*ROWS, kept_row]
    assert_is_clean_table(read_rows(content, damaged="skip"), 6)
    with pytest.raises(TableError, match=r"Line 6 has . cells for 3 columns"):
        read_rows(content, damaged="stop")
