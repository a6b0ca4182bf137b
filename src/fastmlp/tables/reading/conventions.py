"""Resolve the decimal mark or date order of a column that is ambiguous by itself."""

import re
from dataclasses import replace

from fastmlp.tables.format_inference import OPTION_NAMES
from fastmlp.tables.frames import convert_series
from fastmlp.tables.messages import TableError, format_option, quote_text
from fastmlp.tables.parsing import CURRENCY
from fastmlp.tables.reading.cells import RawBatch, ReaderContext
from fastmlp.tables.reading.columns import ParsedColumn

_POINT_CURRENCY = re.compile(r"(?!R\$).*[$£¥₹]|USD|GBP")  # Written as in $1,234.50.


def resolve_conventions(
    columns: dict[str, ParsedColumn],
    batch: RawBatch,
    context: ReaderContext,
    chosen: dict[str, str],
) -> None:
    """Give each ambiguous column a convention, or raise. `chosen` has earlier batches' choices."""
    for column_type, option_name in OPTION_NAMES.items():
        members = {
            name: each for name, each in columns.items() if each.inferred.format.type == column_type
        }
        trained = {
            name: each.convention
            for name, each in context.training.columns.items()
            if each.type == column_type
        }
        # At prediction, another column counts only if it shows a change since training.
        evident = {
            each.inferred.format.convention
            for name, each in members.items()
            if not each.inferred.ambiguous_values
            and each.inferred.format.convention != trained.get(name)
        }
        for name, column in members.items():
            inferred = column.inferred
            if inferred.ambiguous_values:
                hints = [
                    chosen.get(name),
                    _get_only(evident),
                    trained.get(name),
                    _get_only(set(trained.values())),
                ]
                choice = _choose_convention(column, hints, batch)
                inferred.format = replace(inferred.format, convention=choice)
                inferred.numbers = inferred.ambiguous_values[choice]
            convention = inferred.format.convention
            if convention and chosen.setdefault(name, convention) != convention:
                raise TableError(
                    f"Column {quote_text(name)} reads as {convention!r} from "
                    f"{batch.describe_row(0)}, but as {chosen[name]!r} above. "
                    f"Resolve it with {format_option(option_name, convention)}."
                )
            if convention and trained.get(name) not in (None, convention):
                context.notes.append(
                    f"Column {quote_text(name)} was read with "
                    f"{format_option(option_name, convention)}, "
                    f"where training had {trained[name]!r}."
                )


def _get_only(conventions: set[str | None]) -> str | None:
    known = conventions - {None}
    return known.pop() if len(known) == 1 else None


def _choose_convention(column: ParsedColumn, hints: list[str | None], batch: RawBatch) -> str:
    text, inferred = column.series, column.inferred
    row_index, message = inferred.describe_ambiguity(convert_series(text, text.name))
    unit, has_point = inferred.format.unit or "", "." in text[row_index]
    if inferred.format.type == "number" and has_point and batch.has_stored_fractions(text.name):
        return "."
    # A program writes 12.000 beside 950.000, or 12.0 beside 950, but never 12.000 beside 950.
    is_grouped = text.str.contains(r"\.\d\d0\b").any() and not text.str.contains(r"\.").all()
    is_plain = has_point and not (batch.is_point_ambiguous or re.fullmatch(CURRENCY, unit))
    if not is_grouped and (is_plain or _POINT_CURRENCY.fullmatch(unit)):
        hints.append(".")
    for hint in hints:
        if hint in inferred.ambiguous_values:
            return hint
    raise TableError(
        f"On {batch.describe_row(row_index)}, column {quote_text(text.name)}, {message}"
    )
