"""Locating the header among the first rows of a file, and naming the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, count, pairwise, product

from fastmlp.tables.labels import normalize_text
from fastmlp.tables.messages import TableError, format_list, format_option, quote_text
from fastmlp.tables.parsing import MISSING_MARKERS
from fastmlp.tables.reading.cells import ReaderContext, Record, is_text, is_value
from fastmlp.tables.reading.options import match_names

MAX_SEARCHED_ROWS = 100
COMMENT_PATTERN = re.compile(r"#+ (?!of )|##|//|```")
DASHES_PATTERN = re.compile(r":?[-–—=_]+:?")
UNIT_PATTERN = re.compile(
    r"[(\[].*[)\]]|(?:in )?(?:[%‰$€£¥]|[°º] ?[CF]?|USD|EUR|GBP|CHF|units?|years?|days?|hours?"
    r"|[kMGcmµun]?(?:m|g|s|[lL]|Wh?|Pa|Hz|mol|bar)[23²³]?|min|h|ft|lbs?|mph|pp[mb]|hPa)(?:/\S+)?"
)


def find_header(
    records: Sequence[Record], context: ReaderContext, row_noun: str
) -> tuple[list[str], int]:
    """Return the column names and the line number at which the data starts.

    `records` are the first rows of the file. `row_noun` is "line" or "row", for messages.
    """
    head = [record for record in records if any(record.cells)][:MAX_SEARCHED_ROWS]
    if not head:
        raise TableError("The file is empty.")
    width = Counter(len(record.cells) for record in reversed(head)).most_common(1)[0][0]
    rows = [record.cells + [""] * (width - len(record.cells)) for record in head]
    context.value_indices = [
        index
        for index, column in enumerate(zip(*rows[len(rows) // 2 :][-20:], strict=False))
        if index < width and sum(map(is_value, column)) > sum(map(is_text, column))
    ]
    used_indices = [index for index in range(width) if any(row[index] for row in rows)]

    requested, line_numbers = context.options.header, [record.line_number for record in head]
    if requested is None:
        header_index = _find_training_header(rows, context) if context.training.columns else None
        if header_index is None and (context.value_indices or context.training.header):
            header_index = _infer_header_index(head, rows, context, len(used_indices))
    elif requested == "none" or requested in line_numbers:
        header_index = None if requested == "none" else line_numbers.index(int(requested))
    else:
        raise TableError(f"{format_option('header', requested)} names an empty {row_noun}.")

    data_index = 0 if header_index is None else header_index + 1
    # Rows of units follow a header. Without a header, only titles can precede the data.
    while data_index < len(rows) - 1 and (
        _is_units_row(rows[data_index], context)
        if header_index is not None
        else requested is None
        and _is_title(rows[data_index], len(used_indices))
        and not _resembles_data(head[data_index].cells, rows[len(rows) // 2 :], used_indices[0])
    ):
        data_index += 1
    if data_index == len(head):
        raise TableError("There is a header but no rows of data.")
    if skipped := [head[index] for index in range(data_index) if index != header_index]:
        locations = (f"{row_noun} {record.line_number}" for record in skipped)
        context.notes.append(
            "Skipped as a title, comment or units: "
            f"{format_list(locations, len(skipped))} "
            f"({quote_text(' '.join(filter(None, skipped[0].cells)))})."
        )
    # Empty rows before the first data row are left to `drop_layout_rows`, which reports them.
    first_line_number = (
        records[records.index(head[data_index - 1]) + 1] if data_index else head[0]
    ).line_number
    if header_index is None:
        return _assign_positional_names(width, used_indices, context), first_line_number

    names = [name.replace("\r\n", "\n") for name in head[header_index].cells]
    _check_side_by_side_tables(names, used_indices, context)
    if len(names) == width - 1 and all(row[width - 1] for row in rows[data_index:]):
        names = ["", *names]
        context.notes.append(
            f"The header on {row_noun} {line_numbers[header_index]} has one name too few, "
            "so the first column was read as row names, as R writes them."
        )
    while len(names) > width and not names[-1]:
        names = names[:-1]
    return resolve_column_names(names + [""] * (width - len(names)), context), first_line_number


def _find_training_header(rows: list[list[str]], context: ReaderContext) -> int | None:
    """Return the index of the row with the most training column names, if it has half of them."""
    trained_names = set(map(normalize_text, context.training.columns))
    counts = [len(trained_names.intersection(map(normalize_text, row))) for row in rows]
    return counts.index(max(counts)) if 2 * max(counts) >= len(trained_names) else None


def _is_title(row: list[str], width: int) -> bool:
    """Return whether `row` is a title, comment or "key: value" line narrower than the table."""
    filled_cells = list(filter(None, row))
    # In two columns, an empty first cell is the unnamed index that pandas writes.
    return is_text(filled_cells[0]) and (
        (filled_cells[0].endswith(":") and len(filled_cells) == 2 and is_value(filled_cells[1]))
        or (
            len(filled_cells) < width
            and not (width == 2 and not row[0])
            and (len(filled_cells) == 1 or bool(re.search(r"^#|:$", filled_cells[0])))
        )
    )


def _resembles_data(cells: list[str], data_rows: list[list[str]], label_index: int) -> bool:
    """Return whether `cells` has a data row's width, and no more words than its label."""
    return len(cells) >= len(data_rows[-1]) and len(" ".join(cells).split()) <= max(
        len(row[label_index].split()) for row in data_rows
    )


