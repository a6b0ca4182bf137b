"""The options that several commands share, and the checks on output paths."""

import functools
import inspect
import os
import sys
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A saved model.")]
TablePath = Annotated[str, Argument(metavar="FILE", help="A table, or - for standard input.")]
Json = Annotated[bool, Option("--json", help="Give the result as JSON.")]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="The most threads to use.", show_default="all")
]
Positive = Annotated[
    str | None, Option(metavar="LABEL", help="Which of two classes is the positive one.")
]
Report = Annotated[
    Path | None, Option(metavar="PAGE.html", help="Write a page about the model and its score.")
]
Threshold = Annotated[
    float | None,
    Option(metavar="P", help="Predict the positive class from this probability up."),
]


def build_columns_option(help_text: str) -> Any:
    return Option(metavar="COLUMN", help=f"{help_text} May be repeated.")


_READ_OPTIONS = {
    "na": (list[str], "TEXT", "A further value that means missing. May be repeated."),
    "sheet": (str, "NAME", "A workbook's sheet, by name or counted from 1."),
    "encoding": (str, "NAME", "For text beyond UTF-8, UTF-16 and Windows-1252."),
    "separator": (str, "MARK", "One character, tab or whitespace."),
    "decimal": (str, "MARK", "The decimal mark: . or ,"),
    "date_order": (Literal["dmy", "mdy", "ymd"], None, "How to read 03/04/05."),
    "header": (str, "LINE", "The line that holds the names, counted from 1, or none."),
    "text": (list[str], "COLUMN", "A column to keep exactly as typed. May be repeated."),
    "damaged": (Literal["keep", "skip", "stop"], None, "What to do with a damaged row."),
}


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reader's options, which it receives together as `read_options`."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        from fastmlp.tables.reading import ReadOptions

        read_options = ReadOptions(**{name: arguments.pop(name) for name in _READ_OPTIONS})
        command(read_options=read_options, **arguments)

    signature = inspect.signature(command, annotation_format=Format.FORWARDREF)
    parameters = [p for p in signature.parameters.values() if p.name != "read_options"]
    for name, (value_type, metavar, help_text) in _READ_OPTIONS.items():
        option = Option(f"--{name.replace('_', '-')}", metavar=metavar, help=help_text)
        annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before any work, an output path that is unwritable or that is another file's."""
    claimed_paths = {_get_file_identity(path): "the input" for path in inputs if path is not None}
    for option, path in outputs.items():
        if path is None:
            continue
        directory = Path(os.path.realpath(path)).parent
        if str(path) == "-" or (path.exists() and not path.is_file()):
            raise ValueError(f"{option} {path} is a directory or a device. Name a file.")
        if (identity := _get_file_identity(path)) in claimed_paths:
            raise ValueError(
                f"{option} {path} would overwrite {claimed_paths[identity]}. Use another name."
            )
        if not directory.is_dir():
            raise ValueError(
                f"{option} {path} cannot be written: there is no directory {directory}."
            )
        if not os.access(directory, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise ValueError(f"{option} {path} cannot be written: permission denied.")
        claimed_paths[identity] = f"the file for {option}"


def reject_table_names(outputs: Mapping[str, Path | None]) -> None:
    """Refuse a path for a model or a report whose suffix is a table format's."""
    for option, path in outputs.items():
        if path and path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", ".gz"):
            raise ValueError(f"{option} {path} is a table's name. Use model.fastmlp or page.html.")


def _get_file_identity(path: str | Path) -> object:
    """Return a value that every name of one file shares, including links and standard input."""
    try:
        status = os.stat(sys.stdin.fileno() if path == "-" else path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
