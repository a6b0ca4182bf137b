"""Infer from its training values how a column is used."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fastmlp.tables.columns import Column, Use, parse_strictly
from fastmlp.tables.dates import convert_to_local, find_learnable_parts
from fastmlp.tables.format_inference import infer_format
from fastmlp.tables.formats import ColumnFormat
from fastmlp.tables.labels import format_label
from fastmlp.tables.messages import quote_text
from fastmlp.tables.values import ColumnValues, Floats
from fastmlp.tables.vectors import infer_vector_length

MAX_LEVEL_COUNT = 2**16
# A value of fewer rows may identify a person, so the model never stores it...
MIN_LEVEL_ROWS = 5
MIN_LEVEL_FRACTION = 0.05  # ...unless, in a small table, it repeats in this fraction of the rows.
UNIQUE_FRACTION = 0.9  # Of an identifier's values.
MIN_QUANTITY_COUNT = 10  # Fewer distinct quantities are learned as well as categories.
MIN_IDENTIFIER_ROWS = 8  # Fewer values are often all distinct by chance.

# Matched against lower-case words. "index" and "number" count only alone: "price index" is data.
_IDENTIFIER_NAME = re.compile(
    r"(.* )?(id|uuid|guid|identifier)|id .*|(user|customer|client|patient|order|record|row)id"
    r"|index|idx|row|no|nr|(row|record|serial|s|sl|sr) ?(no|nr|num|number|index|names?)"
    r"|unnamed \d+|(index )?level 0|null dask index|#|"
)


def infer_column(values: ColumnValues, notes: list[str], is_unnamed: bool = False) -> Column:
    """Describe a column that the user said nothing about, and add any doubts to `notes`."""
    if length := infer_vector_length(values):
        return Column(values.name, "number", "vector", length=length)
    is_identifier_name = is_unnamed or _is_identifier_name(values.name)
    column_format = None if values.is_categorical else _infer_unambiguous_format(values, notes)
    if column_format is None or column_format.type == "text":
        column = _infer_unique_text(values, is_identifier_name) or infer_category(values)
        if is_identifier_name or not _has_leading_numbers(values, column.use == "category"):
            return column
        return replace(
            column, use="category" if column.use == "category" else "text", has_number=True
        )

    numbers = parse_strictly(column_format, values)
    present = numbers[~np.isnan(numbers)]
    unused = Column(values.name, column_format.type, "empty", 1 - present.size / numbers.size)
    if not present.size:
        return unused
    low, high = float(present.min()), float(present.max())
    if low == high and not unused.missing:
        return replace(unused, use="constant")
    if column_format.type == "number" and is_identifier_name and _are_unique_integers(present):
        return replace(unused, use="identifier")
    column = replace(unused, use="number", low=low, high=high).replace_format(column_format)
    if column.type != "date":
        return column
    return replace(
        column, use="date", parts=find_learnable_parts(convert_to_local(present, column.zone))
    )


def infer_category(values: ColumnValues) -> Column:
    """Describe a column of categories."""
    counts, row_count = _count_labels(values), len(values.array)
    # Codes that came as text keep their spelling: "1.1" and "1.10" may be different things.
    is_text = any(isinstance(cell, str) for cell in values.distinct[0])
    column_type = "text" if is_text else infer_format(values).format.type
    column = Column(values.name, column_type, "category", 1 - counts.total() / row_count)
    if len(counts) + bool(column.missing) < 2:
        return replace(column, use="constant" if counts else "empty")
    min_count = max(2, min(MIN_LEVEL_ROWS, int(np.ceil(MIN_LEVEL_FRACTION * row_count))))
    levels = [label for label, count in counts.items() if count >= min_count]
    levels.sort(key=lambda label: (-counts[label], label))
    if len(levels) > MAX_LEVEL_COUNT:
        min_count = counts[levels[MAX_LEVEL_COUNT]] + 1
    # Good and Turing: levels seen under k times will be as common as those seen up to k times were.
    rare = sum(count for count in counts.values() if count <= min_count) / row_count
    return replace(column, categories=tuple(levels[:MAX_LEVEL_COUNT]), rare=rare)


def describe_ignored_column(values: ColumnValues) -> Column:
    """Describe a column that the user left out, which may hold anything."""
    with suppress(TypeError, ValueError):
        return Column(values.name, infer_format(values).format.type, "ignored")
    return Column(values.name, "text", "ignored")


def _infer_unambiguous_format(values: ColumnValues, notes: list[str]) -> ColumnFormat | None:
    """Return None for ambiguous dates, which a frame has no option to resolve."""
    inferred, name = infer_format(values), quote_text(values.name)
    if inferred.format.allows_unreadable:
        cell = values.array[np.isinf(inferred.numbers).argmax()]
        notes.append(
            f"Column {name} holds {quote_text(cell)}, which is not a {inferred.format.type}. "
            "Such cells were read as missing."
        )
    if inferred.ambiguous_values and inferred.format.type == "date":
        _, message = inferred.describe_ambiguity(values)
        notes.append(f"Column {name} is used as text. {message} Those are options of read_table.")
        return None
    notes += inferred.notes if inferred.format.type != "text" else []
    return inferred.format


def _count_labels(values: ColumnValues) -> Counter[str]:
    cells, indices = values.distinct
    counts: Counter[str] = Counter()
    for cell, count in zip(cells, np.bincount(indices).tolist(), strict=True):
        if cell is not None:
            counts[format_label(cell)] += count
    return counts


def _infer_unique_text(values: ColumnValues, is_identifier_name: bool) -> Column | None:
    """Describe text that hardly ever repeats. None means that it can serve as categories."""
    counts, row_count = _count_labels(values), len(values.array)
    # Where most cells are empty, whether one is filled is worth a feature.
    min_count = max(row_count / 2, 2 if is_identifier_name else MIN_IDENTIFIER_ROWS)
    if counts.total() < min_count or len(counts) <= UNIQUE_FRACTION * counts.total():
        return None
    mean_word_count = sum(text.count(" ") + 1 for text in counts) / len(counts)
    use: Use = "free text" if mean_word_count > 3 else "identifier"
    return Column(values.name, "text", use, missing=1 - counts.total() / row_count)


def _has_leading_numbers(values: ColumnValues, is_repeated: bool) -> bool:
    """Return whether the cells are quantities in units that vary, as "23.4 kmpl" and "9km/kg" are.

    Unique cells need a few recurring units, which sets them apart from codes and addresses.
    """
    texts = [cell.strip() for cell in values.distinct[0] if isinstance(cell, str)]
    units = [re.sub(r"[\d\s]", "", text) for text in texts if text[0].isdigit()]
    is_quantity = len(texts) > MIN_QUANTITY_COUNT and sum(map(bool, units)) > len(texts) / 2
    return is_quantity and (
        is_repeated or (len(set(units)) <= 5 and all(re.search(r"[^\W\d]", u) for u in units))
    )


def is_text_candidate(column: Column, values: ColumnValues) -> bool:
    """Return whether a column's words may be tried as inputs. Codes would only leak row order."""
    if column.type != "text" or column.use not in ("category", "text", "identifier", "free text"):
        return False
    if column.use != "identifier":
        return True
    texts = [format_label(cell) for cell in values.distinct[0] if cell is not None]
    code_count = sum(bool(re.search(r"\d", text)) and " " not in text for text in texts)
    is_numbered = len({re.sub(r"\d", "", text) for text in texts}) < len(texts) / 10  # "Shop 17".
    return not (_is_identifier_name(column.name) or is_numbered or code_count > len(texts) / 2)


def _is_identifier_name(name: str) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return bool(_IDENTIFIER_NAME.fullmatch(" ".join(words) or name))


def _are_unique_integers(numbers: Floats) -> bool:
    are_integers = bool((numbers == np.floor(numbers)).all())
    return are_integers and len(np.unique(numbers)) > max(1, UNIQUE_FRACTION * len(numbers))
