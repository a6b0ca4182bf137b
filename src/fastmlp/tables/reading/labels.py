"""Clean a text column of a training file: missing markers, and one spelling for each label."""

import re
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from fastmlp.tables.labels import normalize_text
from fastmlp.tables.messages import format_option, quote_text
from fastmlp.tables.parsing import MISSING_MARKERS

MAX_LABEL_COUNT = 300  # A column with more holds names or identifiers, where case may matter.
RARE_SPELLING_FRACTION = 0.1  # Of the commonest spelling's count.

_CODE = re.compile(r"(?!YES$|NO$)[A-Z]{2,5}")


def strip_and_nullify(raw: pl.Series, na: Sequence[str]) -> pl.Series:
    """Return the stripped cells, with null for each marker of a missing value."""
    text = raw.str.strip_chars()
    is_marker = text.is_in([*MISSING_MARKERS, *na])
    return text.set(is_marker, None) if is_marker.any() else text


def clean_labels(raw: pl.Series, text: pl.Series, na: Sequence[str], notes: list[str]) -> pl.Series:
    """Return `text`, the stripped cells of `raw`, with one spelling for each label."""
    if text.head(10 * MAX_LABEL_COUNT).n_unique() > MAX_LABEL_COUNT:
        return text
    counts = dict(text.drop_nulls().alias("label").value_counts().sort("label").iter_rows())
    if len(counts) > MAX_LABEL_COUNT:
        return text
    groups = defaultdict(list)
    for label in sorted(counts, key=counts.__getitem__, reverse=True):
        groups[normalize_text(label)].append(label)
    clashes = [group for group in groups.values() if len(group) > 1]
    if clashes and not _is_case_significant(clashes, counts):
        text = text.replace({label: group[0] for group in clashes for label in group[1:]})
        notes.append(
            f"Column {quote_text(raw.name)} spells a label in several ways: "
            f"{quote_text(clashes[0][1])} was read as {quote_text(clashes[0][0])}. "
            f"To keep them apart, use {format_option('text', raw.name)}."
        )
    codes = list(filter(_CODE.fullmatch, counts))
    two_letter_count = sum(len(code) == 2 for code in codes)
    if codes and len(counts) <= max(len(codes), 2 * two_letter_count) and "NA" not in na:
        is_code = raw.str.strip_chars() == "NA"
        if is_code.any():
            text = text.set(is_code, "NA")
            notes.append(
                f"In column {quote_text(raw.name)}, 'NA' was read as a code like "
                f"{quote_text(codes[0])}. If it means missing, use {format_option('na', 'NA')}."
            )
    return text


def _is_case_significant(clashes: list[list[str]], counts: dict[str, int]) -> bool:
    """Return whether labels that differ only in case are distinct codes, as AA, Aa and aa are.

    They are if several spellings are common, and they are no words in an ordinary letter case.
    """
    common = [
        label
        for first, *others in clashes
        for label in others
        if counts[label] > max(1, RARE_SPELLING_FRACTION * counts[first])
        and label.split() != first.split()
    ]
    labels = [label for group in clashes for label in group]
    is_ordinary = (
        label in (label.lower(), label.upper(), label.title(), label.capitalize())
        for label in common
    )
    are_short = all(len(label) <= 2 and label.lower() not in ("y", "n", "no") for label in labels)
    return bool(common) and (are_short or not all(is_ordinary))
