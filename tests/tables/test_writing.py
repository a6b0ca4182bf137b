from datetime import UTC, datetime, timedelta

import openpyxl
import pandas as pd
import polars as pl
import pytest

from fastmlp.tables.writing import write_table

READERS = {
    "csv": pd.read_csv,
    "csv.gz": pd.read_csv,
    "tsv": pd.read_table,
    "parquet": pd.read_parquet,
    "xlsx": pd.read_excel,
}


@pytest.mark.parametrize("suffix", READERS)
def test_frames_are_concatenated(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    write_table([pl.DataFrame({"a": ["x,y"], "b": [-3]}), pl.DataFrame({"a": "é", "b": 2.5})], path)
    assert READERS[suffix](path).to_dict("list") == {"a": ["x,y", "é"], "b": [-3, 2.5]}


@pytest.mark.parametrize("suffix", [*READERS, None])
def test_exception_leaves_no_output(tmp_path, capsys, suffix):
    def generate_frames():
        yield pl.DataFrame({"a": [1]})
        raise ValueError("bad row")

    with pytest.raises(ValueError, match="bad row"):
        write_table(generate_frames(), suffix and tmp_path / f"out.{suffix}")
    assert (list(tmp_path.iterdir()), capsys.readouterr().out) == ([], "")


def test_csv_escapes_formulas(capsys):
    write_table([pl.DataFrame({"=a": ["=1+1", "-3", "-3+A1", " @x"], "n": -3})])
    assert capsys.readouterr().out == "'=a,n\n'=1+1,-3\n-3,-3\n'-3+A1,-3\n' @x,-3\n"


def test_workbook_stores_formulas_as_strings(tmp_path):
    labels = ["=1+1", "{=1+1}", "<r><t>x</t></r>"]
    write_table([pl.DataFrame({"=a": labels, "id": 10**18 + 1})], tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [
        (text, "s") for text in ["=a", *labels]
    ]
    assert sheet["B2"].value == str(10**18 + 1)


@pytest.mark.parametrize("suffix", READERS)
def test_zoned_times_keep_their_instant(tmp_path, suffix):
    # 02:30 occurs twice in Paris on this day.
    instants = [datetime(2024, 10, 27, hour, 30, tzinfo=UTC) for hour in (0, 1)]
    times = pl.Series("time", instants).dt.convert_time_zone("Europe/Paris")
    write_table([times.to_frame()], path := tmp_path / f"out.{suffix}")
    written = [pd.Timestamp(cell) for cell in READERS[suffix](path)["time"]]
    assert [time.timestamp() for time in written] == [time.timestamp() for time in instants]
    assert all(time.tzinfo for time in written)


def test_csv_holds_durations_in_iso_8601(capsys):
    write_table([pl.DataFrame({"wait": [timedelta(hours=30, minutes=5)]})])
    assert capsys.readouterr().out == "wait\nP1DT6H5M\n"


def test_gzip_header_has_no_file_name_or_time(tmp_path):
    write_table([pl.DataFrame({"a": [1]})], path := tmp_path / "out.csv.gz")
    flags_and_time = path.read_bytes()[3:8]
    assert flags_and_time == bytes(5)
