"""The user's options for reading a file, and finding the columns that an option names."""

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fastmlp.tables.formats import CONVENTIONS
from fastmlp.tables.labels import normalize_text
from fastmlp.tables.messages import TableError, format_option, suggest_name

CHOICES = {
    "decimal": CONVENTIONS["number"],
    "date_order": CONVENTIONS["date"],
    "damaged": ("keep", "skip", "stop"),
}
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}


@dataclass
class ReadOptions:
    """The options of `read_table`, which explains them, for `load_task` and `evaluate_model`.

    Parameters
    ----------
    na
        Further values that mean missing.
    sheet
        A workbook's sheet.
    encoding
        The text encoding.
    separator
        The cell separator.
    decimal
        The decimal mark.
    date_order
        The order of a date's fields.
    header
        The line that holds the names.
    text
        Columns to keep exactly as typed.
    damaged
        What to do with a damaged row.
    categorical
        Columns to read as labels, so that 1.1 and 1.10 differ.

    Examples
    --------
    >>> from fastmlp.tables.reading import ReadOptions
    >>> ReadOptions(na=-200, decimal=",").na
    ('-200',)
    """

    na: Sequence[str] = ()
    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: int | str | None = None
    text: Sequence[str] = ()
    damaged: str | None = None
    categorical: Sequence[str] = ()  # Columns to read as labels, so that 1.1 and 1.10 differ.

    def __post_init__(self) -> None:
        self.na, self.text = _convert_to_strings(self.na), _convert_to_strings(self.text)
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise TableError(
                    f"{format_option(name, getattr(self, name))} is not one of "
                    f"{', '.join(map(repr, choices))}."
                )
        if self.separator is not None:
            self.separator = SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(self.separator) != 1 or self.separator in '"\r\n':
                raise TableError(
                    f"{format_option('separator', self.separator)} should be one character, "
                    "'tab' or 'whitespace'."
                )
        if isinstance(self.header, bool):
            self.header = 1 if self.header else "none"
        if self.header not in (None, "none"):
            if not str(self.header).isdecimal() or int(str(self.header)) < 1:
                raise TableError(
                    f"{format_option('header', self.header)} should be the header's line, "
                    "counted from 1, or 'none'."
                )
            self.header = int(str(self.header))
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise TableError(
                f"{format_option('encoding', self.encoding)} is not an encoding, as 'cp1251' is."
            ) from None

    def find_text_columns(self, names: Sequence[str]) -> list[str]:
        """Return the columns that must not be parsed as numbers or dates."""
        return [
            *find_columns("--text", self.text, names),
            *find_columns("--categorical", self.categorical, names),
        ]


def match_names(requested: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Map each requested name to a distinct one of `names`, ignoring case and stray spaces.

    An exact match comes first. A requested name without a match is left out.
    """
    requested, names = list(requested), dict.fromkeys(names)
    matches = {name: name for name in requested if name in names}
    unmatched = {normalize_text(name): name for name in reversed(names) if name not in matches}
    for name in requested:
        if name not in matches and normalize_text(name) in unmatched:
            matches[name] = unmatched.pop(normalize_text(name))
    return matches


def find_columns(option: str, requested: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the columns that `option` gives: by name, by position from 1, or as a list a,b."""
    columns = []
    for name in requested:
        if match := match_names([name], names):
            columns.append(match[name])
        elif name.isdecimal() and 1 <= int(name) <= len(names):
            columns.append(names[int(name) - 1])
        elif name == "0":
            raise TableError(f"{option} counts columns from 1: the first is {names[0]!r}.")
        elif "," in name and len(match_names(parts := name.split(","), names)) == len(parts):
            columns += find_columns(option, parts, names)
        else:
            hint = (
                suggest_name(name, names) or f" The first are {', '.join(map(repr, names[:10]))}."
            )
            raise TableError(f"{option} {name!r} names no column.{hint}")
    return list(dict.fromkeys(columns))


def _convert_to_strings(values: object) -> tuple[str, ...]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return tuple(map(str, values))
    return () if values is None else (str(values),)
