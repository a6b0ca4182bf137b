"""Labels: the text form of a value, and finding it again in another spelling."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from fastmlp.tables.parsing import BOOLEANS

# A decimal comma is left out where it could separate thousands.
NUMERIC_LABEL = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
_NUMERIC_LABEL = re.compile(rf"{NUMERIC_LABEL}|[-+]?[0-9]+,(?![0-9]{{3}}$)[0-9]+")
_FROM_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_FINAL_PERIOD = re.compile(r"(?<=[^\W\d])\.$")
_INTERVAL_BOUND_FRACTION = re.compile(r"(?<=\d)\.0(?=, \S+[])]$|[])]$)")


def format_label(value: Any) -> str:
    """Return text as it is, and any other value in a spelling that no library or dtype changes."""
    if isinstance(value, (str, bool, np.bool_)):
        return str(value)
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if isinstance(value, date | np.datetime64):
        return str(np.datetime_as_string(np.datetime64(value, "us"), unit="auto"))
    if isinstance(value, timedelta | np.timedelta64):
        value = value / np.timedelta64(1, "s")
    if isinstance(value, float | np.floating | Decimal):
        return str(int(value)) if float(value).is_integer() else str(float(str(value)))
    # pandas turns the bounds of an interval into floats when its column has a missing value.
    return _INTERVAL_BOUND_FRACTION.sub("", str(value))


def normalize_text(text: str) -> str:
    """Return `text` without differences of case, spacing, Unicode form, width or final period."""
    text = unicodedata.normalize("NFC", " ".join(text.split())).translate(_FROM_FULL_WIDTH)
    return _FINAL_PERIOD.sub("", text).casefold()


def get_label_key(label: str) -> Hashable:
    """Return what every spelling of a label shares: "7", "7.0" and "007" have one key."""
    text = normalize_text(label)
    if _NUMERIC_LABEL.fullmatch(text):
        return Decimal(text.replace(",", "."))  # A float would merge long codes.
    if text[4:5] == "-":
        with suppress(ValueError, OverflowError):
            return format_label(datetime.fromisoformat(text.upper()))
    return BOOLEANS.get(text, _INTERVAL_BOUND_FRACTION.sub("", text))


class LabelIndex:
    """Finds a label by its exact spelling, or else by a key that only one label has."""

    def __init__(self, labels: Iterable[Any]) -> None:
        self.by_spelling = {format_label(label): index for index, label in enumerate(labels)}
        keys = list(map(get_label_key, self.by_spelling))
        counts = Counter(keys)
        pairs = zip(keys, self.by_spelling.values(), strict=True)
        self.by_key = {key: index for key, index in pairs if counts[key] == 1}

    def find_index(self, value: Any) -> int | None:
        label = format_label(value)
        index = self.by_spelling.get(label)
        return self.by_key.get(get_label_key(label)) if index is None else index