def _infer_header_index(
    head: list[Record], rows: list[list[str]], context: ReaderContext, width: int
) -> int | None:
    """Return the index of the header in `rows`, the padded cells of `head`, or None."""
    scores: dict[int, tuple[bool, int]] = {}
    for index, row in enumerate(rows):
        is_last, is_dense = index == len(rows) - 1, 2 * sum(map(bool, row)) > width
        if _is_title(row, width) and not is_last:
            continue
        cells = [row[column_index] for column_index in context.value_indices]
        if not cells and (is_last or (is_dense and not COMMENT_PATTERN.match(row[0]))):
            # In a table of labels only, the cells of a data row recur further down.
            recurring_count = sum(cell in rest for cell, *rest in zip(*rows[index:], strict=False))
            is_repeated = row in rows[index + 1 :] and len(set(row)) == len(row) > 3
            return index if is_repeated or 2 * recurring_count <= width else None
        if _are_numbered_names(cells) and all(rows[above][0][:1] == "#" for above in scores):
            return index
        if any(map(is_text, cells)):
            # A comment, or a sentence split at its commas, is the header only if no other row is.
            is_comment = re.search(r"^(?:#|/[/*]|[%!;*] )|, ", head[index].source_line or row[0])
            names = {cell for cell in row if is_text(cell)}
            scores[index] = (
                is_dense
                and not is_comment
                and len(names) > sum(map(is_value, row))
                and not all(map(UNIT_PATTERN.fullmatch, names)),
                len(names),
            )
        elif (
            is_dense
            and any(map(is_value, cells))
            and not COMMENT_PATTERN.match(row[0])
            and not (width > 2 and is_text(row[0]) and not any(row[2:]))  # As in "Year,2024".
        ):
            break
    return max(scores, key=scores.__getitem__, default=None)


def _are_numbered_names(cells: list[str]) -> bool:
    """Return whether `cells` are column names such as 2019, 2020 or 0, 1, 2."""
    are_years = all(re.fullmatch(r"(?:19|20)\d\d", cell) for cell in cells) and cells == sorted(
        set(cells)
    )
    are_indices = cells == list(map(str, range(len(cells))))
    return (are_years and len(cells) > 1) or (are_indices and len(cells) > 2)


