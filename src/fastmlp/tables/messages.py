"""The error and the warning about a table, and how their messages quote options and cells."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import islice

# contextlib's frames lie between a context manager of this package and its `with` statement.
_INTERNAL_FILE_PREFIXES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)


class TableError(ValueError):
    """A file or a cell cannot be read, or is ambiguous."""


class TableWarning(UserWarning):
    """Part of a table was left out, was changed or is suspicious."""


def format_option(name: str, value: object) -> str:
    """Return an option as it is written in Python and on the command line."""
    text = str(value)
    argument = text if text.replace("_", "").replace("-", "").isalnum() else repr(text)
    return f"{name}={value!r} (--{name.replace('_', '-')} {argument})"


def quote_text(value: object) -> str:
    """Return a user's text quoted, truncated, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 50 else text[:47] + "...")


def format_list(items: Iterable[str], count: int) -> str:
    """Join the first 3 of `count` items."""
    return ", ".join(islice(items, 3)) + (f" and {count - 3} more" if count > 3 else "")


def suggest_name(name: str, candidates: Sequence[str]) -> str:
    """Return a sentence that suggests the closest candidate, or "" if none is close."""
    by_folded_name = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), by_folded_name, n=1)
    return f" Did you mean {by_folded_name[matches[0]]!r}?" if matches else ""


def warn_caller(message: str | Warning, category: type[Warning] = TableWarning) -> None:
    """Warn at the first line outside this package, however deep inside it the call is."""
    warnings.warn(message, category, skip_file_prefixes=_INTERNAL_FILE_PREFIXES)
