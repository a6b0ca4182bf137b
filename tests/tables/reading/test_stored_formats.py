import io
from datetime import date

import polars as pl
import pytest

from fastmlp.tables.reading import ReadOptions
from fastmlp.tables.reading.cells import ReaderContext
from fastmlp.tables.reading.table import load_table, read_batches

TRAINING = "code;size;day;kind;y\n007;1,5;14/03/2020;Oak;1\n113;2,5;15/03/2020;Oak;0\n"


def read_as_trained(source, training_text, block_bytes=None):
    file_schema = load_table(io.StringIO(training_text)).file_schema
    context = ReaderContext(ReadOptions(), file_schema, targets=["y"])
    return [batch.frame for batch in read_batches(source, context, block_bytes)]


@pytest.mark.parametrize("header", [" CODE ;Size;day;kind\n", ""])
def test_one_row_is_read_as_in_training(header):
    row = io.StringIO(header + "113;1,234;03/04/2020;OAK\n")
    (frame,) = read_as_trained(row, TRAINING)
    assert frame.to_dicts() == [
        {"code": "113", "size": 1.234, "day": date(2020, 4, 3), "kind": "OAK"}
    ]


@pytest.mark.parametrize("file_format", ["csv", "irregular csv", "parquet"])
def test_concatenated_batches_equal_the_file(tmp_path, file_format):
    rows = [(row, 'say "a,\nb"') for row in range(300)]
    frame, path = pl.DataFrame(rows, schema=["n", "words"], orient="row"), tmp_path / "table"
    (frame.write_parquet if file_format == "parquet" else frame.write_csv)(path)
    if file_format == "irregular csv":
        path.write_bytes(path.read_bytes() + b'300,5" pipe\n301,x\n')
        rows += [(300, '5" pipe'), (301, "x")]
    batches = read_as_trained(path, "n,words\n1,a\n", block_bytes=400)
    assert len(batches) > 2
    assert [row for batch in batches for row in batch.rows()] == rows


def test_late_change_of_date_order_is_refused():
    content = io.StringIO("day\n" + "03/04/2020\n" * 50 + "03/24/2020\n")
    with pytest.raises(ValueError, match="--date-order mdy"):
        read_as_trained(content, "day\n14/03/2020\n", block_bytes=100)
