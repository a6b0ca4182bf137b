"""Results to standard output, all else to standard error, and users' text escaped in both."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from fastmlp.explain.formatting import (
    escape_control_characters,
    format_count,
    format_score_caption,
    format_score_rows,
)
from fastmlp.explain.text import align_columns

if TYPE_CHECKING:
    import polars as pl


def print_lines(*lines: str) -> None:
    for line in lines:
        _print_escaped(line, sys.stdout)


def print_json(result: Mapping[str, Any]) -> None:
    finite = json.loads(json.dumps(result, default=str), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2))


def print_table(rows: Sequence[Sequence[str]], alignments: str) -> None:
    print_lines(
        *align_columns(
            [[escape_control_characters(cell) for cell in row] for row in rows], alignments
        ).split("\n")
    )


def escape_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the frame with the control characters in its names and text escaped."""
    import polars as pl

    return frame.rename(escape_control_characters).with_columns(
        pl.selectors.string().map_elements(escape_control_characters, pl.String)
    )


def print_holdout(held_out: Mapping[str, Any], scores: Sequence[Mapping[str, Any]]) -> None:
    print_lines(f"Score on {format_count(held_out['rows'], 'held-out row')}, {held_out['how']}")
    print_scores(scores)


def print_scores(scores: Sequence[Mapping[str, Any]]) -> None:
    for score in scores:
        print_lines("")
        rows = [(row.name, row.model, row.baseline) for row in format_score_rows(score)]
        print_table([(score["target"], "Model", "Baseline"), *rows], "<>>")
        print_lines(*format_score_caption(score))


def print_status(message: str) -> None:
    _print_escaped(message, sys.stderr)


def print_note(message: str) -> None:
    print_status(f"Note: {message}")


def print_error(message: str) -> None:
    print_status(f"Error: {message}")


@contextmanager
def track_row_count(label: str) -> Iterator[Callable[[int], None]]:
    """Yield a function that prints a row count over the previous one, on a terminal only."""

    def overwrite_line(text: str) -> None:
        if sys.stderr.isatty():
            print(f"{text:40}", end="\r", file=sys.stderr, flush=True)

    try:
        yield lambda rows: overwrite_line(f"{label}: {rows:,} rows")
    finally:
        overwrite_line("")


class Notes(list[str]):
    """Notes that are shown as they come, once each, and kept for the result."""

    def add(self, *messages: str) -> None:
        for message in messages:
            if message not in self:
                self.append(message)
                print_note(message)


def _print_escaped(line: str, stream: TextIO) -> None:
    print(escape_control_characters(line), file=stream, flush=True)
