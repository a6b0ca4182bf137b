"""Randomly generated and corrupted files: each gives the right values or a `TableError`."""

import csv
import io
import json
import random
from datetime import date

import pytest

from fastmlp.tables.reading import ReadOptions, TableError
from fastmlp.tables.reading.cells import ReaderContext
from fastmlp.tables.reading.table import load_table, read_batches

VALUE_POOLS = [
    ["1", "-20", "007", "+3", "99999999999999999999", "9223372036854775807", "-999", "٣"],
    ["1.5", "1,5", "1,234.5", "1.234,5", "1e400", "-inf", ".", "1e-5", "(3)", "1 000"],
    ["$5", "5%", "€1,5", "-$2.50", "5 kg", "%", "£"],
    ["2024-02-29", "31/12/2020", "1/2/03", "13/13/2013", "0000-00-00", "3 Mar 2021", "9999-12-31"],
    ["2024-01-01T10:00:00Z", "2024-01-01 10:00+02:00", "1/2/2020 1:30 PM", "2024-01-01 25:61"],
    ["yes", "No", "TRUE", "false", "Y"],
    ["red", "Red ", "Total", "a,b", 'say "hi"', "two\nlines", "é", "ß", "İ", "^a.*$", "*", "#"],
]
MISSING_MARKERS = ["", " ", "NA", "null", "?", "-", "#DIV/0!"]
NAMES = ["a", "A", "a ", "", "1", "*", "^a.*$", "column_1", "a_2", "date", "len", "count", "é"]
CORRUPTION_BYTES = [
    b"",
    b'"',
    b"\n",
    b"\r",
    b",",
    b";",
    b"\t",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"{",
    b"#",
]
OPTIONS = [
    *[{}] * 6,
    {"damaged": "skip"},
    {"damaged": "keep"},
    {"header": "none"},
    {"header": 2},
    {"decimal": ",", "date_order": "dmy"},
    {"separator": "whitespace", "damaged": "skip"},
    {"na": ["1", "*"]},
    {"text": ["a"]},
]


def generate_rows(rng):
    pools = [
        rng.sample(rng.choice(VALUE_POOLS), rng.randint(1, 3)) for _ in range(rng.randint(1, 4))
    ]
    outliers = [*MISSING_MARKERS, *rng.choice(VALUE_POOLS)]
    return [
        [rng.choice(NAMES) for _ in pools],
        *(
            [rng.choice(pool if rng.random() < 0.93 else outliers) for pool in pools]
            for _ in range(rng.choice([0, 1, 2, 8, 40]))
        ),
    ]


def format_csv(rows, separator, line_terminator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_terminator).writerows(rows)
    return text.getvalue()


def corrupt_bytes(content, rng):
    for _ in range(rng.choice([0, 0, 1, 2, 5])):
        offset = rng.randint(0, len(content))
        content = (
            content[:offset] + rng.choice(CORRUPTION_BYTES) + content[offset + rng.randint(0, 3) :]
        )
    return content


def read_or_check_error(path, read_file):
    """Return `read()`, or None after checking that its TableError names the file."""
    try:
        return read_file()
    except TableError as error:
        message = str(error)
    assert path.name in message
    return None


@pytest.mark.parametrize("seed", range(200))
def test_any_file_is_read_consistently_or_raises_table_error(seed, tmp_path):
    rng = random.Random(seed)
    names, *rows = generate_rows(rng)
    if seed % 10:
        path = tmp_path / "table.csv"
        text = format_csv([names, *rows], rng.choice(",,;\t| "), rng.choice(["\n", "\r\n", "\r"]))
    else:
        path = tmp_path / "table.jsonl"
        text = "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in rows)
    content = text.encode(rng.choice(["utf-8", "utf-8", "utf-16", "cp1252"]), "replace")
    path.write_bytes(corrupt_bytes(content, rng))
    options = ReadOptions(**rng.choice(OPTIONS))
    table = read_or_check_error(path, lambda: load_table(path, options))
    if table is None:
        return

    def read_rows(block_bytes):
        batches = read_batches(path, ReaderContext(options, table.file_schema), block_bytes)
        return [row for batch in batches for row in batch.frame.rows()]

    def count_nonempty_rows(rows):
        return sum(any(cell not in (None, "") for cell in row) for row in rows)

    # Prediction also keeps the rows of bare separators that training skips.
    batches = read_batches(path, ReaderContext(options, table.file_schema), 200)
    prediction_rows = [row for batch in batches for row in batch.raw.frame.rows()]
    assert len(prediction_rows) >= table.frame.height > 0
    assert count_nonempty_rows(prediction_rows) == count_nonempty_rows(table.raw.frame.rows())
    # At prediction time, the values of a different file do not depend on the batch size.
    path.write_bytes(corrupt_bytes(content, rng))
    assert read_or_check_error(path, lambda: read_rows(200)) == read_or_check_error(
        path, lambda: read_rows(2**20)
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_typed_values_round_trip_in_any_dialect(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "table.csv"
    separator = rng.choice(",;\t|")
    decimal = rng.choice(".,") if separator == ";" else "."
    date_format = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"])
    expected = [
        (
            rng.randint(-500, 5000),
            rng.choice([None, *[rng.randint(-9999, 9999) / 100] * 9]),
            date(rng.randint(1990, 2030), rng.randint(1, 12), rng.randint(13, 28)),
            rng.choice(["red", "a,b", 'say "hi"', "two\nlines", "é"]),
        )
        for _ in range(40)
    ]
    rows = [
        [
            count,
            "NA" if price is None else f"{price:.2f}".replace(".", decimal),
            f"{day:{date_format}}",
            label,
        ]
        for count, price, day, label in expected
    ]
    if has_ragged_row := seed % 2:
        rows.insert(rng.randint(5, 35), [*rows[0], 1, 2])
    text = format_csv(
        [["count", "price", "day", "label"], *rows], separator, rng.choice(["\n", "\r\n"])
    )
    path.write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    if has_ragged_row:
        with pytest.raises(TableError, match=path.name):
            load_table(path)
    frame = load_table(path, ReadOptions(damaged="skip")).frame
    assert frame.columns == ["count", "price", "day", "label"]
    assert frame.rows() == expected


def test_nul_in_a_file_with_two_likely_separators(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(b"a;b,c\n1;2,5\n3;x\0,5\n4;6,5\n")
    assert load_table(path).frame.shape == (3, 2)


@pytest.mark.parametrize("seed", range(30))
def test_columns_kept_as_text_are_what_the_csv_module_wrote(seed, tmp_path):
    rng, path, names = random.Random(seed), tmp_path / "table.csv", ["row", "first", "second"]
    rows = [(str(row), *map(rng.choice, rng.choices(VALUE_POOLS, k=2))) for row in range(20)]
    separator = rng.choice(",;\t|")
    path.write_bytes(format_csv([names, *rows], separator, "\r\n").encode())
    options = ReadOptions(separator=separator, header=1, text=names)
    assert load_table(path, options).frame.rows() == rows
