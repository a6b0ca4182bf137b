"""From a path, a stream or standard input to a regular file in a supported format."""

import errno
import gzip
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

from fastmlp.tables.messages import TableError, format_list

Source = str | os.PathLike[str] | IO[bytes] | IO[str]
type Sources = Source | list[Source]  # A list holds files with the same columns.

# Format name: (suffixes, pattern of the first bytes).
UNSUPPORTED_FORMATS = {
    "a PDF document": (".pdf", rb"%PDF"),
    "an image": (
        ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .heic .svg",
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*",
    ),
    "an audio or video file": (".wav .mp3 .flac .mp4 .mov", None),
    "an SQLite database": (".sqlite .sqlite3", rb"SQLite format"),
    "a DuckDB database": (".duckdb", rb"(?s:.{8})DUCK.\0"),
    "an Access database": (".mdb .accdb", rb"\0\x01\0\0Standard (?:Jet|ACE)"),
    "a dBase table": (".dbf", None),
    "a database": (".db", None),
    "an SQL script": (".sql", None),
    "an Arrow or Feather file": (".arrow .arrows .feather .ipc", rb"ARROW1|FEA1\0|\xff{4}"),
    "an ORC file": (".orc", rb"ORC[\0-\x08\x11]|ORC\n[\0-\x1f]"),
    "an Avro file": (".avro", rb"Obj\x01"),
    "a NumPy file": (".npy .npz", rb"\x93NUMPY"),
    "an HDF5 file": (".h5 .hdf5 .hdf .h5ad", rb"\x89HDF"),
    "a NetCDF file": (".nc", rb"CDF[\x01\x02\x05]"),
    "a Python pickle": (".pkl .pickle .joblib", rb"\x80[\x02-\x05]"),
    "a Word document": (".doc .docx", None),
    "an OpenDocument or RTF text": (".odt .rtf", rb"\{\\rtf"),
    "a PowerPoint presentation": (".ppt .pptx", None),
    "an Apple Numbers document": (".numbers", None),
    "an SPSS file": (".sav .zsav .por", rb"\$FL[23]@"),
    "a Stata file": (".dta", rb"<stata_dta>|[qrs][\x01\x02]\x01\0"),
    "a SAS file": (".sas7bdat .xpt", rb"HEADER RECORD\*{7}"),
    "an R data file": (".rds .rdata .rda", rb"RD[AX][23]\n|X\n\0\0\0"),
    "a MATLAB file": (".mat", rb"MATLAB \d\.\d MAT-file"),
    "an ARFF file": (".arff", rb"(?:\s*%.*\n)*\s*(?i:@relation\s)"),
    "a LIBSVM file": (".libsvm .svm .svmlight", None),
    "a YAML document": (".yaml .yml", None),
    "a TOML document": (".toml", None),
    "a Jupyter notebook": (".ipynb", None),
    "a fastmlp model": (".fastmlp", None),
    "an ONNX, PyTorch or safetensors model": (".onnx .pt .pth .safetensors", None),
    "a Git LFS pointer": ("", rb"version https://git-lfs"),
    "an HTML or XML page": (".html .htm .xml", rb"\s*(?i:<!doctype|<html|<\?xml|<table)"),
    "a JSON document": (".geojson", rb"\s*(?:\[\s*[{\[]|[{\[]\s*\n)"),
    "a bzip2 archive": (".bz2", rb"BZh\d1AY"),
    "an xz archive": (".xz .lzma", rb"\xfd7zXZ"),
    "a Zstandard archive": (".zst", rb"\x28\xb5\x2f\xfd"),
    "an LZ4 archive": (".lz4", rb"\x04\x22\x4d\x18"),
    "a 7z archive": (".7z", rb"7z\xbc\xaf"),
    "a RAR archive": (".rar", rb"Rar!\x1a"),
    "a tar archive": (".tar .tgz", rb"(?s:.{257})ustar[\0 ]"),
    "a ZIP archive": (".zip", None),
}

_get_first_reader_pid = cache(os.getpid)


def check_not_forked() -> None:
    """Raise in a process forked after a read: Polars would wait on threads that it lacks."""
    if _get_first_reader_pid() != os.getpid():
        raise RuntimeError(
            "Cannot read a table in a process that was forked after its parent read one: Polars "
            'would deadlock. Start workers with multiprocessing.get_context("spawn"), or joblib.'
        )


def get_source_name(source: Sources) -> str:
    """Return the file name of `source`, or a description of it, for messages."""
    if isinstance(source, list):
        return format_list(map(get_source_name, source), len(source))
    name = (
        os.fspath(source)
        if isinstance(source, str | os.PathLike)
        else str(getattr(source, "name", "the stream"))
    )
    return "standard input" if name == "-" else Path(name).name or name


@contextmanager
def name_source_in_errors(source: Sources) -> Iterator[None]:
    """Prefix a `TableError` with the file name. Errors about several files name their own."""
    try:
        yield
    except TableError as error:
        if isinstance(source, list):
            raise
        raise TableError(f"{get_source_name(source)}: {error}") from error.__cause__


@contextmanager
def open_source(source: Source) -> Iterator[tuple[Path, str]]:
    """Yield the path of an uncompressed, seekable file with the content, and its format."""
    with ExitStack() as stack:

        def copy_to_temporary_file(stream: Any) -> Path:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"
            with path.open("wb") as file:
                while block := stream.read(1 << 20):
                    file.write(block.encode() if isinstance(block, str) else block)
            return path

        if source == "-" or hasattr(source, "read"):
            path = copy_to_temporary_file(sys.stdin.buffer if source == "-" else source)
        elif isinstance(source, str | os.PathLike):
            path = Path(source).expanduser().absolute()
            try:
                file = stack.enter_context(path.open("rb"))
            except OSError as error:
                # For a directory, Windows reports "Permission denied".
                reason = os.strerror(errno.EISDIR) if os.path.isdir(path) else error.strerror
                raise TableError(f"Cannot open it: {reason}.") from error
            path = path if path.is_file() else copy_to_temporary_file(file)  # A pipe is copied.
        else:
            raise TypeError(f"source must be a path or an open file, got {type(source).__name__}.")

        if _read_prefix(path).startswith(b"\x1f\x8b"):
            try:
                path = copy_to_temporary_file(stack.enter_context(gzip.open(path)))
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise TableError(
                    "The gzip file is truncated or corrupt. Download it again."
                ) from error
        suffix = Path(get_source_name(source).lower().removesuffix(".gz")).suffix
        yield path, _detect_format(_read_prefix(path), suffix)


def _read_prefix(path: Path) -> bytes:
    """Return the first 512 bytes of `path`, without a UTF-8 byte order mark."""
    with path.open("rb") as file:
        return file.read(512).removeprefix(b"\xef\xbb\xbf")


def _detect_format(prefix: bytes, suffix: str) -> str:
    """Return the format of a file from its first bytes: exports often have the wrong suffix."""
    for format_name, (suffixes, signature) in UNSUPPORTED_FORMATS.items():
        if suffix in suffixes.split() or (signature and re.match(signature, prefix)):
            raise build_format_error(format_name)
    if prefix.startswith(b"PAR1") and b"\0" in prefix:
        return "parquet"
    if prefix.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "workbook"
    is_json = suffix in (".jsonl", ".ndjson", ".json") or re.match(rb'\s*\{\s*"', prefix)
    return "json lines" if is_json and prefix.strip() else "delimited"


def build_format_error(format_name: str) -> TableError:
    return TableError(
        f"This is {format_name}, which fastmlp does not read. "
        "Provide the table as CSV, Parquet, Excel or JSON Lines."
    )
