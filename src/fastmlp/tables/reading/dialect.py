"""From the bytes of a text file to its records: encoding, separator and quoting."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, tee
from pathlib import Path

from fastmlp.tables.messages import TableError, format_option
from fastmlp.tables.reading.cells import ReaderContext, Record, is_value

SEPARATORS = "\t;|,"  # By priority in a tie: a comma is the likeliest to occur inside a cell.
WHITESPACE = " "
NO_SEPARATOR = "\x1f"  # For a single column: a character that text does not contain.
MAX_CELL_LENGTH = 1 << 24
ENCODING_BLOCK_BYTES = 1 << 18


def detect_encoding(path: Path, context: ReaderContext, max_block_count: int | None = None) -> str:
    """Return the `encoding` option, or else the encoding of the first block that is not ASCII.

    The result is UTF-8 if the first `max_block_count` blocks are all ASCII.
    """
    if context.options.encoding:
        return codecs.lookup(context.options.encoding).name
    with path.open("rb") as file:
        blocks = islice(iter(partial(file.read, ENCODING_BLOCK_BYTES), b""), max_block_count)
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        sample += file.readline(MAX_CELL_LENGTH)  # Ends UTF-8 text at a character boundary.
    if sample.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if 4 * sample.count(0) > len(sample):  # The high byte of an ASCII character in UTF-16 is 0.
        return "utf-16-be" if 2 * sample[::2].count(0) > sample.count(0) else "utf-16-le"
    with suppress(UnicodeDecodeError):
        sample.decode()
        return "utf-8"
    code_page = context.training.encoding or "cp1252"
    code_page = codecs.lookup("cp1252" if "utf" in code_page.lower() else code_page).name
    if code_page == "cp1252":
        context.notes.append(
            "The file is not UTF-8 and was decoded as Windows-1252. "
            f"For another encoding, use an option such as {format_option('encoding', 'cp1251')}."
        )
    return code_page


def parse_records(
    lines: Iterable[str], separator: str, line_number: int = 1, *, strict: bool = True
) -> Iterator[Record]:
    """Split `lines`, the first of which is `line_number`, into records.

    With `strict`, a cell that spans lines must end in a well-formed closing quote.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    if separator == WHITESPACE:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    build_reader = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    parsed_lines, source_lines = tee(lines)
    reader, first_line_number = build_reader(parsed_lines), line_number
    try:
        for cells in reader:
            record_lines = list(
                islice(source_lines, first_line_number + reader.line_num - line_number)
            )
            if strict and len(record_lines) > 1:
                # The lenient reader extends an unclosed quote over the following rows.
                next(build_reader(record_lines, strict=True))
            yield Record(line_number, [cell.strip() for cell in cells], record_lines[0])
            line_number += len(record_lines)
    except csv.Error as error:
        raise TableError(
            f"A quote on line {line_number} is never closed. Close it or remove it."
        ) from error


def detect_separator(lines: list[str]) -> str:
    """Return the separator that splits `lines` into the most consistent number of cells."""
    if declaration := re.fullmatch(r'"?sep=(.)"?[\r\n]*', "".join(lines[:1])):
        return declaration[1]
    lines = [line for line in lines if line.strip() and not line.startswith(("# ", "```"))] or lines
    tables = {
        separator: [record.cells for record in parse_records(lines, separator, strict=False)]
        for separator in SEPARATORS + WHITESPACE
    }
    consistency = {separator: _compute_consistency(rows) for separator, rows in tables.items()}
    # Titles and damaged rows lower every score, so scores below 1 tie within a tolerance.
    best_score = max(map(consistency.__getitem__, SEPARATORS))
    min_score = 1 if best_score == 1 else best_score - 0.15
    best = max(
        (separator for separator in SEPARATORS if consistency[separator] >= min_score),
        key=lambda separator: (_compute_value_fraction(tables[separator]), consistency[separator]),
    )
    # Space-aligned numbers, which may also contain tabs.
    if (
        (best == "\t" or not best_score)
        and consistency[WHITESPACE] >= max(best_score, 0.6)
        and _compute_value_fraction(tables[WHITESPACE]) > _compute_value_fraction(tables[best])
    ):
        best = WHITESPACE
    # A single column of values such as 1,5 or 3 May 2020, under a name that does not split.
    is_single_column = (
        len(lines) > 1
        and len(tables[best][0]) == 1
        and all(is_value(line.strip()) for line in lines[1:])
    )
    return NO_SEPARATOR if is_single_column or not consistency[best] else best


def _compute_consistency(rows: list[list[str]]) -> float:
    """Return the fraction of `rows` with the modal cell count, or 0 if most have one cell."""
    width_counts = Counter(len(row) for row in rows if len(row) > 1)
    return max(width_counts.values()) / len(rows) if 2 * width_counts.total() > len(rows) else 0


def _compute_value_fraction(rows: list[list[str]]) -> float:
    """Return the fraction of cells in the last 10 `rows` that hold exactly one value."""
    cells = [cell for row in rows[-10:] for cell in row]
    return sum(is_value(cell) and " " not in cell for cell in cells) / max(len(cells), 1)