def _is_units_row(row: list[str], context: ReaderContext) -> bool:
    """Return whether `row`, directly below the header, holds units or descriptions and no data."""
    cells = {
        index: cell for index, cell in enumerate(row) if cell not in (*MISSING_MARKERS, *context.na)
    }
    non_dashes = {index for index, cell in cells.items() if not DASHES_PATTERN.fullmatch(cell)}
    units = {row[index] for index in non_dashes.intersection(context.value_indices)}
    if not cells or any(map(is_value, row)) or not all(map(is_text, units)):
        return False
    # Next to a label, text in a column of values can also be a typing error in a data row.
    return (
        non_dashes.issubset(context.value_indices)
        or any(map(UNIT_PATTERN.fullmatch, units))
        or (len(units) > 1 and not context.training.columns)
    )


def _check_side_by_side_tables(
    names: list[str], used_indices: list[int], context: ReaderContext
) -> None:
    """Raise if the header repeats as a whole, or an empty column splits the table in two."""
    filled_names = list(filter(None, names))
    half = len(filled_names) // 2
    is_repeated = len(set(filled_names)) > 1 and filled_names[:half] == filled_names[half:]
    # At prediction, a second table with other names only adds unused columns.
    is_split = not context.training.columns and any(
        right > left + 1 for left, right in pairwise(used_indices[1:-1])
    )
    if (is_repeated or is_split) and context.options.header is None:
        raise TableError(
            "There are two tables side by side: "
            f"{'the header repeats' if is_repeated else 'an empty column separates them'}. "
            "Save each separately, or give the header's number, such as "
            f"{format_option('header', 1)}, to read them as one table."
        )


def _assign_positional_names(
    width: int, used_indices: list[int], context: ReaderContext
) -> list[str]:
    """Return names for a file without a header: the training columns, or column_1, column_2..."""
    context.has_header = False
    trained_names = list(context.training.columns)
    if not trained_names:
        if context.options.header is None:
            context.notes.append(
                "Found no header, so the columns are named column_1, column_2 and so on. "
                f"If the first line holds names, use {format_option('header', 1)}."
            )
        return resolve_column_names([""] * width, context)
    input_names = [name for name in trained_names if name not in context.targets]
    for indices, names in product((range(width), used_indices), (trained_names, input_names)):
        if len(indices) == len(names):
            if context.training.header:
                context.notes.append("Found no header: assumed the training column order.")
            names_by_index = dict(zip(indices, names, strict=True))
            return resolve_column_names(
                [names_by_index.get(index, "") for index in range(width)], context
            )
    raise TableError(
        f"There is no header, and {width} columns where training had {len(trained_names)}. "
        f"Add a header, with names such as {quote_text(trained_names[0])}."
    )


def resolve_column_names(names: list[str], context: ReaderContext) -> list[str]:
    """Return unique names, spelled as in training where they match.

    An empty name is replaced by a generated one, and a duplicate gets a suffix.
    """
    original_names: dict[str, str] = {}  # By unique name.
    for column_number, original in enumerate(names, 1):
        if original.startswith("^") and original.endswith("$"):
            raise TableError(
                f"Rename column {quote_text(original)}: Polars treats ^...$ as a pattern."
            )
        stem = original or f"column_{column_number}"
        name = next(
            candidate
            for candidate in chain([stem], (f"{stem}_{number}" for number in count(2)))
            if candidate not in original_names and (candidate == original or candidate not in names)
        )
        original_names[name] = original
        if original not in ("", name):
            context.notes.append(
                f"Column {column_number} repeats the name {quote_text(original)}: "
                f"it was renamed to {quote_text(name)}."
            )
    context.unnamed = [
        name
        for name, original in original_names.items()
        if not original and name not in context.training.columns
    ]
    matches = match_names(context.training.columns, original_names)
    trained_names = {name: trained_name for trained_name, name in matches.items()}
    return [trained_names.get(name, name) for name in original_names]
