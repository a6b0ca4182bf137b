"""Workbook cells and sheets, and JSON Lines."""

import io
import zipfile
from datetime import datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from fastmlp.tables.reading import ReadOptions, TableError
from fastmlp.tables.reading.cells import ReaderContext
from fastmlp.tables.reading.raw import read_raw_batches
from fastmlp.tables.reading.table import load_table
from fastmlp.tables.schema import FileSchema


def build_workbook(epoch=WINDOWS_EPOCH, **sheets):
    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    workbook.epoch = epoch
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(stream)
    return stream.getvalue()


def read_frame(content, **options):
    training = FileSchema({})
    context = ReaderContext(ReadOptions(**options), training)
    (batch,) = read_raw_batches(io.BytesIO(content), context, None)
    return batch.frame


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
@pytest.mark.parametrize("margin", [0, 2])
def test_times_of_day_and_durations(epoch, margin):
    hour = timedelta(hours=1)
    rows = [
        ["id", "start", "long", "short", "mixed", "born"],
        [1, time(8, 30), 30.5 * hour, None, 30.5 * hour, datetime(1910, 5, 6)],
        [2, time(0, 0), "NA", 2 * hour, "pending", datetime(1990, 1, 2, 3)],
        [3, time(23, 59, 59), hour, hour / 2, hour, None],
    ]
    rows = [[]] * margin + [[None] * margin + row for row in rows]
    frame = read_frame(build_workbook(epoch, Data=rows))
    assert frame["start"].to_list() == ["08:30:00", "00:00:00", "23:59:59"]
    assert frame["long"].to_list() == [30.5 * 3600, None, 3600]
    assert frame["short"].to_list() == [None, 7200, 1800]
    assert frame["mixed"].to_list() == ["30:30:00", "pending", "01:00:00"]
    assert frame["born"].to_list() == ["1910-05-06 00:00:00", "1990-01-02 03:00:00", None]


def test_durations_and_empty_columns_on_other_sheets_have_no_effect(capfd, caplog):
    other = [["a", None, "b"], [timedelta(hours=30), None, 1]]
    content = build_workbook(Cover=[["Hours"], [timedelta(1)]], Data=[["x", "y"], [1, 2]], Z=other)
    assert read_frame(content).rows() == [("1", "2")]
    assert (capfd.readouterr().err, caplog.text) == ("", "")


@pytest.mark.parametrize("margin", [0, 2])
def test_point_in_a_text_cell_follows_the_decimal_mark_of_other_columns(margin):
    rows = [["comma", "text", "number"], ["1,5", "1.033", 1.033], ["2,25", 679, 679]]
    content = build_workbook(Data=[[]] * margin + [[None] * margin + row for row in rows])
    assert load_table(io.BytesIO(content)).frame.rows() == [(1.5, 1033, 1.033), (2.25, 679, 679)]


def test_corrupt_later_sheet_has_no_effect():
    content, stream = build_workbook(Data=[["x", "y"], [1, 2]], Other=[["a"]]), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(stream, "w") as target:
        for name in source.namelist():
            target.writestr(name, b"<worksheet><a" if "sheet2" in name else source.read(name))
    assert read_frame(stream.getvalue()).rows() == [("1", "2")]


@pytest.mark.parametrize(("sheet", "names"), [(None, "ab"), (2, "cd"), ("2", "cd"), (" new", "cd")])
def test_sheet_option(sheet, names):
    content = build_workbook(Old=[["a", "b"], [1, 2]], New=[["c", "d"], [3, 4]])
    assert read_frame(content, sheet=sheet).columns == list(names)


def test_unknown_sheet_is_refused():
    with pytest.raises(TableError, match=r"no sheet '3'.*'Old', 'New'"):
        read_frame(build_workbook(Old=[["a"], [1]], New=[["c"], [3]]), sheet=3)


def test_tables_side_by_side_are_refused():
    rows = [["a", "b", None, "c", "d"], [1, 2, None, 3, 4], [5, 6]]
    with pytest.raises(TableError, match="two tables side by side"):
        read_frame(build_workbook(Data=rows))


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_json_lines_accepts_any_line_end(line_end):
    assert read_frame(line_end.join([b'{"a": 1}', b'{"a": 2}'])).rows() == [(1,), (2,)]
