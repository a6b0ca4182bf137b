"""Different values stay different, and an ambiguous one is rejected or reported."""

import io
from datetime import UTC, date, datetime

import polars as pl
import pytest

from fastmlp.tables.reading import ReadOptions, TableError
from fastmlp.tables.reading.table import load_table
from fastmlp.tables.schema import Schema


def read_column(cells, **options):
    """Return the parsed column and the joined notes."""
    content = pl.DataFrame({"row": range(len(cells)), "x": cells}).write_csv()
    result = load_table(io.StringIO(content), ReadOptions(**options))
    return result.frame["x"].to_list(), " ".join(result.notes)


@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa"], ["AaBb", "AABB", "aabb"], ["mA", "MA"], list("aAbBcC")]
)
def test_frequent_case_variants_remain_distinct(levels):
    assert read_column(levels * 20)[0] == levels * 20


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Yes"] * 20 + ["yes"] * 10 + ["NO"] * 20 + ["no"] * 10, {"Yes", "NO"}),
        (["Paris"] * 30 + ["Paris.", "Ｐａｒｉｓ"], {"Paris"}),
        ([">50K"] * 20 + [">50K."] * 10, {">50K"}),
        (["FR"] * 40 + ["fr"], {"FR"}),
        (["New York"] * 20 + ["New  York"] * 10, {"New York"}),
    ],
)
def test_spellings_of_one_label_are_merged(cells, expected):
    assert set(read_column(cells)[0]) == expected


@pytest.mark.parametrize("levels", [["1.1", "1.10"], ["1", "1.0"], ["1e3", "1000"]])
def test_categorical_codes_keep_their_spelling(levels):
    assert read_column([*levels, "NA"] * 9, categorical=["x"])[0] == [*levels, None] * 9


@pytest.mark.parametrize(
    "cells",
    [
        ["12.000 €", "950 €"],
        ["€12.500", "€950"],
        ["12.000", "950"],
        ["1.250 CHF", "7 CHF"],
        ["R$ 12.345", "R$ 950"],
        ["$12.000", "$950"],
    ],
)
def test_point_that_may_separate_thousands_is_refused(cells):
    with pytest.raises(TableError, match="--decimal"):
        read_column(cells)
    assert read_column(cells, decimal=",")[0][0] > 1000


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1.234", "2"], [1.234, 2]),
        (["$3.459", "$3"], [3.459, 3]),
        (["12.000 €", "1.950,50 €"], [12000, 1950.5]),
    ],
)
def test_unambiguous_point_is_parsed(cells, expected):
    assert read_column(cells)[0] == expected


@pytest.mark.parametrize("limit", [">174", "<174", ">=174", "≤ 174", "174+"])
@pytest.mark.parametrize("limit_count", [1, 5, 40])
def test_censored_values_are_numbers_at_their_limit(limit, limit_count):
    values, notes = read_column([*map(str, range(100)), *[limit] * limit_count])
    assert values == [*range(100), *[174] * limit_count]
    assert limit in notes


@pytest.mark.parametrize("marker", ["unknown", "ND", "*", "#WERT!", "inf"])
def test_single_marker_among_many_numbers_is_missing(marker):
    numbers = list(map(str, range(20)))
    values, notes = read_column([*numbers, *[marker] * 5])
    assert values == [*range(20), *[None] * 5]
    assert repr(marker) in notes
    for cells in ([*numbers, *[marker, "X"] * 5], [*numbers[:3], marker] * 5):
        assert read_column(cells)[0] == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["$1,234.50", "-$2", "$0.25"],
        ["1.234,5 €", "-2 €", "3"],
        ["12.5%", "1e3%"],
        ["1,234,567 kg", "2 kg"],
        ["14/3/2020 8:05", "01/12/2021 23:59"],
        ["03.14.2020", "12.1.2021"],
        ["2020-03-14T08:05:01.5", "2020-03-14T08:05:02"],
    ],
)
def test_vectorized_cast_equals_the_cell_parser(cells):
    # A placeholder is no plain spelling, so it sends the whole column through the cell parser.
    expected = read_column([*cells, "-"])[0][:-1]
    assert read_column(cells)[0] == expected
    assert not any(isinstance(value, str | None) for value in expected)


def test_removed_unit_is_reported():
    assert "without 'kg'" in read_column(["1 kg", "2 kg"])[1]


def test_limit_among_few_numbers_is_a_label():
    cells = ["<5", "5", ">5"] * 9
    assert read_column(cells)[0] == cells


@pytest.mark.parametrize(
    ("cells", "years"),
    [
        (["13/03/55", "14/03/62"], [1955, 1962]),
        (["13/03/55", "14/03/99", "15/03/05"], [1955, 1999, 2005]),
        (["13-Mar-45", "14-Mar-68"], [1945, 1968]),
    ],
)
def test_two_digit_years_default_to_the_past(cells, years):
    assert [day.year for day in read_column(cells)[0]] == years


def test_century_minimizes_the_range_of_years():
    year = date.today().year
    soon, recent, old = (f"13/03/{(year + offset) % 100:02}" for offset in (5, -3, -60))
    assert read_column([soon, recent])[0][0].year == year + 5
    assert read_column([soon, old])[0][0].year == year - 95


def test_na_is_a_label_among_upper_case_codes():
    assert read_column(["NA", "EU", "APAC"] * 3)[0] == ["NA", "EU", "APAC"] * 3
    assert read_column(["NA", "EU", "APAC"], na="NA")[0] == [None, "EU", "APAC"]
    assert read_column(["NA", "EU", "Asia"])[0] == ["NA", "EU", "Asia"]
    for labels in (["M", "F"], ["MALE", "FEMALE"], ["YES", "NO"], ["red", "green"]):
        assert read_column(["NA", *labels])[0] == [None, *labels]


def test_times_with_an_offset_keep_their_instant():
    values, _ = read_column(["2024-01-01 08:00+01:00", "1 Jul 2024 08:00 +0200"])
    assert values == [datetime(2024, 1, 1, 7, tzinfo=UTC), datetime(2024, 7, 1, 6, tzinfo=UTC)]


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "__index_level_0__", "S.No.", "rownames"])
def test_saved_row_index_is_an_identifier(name):
    content = f"{name},x,y\n" + "".join(f"{row},{row % 7}.5,{row // 50}\n" for row in range(100))
    columns = Schema.infer(load_table(io.StringIO(content)).frame).columns
    assert [column.use for column in columns] == ["identifier", "number", "number"]


def test_first_column_of_a_file_without_a_header_is_no_index():
    content = "".join(f"{row},{row % 7}.5\n" for row in range(100))
    assert Schema.infer(load_table(io.StringIO(content)).frame).columns[0].use == "number"
