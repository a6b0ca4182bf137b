"""Unsupported formats, and reading in a forked process."""

import bz2
import io
import lzma
import os
import subprocess
import sys

import pandas as pd
import pytest

from fastmlp.tables.reading import TableError, read_table

FRAME = pd.DataFrame({"a": [1, 2], "b": [3.5, 4.5]})

FORK_SCRIPT = """
import multiprocessing, sys
from fastmlp import read_table

read_table(sys.argv[1])
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(read_table, [sys.argv[1]]).get(timeout=30)
"""


@pytest.mark.parametrize(
    ("writer", "format_name"),
    [
        ("to_feather", "Feather"),
        ("to_orc", "ORC"),
        ("to_stata", "Stata"),
        ("to_pickle", "pickle"),
        ("to_json", "JSON document"),
        ("to_html", "HTML"),
    ],
)
def test_pandas_output_is_refused_by_its_content(tmp_path, writer, format_name):
    getattr(FRAME, writer)(tmp_path / "table.csv")
    with pytest.raises(TableError, match=format_name):
        read_table(tmp_path / "table.csv")


@pytest.mark.parametrize(
    ("content", "format_name"),
    [
        (bz2.compress(b"a,b\n"), "bzip2"),
        (lzma.compress(b"a,b\n"), "xz"),
        (b"% Iris\n\n@RELATION iris\n", "ARFF"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b'{"a": [1, 2], "b": [3, 4]}', "JSON document"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_stream_is_refused_by_its_content(content, format_name):
    with pytest.raises(TableError, match=format_name):
        read_table(io.BytesIO(content))


@pytest.mark.parametrize(("suffix", "format_name"), [("yaml", "YAML"), ("sql", "SQL")])
def test_text_format_is_refused_by_its_suffix(tmp_path, suffix, format_name):
    (path := tmp_path / f"table.{suffix}").write_text("a: 1\nb: 2\n")
    with pytest.raises(TableError, match=format_name):
        read_table(path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_reading_after_a_fork_raises_instead_of_deadlocking(tmp_path):
    FRAME.to_csv(path := tmp_path / "table.csv", index=False)
    command = [sys.executable, "-c", FORK_SCRIPT, path]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "RuntimeError: Cannot read a table in a process that was forked" in process.stderr
